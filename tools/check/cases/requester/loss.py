"""Recovery by selective ack (§4.6)."""

from ...bench.exchange import first
from ...bench.peer import complete, outstanding
from ...bench.setup import Bench, pattern
from ...bench.verbs import Wr
from ...case import case
from ...outcome import equal, require


@case("4.6 2.5 4.2.1")
def hole(bench: Bench) -> None:
    """The first SACK of a hole has it sent again: the same packet under the same FSN, with R and A."""
    qp, peer = bench.connect()
    qp.memory.store(0, pattern(8 * peer.mtu))
    request, packets = outstanding(qp, peer, 8)
    peer.ack(*packets[:2], packets[3])
    again, = peer.resent_only([packets[2]], "for the hole")
    require(again.r and again.a and not again.t, "R and A without T", again)
    equal("the payload", again.payload, packets[2].payload)
    equal("UNA", again.una, 2)
    peer.ack(*packets)
    qp.sends.succeed(request)


@case("4.6")
def once_only(bench: Bench) -> None:
    """Later SACKs that show the same hole do not have it sent once more, but those of a new hole do."""
    qp, peer = bench.connect()
    _, packets = outstanding(qp, peer, 10)
    peer.ack(packets[0], packets[2])
    peer.resent_only([packets[1]], "for the hole")
    for p in packets[3:5]:
        peer.ack(p)
        peer.resent_only([], "for a hole that was already repaired")
    peer.ack(packets[7])
    peer.resent_only(packets[5:7], "for the new holes")


@case("4.6")
def not_beyond_max_fsn(bench: Bench) -> None:
    """Packets after Max FSN are not taken for lost."""
    qp, peer = bench.connect()
    _, packets = outstanding(qp, peer, 12)
    peer.ack(packets[3])
    peer.ack(*peer.resent_only(packets[:3], "for the holes"))
    peer.resent_only([], "with no hole left")


@case("4.6.1", {"sack_mode": "off", "rto_burst": 0})
def sack_disabled(bench: Bench) -> None:
    """With retransmission by SACK disabled, a hole waits for the timeout, which spares what was
    acknowledged."""
    qp, peer = bench.connect()
    _, packets = outstanding(qp, peer, 8)
    peer.ack(*packets[:2], *packets[3:])
    peer.resent_only([], "before the timeout")
    peer.wait("a retransmission by timeout", lambda: peer.resent)
    peer.resent_only([packets[2]], "at the timeout")


@case("4.6.1", {"sack_mode": "delayed", "sack_tolerance": 0.5, "fwnd_max": 16})
def sack_delayed(bench: Bench) -> None:
    """In the delayed mode a hole is repaired only when Max FSN is the configured share of the window beyond
    it."""
    qp, peer = bench.connect()
    _, packets = outstanding(qp, peer, 16)
    peer.ack(packets[0], *packets[2:6])
    peer.resent_only([], "with Max FSN a quarter of the window beyond the hole")
    peer.ack(*packets[6:14])
    peer.resent_only([packets[1]], "with Max FSN three quarters of the window beyond the hole")


@case("4.4.1")
def everything_can_be_resent(bench: Bench) -> None:
    """However far the device runs on behind a hole, it can still send the packet of the hole."""
    qp, peer = bench.connect()
    qp.memory.store(0, pattern(peer.mtu))
    request = qp.post(Wr.WRITE, qp.memory.size)
    lost = peer.take_one()
    while packets := peer.take_all():
        peer.ack(*packets)
    peer.resent.clear()
    again = peer.wait("the timeout of the hole", lambda: first(p for p in peer.resent if p.fsn == lost.fsn))
    equal("the payload", again.payload, lost.payload)
    complete(qp, peer, request)
