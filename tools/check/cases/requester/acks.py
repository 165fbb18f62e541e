"""Which acks the device applies, and which it discards (§4.2.3, §8.5)."""

import time
from collections.abc import Callable
from typing import Any

from ...bench.peer import Peer, outstanding
from ...bench.setup import Bench
from ...bench.verbs import Queue
from ...case import case
from ...outcome import Disturbed, equal
from ...packet import Data, Status, vector


def _discards(qp: Queue, peer: Peer, why: str, forge: Callable[[Data], dict[str, Any]]) -> None:
    """`forge` is given the last of four packets, and returns the fields of an ack that must change
    nothing."""
    request, packets = outstanding(qp, peer, 4)
    peer.reply(packets[-1], **{"cdmsn": packets[-1].msn, **forge(packets[-1])})
    peer.prod()
    qp.sends.none(f"after an ack {why}")
    later, more = outstanding(qp, peer, 1)
    equal(f"after an ack {why}, UNA", more[0].una, packets[0].fsn)
    peer.ack(*packets, *more)
    qp.sends.succeed(request, later)


@case("4.2.3")
def stale(bench: Bench) -> None:
    """An ack, or even a NAK, whose Max FSN is before snd.una is discarded."""
    qp, peer = bench.connect()
    request, old = outstanding(qp, peer, 4)
    peer.ack(*old)
    qp.sends.succeed(request)
    _discards(
        qp,
        peer,
        "of old packets",
        lambda _: {"status": Status.SACK, "cumulative": 0, "max_fsn": 2, "payload": vector(0, [2])},
    )
    _discards(
        qp,
        peer,
        "that refuses an old packet",
        lambda _: {"status": Status.ACCESS_ERROR, "cumulative": 1, "max_fsn": 1, "rate": 0},
    )
    peer.resent_only([], "after stale acks")


@case("4.2.3")
def cumulative_not_sent(bench: Bench) -> None:
    """An ack whose Cumulative FSN has not been sent is discarded."""
    _discards(
        *bench.connect(),
        "of a packet not yet sent",
        lambda p: {"cumulative": p.fsn + 1, "max_fsn": p.fsn + 1},
    )


@case("4.2.3")
def max_not_sent(bench: Bench) -> None:
    """An ack whose Max FSN has not been sent is discarded, with its Cumulative FSN."""
    _discards(
        *bench.connect(),
        "with a Max FSN not yet sent",
        lambda p: {
            "status": Status.SACK,
            "cumulative": p.fsn,
            "max_fsn": p.fsn + 2,
            "payload": vector(p.fsn, [p.fsn + 2]),
        },
    )


@case("4.2.3")
def max_before_cumulative(bench: Bench) -> None:
    """An ack whose Max FSN is before its Cumulative FSN is discarded."""
    _discards(
        *bench.connect(), "with its FSNs crossed", lambda p: {"cumulative": p.fsn, "max_fsn": p.fsn - 2}
    )


@case("4.2.3")
def cdmsn_not_sent(bench: Bench) -> None:
    """An ack whose CDMSN has not been sent completes nothing."""
    qp, peer = bench.connect()
    request, packets = outstanding(qp, peer, 4)
    peer.ack(packets[0], cdmsn=packets[0].msn + 1)
    peer.prod()
    qp.sends.none("after an ack with a CDMSN not yet sent")
    peer.ack(*packets)
    qp.sends.succeed(request)


@case("4.2.3")
def older_than_max_rto(bench: Bench) -> None:
    """An ack that echoes a time more than twice the longest RTO ago is discarded."""
    qp, peer = bench.connect()
    _discards(
        qp,
        peer,
        "that is too old",
        lambda p: {"cumulative": p.fsn, "max_fsn": p.fsn, "echo": peer.echo(p, 3 * bench.rto)},
    )


@case("4.2.3")
def older_than_max_ack_age(bench: Bench) -> None:
    """An ack that echoes a time more than 64 round trips ago is discarded."""
    qp, peer = bench.connect()
    peer.distance, peer.punctual = 0.001, True
    request, packets = outstanding(qp, peer, 1)
    start = time.time_ns()
    peer.ack(*packets)
    longest = (
        peer.distance + (peer.prod().via.time - start) / 1e9
    )  # The round trip that the device has measured.
    age = 1.7 * bench.rto
    if 64 * 1.5 * longest > 0.9 * age:  # The deviation starts at half of it.
        raise Disturbed("the round trip was too long")
    qp.sends.succeed(request)
    peer.distance = 0.002
    _discards(
        qp,
        peer,
        "that is too old",
        lambda p: {"cumulative": p.fsn, "max_fsn": p.fsn, "echo": peer.echo(p, age)},
    )


def _applies(bench: Bench, **fields: Any) -> None:
    """The ack is of FSN 0, which is a whole message, and `fields` may say something of FSNs 1 to 3."""
    qp, peer = bench.connect()
    first, head = outstanding(qp, peer, 1)
    second, rest = outstanding(qp, peer, 3)
    peer.ack(*head, **fields)
    peer.prod()
    qp.sends.succeed(first)
    qp.sends.none("for packets that were not acknowledged")
    peer.ack(*rest)
    qp.sends.succeed(second)


@case("8.5")
def abbreviated_vector(bench: Bench) -> None:
    """A SACK is applied if its vector is cut short after Max FSN, and its Cumulative FSN even if it has
    none."""
    for size in 4, 0:
        _applies(bench, status=Status.SACK, max_fsn=2, payload=vector(0, [2])[:size])


@case("8.5 8.5.10")
def short_brnr(bench: Bench) -> None:
    """The Cumulative FSN of a BRNR is applied, however much of its vectors is missing."""
    for size in 36, 32, 8, 0:
        _applies(bench, status=Status.BRNR, max_fsn=2, payload=(vector(0, [2]) + bytes(32))[:size])


@case("8.5")
def needless_vector(bench: Bench) -> None:
    """A vector that the status does not call for is ignored, and the ack applied."""
    _applies(bench, payload=2 * vector(0, [1, 2, 3]))
    _applies(bench, status=Status.SACK, max_fsn=2, payload=vector(0, [2]) + vector(0, [1]))


@case("8")
def reserved_fields(bench: Bench) -> None:
    """An ack is applied with every reserved bit set."""
    _applies(bench, reserved=True)


@case("4.2.3")
def lagging_cumulative(bench: Bench) -> None:
    """Bit 0 of the vector counts like any other, where the Cumulative FSN lags."""
    qp, peer = bench.connect()
    _, packets = outstanding(qp, peer, 4)
    peer.reply(packets[0], status=Status.SACK, cumulative=0, max_fsn=3, payload=vector(0, [1, 3]))
    peer.resent_only([packets[2]], "for the one hole")
