"""Senders that share the link to h0."""

from functools import partial

from metaroce.bench.perftest import Bandwidth
from metaroce.bench.row import BASELINE, FAIRNESS, GOODPUT, OURS, RESENT
from metaroce.bench.row import Figure, Measure, Row, Sample, Trial, at_least, at_most
from metaroce.lab import Fabric

SENDERS = 16
MARGIN = 3  # Programs start one after another, and only the time in which all of them run may count.
ECN_MS = 1


def incast(program: str, ecn_ms: float, controller: str | None) -> Measure:
    def measure(fabric: Fabric, seconds: int) -> Sample:
        receiver, *senders = fabric.hosts
        fabric.towards(receiver).set(rate_mbps=400, ecn_ms=ecn_ms)
        # The data of a Read goes from the server to the client.
        pairs = [(each, receiver) if program == "ib_read_bw" else (receiver, each) for each in senders]
        return Bandwidth(program, margin=MARGIN, controller=controller).run(fabric, seconds, pairs)

    return measure


def distant(*round_trips_ms: float) -> Measure:
    def measure(fabric: Fabric, seconds: int) -> Sample:
        receiver, *senders = fabric.hosts
        fabric.towards(receiver).set(rate_mbps=200)
        for sender, round_trip in zip(senders, round_trips_ms):
            fabric.towards(sender).set(delay_ms=round_trip)
        return Bandwidth(margin=2).run(fabric, seconds, [(receiver, sender) for sender in senders])

    return measure


INCASTS = {"Write": ("ib_write_bw", 0), "Write with ECN": ("ib_write_bw", ECN_MS), "Read": ("ib_read_bw", 0)}

ROWS = [
    Row(
        "incast",
        "16 senders into one link of 400 Mbit/s",
        [GOODPUT, FAIRNESS, RESENT],
        [
            Trial(case, who, incast(program, ecn_ms, controller), partial(Fabric, hosts=1 + SENDERS))
            for case, (program, ecn_ms) in INCASTS.items()
            for who, controller in ((OURS, None), (BASELINE, "baseline"))
        ],
        [
            target
            for case in INCASTS
            for target in (
                at_least(Figure(case), 0.9, 0.4),
                at_least(Figure(case, OURS, FAIRNESS), 0.95),
                at_most(Figure(case, OURS, RESENT), 5),
            )
        ],
    ),
    Row(
        "distance",
        "A 10 ms round trip, 200 Mbit/s",
        [GOODPUT, FAIRNESS, RESENT],
        [
            Trial("alone", OURS, distant(10), partial(Fabric, router=True)),
            Trial("beside a QP at 1 ms", OURS, distant(10, 1), partial(Fabric, hosts=3)),
        ],
        [at_least(Figure("alone"), 0.9, 0.2), at_least(Figure("beside a QP at 1 ms", OURS, FAIRNESS), 0.9)],
    ),
]
