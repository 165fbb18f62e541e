"""The peer's UDP sockets."""

import select
import socket
import struct
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from metaroce import Error

from ..packet import ECT0, Envelope

# Linux's, which Python does not name.
SO_NO_CHECK, SO_TIMESTAMPNS, SO_RXQ_OVFL, UDP_NO_CHECK6_TX = 11, 35, 40, 101
UDP_NO_CHECK6_RX, IP_MTU_DISCOVER, IP_PMTUDISC_DO, IPV6_FLOWINFO = 102, 10, 2, 11

SOURCE_PORTS = 4
SOCKETS_PER_PATH = 1 + SOURCE_PORTS
BUFFER_BYTES = 4 << 20


class Path(NamedTuple):
    """An address of the peer, and one of the device that it reaches."""

    peer: str
    device: str

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.peer else socket.AF_INET


class Route(NamedTuple):
    """How the peer sends a packet."""

    path: int = 0
    port: int = 0  # Which of its source ports.
    ecn: int = ECT0
    checksum: bool = True
    flow_label: int = 0  # Of IPv6. 0: the kernel chooses.


def udp_socket(family: socket.AddressFamily) -> socket.socket:
    return socket.socket(family, socket.SOCK_DGRAM)


class Wire:
    def __init__(
        self,
        paths: Sequence[Path],
        udp_port: int,
        new_socket: Callable[[socket.AddressFamily], socket.socket] = udp_socket,
    ) -> None:
        self.paths, self.udp_port = list(paths), udp_port
        self._new_socket = new_socket
        self._listeners: dict[socket.socket, str] = {}
        self._dropped: dict[socket.socket, int] = {}
        self._siblings: dict[int, Wire] = {}
        self._senders = [[self._bind(path, 0) for _ in range(SOURCE_PORTS)] for path in paths]
        for path in {path.peer: path for path in paths}.values():
            self._listen(path)

    @property
    def overflows(self) -> int:
        """Packets that the peer's own sockets had no room for."""
        return sum(self._dropped.values())

    def for_mrc(self, udp_port: int) -> "Wire":
        """The same paths to another port. It takes packets with no checksum, and gives IPv4's the ID 0."""
        if udp_port not in self._siblings:
            wire = self._siblings[udp_port] = Wire(self.paths, udp_port, self._new_socket)
            for listener in wire._listeners:
                listener.setsockopt(socket.IPPROTO_UDP, UDP_NO_CHECK6_RX, 1)
            for senders in wire._senders:
                for sender in senders:
                    sender.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
        return self._siblings[udp_port]

    def source_port(self, route: Route) -> int:
        return int(self._senders[route.path][route.port].getsockname()[1])

    def close(self) -> None:
        for sibling in self._siblings.values():
            sibling.close()
        for each in [*self._listeners, *(sender for senders in self._senders for sender in senders)]:
            each.close()

    def send(self, datagram: bytes, route: Route) -> None:
        path, sender = self.paths[route.path], self._senders[route.path][route.port]
        if path.family == socket.AF_INET:
            no_checksum, traffic_class = (socket.SOL_SOCKET, SO_NO_CHECK), (socket.IPPROTO_IP, socket.IP_TOS)
        else:
            no_checksum = socket.IPPROTO_UDP, UDP_NO_CHECK6_TX
            traffic_class = socket.IPPROTO_IPV6, socket.IPV6_TCLASS
        sender.setsockopt(*no_checksum, not route.checksum)
        notes = [(*traffic_class, struct.pack("i", route.ecn))]
        if route.flow_label:
            notes.append((socket.IPPROTO_IPV6, IPV6_FLOWINFO, struct.pack("!I", route.flow_label)))
        sender.sendmsg([datagram], notes, 0, (path.device, self.udp_port))

    def receive(self, timeout: float) -> list[tuple[bytes, Envelope]]:
        """What has arrived, or the first to arrive within `timeout` seconds."""
        arrived = []
        for listener in select.select(list(self._listeners), [], [], timeout)[0]:
            try:
                for _ in range(1024):
                    arrived.append(self._read(listener))
            except BlockingIOError:
                pass
        return sorted(arrived, key=lambda each: each[1].time) if len(self._listeners) > 1 else arrived

    def _read(self, listener: socket.socket) -> tuple[bytes, Envelope]:
        datagram, notes, _, source = listener.recvmsg(16384, 256)
        via = Envelope(source[0], self._listeners[listener], source[1], time=time.time_ns())
        for level, kind, value in notes:
            if (level, kind) == (socket.SOL_SOCKET, SO_TIMESTAMPNS):
                seconds, nanoseconds = struct.unpack("ll", value)
                via.time = seconds * 10**9 + nanoseconds
            elif (level, kind) == (socket.SOL_SOCKET, SO_RXQ_OVFL):
                self._dropped[listener] = int.from_bytes(value, sys.byteorder)
            elif (level, kind) == (socket.IPPROTO_IPV6, socket.IPV6_HOPLIMIT):
                via.hop_limit = int.from_bytes(value, sys.byteorder)
            else:
                via.traffic_class = int.from_bytes(value, sys.byteorder)
        return datagram, via

    def _bind(self, path: Path, port: int) -> socket.socket:
        new = self._new_socket(path.family)
        try:
            new.bind((path.peer, port))
        except OSError as error:
            new.close()
            raise Error(
                f"the peer cannot use UDP port {self.udp_port} of {path.peer}: {error.strerror}"
            ) from None
        return new

    def _listen(self, path: Path) -> None:
        listener = self._bind(path, self.udp_port)
        listener.setblocking(False)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        options = [(socket.SOL_SOCKET, SO_TIMESTAMPNS), (socket.SOL_SOCKET, SO_RXQ_OVFL)]
        if path.family == socket.AF_INET:
            options += [(socket.IPPROTO_IP, socket.IP_RECVTOS)]
        else:
            options += [
                (socket.IPPROTO_IPV6, name) for name in (socket.IPV6_RECVTCLASS, socket.IPV6_RECVHOPLIMIT)
            ]
        for level, name in options:
            listener.setsockopt(level, name, 1)
        self._listeners[listener] = path.peer
