"""Shared receive queues (§3.4.1), which are optional."""

from ...bench.setup import Bench, Plan, pattern
from ...bench.verbs import State
from ...case import case
from ...outcome import equal, require
from .rnr import cancel_after_brnr


@case("3.4.1")
def arrival_order(bench: Bench) -> None:
    """Buffers go to messages in the order of their arrival, whichever tag they are of."""
    bench.needs("srq")
    qp, peer = bench.connect(Plan(srq=True, rq_psn={1: 0}))
    for index, (tag, request) in enumerate(
        [(1, qp.receive(4)), (0, qp.receive(4, 4)), (1, qp.receive(4, 8))]
    ):
        peer.deliver(*peer.send(pattern(4, index), tag=tag))
        qp.tags[tag].receives.succeed(request)
        qp.memory.holds(4 * index, pattern(4, index))


@case("3.4.1")
def no_deadlock(bench: Bench) -> None:
    """Later messages that arrive first do not take the last buffer from the one that must complete first."""
    bench.needs("srq")
    qp, peer = bench.connect(Plan(srq=True))
    offsets = {qp.receive(4, offset): offset for offset in (0, 4)}
    messages = [peer.send(pattern(4, index))[0] for index in range(3)]
    taken = {index for index in (2, 1) if peer.answer(messages[index], flow=index).covers(0)}
    for index, p in enumerate(messages):
        if index not in taken:
            peer.deliver(peer.again(p) if index else p, flow=index)
        offset = offsets.pop(qp.receives.take().id, -1)
        require(offset >= 0, "the completion of a posted buffer", "that of another")
        qp.memory.holds(offset, p.payload)
        offsets[qp.receive(4, offset)] = offset


@case("5.3.4")
def qp_error(bench: Bench) -> None:
    """A QP in error flushes the buffer that it had drawn, and leaves the others in the shared queue."""
    bench.needs("srq")
    plan = Plan(srq=True)
    qp, peer = bench.connect(plan)
    drawn, left = qp.receive(2 * peer.mtu), qp.receive(4)
    peer.deliver(peer.send(pattern(2 * peer.mtu))[0])
    qp.modify(state=State.ERROR)
    qp.receives.flush(drawn)
    qp.receives.none("for a buffer that was not drawn")
    qp.modify(state=State.RESET)
    peer = bench.start(qp, plan)
    peer.deliver(*peer.send(b"next"))
    qp.receives.succeed(left)


@case("4.10.1 3.4.1")
def cancel(bench: Bench) -> None:
    """An empty shared queue draws a BRNR, and the RNR-Cancel after it promises only the next CSN."""
    bench.needs("srq")
    qp, peer = bench.connect(Plan(srq=True, rq_psn={0: 0x00420000}))
    cancel_after_brnr(qp, peer)
    for _ in range(3):
        qp.receive(4)
    peer.prod()
    equal("Posted CSNs", {p.posted_csn for p in peer.cancels}, {0x42})
