"""The command line of `metaroce bench`."""

import argparse
import dataclasses
import json
import os
import platform
import sys
from pathlib import Path

from metaroce import Error
from metaroce.bench import charts, results, tables
from metaroce.bench.results import Results
from metaroce.bench.row import Row, Sample, Trial
from metaroce.bench.rows import ROWS


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="metaroce bench",
        description="Measure stock perftest over MetaRoCE beside its peers, interleaved, in the lab.",
        epilog="rows:\n" + "\n".join(f"  {row.name:15}{row.title}" for row in ROWS.values()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = result.add_argument
    add("rows", nargs="*", metavar="ROW", help="the rows to run (default: all)")
    add("--repeats", type=count, default=5, metavar="N", help="rounds of each row (default 5)")
    add("--seconds", type=count, default=3, metavar="N", help="measured in each trial (default 3)")
    add("--only", default="", metavar="TEXT", help="run only the trials whose line of progress holds this")
    add("--json", action="store_true", help="print JSON with every sample, not tables")
    add("--charts", type=Path, metavar="DIR", help="also write ROW.svg for each row")
    add("--from", dest="saved", type=Path, metavar="FILE", help="show what --json printed, and run nothing")
    return result


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {models[0] if models else platform.machine()}, Linux {platform.release()}"


def label(trial: Trial) -> str:
    return f"{trial.case}, {trial.who}:"


def measure(rows: list[Row], options: argparse.Namespace, into: Results) -> None:
    rows = [
        dataclasses.replace(row, trials=trials)
        for row in rows
        if (trials := [trial for trial in row.trials if options.only in label(trial)])
    ]
    if not rows:
        raise Error(f"no trial's name holds '{options.only}'")
    total, done = options.repeats * sum(len(row.trials) for row in rows), 0

    def progress(trial: Trial, outcome: Sample | str) -> None:
        nonlocal done
        done += 1
        if not isinstance(outcome, str):
            outcome = "; ".join(f"{metric} {tables.digits(value)}" for metric, value in outcome.items())
        print(f"[{done}/{total}] {row.name}: {label(trial)} {outcome}", file=sys.stderr, flush=True)

    for row in rows:
        into["rows"].append(results.run(row, options.repeats, options.seconds, progress))


def show(found: Results, options: argparse.Namespace) -> None:
    print(json.dumps(found, indent=1) if options.json else tables.document(found))
    for row in found["rows"]:
        if options.charts and row["figures"]:
            (options.charts / f"{row['name']}.svg").write_text(charts.chart(row))


def show_saved(options: argparse.Namespace) -> None:
    try:
        found: Results = json.loads(options.saved.read_bytes())
        found["rows"] = [row for row in found["rows"] if row["name"] in (options.rows or ROWS)]
        show(found, options)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Error(f"{options.saved} is not what `metaroce bench --json` prints") from None


def main(arguments: list[str]) -> int:
    options = parser().parse_intermixed_args(arguments)
    for name in options.rows:
        if name not in ROWS:
            raise Error(f"there is no row '{name}', only {', '.join(ROWS)}")
    if options.charts:
        options.charts.mkdir(parents=True, exist_ok=True)
    if options.saved:
        show_saved(options)
        return 0

    settings = {name: value for name, value in os.environ.items() if name.startswith("METAROCE_")}
    settings.pop("METAROCE_COMMAND", None)
    found = Results(
        machine=machine(), repeats=options.repeats, seconds=options.seconds, settings=settings, rows=[]
    )
    try:
        measure([ROWS[name] for name in options.rows or ROWS], options, found)
    finally:
        # An interrupted run still shows the rows that it finished.
        if found["rows"]:
            show(found, options)
    return 1 if any(row["failures"] for row in found["rows"]) else 0
