"""The rules of §9.2 that the packets and acks of one flow show together.

A capture may begin late, miss packets, or be taken beyond a network that loses, repeats and reorders them.
So a rule is held to be broken only on the evidence of packets that are there.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..packet import Ack, Data
from ..serial import Counter, distance, wrap
from .single import Breach

REMEMBERED = 4096
MARKED_HOP_LIMIT = 0x80


class Sent(NamedTuple):
    fsn: int
    una: int
    identity: tuple[int, int, int, int]
    timestamp: int
    resent: bool
    source_port: int
    hop_limit: int
    acks_before: int


class Flow:
    def __init__(self) -> None:
        self.whole = True  # Seen from FSN 0 on, without a gap.
        self._fsns = Counter()
        self._sent: dict[int, Sent] = {}
        self._stamped: dict[int, list[Sent]] = {}
        self._packets = self._marks = self._acks = self._odd_echoes = 0
        self._newest: Ack | None = None

    def has_sent(self, timestamp: int) -> bool:
        return timestamp in self._stamped

    def restarts(self, p: Data) -> bool:
        """Whether `p` opens a new connection between the same two QP numbers."""
        if p.fsn or p.una or p.r or self._fsns.highest is None:
            return False
        first = self._sent.get(self._fsns.place(0))
        if first is None:
            return self._fsns.highest > 256 and not 0 < distance(0, self._fsns.highest) <= 256
        acked = self._newest is not None and self._newest.covers(0)
        original = (
            first.timestamp == p.timestamp or first.resent and distance(first.timestamp, p.timestamp, 32) > 0
        )
        return not original and (acked or first.identity != p.identity)

    def data(self, p: Data, after_hrnr: bool) -> Iterator[Breach]:
        expected = 0 if self._fsns.highest is None else self._fsns.highest + 1
        place = self._fsns.advance(p.fsn)
        self.whole &= place <= expected
        self._packets += 1
        now = Sent(
            p.fsn, p.una, p.identity, p.timestamp, p.r, p.via.source_port, p.via.hop_limit or 0, self._acks
        )
        before = self._sent.get(place)
        if p.t and not p.r and not after_hrnr:
            yield Breach("resend-bits", "8.2", "T is set without R")
        elif before is not None:
            yield from _again(before, now, after_hrnr)
        if before is None or distance(now.timestamp, before.timestamp, 32) > 0:
            self._sent[place] = now
        self._stamped.setdefault(p.timestamp, []).append(now)
        if len(self._sent) > 2 * REMEMBERED:
            self._sent = dict(list(self._sent.items())[REMEMBERED:])
        if len(self._stamped) > 2 * REMEMBERED:
            self._stamped = dict(list(self._stamped.items())[REMEMBERED:])

    def ack(self, p: Ack) -> Iterator[Breach]:
        echoed = self._stamped.get(p.echo, [])
        if not p.is_cumulative:
            # A receiver with no state may answer UNA - 1 instead (§8.5.3).
            if (
                echoed
                and self.whole
                and not any(
                    (s.fsn, s.identity[0], s.identity[2]) == (p.cumulative, p.tag, p.cdmsn)
                    or wrap(s.una - 1) == p.cumulative
                    for s in echoed
                )
                and self._names_other(p)
            ):
                yield Breach(
                    "nak-fields", "8.5.3", "the FSN, Tag and CDMSN are not those of the packet refused"
                )
            return
        self._marks += p.ce
        if self.whole and self._packets and self._marks > 2 * self._packets:  # The network may repeat one.
            self._marks = 0
            yield Breach("cnp", "8.5.1", "the acks count more CE marks than the flow has had packets")
        yield from self._echo(p, echoed)
        newest = self._newest
        if newest is None or distance(p.cumulative, newest.cumulative) >= 0 and not _cdmsn_fell(p, newest):
            self._newest = p
            self._acks += 1
        elif distance(p.max_fsn, newest.max_fsn) > 0 or echoed and echoed[0].acks_before == self._acks:
            # It tells of a packet that came after the other ack left, so the two were not merely reordered.
            if _cdmsn_fell(p, newest):
                yield Breach("cdmsn", "8.5.5", f"the CDMSN falls from {newest.cdmsn} to {p.cdmsn}")
            else:
                yield Breach(
                    "cumulative",
                    "4.2.3",
                    f"the Cumulative FSN falls from {newest.cumulative} to {p.cumulative}",
                )
            self._newest = p
            self._acks += 1

    def _names_other(self, p: Ack) -> bool:
        """A NAK may echo a later packet than the one that it names."""
        named = self._sent.get(self._fsns.place(p.cumulative))
        return named is None or (named.identity[0], named.identity[2]) != (p.tag, p.cdmsn)

    def _echo(self, p: Ack, echoed: list[Sent]) -> Iterator[Breach]:
        newest, highest = self._newest, self._sent.get(self._fsns.place(p.max_fsn))
        if highest is None or newest is not None and distance(p.max_fsn, newest.max_fsn) <= 0:
            return
        unknown = not echoed and self.whole
        stale = bool(echoed) and newest is not None and p.echo == newest.echo != highest.timestamp
        # Once or twice, a retransmission that the capture missed or a late copy could explain it.
        self._odd_echoes = self._odd_echoes + 1 if unknown or stale else 0
        if self._odd_echoes == 3:
            yield Breach("echo-timestamp", "4.5.1", "three acks in a row do not echo the latest packet")


def _cdmsn_fell(p: Ack, before: Ack) -> bool:
    return p.tag == before.tag and distance(p.cdmsn, before.cdmsn) < 0


def _again(before: Sent, now: Sent, after_hrnr: bool) -> Iterator[Breach]:
    age = distance(now.timestamp, before.timestamp, 32)
    if now.identity != before.identity:
        yield Breach("resend-identity", "2.5", f"FSN {now.fsn} first stood for another packet")
    elif now.resent and not before.resent and age <= 0:
        yield Breach("resend-timestamp", "8.2.2", "a retransmission is stamped no later than the original")
    elif age > 0 and not now.resent and not after_hrnr:
        yield Breach("resend-bits", "8.2", "a retransmission lacks the R bit")
    elif (
        not before.resent
        and now.hop_limit & ~before.hop_limit & MARKED_HOP_LIMIT
        and now.source_port != before.source_port
    ):
        yield Breach("hop-limit", "4.2.1", "the hop limit marks a retransmission that changed its entropy")
