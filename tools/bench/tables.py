"""Results as Markdown, aligned so that a terminal shows them well too."""

import math

from metaroce.bench.results import FigureResult, Results, RowResult, TargetResult


def digits(value: float) -> str:
    """Three significant ones, and never an exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:.{min(max(decimals, 0), 4)}f}"


def table(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def cell(figure: FigureResult) -> str:
    spread = f" ({digits(figure['least'])} to {digits(figure['most'])})"
    return digits(figure["median"]) + (spread if figure["least"] != figure["most"] else "")


def figure_table(figures: list[FigureResult]) -> str:
    metrics = list(dict.fromkeys(figure["metric"] for figure in figures))
    trials: dict[tuple[str, str], dict[str, str]] = {}
    for figure in figures:
        trials.setdefault((figure["case"], figure["who"]), {})[figure["metric"]] = cell(figure)
    lines = [[*trial, *(cells.get(metric, "") for metric in metrics)] for trial, cells in trials.items()]
    return table([["case", "transport", *metrics], *lines])


def target_line(target: TargetResult) -> list[str]:
    value, verdict = target["value"], "met" if target["met"] else "not met"
    outcome = ["", "not measured"] if value is None else [digits(value), verdict]
    return [target["what"], f"{target['relation']} {target['bound']:g}", *outcome]


def section(row: RowResult) -> str:
    parts = [f"### {row['title']} (`{row['name']}`)"]
    if row["figures"]:
        parts.append(figure_table(row["figures"]))
    parts.append(table([["target", "bound", "measured", "verdict"], *map(target_line, row["targets"])]))
    parts += [f"Failed: {failure.splitlines()[0]}" for failure in row["failures"]]
    return "\n\n".join(parts)


def document(results: Results) -> str:
    settings = " ".join(f"`{name}={value}`" for name, value in results["settings"].items())
    repeats, seconds = results["repeats"], results["seconds"]
    rounds = f"Medians of {repeats} rounds of {seconds} s, with the least and the most in brackets"
    if repeats == 1:
        rounds = f"One round of {seconds} s"
    heading = f"{results['machine']}. {rounds}. Settings: {settings or 'the defaults'}."
    targets = [target for row in results["rows"] for target in row["targets"]]
    total = f"{sum(target['met'] for target in targets)} of {len(targets)} targets met."
    return "\n\n".join([heading, *map(section, results["rows"]), total])
