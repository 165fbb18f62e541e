"""The baseline algorithm on one flow (§6.1). A window may be off by a packet, for its unseen fraction."""

from ...bench.peer import complete
from ...bench.pipe import BATCH_BYTES, Pipe
from ...bench.setup import Bench, Plan
from ...bench.verbs import Wr
from ...case import case
from ...outcome import between, equal, require

QUICK = {"epsilon": 100}
MARKS = 15  # The most that one ack can count.


def _increases(bench: Bench, epsilon: int) -> None:
    pipe = Pipe(bench)
    pipe.round()
    start, least = pipe.window, float(pipe.window)
    for _ in range(6):
        for _ in range(pipe.window):
            least += epsilon / least
        pipe.round()
    between(f"from {start}, after 6 round trips, a window", pipe.window, least - 2, start + 6 * epsilon + 1)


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
    request = qp.post(Wr.WRITE, 20 * peer.mtu)
    peer.wait("the first packet", lambda: peer.fresh)
    peer.settle()
    before = len(peer.fresh)
    complete(qp, peer, request)
    for _ in range(120):
        request = qp.post(Wr.WRITE, 4)
        peer.receive(1)
        qp.sends.succeed(request)
    qp.post(Wr.WRITE, qp.memory.size)
    peer.wait("the first packet", lambda: peer.fresh)
    between(f"from {before}, after 120 lone packets, a window", len(peer.take_all()), 1, before + 3)


@case("6.1.2", QUICK)
def slow_start(bench: Bench) -> None:
    """While epsilon exceeds the window, each acknowledged packet adds one."""
    pipe = Pipe(bench)
    before = pipe.window
    pipe.round()
    between(f"from {before}, after a round trip, a window", pipe.window, 2 * before - 1, 2 * before)


def _marks(bench: Bench, beta: float) -> None:
    pipe = Pipe(bench)
    pipe.grow(36)
    before = pipe.window
    pipe.round(ce=MARKS)
    pipe.round(ce=MARKS)
    least = before - 2 * MARKS * beta  # The unmarked packets add less than 2.
    between(f"from {before}, after 30 marks, a window", pipe.window, least - 1, least + 3)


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
    pipe.grow(36)
    before, lost = pipe.window, pipe.flight[:12]
    pipe.ack(pipe.flight[12:])
    pipe.peer.resent_only(lost, "for the holes")
    pipe.round()
    least = before - 12 * reduction  # The two acks add less than 2.
    between(f"from {before}, after 12 losses, a window", pipe.window, least - 1, least + 3)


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
    pipe.grow(20)
    for _ in range(12):
        pipe.round(ce=min(MARKS, pipe.window))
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
    """A flow whose window is full sends no more new packets than are acknowledged, and the increase."""
    pipe = Pipe(bench)
    before = pipe.window
    for count in 1, 4, 8:
        pipe.ack(pipe.flight[:count])
        between("packets in flight", pipe.window, 1, before + 1)


@case("6.1.1")
def hole_does_not_stall(bench: Bench) -> None:
    """Packets that are selectively acknowledged leave the window, so new ones go out behind a hole."""
    pipe = Pipe(bench)
    others = pipe.flight[1:]
    between(f"for {len(others)} packets after a hole, new ones", pipe.ack(others), 1, len(others) + 1)


def _ceiling(bench: Bench, most: int) -> None:
    pipe = Pipe(bench, Plan(mtu=4096))
    pipe.grow(most - BATCH_BYTES // 4096)
    pipe.round()
    between("a window", pipe.window, most - BATCH_BYTES // 4096, most)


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
