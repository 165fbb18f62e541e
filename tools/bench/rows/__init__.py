"""Every row, in the order in which they run."""

from metaroce.bench.rows import backends, churn, collectives, congestion, foreign, links, loss, paths
from metaroce.bench.rows import scale, speed

MODULES = (speed, backends, links, loss, paths, scale, churn, congestion, foreign, collectives)
ROWS = {row.name: row for module in MODULES for row in module.ROWS}
