"""The device is not ready (§4.10)."""

from ...bench.exchange import first
from ...bench.peer import Peer
from ...bench.setup import Bench, Plan, pattern
from ...bench.verbs import Queue
from ...case import case
from ...outcome import Unsupported, equal, require
from ...packet import Ack, Cancel, Data, Status
from ...serial import distance

MOST_READS = 20000
BACKOFFS = {"brnr_backoff": "2560us", "hrnr_backoff": "640us"}


@case("4.10 8.5.10")
def no_receive(bench: Bench) -> None:
    """A send or a write with immediate that finds no receive gets a BRNR, and is taken once there is one."""
    for imm in None, 7:
        qp, peer = bench.connect()
        (p,) = peer.send(pattern(8)) if imm is None else peer.write(pattern(8), imm=imm)
        peer.refusal(p, Status.BRNR)
        request = qp.receive(8)
        qp.receives.none("for a packet that was refused")
        peer.deliver(peer.again(p))
        qp.receives.succeed(request, imm=imm)
        qp.memory.holds(0, pattern(8))


@case("4.10 4.9")
def cumulative_waits_for_una(bench: Bench) -> None:
    """The Cumulative FSN stays before a refused packet until a later packet's UNA steps over it."""
    qp, peer = bench.connect()
    peer.deliver(peer.small())
    (refused,) = peer.send(b"late")
    peer.refusal(refused, Status.BRNR)
    qp.receive(4)
    ack = peer.deliver(peer.small())
    require(
        distance(ack.cumulative, 0) <= 0 and ack.refused == [1], "FSN 1 still refused and not passed", ack
    )
    ack = peer.deliver(peer.again(refused))
    require(all(map(ack.covers, range(4))) and not ack.refused, "FSNs 0 to 3 passed and none refused", ack)


@case("4.10.2")
def within_a_message(bench: Bench) -> None:
    """Once a packet of a message is acknowledged, no other packet of it is refused."""
    qp, peer = bench.connect()
    data = pattern(3 * peer.mtu)
    packets = peer.send(data)
    peer.refusal(packets[0], Status.BRNR)
    request = qp.receive(len(data))
    peer.deliver(packets[2], flow=1)
    peer.deliver(packets[1], peer.again(packets[0]), flow=2)
    qp.receives.succeed(request)
    qp.memory.holds(0, data)

    # The head of a write with immediate needs no receive to be placed, but its tail does to complete.
    head, tail = peer.write(pattern(2 * peer.mtu), imm=7)
    if peer.answer(head, flow=1).covers(head.fsn):
        ack = peer.answer(tail, flow=1)
        require(tail.fsn not in ack.refused, "no BRNR after an ack within the message", ack)


@case("8.5.6", BACKOFFS)
def brnr_backoff(bench: Bench) -> None:
    """A BRNR carries the configured backoff, as a shift of 5 microseconds."""
    _, peer = bench.connect()
    equal("the status", peer.refusal(peer.send(b"late")[0], Status.BRNR).status, Status.BRNR | 9)


def _hrnr_from_init(peer: Peer, p: Data) -> Ack:
    peer.transmit(p)
    return peer.offered(
        "HRNR from a QP in INIT", lambda: first(a for a in peer.acks if a.kind == Status.HRNR)
    )


@case("8.5.6 5.2.6", BACKOFFS)
def hrnr_backoff(bench: Bench) -> None:
    """An HRNR carries the configured backoff, as a shift of 5 microseconds."""
    _, peer = bench.connect(Plan(ready=False))
    equal("the status", _hrnr_from_init(peer, peer.small()).status, Status.HRNR | 7)


def cancel_after_brnr(qp: Queue, peer: Peer, tag: int = 0) -> Cancel:
    """Raises Unsupported for a device without RNR-Cancel."""
    peer.refusal(peer.send(b"late", tag=tag)[0], Status.BRNR, flow=1)
    peer.cancels.clear()
    qp.tags[tag].receive(4)
    return peer.offered("RNR-Cancel", lambda: first(peer.cancels))


@case("4.10.1 8.6")
def cancel(bench: Bench) -> None:
    """A receive that ends a BRNR is announced by an RNR-Cancel with its CSN."""
    qp, peer = bench.connect(Plan(rq_psn={0: 0x00420100}))
    p = cancel_after_brnr(qp, peer)
    equal("tag and Posted CSN", (p.tag, p.posted_csn), (0, 0x42))


@case("4.10.1")
def cancel_each_tag(bench: Bench) -> None:
    """Each refused tag gets its own RNR-Cancel when it becomes ready."""
    qp, peer = bench.connect(Plan(rq_psn={1: 0x00110000, 2: 0x00220000}))
    peer.refusal(peer.send(b"late", tag=2)[0], Status.BRNR)
    p = cancel_after_brnr(qp, peer, tag=1)
    equal("tag and Posted CSN", (p.tag, p.posted_csn), (1, 0x11))
    qp.tags[2].receive(4)
    p = peer.wait("an RNR-Cancel for tag 2", lambda: first(p for p in peer.cancels if p.tag == 2))
    equal("Posted CSN", p.posted_csn, 0x22)


@case("4.10.1 5.2.6")
def cancel_after_hrnr(bench: Bench) -> None:
    """A QP that sent HRNR before it was ready sends one RNR-Cancel, for tag 0, when it is."""
    cancel_after_brnr(*bench.connect())
    plan = Plan(rq_psn={0: 0x00420100}, ready=False)
    qp, peer = bench.connect(plan)
    qp.receive(4)
    qp.receive(4)
    p = peer.small()
    _hrnr_from_init(peer, p)
    bench.finish(qp, peer, plan)
    peer.wait("an RNR-Cancel", lambda: peer.cancels)
    peer.deliver(p)
    equal("cancels with tag and Posted CSN", [(c.tag, c.posted_csn) for c in peer.cancels], [(0, 0x43)])


@case("5.5")
def too_many_reads(bench: Bench) -> None:
    """A read beyond the device's limit gets an HRNR, and is served once the others are done."""
    bench.needs("reads")
    qp, peer = bench.connect()
    for count in range(MOST_READS):
        request = peer.read(4)
        ack = peer.answer(request)
        if not ack.covers(request.fsn):
            break
    else:
        raise Unsupported(f"the device has no limit below {MOST_READS} reads")
    if ack.kind == Status.BRNR:
        raise Unsupported("the device runs out of messages to track before it runs out of reads")
    equal("the status", ack.kind, Status.HRNR)
    peer.receive(count)
    peer.deliver(request)
    equal("a response with MSN", peer.receive(1)[0].msn, request.msn)
    qp.is_operational()
