"""A row of the benchmark: the trials that are interleaved, and the targets that their figures are held to."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from metaroce.lab import Fabric

OURS = "MetaRoCE"
BASELINE = "MetaRoCE, baseline controller"

# What is measured, with its unit.
GOODPUT = "goodput, Gbit/s"
TCP_GOODPUT = "TCP's goodput, Gbit/s"
MESSAGES = "messages, millions/s"
MEDIAN = "median latency, us"
P99 = "99th percentile, us"
GAP = "longest gap in completions, ms"
SLOWEST = "slowest message, ms"
FAIRNESS = "Jain's index"
RESENT = "packets resent, %"
MEMORY = "memory for an idle QP, KiB"
DESCRIPTORS = "descriptors beyond those of 1,024 QPs"
THREADS = "threads beyond those of 1,024 QPs"
CORE = "share of a core, %"

Sample = dict[str, float]
Measure = Callable[[Fabric, int], Sample]  # Takes a new fabric, and the seconds to measure for.


class Figure(NamedTuple):
    case: str
    who: str = OURS
    metric: str = GOODPUT


@dataclass(frozen=True)
class Trial:
    case: str
    who: str
    measure: Callable[[Any, int], Sample]  # A Measure, unless `fabric` makes something else.
    fabric: Callable[[], AbstractContextManager[Any]] = Fabric


@dataclass(frozen=True)
class Target:
    figure: Figure
    relation: str  # "at least" or "at most"
    bound: float
    of: Figure | float = 1.0  # The bound is a multiple of this: a figure of the same round, or a link's rate.


def at_least(figure: Figure, bound: float, of: Figure | float = 1.0) -> Target:
    return Target(figure, "at least", bound, of)


def at_most(figure: Figure, bound: float, of: Figure | float = 1.0) -> Target:
    return Target(figure, "at most", bound, of)


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    metrics: list[str]  # Those of a sample that are kept.
    trials: list[Trial]
    targets: list[Target]
