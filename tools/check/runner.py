"""Runs cases against a target."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum

from .bench.agent import Agent, Lost, Refused
from .bench.setup import Bench, Options
from .bench.wire import Wire
from .case import Case, spell, standard_settings
from .outcome import Disturbed, Failure, NotRun, Unsupported

# A failure is tried again only if a stall came with it. A spoiled measurement is no verdict at all.
ATTEMPTS_AFTER_FAILURE = 5
ATTEMPTS_WHEN_DISTURBED = 60


class Verdict(Enum):
    PASS = "pass"
    FAIL = "fail"
    UNSUPPORTED = "unsupported"
    NOT_RUN = "not run"


@dataclass
class Result:
    case: Case
    verdict: Verdict
    message: str = ""
    trace: list[str] = field(default_factory=list)
    seconds: float = 0
    attempts: int = 1


@dataclass
class Target:
    agent: Sequence[str]  # The command that starts it.
    wire: Wire
    configurable: bool  # Whether that command applies the settings that it is given.
    options: Options = field(default_factory=Options)


class Runner:
    """Keeps an agent for as long as the cases want the same settings."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._agent: Agent | None = None

    def run(self, cases: Sequence[Case]) -> Iterator[Result]:
        try:
            for case in cases:
                start = time.monotonic()
                result = self._decide(case)
                result.seconds = time.monotonic() - start
                yield result
        finally:
            self._dismiss()

    def _decide(self, case: Case) -> Result:
        if case.settings and not self._target.configurable:
            return Result(case, Verdict.NOT_RUN, f"it needs --configurable, for {spell(case.settings)}")
        failures = 0
        for attempt in range(1, ATTEMPTS_WHEN_DISTURBED + 1):
            result, again = self._attempt(case)
            result.attempts = attempt
            failures += result.verdict == Verdict.FAIL
            if not again or failures == ATTEMPTS_AFTER_FAILURE:
                break
        return result

    def _attempt(self, case: Case) -> tuple[Result, bool]:
        target = self._target
        settings = {**standard_settings(target.options.rto), **case.settings}
        settings["udp_port"] = target.wire.udp_port
        if self._agent is None or self._agent.settings != settings:
            self._dismiss()
            try:
                self._agent = Agent(target.agent, settings, target.wire.paths[0].device)
            except Lost as reason:
                if not case.settings:
                    raise
                return Result(case, Verdict.NOT_RUN, f"with {spell(case.settings)}, {reason}"), False
        bench = Bench(self._agent, target.wire, target.options)
        try:
            case.script(bench)
        except Unsupported as reason:
            return Result(case, Verdict.UNSUPPORTED, str(reason)), False
        except (NotRun, OSError) as reason:
            return Result(case, Verdict.NOT_RUN, str(reason)), isinstance(reason, Disturbed)
        except (Failure, Refused) as failure:
            return Result(case, Verdict.FAIL, str(failure), bench.trace.lines()), bench.trace.stalled
        except (LookupError, ValueError) as surprise:  # One case's script must not end the whole run.
            message = f"the script could not follow the device: {surprise!r}"
            return Result(case, Verdict.NOT_RUN, message, bench.trace.lines()), bench.trace.stalled
        except Lost as failure:
            self._agent = None
            return Result(case, Verdict.FAIL, str(failure), bench.trace.lines()), False
        return Result(case, Verdict.PASS), False

    def _dismiss(self) -> None:
        if self._agent:
            self._agent.close()
        self._agent = None
