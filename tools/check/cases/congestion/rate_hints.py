"""The receiver's rate hint caps the window (§6.3).

The cap is the hint times the round trip that the device measures. That is the peer's pretended distance and a
real delay, of which the peer knows an upper bound; so each verdict allows for the whole range.
"""

import time

from ...bench.agent import Settings
from ...bench.peer import STAMP_TO_WIRE
from ...bench.pipe import BATCH_BYTES, Pipe
from ...bench.setup import Bench, Plan
from ...case import case
from ...outcome import Disturbed, Unsupported, between, require

MTU = 4096
BATCH = BATCH_BYTES // MTU
STEP = 8  # Packets to an ack.
START = 200


def _settings(alpha: float = 1 / 256, **others: float) -> Settings:
    """With so small a gain, one late ack hardly moves the cap."""
    return {"epsilon": 100, "fwnd_max": START, "alpha_qp": alpha, "alpha_flow": alpha, **others}


class Hinted:
    """A window of START packets, and then a hint. Disturbed if the cap may have come up to `cap_below`."""

    def __init__(
        self, bench: Bench, distance: float, cap_below: int, omega: float = 0, hint: int = 1
    ) -> None:
        self._pipe = Pipe(bench, Plan(mtu=MTU))
        self._pipe.peer.distance, self._pipe.peer.punctual = distance, True
        self._alpha, self._gamma = (float(bench.settings[key]) for key in ("alpha_qp", "gamma"))
        self._cap_below, self._omega = cap_below, omega
        self._longest = 0.0  # The smoothed round trip is no more than this.
        self.least = self.most = self._cap(distance)  # The bounds of the cap at 1 Gbit/s.
        for _ in range(6):
            self._ack(self._pipe.window)
        if self._pipe.window < START - BATCH:
            raise Disturbed(f"the window did not grow to {START} packets, as it does on a link of 10 Gbit/s")
        self._pipe.peer.rate = hint
        self._ack(1)

    def late_ack(self, packets: int, round_trip: float) -> None:
        self._pipe.peer.distance = round_trip
        self._pipe.ack(self._pipe.flight[:packets])

    def after(self, packets: int, least: float, most: float) -> None:
        """Acknowledges so many, and checks the window."""
        self.acknowledge(packets)
        self.has_window(least, most)

    def acknowledge(self, packets: int) -> None:
        for _ in range(packets // STEP):
            require(self._pipe.window, "the flow to keep a window", 0)
            self._ack(STEP)

    def has_window(self, least: float, most: float) -> None:
        between("packets in flight", self._pipe.window, least - BATCH, most + 1)

    def _ack(self, count: int) -> None:
        pipe, peer = self._pipe, self._pipe.peer
        packets, pipe.flight = pipe.flight[:count], pipe.flight[count:]
        peer.accept(*packets)
        start = time.time_ns()
        peer.reply(packets[-1])
        sample = peer.distance + STAMP_TO_WIRE + (peer.prod().via.time - start) / 1e9
        self._longest += (sample - self._longest) * (self._alpha if self._longest else 1)
        self.most = max(self.most, self._cap(self._longest))
        if self.most >= self._cap_below:
            raise Disturbed("the round trip was too long")
        pipe.refill()

    def _cap(self, round_trip: float) -> float:
        return self._gamma * 1e9 * (round_trip + self._omega) / 8 / MTU


@case("6.3.3", _settings())
def waiting_phase(bench: Bench) -> None:
    """Above twice the cap, each acknowledged packet takes one from the window, so nothing new is sent."""
    Hinted(bench, 0.0008, cap_below=(START - 42) // 2).after(40, START - 41, START - 40)


@case("6.3.3", _settings())
def halving_phase(bench: Bench) -> None:
    """Between the cap and twice the cap, one new packet is sent for every two that are acknowledged."""
    Hinted(bench, 0.0034, cap_below=START - 25).after(48, START - 25, START - 24)


@case("6.3.3", _settings(alpha=1 / 16))
def reduces_before_it_measures(bench: Bench) -> None:
    """An ack narrows the window by the old cap, although its own long round trip lifts the cap."""
    hinted = Hinted(bench, 0.0034, cap_below=START - 25)
    hinted.late_ack(48, round_trip=0.1)
    hinted.has_window(START - 25, START - 24)


def _converges(hinted: Hinted) -> None:
    hinted.acknowledge(2 * START)
    hinted.has_window(hinted.least - STEP, hinted.most)


@case("6.3.2", _settings())
def converges(bench: Bench) -> None:
    """The window settles at the hint times the round trip."""
    _converges(Hinted(bench, 0.002, cap_below=150))


@case("6.3.2", {**_settings(gamma=1.5), "omega": "1ms"})
def gamma_and_omega(bench: Bench) -> None:
    """The window settles at gamma times the hint times the round trip and omega."""
    _converges(Hinted(bench, 0.001, cap_below=170, omega=0.001))


@case("6.3.2 8.5.8", _settings(qwnd_min=150))
def not_below_qwnd_min(bench: Bench) -> None:
    """The cap is never below QWND_min."""
    Hinted(bench, 0.001, cap_below=120).after(START, 150, 150)


@case("6.3.3", _settings(fwnd_floor=150))
def protected_flow(bench: Bench) -> None:
    """The hint does not take flow 0 below fwnd_floor."""
    Hinted(bench, 0.001, cap_below=120).after(START, 150, 150)


@case("8.5.8", _settings())
def zero_is_ignored(bench: Bench) -> None:
    """A hint of 0 does not narrow the window."""
    Hinted(bench, 0.02, cap_below=100000, hint=0).after(48, START, START)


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
