"""The peer writes, and the device places and answers."""

from ...bench.mrc_peer import MrcPeer
from ...bench.setup import Bench, pattern
from ...bench.verbs import Wc
from ...case import case
from ...mrc import Op
from ...outcome import equal, require
from . import ACCESS_ERROR, ACK, CONTROL_DSCP, INVALID_REQUEST, LAST_HOP_DSCP, MRC, OPERATIONAL_ERROR
from . import TRIMMED_DSCP

CE = 3


def _fails(peer: MrcPeer, syndrome: int) -> None:
    peer.take(Op.ACK, syndrome=syndrome)
    peer.qp.reaches_error()


@case("6.2.2 6.3.1 6.4 7.5.5", MRC)
def write(bench: Bench) -> None:
    """Over either IP version, a Write is placed. It gets a SACK and a transport ACK with no credits, in the
    control class."""
    for ipv6 in True, False:
        peer = bench.connect_mrc(ipv6=ipv6)
        peer.write(0, pattern(7), 16, variant=0xC0)
        sack = peer.take(Op.SACK).has(psn=0, cack=0, ack_offset=0, ooo=0, mpr=0, m=0, pr=0, cc_type=0, rcvd=1)
        ack = peer.take(Op.ACK).has(psn=0, syndrome=ACK, msn=1)
        equal("the DSCPs", [each.via.traffic_class >> 2 for each in (sack, ack)], [CONTROL_DSCP] * 2)
        peer.qp.memory.holds(15, b"\0" + pattern(7) + b"\0")


@case("6.3.1 7.5 7.5.2", MRC)
def out_of_order(bench: Bench) -> None:
    """Packets are taken in any order, across the PSN's wrap. SACKs show which have come, and one follows
    when the holes below an ack request have filled."""
    peer, data = bench.connect_mrc(psn=0xFFFFFE), pattern(3 * 1024 + 5)

    def put(psn: int, ar: int) -> None:
        op = [Op.FIRST, Op.MIDDLE, Op.MIDDLE, Op.LAST][psn]
        peer.write(psn, data[1024 * psn:][:1024], 1024 * psn, op, dmalen=len(data), msn=1, ar=ar)

    put(1, 0)
    put(3, 1)
    equal("the SACK's bitmap", peer.take(Op.SACK, ack_offset=4).has(cack=-1, ooo=2).sacked(), {1, 3})
    put(2, 0)
    put(0, 0)
    peer.take(Op.SACK, cack=3).has(ooo=0, rcvd=-(-(len(data) + 3 + 4 * 84) // 256))
    peer.take(Op.ACK, psn=3)
    peer.qp.memory.holds(0, data)


@case("6.3.2", {**MRC, "rc_ordering": "false"})
def placement_on_arrival(bench: Bench) -> None:
    """A packet is placed while an earlier message is missing."""
    peer = bench.connect_mrc()
    peer.write(5, pattern(8))
    peer.take(Op.SACK).has(cack=-1)
    peer.qp.memory.holds(0, pattern(8))


@case("6.3.2 6.3.3", MRC)
def immediates(bench: Bench) -> None:
    """Immediates complete in the order of sending, and only when all before them has been placed."""
    peer = bench.connect_mrc()
    first, second = peer.qp.receive(0), peer.qp.receive(0)
    peer.write(2, b"", op=Op.ONLY_IMM, imm=22, rqmsn=2)
    peer.write(1, op=Op.ONLY_IMM, imm=11, rqmsn=1)
    peer.take(Op.SACK, ooo=2)
    peer.qp.receives.none("while a Write is missing")
    peer.write(0)
    peer.qp.receives.succeed(first, opcode=Wc.WRITE_IMM, imm=11, length=4)
    peer.qp.receives.succeed(second, opcode=Wc.WRITE_IMM, imm=22, length=0)


@case("6.3.1", MRC)
def duplicate(bench: Bench) -> None:
    """A duplicate is acknowledged, and not carried out again."""
    peer = bench.connect_mrc()
    for data in b"once", b"more":
        peer.write(0, data, rtx=data == b"more")
        peer.take(Op.SACK).has(cack=0, rtx=data == b"more", rcvd=1)
        peer.take(Op.ACK).has(psn=0)
    peer.qp.memory.holds(0, b"once")


@case("6.3.1", MRC)
def window(bench: Bench) -> None:
    """The last PSN of the window is taken, and the next is silently dropped."""
    peer = bench.connect_mrc()
    peer.write(128)
    peer.none("for a PSN beyond the window")
    peer.write(127)
    equal("the SACK's bitmap", peer.take(Op.SACK).has(ack_offset=128).sacked(), {127})


@case("6.2.2.1 6.3.1", MRC)
def validation(bench: Bench) -> None:
    """A packet with a wrong iCRC, version or P_Key is silently dropped."""
    for ipv6 in True, False:
        peer = bench.connect_mrc(ipv6=ipv6)
        for fault in {"damage": 33}, {"damage": 20}, {"tver": 1}, {"pkey": 0x8123}:
            peer.write(0, b"data", 0, Op.ONLY, **fault)
        peer.none("for a packet that is not valid")
        peer.qp.memory.holds(0, bytes(4))


@case("7.5.2.1 7.5.2.3", MRC)
def reflection(bench: Bench) -> None:
    """A marked packet gets a SACK that repeats its source port, its timestamp and its mark."""
    peer = bench.connect_mrc()
    peer.write(0, ar=0, port=2, tclass=CE, tsh=1, ftype=1, timestamp=0x1234)
    sack = peer.take(Op.SACK).has(m=1, timestamp=0x1234)
    equal("the source port in its entropy", sack["entropy"] & 0xFFFF, peer.source_port(2))
    peer.qp.memory.holds(0, b"data")


@case("7.5.2.1", MRC)
def flow_label(bench: Bench) -> None:
    """SACKs and NACKs repeat the low 16 bits of IPv6's flow label. Over IPv4 that field is 0."""
    for ipv6, label in (True, 0xABCDE), (False, 0):
        peer = bench.connect_mrc(ipv6=ipv6)
        entropy = (label & 0xFFFF) << 16 | peer.source_port()
        peer.write(0, pattern(64), tclass=TRIMMED_DSCP << 2, cut=40, flow_label=label)
        peer.take(Op.NACK).has(entropy=entropy)
        peer.write(0, pattern(64), rtx=1, flow_label=label)
        peer.take(Op.SACK).has(entropy=entropy)


@case("7.4.6", MRC)
def reliability_probe(bench: Bench) -> None:
    """A probe takes no PSN, and gets a SACK with its ID."""
    peer = bench.connect_mrc()
    peer.write(1, ar=0)
    peer.send(Op.PROBE, psn=0, probe_id=0xBEEF)
    equal("the SACK's bitmap", peer.take(Op.SACK, pr=1).has(ack_offset=0xBEEF, cack=-1).sacked(), {1})


@case("7.3 7.4.7 7.4.8", MRC)
def endpoint_operations(bench: Bench) -> None:
    """A port status update and an EV probe to QP 2 are answered with their identifiers."""
    peer = bench.connect_mrc(psn=0)
    for operation in 0, 1:
        peer.send(Op.REQUEST, qp=2, psn=77 + operation, operation=operation, ports=1, ftype=1, timestamp=9)
        peer.take(Op.RESPONSE).has(qp=2, psn=77 + operation, operation=operation, timestamp=9)


@case("7.5.3", MRC)
def trimmed(bench: Bench) -> None:
    """A trimmed packet is not placed. It gets a NACK, and its resend is taken."""
    peer = bench.connect_mrc()
    for reason, dscp in (1, TRIMMED_DSCP), (2, LAST_HOP_DSCP):
        peer.write(0, pattern(64), tclass=dscp << 2, cut=40, rtx=reason - 1)
        peer.take(Op.NACK).has(psn=0, nack_psn=0, reason=reason, rtx=reason - 1, cc_type=2)
    peer.qp.memory.holds(0, bytes(64))
    peer.write(0, pattern(64), rtx=1)
    peer.take(Op.ACK, psn=0)
    peer.qp.memory.holds(0, pattern(64))


@case("6.2.2.2 6.3.5", MRC)
def access(bench: Bench) -> None:
    """A Write with a wrong key, or beyond its region, gets a NAK for an access error."""
    peer = bench.connect_mrc()
    peer.write(0, rkey=peer.qp.memory.rkey ^ 1)
    _fails(peer, ACCESS_ERROR)
    peer = bench.connect_mrc()
    peer.write(0, offset=peer.qp.memory.size - 3)
    _fails(peer, ACCESS_ERROR)
    peer.qp.memory.holds(peer.qp.memory.size - 3, bytes(3))


@case("6.3.5", MRC)
def invalid(bench: Bench) -> None:
    """A payload that does not suit its opcode and DMA length is an invalid request, and so is a Send."""
    requests = (Op.ONLY, 8, 12), (Op.ONLY, 1028, 1028), (Op.FIRST, 512, 4096), (Op.SEND_ONLY, 8, 8)
    for op, size, length in requests:
        peer = bench.connect_mrc()
        peer.write(0, pattern(size), op=op, dmalen=length)
        _fails(peer, INVALID_REQUEST)
        peer.qp.memory.holds(0, bytes(size))


@case("6.3.3", MRC)
def no_receive(bench: Bench) -> None:
    """An immediate that finds no receive gets a NAK for an operational error, and no RNR."""
    peer = bench.connect_mrc()
    peer.write(0, op=Op.ONLY_IMM, rqmsn=1)
    peer.take(Op.ACK).has(syndrome=OPERATIONAL_ERROR, psn=0)
    peer.qp.reaches_error()


@case("6.3.5", MRC)
def too_many_immediates(bench: Bench) -> None:
    """More immediates in flight than agreed are an invalid request."""
    peer = bench.connect_mrc()
    receives = [peer.qp.receive(0) for _ in range(3)]
    for psn in 1, 2, 3:
        peer.write(psn, op=Op.ONLY_IMM, rqmsn=psn)
    _fails(peer, INVALID_REQUEST)
    require(all(peer.qp.receives.next(id).status for id in receives), "no immediate to complete")
