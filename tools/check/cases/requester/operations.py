"""What each work request becomes on the wire."""

from collections.abc import Sequence

from ...bench.agent import Refused
from ...bench.peer import Peer, outstanding, payload_of
from ...bench.setup import Bench, Plan, pattern
from ...bench.verbs import Queue, Wr
from ...case import case
from ...outcome import Unsupported, equal, require
from ...packet import Data, Op

IMMEDIATE = 0x01020304


def _carry(qp: Queue, peer: Peer, opcode: Wr, size: int) -> list[Data]:
    """Checks that a message is cut into full packets and a padded last one. Returns them by POSN."""
    data, count = pattern(size), max(1, -(-size // peer.mtu))
    qp.memory.store(0, data)
    request = qp.post(opcode, size, imm=IMMEDIATE)
    packets = sorted(peer.receive(count), key=lambda p: p.posn)
    equal("POSNs", [p.posn for p in packets], list(range(count)))
    equal("the sizes before the last", [len(p.payload) for p in packets[:-1]], [peer.mtu] * (count - 1))
    equal("the size with padding", len(payload_of(packets)) + packets[-1].pad, size + -size % 4)
    equal("the data", payload_of(packets)[:size], data)
    require(not packets[-1].pad or len(payload_of(packets)) == size, "a true Padding field", packets[-1])
    qp.sends.succeed(request)
    return packets


def _opcodes(packets: Sequence[Data], inner: Op, *last: Op) -> None:
    for p in packets:
        allowed = last if p is packets[-1] else [inner]
        require(p.opcode in allowed, " or ".join(opcode.name for opcode in allowed), p)


def _aimed(packets: Sequence[Data], length: int) -> None:
    for p in packets:
        equal("address, key and length", (p.address, p.rkey, p.length), (Queue.REMOTE, Queue.RKEY, length))


@case("8.1.1 2.3 8")
def send(bench: Bench) -> None:
    """A send goes as full packets and a last one that is padded to 4 bytes."""
    qp, peer = bench.connect()
    for size in 3 * peer.mtu + 101, 2, 0:
        _opcodes(_carry(qp, peer, Wr.SEND, size), Op.SEND, Op.SEND, Op.SEND_LAST)


@case("8.4")
def send_with_immediate(bench: Bench) -> None:
    """The immediate of a send is in its last packet, without a byte swap."""
    qp, peer = bench.connect()
    packets = _carry(qp, peer, _if_offered(qp, peer, Wr.SEND_IMM), peer.mtu + 7)
    _opcodes(packets, Op.SEND, Op.SEND_IMM)
    equal("the immediate", packets[-1].word, IMMEDIATE)


@case("8.8.4")
def send_with_invalidate(bench: Bench) -> None:
    """The key to invalidate is in the last packet of the send."""
    qp, peer = bench.connect()
    packets = _carry(qp, peer, _if_offered(qp, peer, Wr.SEND_INVALIDATE), peer.mtu + 7)
    _opcodes(packets, Op.SEND, Op.SEND_INVALIDATE)
    equal("the key", packets[-1].word, Queue.RKEY)


def _if_offered(qp: Queue, peer: Peer, opcode: Wr) -> Wr:
    """Tries an optional operation, with no data."""
    try:
        request = qp.post(opcode, 0)
    except Refused as refusal:
        raise Unsupported(f"{opcode.name}: {refusal}") from None
    peer.wait("a packet or a completion", lambda: peer.fresh or qp.sends.ready())
    if not peer.fresh:
        raise Unsupported(f"{opcode.name} completes with status {qp.sends.take().status}")
    p, = peer.receive(1)
    if opcode == Wr.READ_IMM:
        peer.deliver(*peer.response(p))
    qp.sends.succeed(request)
    return opcode


@case("8.8.3", {"send_last": "true"})
def send_last(bench: Bench) -> None:
    """Where Send Last is enabled, it ends every plain send."""
    qp, peer = bench.connect()
    sends = [_carry(qp, peer, Wr.SEND, size) for size in (2 * peer.mtu, peer.mtu + 1, 4, 0)]
    if all(packets[-1].opcode == Op.SEND for packets in sends):
        raise Unsupported("Send Last")
    for packets in sends:
        _opcodes(packets, Op.SEND, Op.SEND_LAST)


@case("8.8.3", {"send_last": "false"})
def send_last_disabled(bench: Bench) -> None:
    """Where Send Last is disabled, it is not sent."""
    qp, peer = bench.connect()
    _opcodes(_carry(qp, peer, Wr.SEND, peer.mtu + 4), Op.SEND, Op.SEND)


@case("8.3 6.1")
def write(bench: Bench) -> None:
    """Every packet of a write has the address, key and length of the whole, and is sent as ECT(0)."""
    qp, peer = bench.connect()
    size = 40 * peer.mtu + 3
    packets = _carry(qp, peer, Wr.WRITE, size)
    _opcodes(packets, Op.WRITE, Op.WRITE)
    _aimed(packets, size)


@case("8.1.1 8.4")
def write_with_immediate(bench: Bench) -> None:
    """A write with immediate has its own opcode, and ends with the immediate, without a byte swap."""
    qp, peer = bench.connect()
    for size in 3 * peer.mtu, 0:
        packets = _carry(qp, peer, Wr.WRITE_IMM, size)
        _opcodes(packets, Op.WRITE_IMM, Op.WRITE_IMM_LAST)
        _aimed(packets if size else [], size)
        equal("the immediate", packets[-1].word, IMMEDIATE)


def _fetch(qp: Queue, peer: Peer, opcode: Wr) -> Data:
    data = pattern(2 * peer.mtu + 5)
    request = qp.post(opcode, len(data), offset=4, imm=IMMEDIATE)
    p, = peer.receive(1)
    _aimed([p], len(data))
    late, *others = peer.response(p, data)
    others[-1].payload, others[-1].pad = others[-1].payload + b"\xEE" * 3, 0  # §5.2.5
    peer.deliver(*reversed(others), flow=1)
    qp.sends.none("while a packet of the response is missing")
    peer.deliver(late)
    qp.sends.succeed(request)
    qp.memory.holds(0, bytes(4) + data + bytes(4))
    return p


@case("8.3 2.2 5.2.5")
def read(bench: Bench) -> None:
    """A read takes its response in any order, drops undisclosed padding, and completes when all is in."""
    bench.needs("reads")
    _opcodes([_fetch(*bench.connect(Plan(sq_psn={0: 900})), Wr.READ)], Op.READ, Op.READ)


@case("10.7 8.4")
def read_with_immediate(bench: Bench) -> None:
    """IBV_WR_DRIVER1 is a read with the immediate in its request."""
    bench.needs("reads")
    qp, peer = bench.connect()
    p = _fetch(qp, peer, _if_offered(qp, peer, Wr.READ_IMM))
    equal("opcode and immediate", (p.opcode, p.word), (Op.READ_IMM, IMMEDIATE))


@case("8.8.1 8.8.2")
def atomics(bench: Bench) -> None:
    """An atomic carries its operands in their own fields, and stores the original value."""
    bench.needs("atomics")
    qp, peer = bench.connect()
    first, second = 0x0102030405060708, 0x1112131415161718
    for verb, expected in [(Wr.FETCH_ADD, (Op.FETCH_ADD, first, 0)),
                           (Wr.COMPARE_SWAP, (Op.COMPARE_SWAP, second, first))]:
        request = qp.post(verb, 8, compare_add=first, swap=second)
        p, = peer.receive(1)
        equal("opcode, operand and comparand", (p.opcode, p.operand, p.compare), expected)
        _aimed([p], 0)
        original = pattern(4, verb) + pattern(4, verb)[::-1]  # The same in either byte order.
        peer.deliver(*peer.response(p, original=int.from_bytes(original, "big")))
        qp.sends.succeed(request)
        qp.memory.holds(0, original)


@case("2.3.1 10.5")
def mtu_4096(bench: Bench) -> None:
    """With a QP MTU of 4096, packets carry 4096 bytes."""
    _carry(*bench.connect(Plan(mtu=4096)), Wr.WRITE, 10000)


@case("4.1")
def ipv6(bench: Bench) -> None:
    """Packets are sent over IPv6."""
    _carry(*bench.connect(Plan(paths=[bench.ipv6_path()])), Wr.WRITE, 3000)


@case("4.2.1")
def ack_request(bench: Bench) -> None:
    """The last packet that there is to send asks for an ack."""
    qp, peer = bench.connect()
    for count in 11, 7:
        _, packets = outstanding(qp, peer, count)
        require(packets[-1].a, "the A bit", packets[-1])
        peer.ack(*packets)
