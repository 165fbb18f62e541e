"""Every row, in the order in which they run."""

from metaroce.bench.rows import congestion, loss, paths, scale, speed

ROWS = {row.name: row for module in (speed, loss, paths, scale, congestion) for row in module.ROWS}
