"""NAKs, and queues in error (§5.3, §5.4)."""

from dataclasses import replace

from ...bench.agent import Refused
from ...bench.peer import complete, outstanding
from ...bench.setup import Bench, Plan
from ...bench.verbs import State, Wr
from ...case import case
from ...outcome import Unsupported, equal
from ...packet import Op, Status

RESERVED_STATUS = 0x65


@case("5.4 5.3.2 5.3.3 8.5.6")
def nak(bench: Bench) -> None:
    """An error NAK, of a known code or not, fails the request that it names, and flushes those after it."""
    for status in Status.INVALID_REQUEST, Status.ACCESS_ERROR, Status.OPERATIONAL_ERROR, RESERVED_STATUS:
        qp, peer = bench.connect()
        good, before = outstanding(qp, peer, 1)
        bad, refused = outstanding(qp, peer, 2)
        behind, _ = outstanding(qp, peer, 1)
        peer.ack(*before)
        peer.nak(refused[1], status)
        qp.sends.succeed(good)
        qp.sends.fail(bad)
        qp.sends.flush(behind)


@case("5.4 5.3.2")
def bad_local_key(bench: Bench) -> None:
    """A request with a wrong L_Key completes in error, and none of its data is sent."""
    qp, peer = bench.connect()
    try:
        request = qp.post(Wr.WRITE, 8, lkey=qp.memory.lkey ^ 0x5A5A5A5A)
    except Refused:
        raise Unsupported("the device checks keys when a request is posted") from None
    qp.sends.fail(request)
    peer.pump()
    equal("packets", peer.fresh, [])


@case("5.3.3 5.3.4")
def flush(bench: Bench) -> None:
    """A QP in error completes all that its queues hold, and flushes whatever is posted to them later."""
    qp, peer = bench.connect()
    receive = qp.receive(4)
    unfinished, _ = outstanding(qp, peer, 1)
    executed, packets = outstanding(qp, peer, 1)
    peer.ack(*packets)
    peer.prod()
    qp.modify(state=State.ERROR)
    qp.sends.flush(unfinished)
    qp.sends.next(executed)  # Verbs has no status for "Complete - flushed".
    qp.receives.flush(receive)
    qp.sends.flush(qp.post(Wr.WRITE, 4))
    qp.receives.flush(qp.receive(4))


@case("5.3.3")
def error_lasts_until_reset(bench: Bench) -> None:
    """A late ack does not bring a queue out of error. A reset does, and its flows then start again at 0."""
    qp, peer = bench.connect()
    request, packets = outstanding(qp, peer, 2)
    peer.nak(packets[0], Status.OPERATIONAL_ERROR)
    qp.sends.fail(request)
    peer.ack(*packets)
    peer.listen(0.02)
    qp.sends.flush(qp.post(Wr.WRITE, 4))
    qp.modify(state=State.RESET)
    peer = bench.start(qp, Plan())
    request, packets = outstanding(qp, peer, 1)
    equal("FSN and MSN", (packets[0].fsn, packets[0].msn), (0, 0))
    peer.ack(*packets)
    qp.sends.succeed(request)


@case("5.4")
def stray_response(bench: Bench) -> None:
    """A response that answers no request is not placed, and does no harm."""
    bench.needs("reads")
    qp, peer = bench.connect()
    request = qp.post(Wr.READ, 4)
    p, = peer.receive(1)
    stray, = peer.response(replace(p, msn=p.msn + 9), b"evil")
    peer.transmit(stray, flow=1)
    peer.transmit(replace(stray, opcode=Op.ATOMIC_RESPONSE, payload=b"", fsn=-1), flow=2)
    peer.prod()
    qp.sends.none("after a response to another MSN")
    qp.memory.holds(0, bytes(4))
    peer.deliver(*peer.response(p, b"good"))
    qp.sends.succeed(request)
    qp.is_operational()


@case("8.5.6")
def flow_zero_refused(bench: Bench) -> None:
    """A Flow ID Unsupported NAK that names flow 0 is ignored."""
    qp, peer = bench.connect()
    request, packets = outstanding(qp, peer, 2)
    peer.nak(packets[0], Status.FLOW_UNSUPPORTED)
    peer.silent("after the NAK")
    peer.ack(*packets)
    complete(qp, peer, request, qp.post(Wr.WRITE, 4))
