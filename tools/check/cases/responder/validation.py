"""What the device checks in every packet (§8.1.5)."""

from collections.abc import Callable

from ...bench.setup import Bench, Plan, pattern
from ...bench.wire import Route
from ...case import case
from ...codec import CRC_BYTES, seal
from ...outcome import require
from ...packet import Status


def _discards(bench: Bench, what: str, damage: Callable[[bytes], bytes]) -> None:
    """A damaged write leaves no trace, so that the sound one is still taken under the same FSN."""
    qp, peer = bench.connect()
    p = peer.small(data=pattern(8))
    peer.number(p)
    peer.put(p, damage=damage)
    peer.ignored(p, what)
    qp.memory.holds(0, bytes(8))
    peer.deliver(p)
    qp.memory.holds(0, pattern(8))


def _flip(offset: int, bits: int) -> Callable[[bytes], bytes]:
    """Changes a byte, and leaves the mCRC right."""
    return lambda wire: seal(wire[:offset] + bytes([wire[offset] ^ bits]) + wire[offset + 1:-CRC_BYTES])


@case("4.1")
def bad_mcrc(bench: Bench) -> None:
    """A packet with a wrong mCRC is discarded, whether the damage is in the payload or in a header."""
    for offset in 50, 17:
        _discards(bench, "a packet with a wrong mCRC", lambda wire: _flip(offset, 1)(wire)[:-4] + wire[-4:])


@case("8.1.2")
def version(bench: Bench) -> None:
    """A packet of another version is silently discarded."""
    _discards(bench, "a packet of version 1", _flip(2, 0x10))


@case("8.1.5")
def too_short(bench: Bench) -> None:
    """A packet that ends within its headers is discarded."""
    for size in 8, 28, 44:
        _discards(bench, f"a write cut to {size} bytes", lambda wire: seal(wire[:size]))


@case("5.2.4")
def source_qp(bench: Bench) -> None:
    """A packet from another source QP is silently discarded."""
    _discards(bench, "a packet from another QP", _flip(9, 0x10))


@case("5.5.2")
def other_transport(bench: Bench) -> None:
    """A packet whose opcode does not begin with 110 is silently discarded."""
    for bits in 0xC0, 0x20:
        _discards(bench, "an opcode of another transport", _flip(0, bits))


@case("8")
def reserved_fields(bench: Bench) -> None:
    """A packet is accepted with every reserved bit set."""
    qp, peer = bench.connect()
    p = peer.small(data=pattern(8))
    p.reserved = True
    peer.deliver(p)
    qp.memory.holds(0, pattern(8))


@case("4.1")
def zero_checksum(bench: Bench) -> None:
    """A packet is accepted with a UDP checksum of zero."""
    _, peer = bench.connect()
    peer.deliver(peer.small(), route=Route(checksum=False))


@case("4.1")
def ipv6(bench: Bench) -> None:
    """Packets are accepted over IPv6, with a UDP checksum or without."""
    path = bench.ipv6_path()
    qp, peer = bench.connect(Plan(paths=[path]))
    data = pattern(2 * peer.mtu)
    for p, checksum in zip(peer.write(data), (True, False)):
        peer.deliver(p, route=Route(path, checksum=checksum))
    qp.memory.holds(0, data)


@case("5.2.1 8.5.6")
def flow_too_large(bench: Bench) -> None:
    """A packet on flow 4095 is either accepted, or refused with the number of flows; the QP goes on."""
    qp, peer = bench.connect()
    p = peer.small()
    ack = peer.answer(p, flow=4095)
    if not ack.covers(p.fsn):
        require(ack.status == Status.FLOW_UNSUPPORTED, "an ack, or a Flow ID Unsupported NAK", ack)
        qp.memory.holds(0, bytes(4))
        p.fsn = -1
        peer.deliver(p, flow=ack.rate - 1)
    qp.memory.holds(0, p.payload)
    qp.is_operational()


@case("10.8 8.1.5")
def any_address(bench: Bench) -> None:
    """A packet is accepted from an address that the QP was not told of."""
    known, other = bench.ports(2)
    _, peer = bench.connect(Plan(paths=[known]))
    peer.deliver(peer.small(), route=Route(other))
