"""Random loss both ways, through a 1 Gbit/s router."""

from functools import partial

from metaroce.bench import peers, perftest, probe
from metaroce.bench.perftest import Bandwidth
from metaroce.bench.row import BASELINE, GOODPUT, MEDIAN, OURS, P99, RESENT
from metaroce.bench.row import Figure, Measure, Row, Sample, Trial, at_least, at_most
from metaroce.lab import Fabric

CONTENDERS: dict[str, Measure] = {
    OURS: Bandwidth().run,
    BASELINE: Bandwidth(controller="baseline").run,
    "TCP cubic": partial(peers.tcp, congestion_control="cubic"),
    "TCP BBR": partial(peers.tcp, congestion_control="bbr"),
}


def lossy(percent: int) -> partial[Fabric]:
    return partial(Fabric, rate_mbps=1000, loss=percent / 100)


def ping_pong(fabric: Fabric, seconds: int) -> Sample:
    return perftest.latency(fabric, "ib_write_lat", 65536, 1000 * seconds)


def completions(fabric: Fabric, seconds: int) -> Sample:
    """ib_write_lat halves a stall along with the round trip, so each Write is also timed on its own."""
    requester, _ = probe.connected(fabric)
    times = requester.ask(f"write 1 {seconds}")
    return {MEDIAN: times["median"] * 1e6, P99: times["p99"] * 1e6}


TAILS = {"ib_write_lat": ping_pong, "post to completion": completions}

ROWS = [
    Row(
        "loss",
        "Random loss both ways, 1 Gbit/s",
        [GOODPUT, RESENT],
        [
            Trial(f"{percent}% loss", who, measure, lossy(percent))
            for percent in (0, 1, 10)
            for who, measure in CONTENDERS.items()
        ],
        [
            at_least(Figure("1% loss"), 0.97, Figure("0% loss")),
            at_least(Figure("10% loss"), 0.85, Figure("0% loss")),
        ],
    ),
    Row(
        "tail",
        "64 KiB Writes, one at a time, 1% loss, 1 Gbit/s",
        [MEDIAN, P99],
        [Trial(case, OURS, measure, lossy(1)) for case, measure in TAILS.items()],
        [at_most(Figure(case, OURS, P99), 2000) for case in TAILS],
    ),
]
