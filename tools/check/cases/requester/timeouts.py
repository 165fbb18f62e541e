"""Recovery by timeout, and giving up (§4.5, §4.8, §10.4)."""

from ...bench.exchange import not_before
from ...bench.peer import Peer, outstanding
from ...bench.setup import Bench, Plan
from ...bench.verbs import QP_ERRORS, Wr
from ...case import case
from ...outcome import Disturbed, equal, require

MEASURED = {
    "rto_min": "5ms",
    "rto_max": "1s",
    "default_rtt": "800ms",
    "rho": "60ms",
    "fast_start_idle": "30ms",
}


@case("4.5.2 4.8 4.2.1 7")
def retransmission(bench: Bench) -> None:
    """At the timeout a packet goes again, with R and A and from a new source port, and the flow carries
    on."""
    qp, peer = bench.connect()
    request, packets = outstanding(qp, peer, 4)
    (again,) = peer.resends(1, "a retransmission by timeout")
    not_before("the retransmission", peer.interval(packets[-1], again), bench.rto)
    equal("flow and FSN", (again.flow, again.fsn), (0, 0))
    require(again.r and again.a, "R and A", again)
    require(again.via.source_port != packets[0].via.source_port, "a new source port", again.via.source_port)
    peer.resent_only([], "beyond the one that is configured")
    peer.ack(*packets)
    qp.sends.succeed(request)
    _, (later,) = outstanding(qp, peer, 1)
    equal("FSN and source port", (later.fsn, later.via.source_port), (4, again.via.source_port))


def _burst(bench: Bench, chosen: slice) -> None:
    qp, peer = bench.connect()
    _, packets = outstanding(qp, peer, 6)
    peer.wait("a retransmission by timeout", lambda: peer.resent)
    peer.resent_only(packets[chosen], "at the timeout")


@case("4.5.3", {"rto_burst": 0})
def all_packets(bench: Bench) -> None:
    """A timeout can be set to resend every unacknowledged packet."""
    _burst(bench, slice(None))


@case("4.5.3", {"rto_resend": "last"})
def last_packet(bench: Bench) -> None:
    """A timeout can be set to resend only the last packet."""
    _burst(bench, slice(-1, None))


@case("4.6 4.5.3", {"rto_burst": 3})
def partial_burst(bench: Bench) -> None:
    """After a timeout has resent some packets, acks drive the rest, from where it stopped."""
    qp, peer = bench.connect()
    _, packets = outstanding(qp, peer, 8)
    peer.wait("a retransmission by timeout", lambda: peer.resent)
    peer.resent_only(packets[:3], "at the timeout")
    peer.ack(packets[0])
    peer.settle()
    fsns = [p.fsn for p in peer.resent]
    equal("after the ack, retransmissions of FSNs", fsns, list(range(3, 3 + max(1, len(fsns)))))


@case("4.5.2")
def restarted_by_new_packet(bench: Bench) -> None:
    """A flow has one timer, which each new packet restarts."""
    qp, peer = bench.connect()
    outstanding(qp, peer, 1)
    peer.listen(bench.rto / 3)
    _, (last,) = outstanding(qp, peer, 1)
    if peer.resent and peer.resent[0].via.time <= last.via.time:
        raise Disturbed("the second packet was posted too late")
    not_before(
        "the retransmission", peer.interval(last, *peer.resends(1, "a retransmission by timeout")), bench.rto
    )


@case("4.5.2")
def not_put_off_by_ack(bench: Bench) -> None:
    """An ack does not put the timer off, and the RTO does not exceed its configured bound."""
    qp, peer = bench.connect()
    _, packets = outstanding(qp, peer, 4)
    peer.listen(2 * bench.rto / 3)
    peer.ack(packets[0])
    (again,) = peer.resends(1, "a retransmission by timeout")
    peer.in_time("the retransmission", peer.interval(packets[-1], again), 1.55 * bench.rto)


def _rto_after(bench: Bench, round_trips: list[float]) -> tuple[Peer, float]:
    qp, peer = bench.connect()
    peer.punctual = True
    for peer.distance in round_trips:
        request = qp.post(Wr.WRITE, 4)
        peer.receive(1)
        qp.sends.succeed(request)
    peer.listen(0.06)
    peer.resent.clear()
    _, (p,) = outstanding(qp, peer, 1)
    return peer, peer.interval(p, *peer.resends(1, "a retransmission by timeout"))


@case("4.5.1 4.5.2 6.1.3", MEASURED)
def follows_round_trip(bench: Bench) -> None:
    """The RTO is the measured round trip and rho, and outlasts an idle time and a new fast start."""
    peer, rto = _rto_after(bench, [0.06] * 40)
    not_before("the retransmission", rto, 0.12)
    peer.in_time("the retransmission", rto, 0.5)


@case("4.5.2", MEASURED)
def allows_for_deviation(bench: Bench) -> None:
    """The RTO has room for four mean deviations of the round trip."""
    not_before("the retransmission", _rto_after(bench, [0.1, 0.02] * 20)[1], 0.22)


@case("10.4 5.3.1")
def gives_up(bench: Bench) -> None:
    """With no answer for `timeout` times one more than `retry_cnt`, the request completes in error."""
    qp, _ = bench.connect(Plan(timeout=14, retry_cnt=2))
    qp.sends.fail(qp.post(Wr.WRITE, 4))


@case("5.3.1")
def response_gives_up(bench: Bench) -> None:
    """A read response that is never acknowledged ends in an asynchronous error event."""
    bench.needs("reads")
    qp, peer = bench.connect(Plan(timeout=14, retry_cnt=2))
    peer.deliver(peer.read(4))
    qp.verbs.event("an asynchronous error event on the QP", *QP_ERRORS)


@case("5.4", {"wqe_timeout": "100ms"})
def wqe_timeout(bench: Bench) -> None:
    """A request that outlasts the configured WQE timeout completes in error."""
    qp, _ = bench.connect()
    qp.sends.fail(qp.post(Wr.WRITE, 4))
