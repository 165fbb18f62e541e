"""Changes to a running fabric, as the command line words them."""

import math
from dataclasses import dataclass

from metaroce import Error
from metaroce.lab.fabric import Fabric
from metaroce.lab.link import Conditions, Link

# The words for the fields of Conditions: the field, the unit and the meaning.
CONDITIONS = {
    "rate": ("rate_mbps", "MBPS", "the link's rate in Mbit/s"),
    "queue": ("queue_ms", "MS", "how long a queue grows before it drops (default 5)"),
    "ecn": ("ecn_ms", "MS", "mark the packets that would queue for longer than this"),
    "trim": ("trim_ms", "MS", "cut MRC's packets to their headers if they would queue for longer than this"),
    "loss": ("loss", "P", "drop each packet with this probability, as 0.01 or 1%%"),
    "delay": ("delay_ms", "MS", "the delay each way"),
    "reorder": ("reorder", "P", "hold a packet back with this probability"),
    "hold": ("reorder_ms", "MS", "how long a reordered packet is held (default 1)"),
}
FAULTS = {"kill": Link.kill, "down": Link.down, "heal": Link.heal}


def number(text: str) -> float:
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not math.isfinite(value) or value < 0:
        raise ValueError(text)
    return value


def links(fabric: Fabric) -> dict[str, Link]:
    """Those that the fabric's own conditions apply to."""
    if fabric.paths > 1:
        return {f"path{path}": fabric.path(path) for path in range(fabric.paths)}
    return {f"plane{plane}": fabric.plane(plane) for plane in range(fabric.planes)}


def find_link(fabric: Fabric, name: str) -> Link:
    named = links(fabric)
    named["all"] = Link([port for link in named.values() for port in link.ports])
    for host in fabric.hosts:
        named[host.name] = Link([fabric.towards(host, plane).ports[0] for plane in range(fabric.planes)])
    if name not in named:
        raise Error(f"this fabric has no link '{name}', only {', '.join(named)}")
    return named[name]


@dataclass(frozen=True)
class Change:
    seconds: float
    link: Link
    fault: str | None
    conditions: dict[str, float]

    @staticmethod
    def parse(fabric: Fabric, seconds: str, link: str, words: str) -> "Change":
        try:
            if words in FAULTS:
                return Change(number(seconds), find_link(fabric, link), words, {})
            pairs = [word.split("=") for word in words.split(",")]
            conditions = {CONDITIONS[name][0]: number(value) for name, value in pairs}
            Conditions(**{"rate_mbps": 1.0, **conditions})
            return Change(number(seconds), find_link(fabric, link), None, conditions)
        except (KeyError, ValueError):
            raise Error(
                f"cannot read '--at {seconds} {link} {words}': give seconds, a link, and {', '.join(FAULTS)} "
                f"or NAME=NUMBER,... with a NAME from {', '.join(CONDITIONS)}"
            ) from None

    def apply(self) -> None:
        if self.fault:
            FAULTS[self.fault](self.link)
        else:
            self.link.set(**self.conditions)
