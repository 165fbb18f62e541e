"""A device with endless data to send. What it has in flight, once it falls silent, is its window."""

from collections import Counter
from typing import Any

from ..outcome import Failure
from ..packet import Data
from .setup import Bench, Plan
from .verbs import Wr

MOST_ROUNDS = 400


class Pipe:
    def __init__(self, bench: Bench, plan: Plan | None = None) -> None:
        self.qp, self.peer = bench.connect(plan)
        self.qp.post(Wr.WRITE, self.qp.memory.size)
        self._backlog = self.qp.memory.size // self.peer.mtu
        self.peer.wait("the first packet", lambda: self.peer.fresh)
        self.flight: list[Data] = []  # Oldest first.
        self.refill()

    @property
    def window(self) -> int:
        return len(self.flight)

    @property
    def windows(self) -> Counter[int]:
        """By flow."""
        return Counter(p.flow for p in self.flight)

    def on(self, flow: int) -> list[Data]:
        return [p for p in self.flight if p.flow == flow]

    def refill(self) -> int:
        """Takes what the device sends now, and returns how many packets that is."""
        packets = self.peer.take_all()
        self.flight += packets
        self._backlog -= len(packets)
        while self._backlog < 768:
            self.qp.post(Wr.WRITE, self.qp.memory.size)
            self._backlog += self.qp.memory.size // self.peer.mtu
        return len(packets)

    def ack(self, packets: list[Data], **fields: Any) -> int:
        """Acknowledges them, a flow at a time, and returns how many new packets that lets out."""
        sent = 0
        for flow in dict.fromkeys(p.flow for p in packets):
            self.peer.ack(*[p for p in packets if p.flow == flow], **fields)
            sent += self.refill()
        acked = set(map(id, packets))
        self.flight = [p for p in self.flight if id(p) not in acked]
        return sent

    def round(self) -> None:
        self.ack(self.flight[:])

    def grow(self, window: int) -> None:
        for _ in range(MOST_ROUNDS):
            if self.window >= window:
                return
            self.round()
        raise Failure(f"the window to grow to {window} in {MOST_ROUNDS} round trips", self.window)
