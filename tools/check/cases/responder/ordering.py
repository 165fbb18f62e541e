"""Packets come in any order, and completions in one (§2, §3)."""

from ...bench.setup import Bench, Plan, pattern
from ...case import case
from ...outcome import equal, require
from ...packet import Op, Status
from ...serial import wrap


@case("3.2.1")
def immediate_after_write(bench: Bench) -> None:
    """A write with immediate does not complete before an earlier write is whole."""
    qp, peer = bench.connect()
    request, data = qp.receive(0), pattern(2 * peer.mtu)
    late, early = peer.write(data)
    peer.deliver(early, *peer.write(b"flag", offset=len(data), imm=7), flow=1)
    peer.prod()
    qp.receives.none("while a packet of the earlier write is missing")
    peer.deliver(late)
    qp.receives.succeed(request, imm=7)
    qp.memory.holds(0, data + b"flag")


@case("3.4.3")
def atomic_after_write(bench: Bench) -> None:
    """An atomic is not executed before an earlier write is whole."""
    bench.needs("atomics")
    qp, peer = bench.connect()
    late = peer.small(data=b"\x11" * 8)
    peer.deliver(peer.atomic(Op.FETCH_ADD, 0x0101010101010101), flow=1)
    peer.silent("while the earlier write is missing")
    qp.memory.holds(0, bytes(8))
    peer.deliver(late)
    equal("the original value", peer.receive(1)[0].operand, 0x1111111111111111)
    qp.memory.holds(0, b"\x12" * 8)


@case("3.4 3.3.1")
def reordered_sends(bench: Bench) -> None:
    """Sends that arrive backwards fill the receives that their CSNs name, and complete in order."""
    qp, peer = bench.connect()
    size = peer.mtu + 40
    requests = [qp.receive(size, offset=index * size) for index in range(3)]
    packets = [p for index in range(3) for p in [*peer.send(pattern(size, index)), peer.small(8 * size)]]
    peer.deliver(*reversed(packets[1:]), flow=1)
    peer.prod()
    qp.receives.none("while a packet of the first send is missing")
    peer.deliver(packets[0])
    qp.receives.succeed(*requests, length=size)
    qp.memory.holds(0, b"".join(pattern(size, index) for index in range(3)))


@case("3.3.1")
def read_holds_nothing(bench: Bench) -> None:
    """A read whose response is not yet acknowledged does not hold up the completion of a later send."""
    bench.needs("reads")
    qp, peer = bench.connect()
    request = qp.receive(4)
    peer.deliver(peer.read(8), *peer.send(b"next"))
    qp.receives.succeed(request)


@case("4.2.4 8.5.5 10.3")
def cdmsn(bench: Bench) -> None:
    """The CDMSN starts one below the initial MSN, and advances only over whole messages in order."""
    _, peer = bench.connect(Plan(rq_psn={0: 0x00421234}))
    head, tail = peer.write(pattern(2 * peer.mtu))
    second = peer.small()
    equal("the CDMSN", peer.deliver(head, second).cdmsn, 0x1233)
    peer.deliver(tail)
    peer.reports(second)


def _sends_from(bench: Bench, psn: int, count: int) -> None:
    qp, peer = bench.connect(Plan(rq_psn={0: psn}))
    requests = [qp.receive(8, offset=8 * index) for index in range(count)]
    packets = [peer.send(pattern(8, index))[0] for index in range(count)]
    peer.deliver(*reversed(packets))
    qp.receives.succeed(*requests)
    qp.memory.holds(0, b"".join(p.payload for p in packets))
    peer.reports(packets[-1])


@case("10.3")
def initial_numbers(bench: Bench) -> None:
    """`rq_psn` gives the first CSN and MSN that the device expects."""
    _sends_from(bench, 0x00C89ABC, 2)


@case("2.2")
def msn_wrap(bench: Bench) -> None:
    """Messages stay in order where the MSN wraps."""
    _sends_from(bench, 0x0007FFFD, 6)


@case("2.4")
def csn_wrap(bench: Bench) -> None:
    """Sends find their receives where the CSN wraps."""
    bench.needs_wide_psn()
    _sends_from(bench, 0xFFFD0100, 6)


@case("5.5")
def msn_out_of_range(bench: Bench) -> None:
    """A packet with an MSN far from the CDMSN does no harm, and is not acknowledged unless it is placed."""
    qp, peer = bench.connect(Plan(rq_psn={0: 100}))
    for flow, msn in (1, 90), (2, 30000):
        ghost = peer.small(offset=8 * flow)
        ghost.msn, peer.next_msn[0] = msn, wrap(peer.next_msn[0] - 1)
        peer.transmit(ghost, flow=flow)
        peer.prod()
        for ack in peer.acks:
            require(ack.status < Status.FLOW_UNSUPPORTED, "no error NAK", ack)
            if ack.flow == flow and ack.covers(ghost.fsn):
                qp.memory.holds(8 * flow, ghost.payload)
    request = qp.receive(4)
    peer.deliver(*peer.send(b"fine"))
    qp.receives.succeed(request)
    qp.is_operational()
