"""`doctor` and `stat` name the one condition that a fabric has, and no other."""

import json
import time

import pytest

WORDS = {"loss": ("lossy", "loses"), "reordering": ("reorder",), "queue": ("compet",), "uneven": ("uneven",)}
STREAM = ["ib_write_bw", "--run_infinitely", "-F"]


def start_tcp(fabric):
    fabric.hosts[0].start(["iperf3", "--server"], privileged=True).wait_for_port(5201)
    fabric.hosts[1].start(["iperf3", "-C", "cubic", "-c", "h0", "-t", "60"], privileged=True)
    time.sleep(0.5)


CONDITIONS = {
    "clean": ({}, lambda fabric: None),
    "loss": ({"loss": 0.03}, lambda fabric: None),
    "reordering": ({"reorder": 0.05}, lambda fabric: None),
    "queue": ({"hosts": 3, "queue_ms": 20}, start_tcp),
    "uneven": ({"paths": 4, "rate_mbps": 50}, lambda fabric: fabric.path(1).set(delay_ms=3)),
    "uneven planes": ({"planes": 2, "rate_mbps": 100}, lambda fabric: fabric.plane(1).set(delay_ms=3)),
}


@pytest.mark.slow
@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("source", ["echoes", "a job"])
def test_one_condition_gets_one_diagnosis(make_fabric, start_pair, metaroce, source, condition):
    options, prepare = CONDITIONS[condition]
    fabric = make_fabric(**{"rate_mbps": 200} | options)
    env = {"METAROCE_PLANES": fabric.prefixes()}
    if source == "echoes":
        fabric.hosts[0].start([metaroce, "ping", "--serve"], env).wait_for_output("Answering")
    prepare(fabric)
    if source == "a job":
        start_pair(fabric, STREAM, env=env)
        time.sleep(3)

    def diagnoses():
        argv = [metaroce, "doctor", "--json", *(["h0"] if source == "echoes" else [])]
        findings = json.loads(fabric.hosts[-1].start(argv, env).wait(check=False).stdout)["findings"]
        text = " ".join(finding["text"] for finding in findings if finding["level"] != "ok")
        return {name for name, words in WORDS.items() if any(word in text for word in words)}

    # A busy machine adds queues and stalls of its own now and then, and a job takes time to find every path.
    expected = set(condition.split()[:1]) - {"clean"}
    assert any(diagnoses() == expected or time.sleep(0.7) for _ in range(8)), diagnoses()


@pytest.mark.parametrize("limit, options, argv, env", [
    ("program", {}, [*STREAM, "-t", "1", "-s", "8"], {}),
    ("window", {"rate_mbps": 200}, STREAM, {}),
    ("rate hint", {"delay_ms": 1}, STREAM, {"METAROCE_RECEIVE_RATE_GBPS": "1", "METAROCE_GAMMA": "0.125"}),
    ("budget", {"rate_mbps": 400, "queue_ms": 100}, [*STREAM, "-q", "2048", "-t", "2", "-s", "8192"], {}),
    ("CPU", {}, [*STREAM, "-s", "1048576"], {"METAROCE_CONTROLLER": "baseline", "METAROCE_QWND_MIN": "2048",
                                             "METAROCE_GAMMA": "16"}),
])
def test_stat_says_what_limits_a_qp(make_fabric, start_pair, metaroce, limit, options, argv, env):
    fabric = make_fabric(**options)
    _, client = start_pair(fabric, argv, env=env)

    def is_shown():
        view = fabric.hosts[1].run([metaroce, "stat", "-i", "0.2"]).stdout
        return "LIMIT" in view and any(line.endswith(limit) for line in view.splitlines() if " RTS " in line)

    client.wait_until(is_shown, f"being limited by {limit}")
