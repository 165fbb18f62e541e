"""Every row, in the order in which they run."""

from metaroce.bench.rows import backends, churn, collectives, congestion, links, loss, paths, scale, speed

MODULES = (speed, backends, links, loss, paths, scale, churn, congestion, collectives)
ROWS = {row.name: row for module in MODULES for row in module.ROWS}
