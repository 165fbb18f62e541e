"""Sequence numbers, fences and the order of completions (§2, §3)."""

from ...bench.agent import Refused
from ...bench.peer import outstanding
from ...bench.setup import Bench, Plan, pattern
from ...bench.verbs import FENCE, Wr
from ...case import case
from ...outcome import equal, require
from ...serial import wrap

POSNS = 1 << 16


def _numbers_from(bench: Bench, psn: int) -> None:
    qp, peer = bench.connect(Plan(sq_psn={0: psn}))
    msn, csn = psn & 0xFFFF, psn >> 16
    for fsn, opcode in enumerate([Wr.SEND, Wr.WRITE, Wr.WRITE_IMM, Wr.SEND, Wr.WRITE, Wr.SEND]):
        request = qp.post(opcode, 4)
        p, = peer.receive(1)
        equal("flow, FSN and MSN", (p.flow, p.fsn, p.msn), (0, fsn, wrap(msn + fsn)))
        if opcode != Wr.WRITE:
            equal("CSN", p.csn, wrap(csn))
            csn += 1
        qp.sends.succeed(request)


@case("10.3 2.2 2.4 2.5")
def initial_numbers(bench: Bench) -> None:
    """`sq_psn` gives the first CSN and MSN. The CSN counts messages that take a receive. FSNs start at 0."""
    _numbers_from(bench, 0x00C89ABC)


@case("2.2")
def msn_wrap(bench: Bench) -> None:
    """The MSN wraps, and leaves the CSN alone."""
    _numbers_from(bench, 0x0007FFFD)


@case("2.4")
def csn_wrap(bench: Bench) -> None:
    """The CSN wraps."""
    bench.needs_wide_psn()
    _numbers_from(bench, 0xFFFE0100)


@case("2.5 2.3")
def fsn_wrap(bench: Bench) -> None:
    """The longest message uses every POSN once, and the flow's FSN wraps after it, with a hole repaired."""
    qp, peer = bench.connect(Plan(memory=POSNS * Plan.mtu))
    request = qp.post(Wr.WRITE, qp.memory.size)
    posns = {p.posn for _ in range(POSNS // 256 - 1) for p in peer.receive(256)}
    posns |= {p.posn for p in peer.receive(254)}
    packets = peer.take(2)
    later, more = outstanding(qp, peer, 2)
    equal("distinct POSNs", len(posns | {p.posn for p in packets}), POSNS)
    equal("FSNs", [p.fsn for p in packets + more], [65534, 65535, 0, 1])
    peer.resent.clear()
    peer.ack(packets[1], *more)
    peer.ack(*peer.resent_only(packets[:1], "for the hole"))
    qp.sends.succeed(request, later)


@case("2.3")
def posn_cannot_wrap(bench: Bench) -> None:
    """A message of more than 65536 packets is not sent as one."""
    qp, peer = bench.connect(Plan(memory=(POSNS + 1) * Plan.mtu))
    try:
        request = qp.post(Wr.WRITE, qp.memory.size)
    except Refused:
        return
    peer.wait("a packet or a completion", lambda: peer.fresh or qp.sends.ready())
    if peer.fresh:
        require(peer.fresh[0].length <= POSNS * peer.mtu, "a message of at most 65536 packets", peer.fresh[0])
    else:
        qp.sends.fail(request)


@case("3.3.1")
def completions_in_order(bench: Bench) -> None:
    """A request completes only when all of it, and every earlier one, is acknowledged."""
    qp, peer = bench.connect()
    first, (head, tail) = outstanding(qp, peer, 2)
    second, later = outstanding(qp, peer, 1)
    peer.ack(head, *later)
    peer.prod()
    qp.sends.none("while a packet of the first request is unacknowledged")
    peer.ack(tail)
    qp.sends.succeed(first, second)


@case("3.2.3 3.3.1")
def reads_in_order(bench: Bench) -> None:
    """Reads that are answered backwards, and a write after them, complete in the order of posting."""
    bench.needs("reads")
    qp, peer = bench.connect()
    count = min(2, bench.has("reads"))
    requests = [qp.post(Wr.READ, 4, offset=4 * index) for index in range(count)] + [qp.post(Wr.WRITE, 4, 64)]
    reads = sorted(peer.receive(count + 1), key=lambda p: p.msn)[:count]
    for p in reversed(reads):
        peer.prod()
        qp.sends.none("before the first read is answered")
        peer.deliver(*peer.response(p, pattern(4, p.msn)))
    qp.sends.succeed(*requests)
    qp.memory.holds(0, b"".join(pattern(4, index) for index in range(count)))


@case("3.1 3.4.3")
def fence(bench: Bench) -> None:
    """A fenced request, and those after it, wait until the earlier ones are complete."""
    qp, peer = bench.connect()
    first, packets = outstanding(qp, peer, 2)
    later = qp.post(Wr.WRITE, 4, flags=FENCE), qp.post(Wr.WRITE, 4)
    peer.ack(packets[0])
    peer.silent("before the request ahead of the fence is complete")
    peer.ack(packets[1])
    peer.receive(2)
    qp.sends.succeed(first, *later)


@case("10.6 5.5")
def max_rd_atomic(bench: Bench) -> None:
    """No more reads are outstanding than `max_rd_atomic` allows."""
    bench.needs("reads")
    limit = min(2, bench.has("reads"))
    qp, peer = bench.connect(Plan(max_rd_atomic=limit))
    requests = [qp.post(Wr.READ, 4) for _ in range(limit + 2)]
    waiting = peer.receive(limit)
    for more in 1, 1, *[0] * limit:
        peer.silent(f"with {limit} reads outstanding")
        peer.deliver(*peer.response(waiting.pop(0), b"data"))
        waiting += peer.receive(more)
    qp.sends.succeed(*requests)
