"""What the `verbs` back end costs, stacked on the software NIC."""

from metaroce.bench.perftest import Bandwidth
from metaroce.bench.row import GOODPUT, Figure, Row, Trial, at_least

BENEATH, RELAXED, STRICT = "the device beneath", "verbs, relaxed", "verbs, strict"
STACKED = {"METAROCE_BACKENDS": "verbs:software"}
# perftest cannot ask for DRIVER QPs. With this, the software NIC places an RC QP's writes as it does theirs.
UNORDERED = {"METAROCE_RC_ORDERING": "false"}

ROWS = [
    Row(
        "verbs-backend",
        "ib_write_bw through the verbs back end",
        [GOODPUT],
        [
            Trial(case, who, Bandwidth(size=size, settings=settings).run)
            for case, size in [("1 MiB", 1 << 20), ("4 KiB", 4096)]
            for who, settings in [(BENEATH, UNORDERED), (RELAXED, STACKED | UNORDERED), (STRICT, STACKED)]
        ],
        [at_least(Figure("1 MiB", RELAXED), 0.9, Figure("1 MiB", BENEATH))],
    )
]
