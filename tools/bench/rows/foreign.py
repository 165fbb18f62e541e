"""Networks that we do not own: links shared with TCP, paths of unequal length, routes that change."""

import json
import statistics
import time
from functools import partial

from metaroce.bench import probe
from metaroce.bench.perftest import Bandwidth
from metaroce.bench.row import GAP, GOODPUT, OURS, RESENT, TCP_GOODPUT
from metaroce.bench.row import Figure, Measure, Row, Sample, Trial, at_least, at_most
from metaroce.lab import Fabric, Process

MARGIN = 3
TWO_PLANES = partial(Fabric, planes=2, rate_mbps=200)
FAR_WRITES = Bandwidth(options="-u 20", margin=14)
ORDERS = {"": "", ", strict": "--disable_pcie_relaxed"}


def beside_tcp(algorithm: str, reverse: bool = False) -> Measure:
    """TCP starts first, so the QP never sees the link empty."""

    def measure(fabric: Fabric, seconds: int) -> Sample:
        receiver, sender, other = fabric.hosts
        ours, theirs = (receiver, sender), (sender if reverse else receiver, other)
        theirs[1].start(["iperf3", "--server"], privileged=True).wait_for_port(5201)
        # Each side's seconds that count lie well inside the other's run.
        argv = f"iperf3 -R -C {algorithm} -c {theirs[1].address()} -t {2 * MARGIN + seconds + 1} --json"
        tcp = theirs[0].start(argv.split(), privileged=True)
        time.sleep(0.7)
        sample = Bandwidth(margin=MARGIN).run(fabric, seconds, [ours])
        intervals = json.loads(tcp.wait(60).stdout)["intervals"][MARGIN + 2:][:seconds]
        rate = statistics.mean(each["sum"]["bits_per_second"] for each in intervals)
        return sample | {TCP_GOODPUT: rate / 1e9}

    return measure


def with_one_longer(by_ms: float, options: str) -> Measure:
    def measure(fabric: Fabric, seconds: int) -> Sample:
        (fabric.path(1) if fabric.paths > 1 else fabric.plane(1)).set(delay_ms=by_ms)
        return Bandwidth(options=options, margin=2).run(fabric, seconds)

    return measure


def rerouted(fabric: Fabric, seconds: int) -> Sample:
    """The seconds that count begin 30 round trips after the change."""

    def meanwhile(client: Process) -> None:
        client.wait_until(lambda: fabric.plane().bytes() > 10e6, "sending", 60)
        fabric.plane().set(delay_ms=60)

    return Bandwidth(margin=4).run(fabric, seconds, meanwhile=meanwhile)


def crowd_gap(fabric: Fabric, seconds: int) -> Sample:
    requester, _ = probe.connected(fabric, 1000)
    requester.ask("ping 64 0.5")
    requester.order(f"ping 64 {seconds}")
    time.sleep(seconds / 4)
    fabric.plane(1).kill()
    return {GAP: requester.answer()["longest_gap"] * 1e3}


def shared(queue_ms: float) -> partial[Fabric]:
    return partial(Fabric, hosts=3, rate_mbps=200, queue_ms=queue_ms)


BESIDE = [
    Trial(f"{algorithm}, {queue} ms", OURS, beside_tcp(algorithm), shared(queue))
    for algorithm in ("cubic", "bbr")
    for queue in (1, 20, 100)
]
REVERSE = [Trial(f"{queue} ms", OURS, beside_tcp("cubic", True), shared(queue)) for queue in (5, 100)]
PLANES = [
    Trial(f"{by} ms longer{order}", OURS, with_one_longer(by, options), TWO_PLANES)
    for by in (1, 10)
    for order, options in ORDERS.items()
]
PATHS = [
    Trial(f"{case}{order}", OURS, with_one_longer(by, options), partial(Fabric, paths=4, rate_mbps=100))
    for case, by in (("equal", 0), ("one 2 ms longer", 2))
    for order, options in ORDERS.items()
]
FAR = [
    Trial(f"{rtt} ms", OURS, FAR_WRITES.run, partial(Fabric, rate_mbps=50, delay_ms=rtt / 2))
    for rtt in (420, 600)
]


def row(name: str, title: str, trials: list[Trial], share: float, gbps: float) -> Row:
    targets = [at_least(Figure(each.case), share, gbps) for each in trials]
    return Row(name, title, [GOODPUT, RESENT], trials, targets)


ROWS = [
    Row(
        "beside-tcp",
        "One QP and one TCP flow on 200 Mbit/s, by the length of the queue",
        [GOODPUT, TCP_GOODPUT, RESENT],
        BESIDE,
        [
            at_least(Figure(each.case, OURS, rate), 0.25, 0.2)
            for each in BESIDE
            for rate in (GOODPUT, TCP_GOODPUT)
        ],
    ),
    row("reverse-tcp", "TCP cubic fills the way of the acks, 200 Mbit/s", REVERSE, 0.75, 0.2),
    row("longer-plane", "Two planes of 200 Mbit/s, one longer each way", PLANES, 0.9, 0.4),
    row("slow-ecmp", "Four ECMP paths of 100 Mbit/s", PATHS, 0.85, 0.4),
    row("reroute", "The round trip jumps to 120 ms, 200 Mbit/s",
        [Trial("after 30 round trips", OURS, rerouted, partial(Fabric, rate_mbps=200))], 0.8, 0.2),
    row("far", "A round trip of hundreds of ms, 50 Mbit/s", FAR, 0.85, 0.05),
    Row(
        "crowd-failover",
        "One of 4 planes dies under 1,000 QPs, of which 64 at a time have a Write in flight",
        [GAP],
        [Trial("any QP", OURS, crowd_gap, partial(Fabric, planes=4, router=True))],
        [at_most(Figure("any QP", OURS, GAP), 20)],
    ),
]
