"""The peer is not ready (§4.10, §8.5.6)."""

import time

from ...bench.exchange import first, not_before
from ...bench.peer import OPEN_RATE, Peer, complete, outstanding
from ...bench.setup import Bench, Plan
from ...bench.verbs import Wr
from ...case import case
from ...outcome import equal
from ...packet import RESPONSES, Cancel, Data, Op, Status, vector

LONGEST = 15


def _seconds(backoff: int) -> float:
    return 5e-6 * (1 << backoff)


def _since(start: int, p: Data) -> float:
    return (p.via.time - start) / 1e9


def _resumed(peer: Peer, tag: int = 0) -> Data:
    """The first packet of a request that the device sends from now on, under a new FSN or an old."""
    def found() -> Data | None:
        requests = [p for p in peer.fresh + peer.resent if p.opcode not in RESPONSES and p.tag == tag]
        return first(sorted(requests, key=lambda p: p.via.time))

    return peer.wait(f"tag {tag} to resume", found)


def _cancel(peer: Peer, posted_csn: int = 0) -> None:
    peer.put(Cancel(flows=8, posted_csn=posted_csn, rate=OPEN_RATE))


@case("4.10 2.5 4.9 8.5.6")
def brnr(bench: Bench) -> None:
    """Refused data waits out the backoff, and goes under a new FSN, without R or T and with UNA past the
    old."""
    for backoff in 10, 14:
        qp, peer = bench.connect()
        request = qp.post(Wr.SEND, 8)
        p, start = peer.take_one(), time.time_ns()
        peer.refuse(p, backoff=backoff)
        again = _resumed(peer)
        not_before("the data", _since(start, again), _seconds(backoff))
        equal("FSN, UNA, MSN, CSN, R and T", (again.fsn, again.una, again.msn, again.csn, again.r, again.t),
              (1, 1, p.msn, p.csn, False, False))
        peer.ack(again)
        qp.sends.succeed(request)


@case("4.10")
def brnr_halts_later_sends(bench: Bench) -> None:
    """During a BRNR's backoff, later messages of the tag that need a receive are not sent."""
    qp, peer = bench.connect()
    requests = [qp.post(Wr.SEND, 8)]
    p, start = peer.take_one(), time.time_ns()
    peer.refuse(p, backoff=14)
    peer.prod()
    requests += [qp.post(Wr.SEND, 8), qp.post(Wr.WRITE_IMM, 8)]
    not_before("the next packet", _since(start, _resumed(peer)), _seconds(14))
    complete(qp, peer, *requests)


@case("4.10 4.10.2")
def brnr_of_part(bench: Bench) -> None:
    """Of a message that was partly refused, only the refused packets are sent again."""
    qp, peer = bench.connect()
    request = qp.post(Wr.SEND, 3 * peer.mtu + 8)
    packets = peer.take(4)
    peer.accept(*packets[2:])
    peer.refuse(*packets[:2], backoff=8)
    equal("POSNs", sorted(p.posn for p in peer.receive(2)), sorted(p.posn for p in packets[:2]))
    qp.sends.succeed(request)
    peer.silent("once the send is complete")


@case("8.5.6 5.4", {"brnr_limit": "100ms"})
def brnr_limit(bench: Bench) -> None:
    """A send that is refused beyond the limit completes in error."""
    qp, peer = bench.connect(Plan(rnr_retry=3))
    request = qp.post(Wr.SEND, 8)

    def refused_to_the_end() -> bool:
        for p in peer.take(len(peer.fresh)):
            peer.refuse(p, backoff=12)
        return qp.sends.ready()

    peer.wait("the send to fail", refused_to_the_end)
    qp.sends.fail(request)


@case("8.5.6")
def hrnr(bench: Bench) -> None:
    """An HRNR, even with a vector, holds old and new requests for its backoff and acknowledges nothing."""
    qp, peer = bench.connect()
    request, (p,) = outstanding(qp, peer, 1)
    start = time.time_ns()
    peer.nak(p, Status.HRNR | 14, payload=vector(p.fsn - 1, [p.fsn]))
    peer.prod()
    later = qp.post(Wr.WRITE, 4)
    not_before("the next packet", _since(start, _resumed(peer)), _seconds(14))
    qp.sends.none("for a packet that an HRNR refused")
    complete(qp, peer, request, later)


@case("4.2.2")
def answers_while_held(bench: Bench) -> None:
    """Acks, read responses and atomic responses go on during the backoff of either RNR."""
    for kind in Status.HRNR, Status.BRNR:
        qp, peer = bench.connect()
        qp.post(Wr.SEND, 8)
        p, start = peer.take_one(), time.time_ns()
        if kind == Status.HRNR:
            peer.nak(p, kind | LONGEST)
        else:
            peer.refuse(p, backoff=LONGEST)
        asked = [peer.read(4)] if bench.has("reads") else []
        asked += [peer.atomic(Op.FETCH_ADD, 1)] if bench.has("atomics") else []
        times = [peer.deliver(*asked, peer.small()).via.time]
        for request in asked:
            times.append(peer.wait(f"the response to {request}", lambda: first(
                p for p in peer.fresh if p.opcode in RESPONSES and p.msn == request.msn)).via.time)
        peer.in_time("the answers", (max(times) - start) / 1e9, 0.95 * _seconds(LONGEST))


@case("4.10.1")
def cancel_ends_brnr(bench: Bench) -> None:
    """An RNR-Cancel ends the backoff of a BRNR."""
    qp, peer = bench.connect()
    request = qp.post(Wr.SEND, 8)
    p, start = peer.take_one(), time.time_ns()
    peer.refuse(p, backoff=LONGEST)
    _cancel(peer)
    again = _resumed(peer)
    peer.in_time("the data", _since(start, again), 0.95 * _seconds(LONGEST))
    peer.ack(again)
    qp.sends.succeed(request)


def _cancel_ends_hrnr(bench: Bench, tags: list[int]) -> None:
    qp, peer = bench.connect(Plan(sq_psn=dict.fromkeys(tags, 0)))
    _, (p,) = outstanding(qp, peer, 1)
    start = time.time_ns()
    peer.nak(p, Status.HRNR | LONGEST)
    peer.prod()
    for tag in tags:
        qp.tags[tag].post(Wr.WRITE, 4)
    _cancel(peer)
    for tag in tags:
        peer.in_time(f"data of tag {tag}", _since(start, _resumed(peer, tag)), 0.95 * _seconds(LONGEST))


@case("4.10.1")
def cancel_ends_hrnr(bench: Bench) -> None:
    """An RNR-Cancel ends the backoff of an HRNR."""
    _cancel_ends_hrnr(bench, [0])


@case("4.10.1")
def cancel_ends_hrnr_for_every_tag(bench: Bench) -> None:
    """The one RNR-Cancel after an HRNR restarts every tag."""
    _cancel_ends_hrnr(bench, [0, 1, 2])


@case("4.10.1")
def stray_cancel(bench: Bench) -> None:
    """An RNR-Cancel that finds nothing held has no effect, then or on a later backoff."""
    qp, peer = bench.connect()
    qp.post(Wr.SEND, 8)
    p = peer.take_one()
    _cancel(peer, posted_csn=5)
    peer.resent_only([], "after the RNR-Cancel")
    peer.silent("after the RNR-Cancel")
    start = time.time_ns()
    peer.refuse(p, backoff=13)
    not_before("the data", _since(start, _resumed(peer)), _seconds(13))
