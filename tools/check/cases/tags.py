"""Tags (§10.6), which are optional, in both roles."""

from ..bench.agent import Refused
from ..bench.setup import Bench, Plan, pattern
from ..bench.verbs import Queue, Wr
from ..case import case
from ..outcome import Failure, equal
from ..packet import Status

# A device may give every tag the same initial numbers (§9.1), so the cases do.
TWO_TAGS = Plan(rq_psn={0: 0, 3: 0})


@case("10.6.1")
def other_protection_domain(bench: Bench) -> None:
    """A tag cannot be made in another protection domain than that of its QP."""
    qp, _ = bench.connect(TWO_TAGS)
    fresh = Queue(qp.verbs, qp.pd, qp.memory, 16)
    try:
        Queue(qp.verbs, qp.verbs.call("alloc_pd")["id"], qp.memory, 16, source_qpn=1 << 24 | fresh.number)
    except Refused:
        return
    raise Failure("ibv_create_qp_ex to fail", "a tag")


@case("2.2 8.2")
def numbers_sent(bench: Bench) -> None:
    """Each tag numbers its own messages, and its packets say which tag they are of."""
    qp, peer = bench.connect(TWO_TAGS)
    for tag, opcode, msn, csn in (
        (0, Wr.WRITE, 0, 0),
        (3, Wr.SEND, 0, 0),
        (3, Wr.SEND, 1, 1),
        (0, Wr.SEND, 1, 0),
    ):
        request = qp.tags[tag].post(opcode, 4)
        (p,) = peer.receive(1)
        equal("tag, MSN and CSN", (p.tag, p.msn, p.csn if opcode == Wr.SEND else csn), (tag, msn, csn))
        qp.tags[tag].sends.succeed(request)


@case("3.1 3.3.1")
def receives_ordered_apart(bench: Bench) -> None:
    """A missing message holds the later ones of its own tag, and none of another."""
    qp, peer = bench.connect(TWO_TAGS)
    held, free = [qp.tags[3].receive(4, offset) for offset in (0, 4)], qp.receive(4, 8)
    late, early, other = (peer.send(pattern(4, index), tag=tag)[0] for index, tag in enumerate((3, 3, 0)))
    peer.deliver(early, other)
    qp.receives.succeed(free)
    qp.tags[3].receives.none("while the tag's first send is missing")
    peer.deliver(late)
    qp.tags[3].receives.succeed(*held)
    qp.memory.holds(0, late.payload + early.payload + other.payload)


@case("3.4.4 8.5.5")
def cdmsn_of_each(bench: Bench) -> None:
    """Acks come to report the CDMSN of every tag."""
    _, peer = bench.connect(TWO_TAGS)
    packets = [peer.small(tag=tag) for tag in (3, 0, 3, 3, 0)]
    peer.deliver(*packets)
    for p in packets[-2:]:
        peer.reports(p)


@case("4.10")
def refusal_spares_others(bench: Bench) -> None:
    """While the device refuses one tag for want of a receive, it serves another on the same flow."""
    qp, peer = bench.connect(TWO_TAGS)
    request = qp.receive(4)
    peer.refusal(peer.send(b"late", tag=3)[0], Status.BRNR)
    peer.deliver(*peer.send(b"fine"))
    qp.receives.succeed(request)


@case("4.10")
def hold_spares_others(bench: Bench) -> None:
    """While a BRNR holds one tag, the messages of another, old and new, go on and complete."""
    qp, peer = bench.connect(TWO_TAGS)
    qp.tags[3].post(Wr.SEND, 4)
    held = peer.take_one()
    request = qp.post(Wr.SEND, 4)
    peer.accept(peer.take_one())
    peer.refuse(held, backoff=15)
    qp.sends.succeed(request)
    request = qp.post(Wr.SEND, 4)
    peer.serve("the other tag's send to complete", qp.sends.ready, lambda p: p.tag == 0)
    qp.sends.succeed(request)
    qp.tags[3].sends.none("on the tag that is held")
