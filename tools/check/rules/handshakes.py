"""What the hellos so far say about each QP, which changes how its other packets are read."""

from ..hello import READY, Hello, source_in_life
from ..packet import Packet


class Handshakes:
    def __init__(self) -> None:
        self._sources: dict[tuple[int, int], int] = {}  # Of the latest life, by a QP's number and its peer's.
        self._numbers: dict[int, int] = {}  # By the source QP of any life.
        self._nonces: set[tuple[int, int]] = set()

    def hear(self, p: Packet, hello: Hello) -> bool:
        """Whether it ends an earlier life of the QP."""
        if not hello.flags & READY or (p.source_qp, hello.nonce) in self._nonces:
            return False
        self._nonces.add((p.source_qp, hello.nonce))
        pair, source = (p.source_qp, p.dest_qp), source_in_life(p.source_qp, hello.life)
        has_lived = hello.life != 0 or pair in self._sources
        self._sources[pair], self._numbers[source] = source, p.source_qp
        return has_lived

    def numbers(self, p: Packet) -> tuple[int, int]:
        """Of the source and the destination QP, whatever their lives."""
        return self._numbers.get(p.source_qp, p.source_qp), self._numbers.get(p.dest_qp, p.dest_qp)

    def is_of_an_earlier_life(self, p: Packet) -> bool:
        return self._sources.get(self.numbers(p), p.source_qp) != p.source_qp

    def has_receiver_said_hello(self, p: Packet) -> bool:
        return self.numbers(p)[::-1] in self._sources
