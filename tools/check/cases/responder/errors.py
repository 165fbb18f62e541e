"""Requests that the device must refuse (§5.5)."""

from collections.abc import Callable
from dataclasses import replace

from ...bench.agent import Refused
from ...bench.exchange import first
from ...bench.peer import Peer
from ...bench.setup import Bench, Plan, pattern
from ...bench.verbs import CQ_ERROR, QP_ERRORS, Access, Memory
from ...case import case
from ...outcome import NotRun, Unsupported, equal
from ...packet import Data, Op, Status

Request = Callable[[Peer], Data]
WRONG = 0x5A5A5A5A  # Turns a key into one that does not exist.


def _requests(bench: Bench) -> list[Request]:
    write: list[Request] = [lambda peer: peer.small()]
    read: list[Request] = [lambda peer: peer.read(4)]
    atomic: list[Request] = [lambda peer: peer.atomic(Op.FETCH_ADD, 1)]
    return write + read * bool(bench.has("reads")) + atomic * bench.has("atomics")


@case("5.5.1 5.3")
def no_such_key(bench: Bench) -> None:
    """A write, read or atomic with an unknown key gets Address Invalid, and raises an asynchronous event."""
    for request in _requests(bench):
        qp, peer = bench.connect()
        peer.refusal(replace(request(peer), rkey=qp.memory.rkey ^ WRONG), Status.ACCESS_ERROR)
        qp.verbs.event("an asynchronous error event on the QP", *QP_ERRORS)
        qp.memory.holds(0, bytes(8))


@case("5.5.1")
def outside_the_region(bench: Bench) -> None:
    """A write, read or atomic at an address outside its region gets Address Invalid."""
    for request in _requests(bench):
        for offset in -8, Plan.memory:
            qp, peer = bench.connect()
            peer.refusal(replace(request(peer), address=qp.memory.address + offset), Status.ACCESS_ERROR)


@case("5.5.1 8.3")
def past_the_region(bench: Bench) -> None:
    """A write that begins in its region and ends beyond it is refused."""
    qp, peer = bench.connect()
    _, tail = peer.write(pattern(2 * peer.mtu), offset=qp.memory.size - peer.mtu - 8)
    peer.refusal(tail, Status.ACCESS_ERROR, Status.INVALID_REQUEST)


def _denied(bench: Bench, request: Request, access: int) -> None:
    qp, peer = bench.connect()
    region = Memory(qp.verbs, qp.pd, 4096, Access.LOCAL_WRITE | access)
    peer.refusal(replace(request(peer), address=region.address, rkey=region.rkey), Status.ACCESS_ERROR)
    region.holds(0, bytes(8))
    equal("responses", peer.fresh, [])


@case("5.5.1")
def not_writable(bench: Bench) -> None:
    """A write or atomic to a region that may only be read gets Address Invalid."""
    _denied(bench, lambda peer: peer.small(), Access.READ)
    if bench.has("atomics"):
        _denied(bench, lambda peer: peer.atomic(Op.FETCH_ADD, 1), Access.READ)


@case("5.5.1")
def not_readable(bench: Bench) -> None:
    """A read of a region that may only be written gets Address Invalid."""
    bench.needs("reads")
    _denied(bench, lambda peer: peer.read(4), Access.WRITE)


@case("5.5 5.2.5 5.3.2")
def send_too_long(bench: Bench) -> None:
    """A send that overruns its buffer, by 4 bytes or by a packet, gets Invalid Request and fails the
    receive."""
    for size in 104, 1024 + 100:
        qp, peer = bench.connect()
        request = qp.receive(100)
        peer.refusal(peer.send(pattern(size))[-1], Status.INVALID_REQUEST)
        qp.receives.fail(request)
        qp.memory.holds(100, bytes(2048))


@case("5.5")
def bad_local_key(bench: Bench) -> None:
    """A send into a receive with a wrong L_Key gets Address Invalid or Operational Error, and fails it."""
    qp, peer = bench.connect()
    try:
        request = qp.receive(4, lkey=qp.memory.lkey ^ WRONG)
    except Refused:
        raise Unsupported("the device checks keys when a receive is posted") from None
    peer.refusal(peer.send(b"data")[0], Status.ACCESS_ERROR, Status.OPERATIONAL_ERROR)
    qp.receives.fail(request)


def _fatal(bench: Bench, request: Request) -> None:
    qp, peer = bench.connect()
    waiting = qp.receive(4)
    peer.refusal(request(peer), Status.INVALID_REQUEST)
    qp.reaches_error()
    qp.receives.fail(waiting)


@case("8.2.3 5.5")
def empty_write(bench: Bench) -> None:
    """A write without a payload gets Invalid Request, and puts the QP in error."""
    _fatal(bench, lambda peer: peer.small(data=b""))


@case("5.5")
def misaligned_atomic(bench: Bench) -> None:
    """An atomic at a misaligned address gets Invalid Request, and puts the QP in error."""
    bench.needs("atomics")
    _fatal(bench, lambda peer: peer.atomic(Op.FETCH_ADD, 1, offset=4))


@case("5.5.2 5.5")
def undefined_opcode(bench: Bench) -> None:
    """An undefined or reserved opcode gets Invalid Request, and puts the QP in error."""
    for opcode in 0xC5, 0xDA, 0xD6:
        qp, peer = bench.connect()
        peer.transmit(replace(peer.atomic(Op.FETCH_ADD, 1), opcode=opcode))
        nak = peer.wait(
            f"a NAK of opcode {opcode:#x}", lambda: first(a for a in peer.acks if not a.is_cumulative)
        )
        equal("the status", nak.status, Status.INVALID_REQUEST)
        qp.reaches_error()


@case("5.3.5")
def cq_overflow(bench: Bench) -> None:
    """A completion that finds its queue full raises an asynchronous event on that queue."""
    qp, peer = bench.connect(Plan(cq_size=2))
    count = qp.receives.size + 2
    if count > 256:
        raise NotRun(f"the device's smallest CQ has {qp.receives.size} entries, too many to fill")
    for _ in range(count):
        qp.receive(4)
    for _ in range(count):
        peer.transmit(*peer.send(b"more"))
    qp.verbs.event("an asynchronous error event on the CQ", CQ_ERROR)
