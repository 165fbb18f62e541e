"""One connection's packets: sending them, and waiting for the device's."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from ..codec import CRC_BYTES, encode, seal
from ..outcome import Absent, Disturbed, Failure, Unsupported, equal, require
from ..packet import CE, ECT0, Ack, Cancel, Control, Data, Envelope, Packet
from ..rules.referee import Referee
from ..serial import wrap
from .trace import Trace
from .wire import Route, Wire

T = TypeVar("T")


@dataclass
class Connection:
    """What both ends have agreed."""

    wire: Wire
    trace: Trace
    patience: float  # Seconds to wait for what must come.
    clock_ghz: float  # The rate of the device's timestamps.
    mtu: int
    path: int  # The one that the peer uses unless told otherwise.
    peer_qp: int
    device_qp: int
    earlier_qps: range  # The peer's in earlier connections, whose packets may still be about.


class Exchange:
    """Everything that the device sends is also held to the rules of §9.2."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.trace, self.mtu = connection, connection.trace, connection.mtu
        self.acks: list[Ack] = []
        self.cancels: list[Cancel] = []
        self.controls: list[Control] = []
        self._referee = Referee([connection.mtu])
        self._overflows = connection.wire.overflows

    def put(
        self, p: Packet, route: Route | None = None, damage: Callable[[bytes], bytes] | None = None
    ) -> None:
        """Sends `p`, or with `damage` what that makes of its bytes and mCRC."""
        c = self.connection
        p.dest_qp, p.source_qp = p.dest_qp or c.device_qp, p.source_qp or c.peer_qp
        if isinstance(p, (Data, Control)):
            p.timestamp = wrap(time.time_ns(), 32)
        self.trace.note("peer", f"{p} (damaged)" if damage else replace(p))
        datagram, route = seal(encode(p)), route or Route(c.path)
        c.wire.send(damage(datagram) if damage else datagram, route)
        if not damage:  # The peer breaks rules on purpose, but the device's packets are judged in its light.
            self._referee.judge(datagram, Envelope(*c.wire.paths[route.path]))

    def pump(self, timeout: float = 0) -> None:
        c = self.connection
        with self.trace.prompt(timeout):
            arrived = c.wire.receive(timeout)
        for datagram, via in arrived:
            if int.from_bytes(datagram[4:8], "big") in c.earlier_qps:
                continue
            p, breaches = self._referee.judge(datagram, via)
            self.trace.note("device", p or datagram[:-CRC_BYTES][:48].hex(" ", -4), via.time)
            if p is None or breaches:
                raise Failure(
                    f"packets that keep the rule `{breaches[0].rule}` of §9.2 (§{breaches[0].section})",
                    f"that {breaches[0].text}",
                )
            self._file(p)
        if c.wire.overflows != self._overflows:
            raise Disturbed("the peer's socket overflowed; raise net.core.rmem_max to 4 MiB")

    def _file(self, p: Packet) -> None:
        equal("the destination QP", p.dest_qp, self.connection.peer_qp)
        if isinstance(p, Control):
            self.controls.append(p)
            return
        equal("the source QP", p.source_qp, self.connection.device_qp)
        if isinstance(p, Data):
            require(
                p.via.traffic_class & 3 in (ECT0, CE),
                "data sent as ECT(0) (§6.1)",
                f"ECN bits {p.via.traffic_class & 3:02b}",
            )
            self._on_data(p)
        elif isinstance(p, Ack):
            self.acks.append(p)
            self._on_ack(p)
        elif isinstance(p, Cancel):
            self.cancels.append(p)

    def _on_data(self, p: Data) -> None:
        raise NotImplementedError

    def _on_ack(self, p: Ack) -> None:
        raise NotImplementedError

    def wait(self, expected: str, found: Callable[[], T | None]) -> T:
        """What `found` returns, once that is not empty."""
        deadline, late = time.monotonic() + self.connection.patience, False
        while not (result := found()):
            if late:
                raise Absent(expected, self.connection.patience)
            late = time.monotonic() > deadline
            self.pump(0.002)
        return result

    def offered(self, feature: str, found: Callable[[], T | None]) -> T:
        """Like `wait`, for something that only a device with an optional feature sends."""
        try:
            return self.wait(feature, found)
        except Absent:
            raise Unsupported(feature) from None

    def listen(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.pump(left)

    def interval(self, earlier: Data, later: Data) -> float:
        """The seconds between two of the device's packets, by its own clock."""
        return wrap(later.timestamp - earlier.timestamp, 32) / self.connection.clock_ghz / 1e9

    def in_time(self, what: str, seconds: float, limit: float) -> None:
        """A stall that nobody saw can make anything late, so only lateness at every attempt is a failure."""
        if seconds > limit:
            self.trace.upset()
            raise Failure(f"{what} within {limit * 1000:.0f} ms", f"{seconds * 1000:.0f} ms")


def not_before(what: str, seconds: float, delay: float) -> None:
    require(
        seconds > 0.9 * delay,
        f"{what} no sooner than after {delay * 1000:.0f} ms",
        f"{seconds * 1000:.1f} ms",
    )


def first(items: Iterable[T]) -> T | None:
    return next(iter(items), None)
