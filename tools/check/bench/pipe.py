"""A device with endless data to send, whose packets in flight show its window.

A sender need not fill each slot as it opens, and may wait until it has room for a batch. So cases measure a
window after acknowledging all of it, and allow a large one to fall short by BATCH_BYTES.
"""

from collections import Counter
from typing import Any

from ..outcome import Failure
from ..packet import Data
from .setup import Bench, Plan
from .verbs import Wr

BATCH_BYTES = 64 << 10
MOST_ROUNDS = 400


class Pipe:
    def __init__(self, bench: Bench, plan: Plan | None = None) -> None:
        self.qp, self.peer = bench.connect(plan)
        self.flight: list[Data] = []  # Oldest first.
        self._backlog = 0
        self._feed()
        self.peer.wait("the first packet", lambda: self.peer.fresh)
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
        self._feed()
        return len(packets)

    def _feed(self) -> None:
        while self._backlog < 1024:  # Several of the largest windows.
            self.qp.post(Wr.WRITE, self.qp.memory.size)
            self._backlog += self.qp.memory.size // self.peer.mtu

    def ack(self, packets: list[Data], **fields: Any) -> int:
        """Acknowledges them, a flow at a time, and returns how many new packets that lets out."""
        sent = 0
        for flow in dict.fromkeys(p.flow for p in packets):
            self.peer.ack(*[p for p in packets if p.flow == flow], **fields)
            sent += self.refill()
        acked = set(map(id, packets))
        self.flight = [p for p in self.flight if id(p) not in acked]
        return sent

    def round(self, **fields: Any) -> None:
        self.ack(self.flight[:], **fields)

    def grow(self, window: int) -> None:
        for _ in range(MOST_ROUNDS):
            if self.window >= window:
                return
            self.round()
        raise Failure(f"the window to grow to {window} in {MOST_ROUNDS} round trips", self.window)
