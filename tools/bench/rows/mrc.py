"""MRC beside MetaRoCE and TCP."""

import statistics
import time
from collections.abc import Callable
from functools import partial

from metaroce.bench import peers, probe
from metaroce.bench.perftest import Bandwidth, Settings
from metaroce.bench.row import GAP, GOODPUT, OURS, RESENT, SLOWEST
from metaroce.bench.row import Figure, Measure, Row, Sample, Trial, at_least, at_most
from metaroce.bench.rows.paths import GBPS, VICTIM, Choice, paths, planes
from metaroce.lab import Fabric

MRC = "MRC"
SETTINGS = {"METAROCE_TRANSPORT": "mrc"}
SENDERS = 16

CONTENDERS: dict[str, Measure] = {
    OURS: Bandwidth().run,
    MRC: Bandwidth(settings=SETTINGS).run,
    "TCP cubic": partial(peers.tcp, congestion_control="cubic"),
}
FABRICS: dict[str, Callable[[], Fabric]] = {
    "clean link": Fabric,
    "4 paths of 400 Mbit/s": paths(4),
    "8 planes of 400 Mbit/s": planes(8),
    "500 Mbit/s, 1% loss": partial(Fabric, rate_mbps=500, loss=0.01),
}
DEATHS: dict[str, tuple[Choice, Callable[[], Fabric]]] = {
    "1 of 4 paths": (Fabric.path, paths(4)),
    "1 of 4 planes": (Fabric.plane, planes(4)),
}
# For each: Writes from each sender, the queue, and the delay at which that is full.
BURSTS: dict[str, tuple[int, dict[str, float], float]] = {
    "2 Writes each, a queue of 5 ms": (2, {"queue_ms": 0, "ecn_ms": 1}, 5),
    "1 Write each, a queue of 0.8 ms": (1, {"burst_kib": 16, "queue_ms": 0.5, "ecn_ms": 0.4}, 0.8),
}
DROPS, TRIMS = "MRC, a full queue drops", "MRC, a full queue trims"
TRANSPORTS: dict[str, Settings] = {OURS: {}, MRC: SETTINGS}


def gap(choose: Choice, settings: Settings) -> Measure:
    def measure(fabric: Fabric, seconds: int) -> Sample:
        requester, _ = probe.connected(fabric, env=settings)
        requester.ask("write 128 0.5")
        requester.order(f"write 128 {seconds}")
        time.sleep(seconds / 4)
        choose(fabric, VICTIM).kill()
        return {GAP: requester.answer()["longest_gap"] * 1e3}

    return measure


def burst(trims: bool, writes: int, queue: dict[str, float], full_ms: float) -> Measure:
    """Each sender posts its Writes of 64 KiB at once."""

    def measure(fabric: Fabric, seconds: int) -> Sample:
        settings = SETTINGS | {"METAROCE_MRC_TRIMMING": "true"}
        senders = [probe.connected(fabric, 1, settings, 1 + index)[0] for index in range(SENDERS)]
        fabric.towards(fabric.hosts[0]).set(rate_mbps=400, trim_ms=full_ms if trims else 0, **queue)
        slowest = []
        for _ in range(4 * seconds):
            time.sleep(0.1)
            for sender in senders:
                sender.order(f"write {writes} 0.001")
            slowest.append(max(sender.answer()["slowest"] for sender in senders))
        return {SLOWEST: statistics.median(slowest) * 1e3}

    return measure


ROWS = [
    Row(
        "transports",
        "MetaRoCE, MRC and TCP, with one QP or one connection",
        [GOODPUT, RESENT],
        [
            Trial(case, who, measure, fabric)
            for case, fabric in FABRICS.items()
            for who, measure in CONTENDERS.items()
        ],
        [
            at_least(Figure("clean link", MRC), 0.8, Figure("clean link")),
            at_least(Figure("4 paths of 400 Mbit/s", MRC), 0.85, 4 * GBPS),
            at_least(Figure("8 planes of 400 Mbit/s", MRC), 0.93, 8 * GBPS),
            at_least(Figure("500 Mbit/s, 1% loss", MRC), 0.9, 0.5),
        ],
    ),
    Row(
        "mrc-failover",
        "A link of 400 Mbit/s dies silently",
        [GAP],
        [
            Trial(case, who, gap(choose, settings), fabric)
            for case, (choose, fabric) in DEATHS.items()
            for who, settings in TRANSPORTS.items()
        ],
        [at_most(Figure(case, MRC, GAP), 20) for case in DEATHS],
    ),
    Row(
        "mrc-trimming",
        "Bursts from 16 senders into one link of 400 Mbit/s",
        [SLOWEST],
        [
            Trial(case, who, burst(who == TRIMS, *shape), partial(Fabric, hosts=1 + SENDERS))
            for case, shape in BURSTS.items()
            for who in (DROPS, TRIMS)
        ],
        [at_most(Figure(case, TRIMS, SLOWEST), 1, Figure(case, DROPS, SLOWEST)) for case in BURSTS],
    ),
]
