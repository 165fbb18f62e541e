"""Whether connections leave anything behind, and whether many objects cost more each than few."""

import json
import time
from functools import partial

from metaroce import installation
from metaroce.bench import perftest
from metaroce.bench.row import OURS, Figure, Row, Sample, Trial, at_most
from metaroce.lab import Fabric

CYCLE = "time for a cycle, us"
SLOWING = "time of the last fifth over the first"
LEAKED = "heap left for each cycle, bytes"
HELD = "descriptors and threads left"
TIME = "time, ms"
MEMORY = "memory, KiB"

# rdma_cm remembers an ended connection for 15 s, and a QP keeps its queues for a second.
REST = {"cycles": 2, "cm": 18}


class Cycler:
    """Drives tools/soak/cycles.cpp."""

    def __init__(self, fabric: Fabric) -> None:
        # Two things would look like leaks: a source port's socket is opened when a flow first draws it,
        # and glibc counts the free chunks that a thread has cached as in use.
        settings = {"METAROCE_SOURCE_PORTS": "1", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
        program = installation.helper("verbs-cycles")
        self._process = perftest.start(fabric, fabric.hosts[0], [program], settings)

    def ask(self, order: str, count: int = 0) -> dict[str, float]:
        lines = self._process.stdout.count("\n")
        self._process.send_line(f"{order} {count}")
        self._process.wait_until(lambda: self._process.stdout.count("\n") > lines, "answering", 600)
        return dict(json.loads(self._process.stdout.splitlines()[-1]))


def cycles(order: str, count: int, fabric: Fabric, _: int) -> Sample:
    cycler = Cycler(fabric)

    def weigh_at_rest() -> dict[str, float]:
        time.sleep(REST[order])
        return cycler.ask("weigh")

    cycler.ask(order, 500)  # Fills the pools that connections share.
    before = weigh_at_rest()
    fifths = [cycler.ask(order, count // 5)["seconds"] for _ in range(5)]
    after = weigh_at_rest()
    return {
        CYCLE: 1e6 * sum(fifths) / count,
        SLOWING: fifths[-1] / fifths[0],
        LEAKED: max(after["heap"] - before["heap"], 0) / count,
        HELD: sum(after[name] - before[name] for name in ("descriptors", "threads")),
    }


def hold(order: str, count: int, fabric: Fabric, _: int) -> Sample:
    cycler = Cycler(fabric)
    before = cycler.ask("cycles", 100)
    peak = cycler.ask(order, count)
    return {TIME: 1e3 * peak["seconds"], MEMORY: (peak["heap"] - before["heap"]) / 1024}


CYCLES = {"100,000 with verbs": ("cycles", 100_000), "10,000 with rdma_cm": ("cm", 10_000)}
OBJECTS = {"QPs": 40_000, "regions": 100_000}

ROWS = [
    Row(
        "cycles",
        "Connect, transfer and destroy, over and over",
        [CYCLE, SLOWING, LEAKED, HELD],
        [Trial(case, OURS, partial(cycles, *what)) for case, what in CYCLES.items()],
        [
            at_most(Figure(case, OURS, metric), bound)
            for case in CYCLES
            for metric, bound in ((SLOWING, 1.2), (LEAKED, 1), (HELD, 0))
        ],
    ),
    Row(
        "objects",
        "Make, use and destroy many objects, and a tenth as many",
        [TIME, MEMORY],
        [
            Trial(f"{count:,} {kind}", OURS, partial(hold, kind.lower(), count))
            for kind, most in OBJECTS.items()
            for count in (most // 10, most)
        ],
        [
            at_most(
                Figure(f"{most:,} {kind}", OURS, metric), 12, Figure(f"{most // 10:,} {kind}", OURS, metric)
            )
            for kind, most in OBJECTS.items()
            for metric in (TIME, MEMORY)
        ],
    ),
]
