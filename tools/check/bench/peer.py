"""The whole peer: its sending half, and a receiver whose every ack a case decides."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from ..outcome import Failure, equal
from ..packet import RESPONSES, WRITES, Ack, Data, Op, Status, vector
from ..serial import Counter, distance, wrap
from .exchange import Connection
from .sender import Sender
from .verbs import Memory, Queue, Wr
from .wire import Path, Route

# The peer cannot see how long a packet took from its timestamp to the wire. A device may stamp a whole
# burst before it builds the first packet (§4.5.2).
STAMP_TO_WIRE = 0.0005
OPEN_RATE = 800  # Gbit/s: a hint that limits nothing.


@dataclass
class Inflow:
    """One of the device's flows. FSNs here do not wrap."""

    latest: Data
    fsns: Counter = field(default_factory=Counter)
    seen: set[int] = field(default_factory=set)
    cumulative: int = -1
    accepted: set[int] = field(default_factory=set)  # After `cumulative`.
    refused: set[int] = field(default_factory=set)


class Peer(Sender):
    def __init__(
        self, connection: Connection, memory: Memory, rq_psns: dict[int, int], sq_psns: dict[int, int]
    ) -> None:
        super().__init__(connection, memory, rq_psns)
        self.fresh: list[Data] = []  # The first packet with each (Flow, FSN), until a case takes it.
        self.resent: list[Data] = []  # The others.
        self.flows: dict[int, Inflow] = {}
        self.rate = OPEN_RATE
        self.ports = 0  # The Active Port Set.
        # Acks echo an earlier time than they should, so that the peer looks this many seconds away. The
        # device then takes the pauses of a script for ordinary jitter (§4.2.3).
        self.distance = 0.02
        # Whether the echo also leaves out the time for which the peer held the ack.
        self.punctual = False
        self._quickest: Data | None = None  # From its timestamp to its arrival.
        self._slowest_echoed: Data | None = None
        self._cdmsn = defaultdict(lambda: 0xFFFF, {tag: wrap(psn - 1) for tag, psn in sq_psns.items()})
        self._posns: dict[tuple[int, int], set[int]] = defaultdict(set)
        self._sizes: dict[tuple[int, int], int] = {}  # In packets.

    def _on_data(self, p: Data) -> None:
        flow = self.flows.get(p.flow) or self.flows.setdefault(p.flow, Inflow(p))
        flow.latest = p
        if p.t:  # Unless the case was waiting for it, somebody stalled.
            self.trace.upset()
        if self._quickest is None or self._slower_by(p, self._quickest) < 0:
            self._quickest = p
        if self._slowest_echoed and self._slower_by(self._slowest_echoed, self._quickest) > STAMP_TO_WIRE:
            self.trace.upset()  # The device measured a longer round trip than the case meant it to.
        place = flow.fsns.advance(p.fsn)
        (self.resent if place in flow.seen else self.fresh).append(p)
        flow.seen.add(place)

    def _slower_by(self, p: Data, other: Data) -> float:
        """How many seconds longer it took from its timestamp to here."""
        stamped = distance(p.timestamp, other.timestamp, 32) / self.connection.clock_ghz
        return (p.via.time - other.via.time - stamped) / 1e9

    def take(self, count: int, what: str = "") -> list[Data]:
        """The next new packets, unacknowledged."""
        self.wait(what or f"{count} new data packets", lambda: len(self.fresh) >= count)
        taken, self.fresh = self.fresh[:count], self.fresh[count:]
        return taken

    def take_one(self, what: str = "") -> Data:
        return self.take(1, what or "a new data packet")[0]

    def take_all(self) -> list[Data]:
        """The new packets that the device sends before it waits for the peer."""
        self.settle()
        return self.take(len(self.fresh))

    def receive(self, count: int) -> list[Data]:
        """The next new packets, acknowledged as they come."""
        packets: list[Data] = []

        def enough() -> bool:
            more, self.fresh = self.fresh[:count - len(packets)], self.fresh[count - len(packets):]
            packets.extend(more)
            self.ack(*more)
            while self.resent:  # A stall made an ack too old.
                self.reply(self.resent.pop())
            return len(packets) == count

        self.wait(f"{count} new data packets", enough)
        return packets

    def resends(self, count: int, what: str) -> list[Data]:
        self.wait(what, lambda: len(self.resent) >= count)
        taken, self.resent = self.resent[:count], self.resent[count:]
        return taken

    def serve(
        self, what: str, done: Callable[[], object], heard: Callable[[Data], bool] = lambda _: True
    ) -> None:
        """Acknowledges whatever comes and is `heard`, until `done`."""

        def step() -> object:
            packets, self.fresh, self.resent = self.fresh + self.resent, [], []
            self.ack(*filter(heard, packets))
            return done()

        self.wait(what, step)

    def settle(self) -> None:
        """Waits until two round trips in a row bring no data."""

        def quiet() -> bool:
            before = len(self.fresh) + len(self.resent)
            self.prod()
            self.prod()
            return len(self.fresh) + len(self.resent) == before

        deadline = time.monotonic() + self.connection.patience
        while not quiet():
            if time.monotonic() > deadline:
                raise Failure("the device to wait for an ack", "packets without end")

    def silent(self, why: str, counts: Callable[[Data], bool] = lambda _: True) -> None:
        """Checks that the device has nothing new to send."""
        self.settle()
        for p in filter(counts, self.fresh):
            raise Failure(f"no new data {why}", p)

    def resent_only(self, packets: Iterable[Data], why: str) -> list[Data]:
        """Checks that these packets, and no others, have been sent again since the last look."""
        self.settle()
        resent, self.resent = self.resent, []
        equal(f"{why}, retransmissions of FSNs", [p.fsn for p in resent], [p.fsn for p in packets])
        return resent

    def accept(self, *packets: Data) -> None:
        for p in packets:
            flow = self.flows[p.flow]
            flow.accepted.add(flow.fsns.place(p.fsn))
            if flow.refused:
                flow.cumulative = max(flow.cumulative, flow.fsns.place(p.una) - 1)
                flow.refused = {fsn for fsn in flow.refused if fsn > flow.cumulative}
            while flow.cumulative + 1 in flow.accepted:
                flow.cumulative += 1
            flow.accepted = {fsn for fsn in flow.accepted if fsn > flow.cumulative}
            if p.opcode not in RESPONSES:
                self._count(p)

    def _count(self, p: Data) -> None:
        """Advances the CDMSN over the messages that are whole."""
        self._posns[p.tag, p.msn].add(p.posn)
        if p.opcode in WRITES:
            self._sizes[p.tag, p.msn] = max(1, -(-p.length // self.mtu))
        elif p.opcode != Op.SEND or len(p.payload) < self.mtu:
            self._sizes[p.tag, p.msn] = p.posn + 1
        while self._sizes.get(key := (p.tag, wrap(self._cdmsn[p.tag] + 1))) == len(self._posns[key]):
            self._cdmsn[p.tag] = key[1]
            del self._sizes[key], self._posns[key]

    def ack(self, *packets: Data, **fields: Any) -> None:
        """Accepts the packets and acknowledges each of their flows."""
        self.accept(*packets)
        for p in {p.flow: p for p in packets}.values():
            self.reply(p, **fields)

    def refuse(self, *packets: Data, backoff: int, **fields: Any) -> None:
        """Sends a BRNR for packets of one flow."""
        flow = self.flows[packets[0].flow]
        flow.cumulative = max(flow.cumulative, flow.fsns.place(packets[-1].una) - 1)
        flow.refused |= {flow.fsns.place(p.fsn) for p in packets}
        self.reply(packets[0], **{"status": Status.BRNR | backoff, **fields})

    def nak(self, p: Data, status: int, **fields: Any) -> None:
        self.reply(
            p,
            **{
                "status": status,
                "cumulative": p.fsn,
                "max_fsn": p.fsn,
                "cdmsn": p.msn,
                "rate": 0,
                "payload": b"",
                **fields,
            },
        )

    def reply(self, p: Data, **fields: Any) -> None:
        """Sends the state of `p`'s flow, with `fields` in place of what is true."""
        flow = self.flows[p.flow]
        ack = Ack(
            flow=p.flow,
            tag=p.tag,
            cumulative=wrap(flow.cumulative),
            cdmsn=self._cdmsn[p.tag],
            max_fsn=wrap(max([flow.cumulative, *flow.accepted, *flow.refused])),
            rate=self.rate,
            ports=self.ports,
        )
        if flow.accepted or flow.refused:
            ack.status = Status.BRNR | 15 if flow.refused else Status.SACK
            ack.payload = vector(ack.cumulative, list(flow.accepted))
        if flow.refused:
            ack.payload += vector(ack.cumulative, list(flow.refused))
        route = self._route_back(flow.latest)
        ack.echo = self.echo(flow.latest, self.distance)
        self.put(replace(ack, **fields), route)

    def echo(self, p: Data, age: float) -> int:
        if p.r and not self.punctual:
            # A sender may tell by the echo which copy got through, so here the delay is real.
            time.sleep(max(0, age - (time.time_ns() - p.via.time) / 1e9))
            return p.timestamp
        if self.punctual and (self._slowest_echoed is None or self._slower_by(p, self._slowest_echoed) > 0):
            self._slowest_echoed = p
        held = time.time_ns() - p.via.time if self.punctual else 0
        return wrap(p.timestamp + int((held - age * 1e9) * self.connection.clock_ghz), 32)

    def _route_back(self, p: Data) -> Route:
        paths = self.connection.wire.paths
        came = Path(p.via.destination, p.via.source)
        return Route(paths.index(came) if came in paths else self.connection.path)


def outstanding(qp: Queue, peer: Peer, count: int) -> tuple[int, list[Data]]:
    """Has the device send a write of `count` packets. Returns the request and the packets, unacknowledged."""
    return qp.post(Wr.WRITE, count * peer.mtu), peer.take(count)


def complete(qp: Queue, peer: Peer, *requests: int) -> None:
    """Acknowledges whatever comes until these requests have succeeded."""
    for request in requests:
        peer.serve(f"request {request} to complete", qp.sends.ready)
        qp.sends.succeed(request)


def payload_of(packets: Iterable[Data]) -> bytes:
    return b"".join(p.payload for p in sorted(packets, key=lambda p: p.posn))
