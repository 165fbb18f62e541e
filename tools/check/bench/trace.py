"""What happened in a case, kept to be shown if it fails."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator

SHOWN = 40
PROMPT = 0.005  # Seconds within which an idle machine does any one step.
STALL = 0.05


class Trace:
    def __init__(self) -> None:
        self._start = time.time_ns()
        self._events: deque[tuple[int, str, object]] = deque(maxlen=SHOWN)
        self._count = 0
        self._lost = 0.0

    @property
    def stalled(self) -> bool:
        """Whether either side was held up for so long that the script may not have run as written."""
        return self._lost > STALL

    def note(self, who: str, what: object, when: int = 0) -> None:
        self._events.append((when or time.time_ns(), who, what))
        self._count += 1

    def upset(self) -> None:
        """Records something that the case did not plan for and that is not the device's fault."""
        self._lost += 2 * STALL

    @contextlib.contextmanager
    def prompt(self, allowed: float = 0) -> Iterator[None]:
        """Around a step that should take no more than `allowed` seconds."""
        start = time.monotonic()
        yield
        self._lost += max(0.0, time.monotonic() - start - allowed - PROMPT)

    def lines(self) -> list[str]:
        earlier = [f"({self._count - SHOWN} earlier events)"] if self._count > SHOWN else []
        return earlier + [f"{(when - self._start) / 1e6:8.2f} ms  {who:6}  {what}"
                          for when, who, what in sorted(self._events, key=lambda event: event[0])]
