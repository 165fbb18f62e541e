"""`metaroce bench` judges and reports rightly, and its trials run. No speed is asserted."""

import contextlib
import json
import subprocess
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from metaroce import Error
from metaroce.bench import perftest, probe, results
from metaroce.bench.row import GOODPUT, OURS, Figure, Row, Trial, at_least, at_most
from metaroce.bench.rows import ROWS


def scripted(who, values, order):
    remaining = iter(values)

    def measure(fabric, seconds):
        order.append(who)
        if (value := next(remaining)) is None:
            raise Error("it broke\nat length")
        return {GOODPUT: value, "not kept": 0}

    return Trial("a <case>", who, measure, contextlib.nullcontext)


def run_scripted(ours, theirs):
    order = []
    mine, peer = Figure("a <case>"), Figure("a <case>", "peer")
    trials = [scripted(OURS, ours, order), scripted("peer", theirs, order)]
    targets = [at_least(mine, 2, peer), at_most(mine, 1.9, peer), at_least(mine, 0.5, 10)]
    return results.run(Row("write", "A & B", [GOODPUT], trials, targets), 3, 1, lambda *_: None), order


@pytest.fixture
def bench(metaroce, scratch):
    def run(*arguments):
        return subprocess.run([metaroce, "bench", *arguments], capture_output=True, text=True, cwd=scratch)

    return run


def test_rounds_interleave_and_each_is_its_own_ratio():
    row, order = run_scripted([2, 30, 8], [1, 5, 8])
    assert order == [OURS, "peer", "peer", OURS, OURS, "peer"]
    spreads = [(each["least"], each["median"], each["most"]) for each in row["figures"]]
    assert spreads == [(2, 8, 30), (1, 5, 8)]
    assert [(each["value"], each["met"]) for each in row["targets"]] == [(2, True), (2, False), (0.8, True)]


def test_a_failed_trial_meets_no_target_that_needs_it():
    row, _ = run_scripted([9, 9, 9], [1, None, 1])
    assert row["failures"] == ["a <case>, peer: it broke\nat length"]
    assert [target["met"] for target in row["targets"]] == [False, False, True]


def test_figures_from_a_mistimed_clock_are_refused():
    program = SimpleNamespace(title="perftest", stdout="#bytes\n65536 900 0.00 0.00 0.000000\n", stderr="")
    assert perftest.result_line(program, 5) == [65536, 900, 0, 0, 0]
    program.stderr = "Correlation coefficient r^2: 0.41 < 0.9\n"
    with pytest.raises(Error, match="clock"):
        perftest.result_line(program, 5)


def test_jains_index():
    assert list(map(perftest.jain, ([3, 3, 3], [5, 0, 0, 0], [1, 3], [0, 0]))) == [1, 0.25, 0.8, 0]


def test_every_target_names_figures_of_its_row():
    for row in ROWS.values():
        figures = {Figure(trial.case, trial.who, metric) for trial in row.trials for metric in row.metrics}
        for target in row.targets:
            assert target.figure in figures and (target.of in figures or not isinstance(target.of, Figure))


def test_saved_results_become_tables_and_charts(bench, scratch):
    row, _ = run_scripted([2, 30, 8], [1, 5, 8])
    saved = {"machine": "An abacus", "repeats": 3, "seconds": 1, "settings": {}, "rows": [row]}
    (scratch / "saved.json").write_text(json.dumps(saved))
    shown = bench("--from", "saved.json", "--charts", "charts").stdout
    assert "8.00 (2.00 to 30.0)" in shown and "not met" in shown and "2 of 3 targets met" in shown
    bars = ElementTree.parse(scratch / "charts" / "write.svg").findall("{*}rect[@x]")
    assert float(bars[0].get("width")) / float(bars[1].get("width")) == pytest.approx(8 / 5, rel=0.01)


@pytest.mark.parametrize("arguments, words", [
    ("sideways", "no row 'sideways', only write"),
    ("--repeats 0", "--repeats"),
    ("--only nobody", "no trial"),
    ("--from missing.json", "missing.json"),
    ("--from /dev/null", "is not what"),
])
def test_bad_input_is_named(bench, arguments, words):
    done = bench(*arguments.split())
    assert done.returncode != 0 and words in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("row, trial", [
    ("write", "MetaRoCE"),
    ("write", "ceiling"),
    ("stock-buffers", "MTU 1500, MetaRoCE, stock"),
    ("threads", "threads = 1"),
    ("write", "cubic"),
    ("message-rate", "UCX"),
    ("verbs-backend", "1 MiB, verbs, strict"),
    ("esun", "Write, MetaRoCE over esun"),
    ("psp", "TLS"),
    ("psp", "First packet"),
    ("tail", "post to completion"),
])
def test_a_trial_gives_figures(bench, fabric, row, trial):
    done = bench(row, "--only", trial, "--repeats", "1", "--seconds", "1", "--json")
    assert done.returncode == 0 and done.stderr.startswith(f"[1/1] {row}: "), done.stderr
    figures = json.loads(done.stdout)["rows"][0]["figures"]
    assert figures and all(figure["median"] > 0 for figure in figures)


def test_the_probe_streams_on_several_threads(fabric):
    requester, responder = probe.connected(fabric, threads=3)
    assert requester.ask("stream 8 0.1")["writes"] > 0
    names = [path.read_text() for path in Path(f"/proc/{responder.process.pid}/task").glob("*/comm")]
    assert names.count("metaroce\n") == 3
