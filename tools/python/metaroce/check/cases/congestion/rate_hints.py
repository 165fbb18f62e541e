"""The receiver's rate hint caps the window (§6.3).

The cap is the hint times the round trip that the device measures. That is the peer's pretended distance and a
real delay, of which the peer knows an upper bound; so each verdict allows for the whole range.
"""

import time

from ...bench.pipe import Pipe
from ...bench.setup import Bench, Plan
from ...case import case
from ...outcome import Disturbed, Unsupported, between, require

MTU = 4096
ALPHA = 1 / 64
START = 200
SETTINGS = {"epsilon": 100, "fwnd_max": START, "qwnd_min": 1, "alpha_qp": ALPHA, "alpha_flow": ALPHA}


class Hinted:
    """A window of START packets, and then a hint of 1 Gbit/s."""

    def __init__(self, bench: Bench, distance: float, gamma: float = 1, omega: float = 0) -> None:
        self.pipe = Pipe(bench, Plan(mtu=MTU, memory=8 << 20))
        self.pipe.peer.distance, self.pipe.peer.punctual = distance, True
        self._gamma, self._omega = gamma, omega
        self._longest = 0.0  # The smoothed round trip is no more than this.
        self.least = self.most = self._cap(distance)  # The bounds of the cap, over the steps with the hint.
        for _ in range(20):
            self._ack(self.pipe.window)
            if self.pipe.window == START:
                break
        else:
            raise Disturbed(f"the window did not grow to {START} packets, as it does on a link of 10 Gbit/s")
        self.pipe.peer.rate = 1

    def step(self, count: int, **fields: int) -> int:
        sent = self._ack(count, **fields)
        self.most = max(self.most, self._cap(self._longest))
        return sent

    def need(self, cap_below: float) -> None:
        if self.most >= cap_below:
            raise Disturbed("the round trip was too long")

    def settle(self) -> None:
        """Steps until the window must have come down, and on for as long again."""
        for _ in range(3 * START // 8):
            self.step(min(8, self.pipe.window))
            require(self.pipe.window, "the flow to keep a window", 0)

    def _ack(self, count: int, **fields: int) -> int:
        pipe, peer = self.pipe, self.pipe.peer
        packets, pipe.flight = pipe.flight[:count], pipe.flight[count:]
        peer.accept(*packets)
        start = time.time_ns()
        peer.reply(packets[-1], **fields)
        sample = peer.distance + (peer.prod().via.time - start) / 1e9
        self._longest += (sample - self._longest) * (ALPHA if self._longest else 1)
        return pipe.refill()

    def _cap(self, round_trip: float) -> float:
        return self._gamma * 1e9 * (round_trip + self._omega) / 8 / MTU


@case("6.3.3", SETTINGS)
def waiting_phase(bench: Bench) -> None:
    """Above twice the cap, each acknowledged packet takes one from the window, so nothing new is sent."""
    hinted = Hinted(bench, 0.001)
    hinted.step(1)
    sent = sum(hinted.step(4) for _ in range(4))
    hinted.need(cap_below=(START - 20) / 2)
    between("for 16 packets acknowledged, new packets", sent, 0, 0)
    between("a window", hinted.pipe.window, START - 17, START - 16)


@case("6.3.3", SETTINGS)
def halving_phase(bench: Bench) -> None:
    """Between the cap and twice the cap, one new packet is sent for every two that are acknowledged."""
    hinted = Hinted(bench, 0.0035)
    hinted.step(1)
    sent = sum(hinted.step(6) for _ in range(4))
    hinted.need(cap_below=START - 16)
    between("for 24 packets acknowledged, new packets", sent, 11, 13)


def _converges(hinted: Hinted) -> None:
    hinted.settle()
    hinted.need(cap_below=0.9 * START)
    between("a window", hinted.pipe.window, hinted.least - 8, hinted.most + 2)


@case("6.3.2", SETTINGS)
def converges(bench: Bench) -> None:
    """The window settles at the hint times the round trip."""
    _converges(Hinted(bench, 0.0015))


@case("6.3.2", {**SETTINGS, "gamma": 1.5, "omega": "700us"})
def gamma_and_omega(bench: Bench) -> None:
    """The window settles at gamma times the hint times the round trip and omega."""
    _converges(Hinted(bench, 0.001, gamma=1.5, omega=0.0007))


def _stops_at(bench: Bench, least: int) -> None:
    hinted = Hinted(bench, 0.001)
    hinted.settle()
    hinted.need(cap_below=least - 2)
    between("a window", hinted.pipe.window, least, least + 1)


@case("6.3.2 8.5.8", {**SETTINGS, "qwnd_min": 150})
def not_below_qwnd_min(bench: Bench) -> None:
    """The cap is never below QWND_min."""
    _stops_at(bench, 150)


@case("6.3.3", {**SETTINGS, "fwnd_floor": 150})
def protected_flow(bench: Bench) -> None:
    """The hint does not take flow 0 below fwnd_floor."""
    _stops_at(bench, 150)


@case("8.5.8", SETTINGS)
def zero_is_ignored(bench: Bench) -> None:
    """A hint of 0 does not narrow the window."""
    hinted = Hinted(bench, 0.003)
    hinted.pipe.peer.rate = 0
    for _ in range(4):
        hinted.step(8)
    between("a window", hinted.pipe.window, START, START)


@case("8.2.1")
def desired_rate(bench: Bench) -> None:
    """A sender that states its desired rate in mid-transfer states at least 1, however slow it is."""
    pipe = Pipe(bench)
    stated = any(p.rate for p in pipe.flight)
    for _ in range(3):
        pipe.round()
    if not stated and not any(p.rate for p in pipe.flight):
        raise Unsupported("the desired rate")
    for p in pipe.flight:
        require(p.rate, "a desired rate of at least 1", p)
