"""When the device acknowledges, and what its acks say (§4.2)."""

from dataclasses import replace

from ...bench.setup import Bench, pattern
from ...bench.wire import SOURCE_PORTS, Route
from ...case import case
from ...outcome import equal, require
from ...packet import CE, Ack, Op, Status
from ...serial import wrap

FAR = 20000  # Beyond any window, and still ahead.


def _states(ack: Ack, cumulative: int, *sacked: int) -> None:
    """An ack may name the same packets with a Cumulative FSN that lags behind the first bits (§4.2.3)."""
    expected = [*range(cumulative + 1), *sacked]
    require(ack.is_cumulative, "an ack", ack)
    equal("an ack of FSNs", [*range(wrap(ack.cumulative + 1)), *ack.sacked], expected)
    equal("Max FSN", ack.max_fsn, expected[-1])


@case("4.2.2 4.5.1")
def when_requested(bench: Bench) -> None:
    """A packet with the A bit gets an ack on its own flow, which echoes its timestamp."""
    _, peer = bench.connect()
    for index, p in enumerate(peer.write(pattern(6 * peer.mtu))):
        _states(peer.deliver(p, flow=index % 2), index // 2)


@case("4.2.2 8.5.9")
def out_of_order(bench: Bench) -> None:
    """A packet after a hole is acknowledged unasked, with its bit in the vector, until the holes are
    filled."""
    _, peer = bench.connect()
    packets = peer.write(pattern(40 * peer.mtu))
    peer.number(*packets)
    peer.deliver(packets[0])
    arrived = []
    for p in packets[2], packets[3], packets[9], packets[35]:
        p.a = False
        arrived.append(p.fsn)
        _states(peer.deliver(p), 0, *arrived)
    _states(peer.deliver(packets[1]), 3, 9, 35)
    _states(peer.deliver(*[p for p in packets[4:] if p.fsn not in arrived]), 39)


@case("4.2.2")
def after_memory(bench: Bench) -> None:
    """The data of a packet is in memory by the time of its ack, even if earlier messages are not."""
    qp, peer = bench.connect()
    packets = [*peer.write(pattern(100)), *peer.write(pattern(2 * peer.mtu + 8), offset=100)]
    peer.number(*packets)
    for p in reversed(packets):
        peer.deliver(p)
        qp.memory.holds(p.address - qp.memory.address + p.posn * peer.mtu, p.payload)


@case("2.5 4.2.2")
def duplicate(bench: Bench) -> None:
    """A packet that comes twice, before or after a hole, is acknowledged unasked and not placed again."""
    qp, peer = bench.connect()
    packets = [peer.small(offset) for offset in (0, 4, 8)]
    peer.number(*packets)
    peer.deliver(packets[0], packets[2])
    qp.memory.store(0, bytes(12))
    for p in packets[0], packets[2]:
        _states(peer.restated(replace(p, a=False, r=True)), 0, 2)
    peer.prod()
    qp.memory.holds(0, bytes(12))


@case("2.5")
def duplicate_atomic(bench: Bench) -> None:
    """An atomic that comes twice is executed once."""
    bench.needs("atomics")
    _, peer = bench.connect()
    add = peer.atomic(Op.FETCH_ADD, 5)
    peer.deliver(add)
    peer.receive(1)
    peer.restated(replace(add, r=True))
    peer.deliver(peer.atomic(Op.FETCH_ADD, 0))
    equal("the value", peer.receive(1)[0].operand, 5)


@case("4.2.2 4.2.3 5.5")
def out_of_window(bench: Bench) -> None:
    """A packet outside the window is dropped whole: an ack restates the flow, and its UNA has no effect."""
    qp, peer = bench.connect()
    peer.deliver(peer.small(), peer.small())
    stray = peer.small(offset=8)
    for fsn in FAR, wrap(-FAR):
        _states(peer.restated(replace(stray, fsn=fsn, una=fsn, a=False)), 1)
    peer.prod()
    qp.memory.holds(8, bytes(4))
    _states(peer.deliver(stray), 2)


@case("5.5")
def dropped_packet_is_not_examined(bench: Bench) -> None:
    """Neither the UNA nor the bad key of a duplicate or of a packet outside the window has any effect."""
    qp, peer = bench.connect()
    packets = [peer.small() for _ in range(3)]
    peer.number(*packets)
    peer.deliver(packets[0], packets[2])
    for fsn in 2, FAR:
        _states(peer.restated(replace(packets[2], fsn=fsn, una=fsn, rkey=qp.memory.rkey ^ 0x5A5A5A5A)), 0, 2)
    _states(peer.deliver(packets[1]), 2)
    qp.is_operational()


@case("8.5.1")
def ce_count(bench: Bench) -> None:
    """Acks count the CE-marked packets of their flow, each of them once."""
    _, peer = bench.connect()
    packets = [replace(p, a=False) for p in peer.write(pattern(5 * peer.mtu))]
    peer.transmit(*packets, route=Route(ecn=CE))
    peer.deliver(peer.small(), flow=1)
    peer.deliver(peer.small(), peer.small())
    equal("CE counts on flows 0 and 1", [sum(a.ce for a in peer.acks if a.flow == f) for f in (0, 1)], [5, 0])


@case("4.2.2 8.5.1")
def ce_count_before_overflow(bench: Bench) -> None:
    """An ack comes unasked before a sixteenth CE mark is lost."""
    _, peer = bench.connect()
    packets = peer.write(pattern(17 * peer.mtu))
    for p in packets[:16]:
        peer.transmit(replace(p, a=False), route=Route(ecn=CE))
        peer.prod()
    peer.ack_that("an ack with a CE count", 0, lambda ack: ack.ce > 0)
    peer.deliver(packets[16])
    equal("CE marks reported", sum(ack.ce for ack in peer.acks), 16)


@case("6.3 8.5.8")
def rate_hint(bench: Bench) -> None:
    """Acks tell a sender in mid-transfer its target rate."""
    _, peer = bench.connect()
    ack = peer.deliver(*[replace(p, rate=10) for p in peer.write(pattern(20 * peer.mtu))[:16]])
    require(ack.rate, "a rate hint of at least 1", ack)


@case("7.1.1 7")
def entropy(bench: Bench) -> None:
    """A flow keeps its state when its source port changes, and its acks change theirs."""
    _, peer = bench.connect()
    acks = [peer.deliver(peer.small(), route=Route(port=port)) for port in range(SOURCE_PORTS)]
    _states(acks[-1], SOURCE_PORTS - 1)
    ports = [ack.via.source_port for ack in acks]
    require(len(set(ports)) > 1, "acks from more than one source port", ports)


@case("7.4.1")
def idle_flow(bench: Bench) -> None:
    """A flow that was idle while others worked is acknowledged from where it had got to."""
    _, peer = bench.connect()
    peer.deliver(*peer.write(pattern(3 * peer.mtu)), flow=1)
    peer.deliver(*peer.write(pattern(50 * peer.mtu)))
    peer.listen(0.1)
    _states(peer.deliver(peer.small(), flow=1), 3)


@case("2.5 4.9")
def fsn_wrap(bench: Bench) -> None:
    """FSNs wrap, also within a bit vector. The peer gets there by stepping over FSNs with its UNA."""
    qp, peer = bench.connect()
    for fsn in range(30, 0x10000, 31):  # The last is 65533.
        peer.next_fsn[0] = peer.una[0] = fsn
        peer.deliver(peer.small())
    data = pattern(5 * peer.mtu)
    packets = peer.write(data)
    peer.number(*packets)
    ack = peer.deliver(*packets[1:])
    equal("status and sacked FSNs", (ack.status, [f for f in ack.sacked if f < 3 or f > 65533]),
          (Status.SACK, [65535, 0, 1, 2]))
    equal("Max FSN", peer.deliver(packets[0]).max_fsn, 2)
    qp.memory.holds(0, data)


@case("4.2.2", {"ack_dscp": 40})
def traffic_class(bench: Bench) -> None:
    """Acks go in the traffic class that is configured for them."""
    _, peer = bench.connect()
    equal("DSCP", peer.deliver(peer.small()).via.traffic_class >> 2, 40)
