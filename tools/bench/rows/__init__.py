"""Every row, in the order in which they run."""

from metaroce.bench.rows import backends, churn, collectives, congestion, encryption, foreign, links
from metaroce.bench.rows import loss, mrc, paths, scale, soft_roce, speed

MODULES = (
    speed, encryption, backends, links, loss, paths, scale, churn, congestion, foreign, collectives, mrc,
    soft_roce,
)
ROWS = {row.name: row for module in MODULES for row in module.ROWS}
