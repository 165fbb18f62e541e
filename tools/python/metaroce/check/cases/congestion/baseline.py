"""The baseline algorithm on one flow (§6.1). Windows may differ by a packet, for the fraction that is
unseen."""

from ...bench.peer import complete
from ...bench.pipe import Pipe
from ...bench.setup import Bench
from ...bench.verbs import Wr
from ...case import case
from ...outcome import between, equal, require

QUICK = {"epsilon": 100}


def _increases(bench: Bench, epsilon: int) -> None:
    pipe = Pipe(bench)
    pipe.round()
    start, expected = pipe.window, float(pipe.window)
    for _ in range(8):
        for _ in range(pipe.window):
            expected += epsilon / expected
        pipe.round()
    between(
        f"from {start} packets, after 8 round trips, a window",
        pipe.window,
        expected - 2,
        start + 8 * epsilon + 1,
    )


@case("6.1.2")
def additive_increase(bench: Bench) -> None:
    """A window of unmarked acks adds one packet."""
    _increases(bench, 1)


@case("6.1.2", {"epsilon": 4})
def epsilon(bench: Bench) -> None:
    """A window of unmarked acks adds epsilon packets."""
    _increases(bench, 4)


@case("6.1.2")
def not_window_limited(bench: Bench) -> None:
    """Acks do not widen the window of a flow that is not using it."""
    qp, peer = bench.connect()
    request = qp.post(Wr.WRITE, 40 * peer.mtu)
    peer.wait("the first packet", lambda: peer.fresh)
    peer.settle()
    before = len(peer.fresh)
    complete(qp, peer, request)
    for _ in range(200):
        complete(qp, peer, qp.post(Wr.WRITE, 4))
    qp.post(Wr.WRITE, qp.memory.size)
    peer.wait("the first packet", lambda: peer.fresh)
    between(f"from {before} packets, after 200 lone ones, a window", len(peer.take_all()), 1, before + 3)


@case("6.1.2", QUICK)
def slow_start(bench: Bench) -> None:
    """While epsilon exceeds the window, each acknowledged packet adds one."""
    pipe = Pipe(bench)
    pipe.ack(pipe.flight[:1])
    between("for 12 packets acknowledged, new packets", pipe.ack(pipe.flight[:12]), 23, 25)


def _marks(bench: Bench, beta: float) -> None:
    pipe = Pipe(bench)
    pipe.grow(40)
    before = pipe.window
    for _ in range(2):
        pipe.ack(pipe.flight[:12], ce=12)
    between(
        f"from {before} packets, after 24 marks, a window",
        pipe.window,
        before - 24 * beta - 1,
        before - 24 * beta + 1,
    )


@case("6.1.2")
def ecn(bench: Bench) -> None:
    """Each CE mark takes half a packet from the window."""
    _marks(bench, 0.5)


@case("6.1.2", {"beta": 0.25})
def beta(bench: Bench) -> None:
    """Each CE mark takes beta packets from the window."""
    _marks(bench, 0.25)


def _losses(bench: Bench, reduction: float) -> None:
    pipe = Pipe(bench)
    pipe.grow(40)
    before, lost = pipe.window, pipe.flight[:8]
    pipe.ack(pipe.flight[8:10])
    pipe.peer.resent_only(lost, "for the holes")
    pipe.ack(pipe.flight[:20])
    between(
        f"from {before} packets, after 8 losses, a window",
        pipe.window,
        before - 8 * reduction - 1,
        before - 8 * reduction + 2,
    )


@case("6.1.2")
def loss(bench: Bench) -> None:
    """Each lost packet takes one from the window."""
    _losses(bench, 1)


@case("6.1.2", {"lambda": 0.5})
def lambda_parameter(bench: Bench) -> None:
    """Each lost packet takes lambda packets from the window."""
    _losses(bench, 0.5)


def _floor(bench: Bench, least: int) -> None:
    pipe = Pipe(bench)
    for _ in range(20):
        marked = pipe.flight[:15]
        pipe.ack(marked, ce=len(marked))
        require(pipe.window >= least, f"a window of at least {least}", pipe.window)
    equal("a window of", pipe.window, least)


@case("6.1.2 7.4.1")
def qwnd_min(bench: Bench) -> None:
    """Marks take the window down to QWND_min and no further."""
    _floor(bench, 16)


@case("7.4.1 7.3", {"qwnd_min": 1})
def last_flow_stays(bench: Bench) -> None:
    """The last packet of the window is not taken away, so flow 0 stays active."""
    _floor(bench, 1)


@case("7.2 6.1.1")
def available_window(bench: Bench) -> None:
    """With its window full, a flow sends one new packet for each that is acknowledged."""
    pipe = Pipe(bench)
    for count in 1, 4:
        between(f"for {count} acknowledged, new packets", pipe.ack(pipe.flight[:count]), count, count + 1)


@case("6.1.1")
def hole_does_not_stall(bench: Bench) -> None:
    """Packets that are selectively acknowledged leave the window, so new ones go out behind a hole."""
    pipe = Pipe(bench)
    pipe.ack(pipe.flight[:1])
    for _ in range(3):
        between("for 8 packets after the hole, new packets", pipe.ack(pipe.flight[1:9]), 6, 9)


def _ceiling(bench: Bench, most: int) -> None:
    pipe = Pipe(bench)
    pipe.grow(most)
    pipe.round()
    equal("a window of", pipe.window, most)


@case("6.1.1", {**QUICK, "fwnd_max": 64})
def fwnd_max_64(bench: Bench) -> None:
    """A flow's window grows to an FWND_max of 64, and no further."""
    _ceiling(bench, 64)


@case("6.1.1", QUICK)
def fwnd_max_128(bench: Bench) -> None:
    """A flow's window grows to an FWND_max of 128, and no further."""
    _ceiling(bench, 128)


@case("6.1.1", {**QUICK, "fwnd_max": 256})
def fwnd_max_256(bench: Bench) -> None:
    """A flow's window grows to an FWND_max of 256, and no further."""
    _ceiling(bench, 256)
