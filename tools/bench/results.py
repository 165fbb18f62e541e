"""Runs a row, and judges its figures. The results are plain data, as `--json` prints them."""

import operator
import statistics
from collections.abc import Callable
from typing import TypedDict

from metaroce import Error
from metaroce.bench.row import OURS, Figure, Row, Sample, Target, Trial
from metaroce.lab import Unavailable

Rounds = dict[int, float]
RELATIONS = {"at least": operator.ge, "at most": operator.le}


class FigureResult(TypedDict):
    case: str
    who: str
    metric: str
    median: float
    least: float
    most: float
    samples: list[float]


class TargetResult(TypedDict):
    what: str
    relation: str
    bound: float
    value: float | None  # None if a trial that it needs failed or was left out.
    met: bool


class RowResult(TypedDict):
    name: str
    title: str
    figures: list[FigureResult]
    targets: list[TargetResult]
    failures: list[str]


class Results(TypedDict):
    machine: str
    repeats: int
    seconds: int
    settings: dict[str, str]
    rows: list[RowResult]


def run(row: Row, repeats: int, seconds: int, progress: Callable[[Trial, Sample | str], None]) -> RowResult:
    """Each round runs every trial once, starting one later than the round before."""
    figures: dict[Figure, Rounds] = {
        Figure(trial.case, trial.who, metric): {} for metric in row.metrics for trial in row.trials
    }
    failures = []
    for number in range(repeats):
        first = number % len(row.trials)
        for trial in row.trials[first:] + row.trials[:first]:
            try:
                with trial.fabric() as fabric:
                    sample = trial.measure(fabric, seconds)
            except Unavailable:
                raise
            except Error as error:
                failures.append(f"{trial.case}, {trial.who}: {error}")
                progress(trial, str(error))
                continue
            sample = {metric: sample[metric] for metric in row.metrics if metric in sample}
            for metric, value in sample.items():
                figures[Figure(trial.case, trial.who, metric)][number] = value
            progress(trial, sample)
    return {
        "name": row.name,
        "title": row.title,
        "figures": [summarise(figure, list(rounds.values())) for figure, rounds in figures.items() if rounds],
        "targets": [judge(target, figures, repeats) for target in row.targets],
        "failures": failures,
    }


def summarise(figure: Figure, samples: list[float]) -> FigureResult:
    return {
        "case": figure.case,
        "who": figure.who,
        "metric": figure.metric,
        "median": statistics.median(samples),
        "least": min(samples),
        "most": max(samples),
        "samples": samples,
    }


def judge(target: Target, figures: dict[Figure, Rounds], repeats: int) -> TargetResult:
    """By the median of each round's ratio, which a change in the machine's speed leaves alone."""
    figure, of = target.figure, target.of
    quantity = figure.metric.partition(", ")[0]
    if isinstance(of, Figure):
        what = f"{quantity}, times that of {of.who if of.who != figure.who else of.case}"
        references = figures.get(of, {})
    else:
        what = figure.metric if of == 1 else f"{quantity}, share of {of:g} Gbit/s"
        references = dict.fromkeys(range(repeats), of)
    if figure.who != OURS:
        what = f"{figure.who}, {what}"
    rounds = figures.get(figure, {})
    ratios = [value / references[number] for number, value in rounds.items() if references.get(number)]
    value = statistics.median(ratios) if len(ratios) == repeats else None
    met = value is not None and RELATIONS[target.relation](value, target.bound)
    what = f"{figure.case}: {what}"
    return {"what": what, "relation": target.relation, "bound": target.bound, "value": value, "met": met}
