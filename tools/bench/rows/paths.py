"""One QP over several equal-cost paths or planes, each of 400 Mbit/s."""

import time
from collections.abc import Callable
from functools import partial

from metaroce.bench import probe
from metaroce.bench.perftest import Bandwidth
from metaroce.bench.row import GAP, GOODPUT, OURS, RESENT
from metaroce.bench.row import Figure, Measure, Row, Sample, Trial, at_least, at_most
from metaroce.lab import Fabric, Link, Process

RATE_MBPS = 400
GBPS = RATE_MBPS / 1000
Choice = Callable[[Fabric, int], Link]
VICTIM = 1  # perftest's own connection is on plane 0.


def with_one_slow(choose: Choice) -> Measure:
    def measure(fabric: Fabric, seconds: int) -> Sample:
        choose(fabric, VICTIM).set(rate_mbps=RATE_MBPS / 4)
        return Bandwidth().run(fabric, seconds)

    return measure


def with_one_dying(choose: Choice) -> Measure:
    """It dies once it carries data, and the seconds that count follow."""

    def measure(fabric: Fabric, seconds: int) -> Sample:
        link, bandwidth = choose(fabric, VICTIM), Bandwidth()

        def meanwhile(client: Process) -> None:
            client.wait_until(lambda: link.bytes() > 1e6, "using every link", seconds + 60)
            link.kill()
            time.sleep(seconds + 2 * bandwidth.margin)
            link.heal()  # perftest's own connection may be on this path.

        return bandwidth.run(fabric, seconds, meanwhile=meanwhile)

    return measure


def gap(fabric: Fabric, seconds: int) -> Sample:
    requester, _ = probe.connected(fabric)
    requester.ask("write 128 0.5")
    requester.order(f"write 128 {seconds}")
    time.sleep(seconds / 4)
    fabric.plane(VICTIM).kill()
    return {GAP: requester.answer()["longest_gap"] * 1e3}


def paths(count: int) -> partial[Fabric]:
    return partial(Fabric, paths=count, rate_mbps=RATE_MBPS)


def planes(count: int) -> partial[Fabric]:
    return partial(Fabric, planes=count, rate_mbps=RATE_MBPS)


def row(name: str, title: str, share: float, cases: list[tuple[str, Measure, partial[Fabric], float]]) -> Row:
    """Each case ends with how many links' worth of rate it leaves, of which the target is a share."""
    trials = [Trial(case, OURS, measure, fabric) for case, measure, fabric, _ in cases]
    targets = [at_least(Figure(case), share, links * GBPS) for case, _, _, links in cases]
    return Row(name, title, [GOODPUT, RESENT], trials, targets)


ROWS = [
    row("ecmp", "One QP between two addresses, over 4 paths of 400 Mbit/s", 0.85, [
        ("4 paths", Bandwidth().run, paths(4), 4),
        ("one at a quarter", with_one_slow(Fabric.path), paths(4), 3.25),
        ("one drops everything", with_one_dying(Fabric.path), paths(4), 3),
    ]),
    row("planes", "One QP over planes of 400 Mbit/s", 0.93, [
        ("4 planes", Bandwidth().run, planes(4), 4),
        ("4, one at a quarter", with_one_slow(Fabric.plane), planes(4), 3.25),
        ("8 planes", Bandwidth().run, planes(8), 8),
        ("8, one at a quarter", with_one_slow(Fabric.plane), planes(8), 7.25),
    ]),
    Row(
        "failover",
        "One of 4 planes of 400 Mbit/s dies silently",
        [GOODPUT, GAP],
        [
            Trial("after it", OURS, with_one_dying(Fabric.plane), planes(4)),
            Trial("as it dies", OURS, gap, planes(4)),
        ],
        [at_least(Figure("after it"), 0.93, 3 * GBPS), at_most(Figure("as it dies", OURS, GAP), 20)],
    ),
]
