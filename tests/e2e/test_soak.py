"""A short soak, and short runs of the cycles that `metaroce bench cycles` times."""

import os
import subprocess
import time

import pytest

from metaroce import Error
from metaroce.bench.rows.churn import Cycler
from metaroce.soak import cli


@pytest.fixture
def soak(metaroce, fabric):
    """The fabric is there only to skip the test where no lab can be raised."""

    def run(minutes, **settings):
        command = [metaroce, "soak", "--minutes", str(minutes), "--pause", "100"]
        # A killed peer is noticed after 8 timeouts, and few source ports are all open from the start.
        env = {**os.environ, "METAROCE_QP_TIMEOUT": "3s", "METAROCE_SOURCE_PORTS": "2", **settings}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)

    return run


@pytest.mark.slow
def test_a_short_soak_passes(soak):
    done = soak(0.3)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(word in done.stdout for word in ("operations", "plane failures", "kills", "resets", "Passed"))


def test_the_soak_sees_a_broken_promise(soak):
    done = soak(5, METAROCE_RC_ORDERING="false")
    assert done.returncode == 1 and "a wrong byte" in done.stderr, done.stdout + done.stderr


@pytest.mark.parametrize("name, step", [("heap", 8000), ("resident", 60_000), ("descriptors", 0.01)])
def test_the_soak_sees_a_leak(name, step):
    flat = [dict.fromkeys(cli.SLACK, 100) for _ in range(400)]
    cli.judge(flat, "h0")
    with pytest.raises(Error, match=f"a leak on h0: {name}"):
        cli.judge([{**each, name: index * step} for index, each in enumerate(flat)], "h0")


@pytest.mark.parametrize("order, count", [
    ("cycles", 3000),
    ("qps", 3000),
    ("regions", 3000),
    pytest.param("cm", 2000, marks=pytest.mark.slow),
])
def test_nothing_is_left_behind(fabric, order, count):
    cycler = Cycler(fabric)
    # Tables keep the size that they have needed, and rdma_cm starts on its first use.
    cycler.ask(order, count if order in ("qps", "regions") else 1)
    cycler.ask("cycles", 200)
    before = cycler.ask("weigh")
    cycler.ask(order, count)
    # A pointer for each would show. rdma_cm remembers an ended connection for 15 s.
    deadline = time.monotonic() + 90
    while True:
        after = cycler.ask("weigh")
        growth = {name: after[name] - before[name] for name in ("heap", "descriptors", "threads")}
        if growth["heap"] < 8 * count and growth["descriptors"] <= 0 and growth["threads"] <= 0:
            return
        assert time.monotonic() < deadline, growth
        time.sleep(0.2)
