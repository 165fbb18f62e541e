"""Each operation, with nothing going wrong."""

from ...bench.exchange import first
from ...bench.peer import payload_of
from ...bench.setup import Bench, Plan, pattern
from ...bench.verbs import Access, Memory, Wc, Wr
from ...case import case
from ...outcome import equal
from ...packet import ECHO_RESPONSE, Control, Op, Status

IMMEDIATE = 0x01020304


@case("8.1.1 8.8.3")
def send(bench: Bench) -> None:
    """A send that fills its buffer completes with its length, whether the last packet is full, short or
    empty."""
    qp, peer = bench.connect()
    for size in 3 * peer.mtu, 2 * peer.mtu + 100, 0:
        data, request = pattern(size), qp.receive(size, offset=8)
        peer.deliver(*peer.send(data))
        qp.receives.succeed(request, opcode=Wc.RECEIVE, length=size, imm=None)
        qp.memory.holds(0, bytes(8) + data)


@case("8.4")
def send_with_immediate(bench: Bench) -> None:
    """The immediate of a send reaches the completion without a byte swap."""
    qp, peer = bench.connect()
    request = qp.receive(1500)
    peer.deliver(*peer.send(pattern(1500), Op.SEND_IMM, word=IMMEDIATE), optional="send with immediate")
    qp.receives.succeed(request, opcode=Wc.RECEIVE, length=1500, imm=IMMEDIATE)
    qp.memory.holds(0, pattern(1500))


@case("8.8.3")
def send_last(bench: Bench) -> None:
    """Send Last ends a send that is shorter than its buffer, once every earlier packet is in."""
    qp, peer = bench.connect()
    data, request = pattern(2 * peer.mtu), qp.receive(8 * peer.mtu)
    head, tail = peer.send(data, Op.SEND_LAST)
    peer.deliver(tail, optional="Send Last, for a send shorter than its buffer")
    peer.prod()
    qp.receives.none("before the first packet of the send")
    peer.deliver(head)
    qp.receives.succeed(request, length=len(data))
    qp.memory.holds(0, data)


@case("8.8.4")
def send_with_invalidate(bench: Bench) -> None:
    """The key that a send invalidates is dead by the time of its completion."""
    bench.needs("windows")
    qp, peer = bench.connect()
    region = Memory(qp.verbs, qp.pd, 4096, Access.LOCAL_WRITE | Access.BIND)
    window = qp.verbs.call("alloc_mw", pd=qp.pd)
    qp.sends.succeed(
        qp.post(Wr.BIND, 4096, mw=window["id"], mr=region.id, address=region.address, rkey=window["rkey"])
    )
    before, message, after = (
        peer.small(),
        peer.send(b"done", Op.SEND_INVALIDATE, word=window["rkey"]),
        peer.small(),
    )
    for p in before, after:
        p.address, p.rkey = region.address, window["rkey"]
    request = qp.receive(4)
    peer.deliver(before)
    peer.deliver(*message, optional="send with invalidate")
    qp.receives.succeed(request, invalidated=window["rkey"])
    peer.refusal(after, Status.ACCESS_ERROR)


@case("8.3 2.3")
def write(bench: Bench) -> None:
    """Each packet of a write lands at POSN times the MTU, in any order and on any flow."""
    qp, peer = bench.connect()
    data = pattern(5 * peer.mtu + 12)
    for index, p in enumerate(reversed(peer.write(data, offset=100))):
        peer.deliver(p, flow=index % 3)
    qp.memory.holds(96, bytes(4) + data + bytes(4))
    qp.receives.none("for a plain write")


@case("8.4 8.2.3")
def write_with_immediate(bench: Bench) -> None:
    """A write with immediate, also an empty one, consumes a receive and reports its length and immediate."""
    qp, peer = bench.connect()
    for data in pattern(2 * peer.mtu + 4), b"":
        request = qp.receive(0)
        peer.deliver(*peer.write(data, imm=IMMEDIATE))
        qp.receives.succeed(request, opcode=Wc.WRITE_IMM, length=len(data), imm=IMMEDIATE)
        qp.memory.holds(0, data)


@case("8.3 2.2")
def read(bench: Bench) -> None:
    """A read, also an empty one, is answered with its data under the MSN of the request."""
    bench.needs("reads")
    qp, peer = bench.connect(Plan(rq_psn={0: 700}, sq_psn={0: 50}))
    for data, count in (pattern(3 * peer.mtu + 5), 4), (b"", 1):
        qp.memory.store(64, data)
        request = peer.read(len(data), offset=64)
        peer.deliver(request)
        response = peer.receive(count)
        equal("opcodes and MSNs", {(p.opcode, p.msn) for p in response}, {(Op.READ_RESPONSE, request.msn)})
        equal("the response", payload_of(response)[: len(data)], data)


@case("10.7 3.3.1")
def read_with_immediate(bench: Bench) -> None:
    """A read with immediate completes a receive, but not before its response is acknowledged."""
    bench.needs("reads")
    qp, peer = bench.connect()
    request = qp.receive(0)
    peer.deliver(peer.read(100, imm=IMMEDIATE), optional="read with immediate")
    response = peer.take_one("the response")
    peer.prod()
    qp.receives.none("before the response is acknowledged")
    peer.ack(response)
    qp.receives.succeed(request, opcode=Wc.READ_IMM, length=100, imm=IMMEDIATE)


@case("8.8.1 8.8.2")
def atomics(bench: Bench) -> None:
    """FetchAdd and CmpSwap act as named, and answer with the value from before."""
    bench.needs("atomics")
    _, peer = bench.connect()
    large = 0x01020304050607FF
    for opcode, operand, compare, original in [
        (Op.FETCH_ADD, large, 0, 0),
        (Op.FETCH_ADD, 1, 0, large),
        (Op.COMPARE_SWAP, 9, large, large + 1),
        (Op.COMPARE_SWAP, 7, large + 1, large + 1),
        (Op.FETCH_ADD, 0, 0, 7),
    ]:
        request = peer.atomic(opcode, operand, compare, offset=16)
        peer.deliver(request)
        (response,) = peer.receive(1)
        equal(
            "opcode, MSN and original value",
            (response.opcode, response.msn, response.operand),
            (Op.ATOMIC_RESPONSE, request.msn, original),
        )


@case("2.3.1 10.5")
def mtu_4096(bench: Bench) -> None:
    """With a QP MTU of 4096, POSN counts in 4096 bytes."""
    qp, peer = bench.connect(Plan(mtu=4096))
    peer.deliver(*reversed(peer.write(pattern(10000))))
    qp.memory.holds(0, pattern(10000))


@case("8.2")
def declared_padding(bench: Bench) -> None:
    """The bytes that the Padding field counts, up to 15, are not data."""
    qp, peer = bench.connect()
    for size, pad in (1, 3), (2, 14), (5, 15):
        request = qp.receive(size)
        (p,) = peer.send(pattern(size))
        p.pad = pad
        qp.memory.store(0, b"\xEE" * 32)
        peer.deliver(p)
        qp.receives.succeed(request, length=size)
        qp.memory.holds(0, pattern(size).ljust(32, b"\xEE"))


@case("5.2.5")
def undisclosed_padding(bench: Bench) -> None:
    """Up to 3 bytes beyond the end of a write or a receive buffer are dropped, and are no error."""
    qp, peer = bench.connect()
    request = qp.receive(5, offset=16)
    for p in *peer.write(pattern(5)), *peer.send(pattern(5)):
        p.payload, p.pad = p.payload + b"\xEE" * 3, 0
        peer.deliver(p)
    qp.receives.succeed(request, length=5)
    qp.memory.holds(0, 2 * pattern(5).ljust(16, b"\0"))


@case("8.7.1")
def echo(bench: Bench) -> None:
    """An echo response repeats the payload, ID, timestamp, flow and tag of its request."""
    _, peer = bench.connect()
    request = Control(id=0x1234, flow=2, flows=4, payload=pattern(64))
    peer.put(request)
    response = peer.offered("echo", lambda: first(p for p in peer.controls if p.type == ECHO_RESPONSE))
    for name in "payload", "id", "timestamp", "flow", "tag":
        equal(f"the response's {name}", getattr(response, name), getattr(request, name))
