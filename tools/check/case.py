"""What a case is, and the settings that it asks of the device."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from .bench.agent import Settings
from .bench.setup import Bench

Script = Callable[[Bench], None]


def standard_settings(rto: float) -> Settings:
    """All but the first line is of what §9.1 makes configurable. docs/compliance.md has the meanings."""
    timeout = f"{rto * 1000:g}ms"
    return dict(
        controller="baseline", ack_age_floor="0s", tail_probe="false",
        rto_min=timeout, rto_max=timeout, default_rtt=timeout, rto_burst=1, rto_resend="first",
        entropy_retries=0, max_ack_age=64, sack_mode="immediate", tx_flows=1, rx_flows=8,
        epsilon=1, beta=0.5, **{"lambda": 1}, qwnd_min=16, fwnd_max=128, skip_high_rtt="false",
        fast_start_burst=4, fast_start_window=16, gamma=1, omega="0s", fwnd_floor=2,
    )


@dataclass(frozen=True)
class Case:
    name: str  # Its module and function, as in "responder/acks/hole".
    sections: str
    claim: str
    script: Script
    settings: Settings  # Those that differ from the standard ones.


_cases: list[Case] = []


def case(sections: str, settings: Settings | None = None) -> Callable[[Script], Script]:
    """Makes a case of a function, whose docstring says what the device must do."""

    def add(script: Script) -> Script:
        name = ".".join([script.__module__.split(".cases.")[1], script.__name__])
        claim = " ".join((inspect.getdoc(script) or "").split())
        _cases.append(Case(name.replace(".", "/").replace("_", "-"), sections, claim, script, settings or {}))
        return script

    return add


def spell(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def all_cases() -> list[Case]:
    package = importlib.import_module(".cases", __package__)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return sorted(_cases, key=lambda each: each.name.rpartition("/")[0])
