"""`metaroce check` on our own device, and on that device made faulty."""

import json
import shlex
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from violations import VIOLATIONS, Meddler

from metaroce.check import report
from metaroce.check.bench.agent import Agent
from metaroce.check.bench.setup import Options
from metaroce.check.case import all_cases
from metaroce.check.cli import main
from metaroce.check.local import own_device
from metaroce.check.runner import Runner, Verdict

CASES = {case.name: case for case in all_cases()}
NOBODY = 65534


@pytest.fixture(scope="module")
def target():
    with own_device(Options(patience=1), user=NOBODY) as device:
        yield device


def test_our_device_passes_every_case(metaroce, as_user, scratch, target):
    """`target` is here only to skip the test where there can be no lab."""
    command = [*as_user, metaroce, "check", "--json", "--junit", scratch / "junit.xml", "--patience", "20"]
    run = subprocess.run(command, cwd=scratch, capture_output=True, text=True, timeout=600)
    assert run.stdout, run.stderr
    cases = json.loads(run.stdout)["cases"]
    faults = ["\n".join([c["name"], c["message"], *c["trace"]]) for c in cases if c["verdict"] != "pass"]
    assert not faults, "\n\n".join(faults)
    assert run.returncode == 0 and [c["name"] for c in cases] == list(CASES)
    suite = ElementTree.parse(scratch / "junit.xml").getroot()
    assert len(suite) == int(suite.get("tests")) == len(CASES) and not any(len(case) for case in suite)


def test_another_udp_port(target, capsys):
    assert main(["--udp-port", "4000", "*/operations/write"]) == 0
    assert "2 pass" in capsys.readouterr().out


def test_settings_that_a_device_refuses_stop_only_their_cases(target):
    fussy = [
        "sh",
        "-c",
        'case "$*" in *DSCP*) echo no DSCP here >&2; exit 1; esac; exec "$@"',
        "sh",
        *target.agent,
    ]
    cases = [CASES["responder/acks/traffic-class"], CASES["responder/acks/duplicate"]]
    refused, other = Runner(replace(target, agent=fussy)).run(cases)
    assert (refused.verdict, other.verdict) == (
        Verdict.NOT_RUN,
        Verdict.PASS,
    ) and "no DSCP here" in refused.message


def violated(target, violation, monkeypatch):
    ask = Agent.ask

    def meddle(agent, verb, **arguments):
        if verb == violation.kind:
            violation.change(arguments)
        return ask(agent, verb, **arguments)

    monkeypatch.setattr(Agent, "ask", meddle)
    (result,) = Runner(replace(target, wire=Meddler(target.wire, violation))).run([CASES[violation.case]])
    return result


@pytest.mark.parametrize("name", VIOLATIONS)
def test_a_violation_is_caught_by_its_case(target, name, monkeypatch):
    result = violated(target, VIOLATIONS[name], monkeypatch)
    assert result.verdict == Verdict.FAIL and VIOLATIONS[name].complaint in result.message, report.text(
        result
    )


def test_a_failure_shows_its_packets_in_every_format(target, monkeypatch):
    results = [violated(target, VIOLATIONS["names_the_wrong_error"], monkeypatch)]
    failure = ElementTree.fromstring(report.junit(results)).find("testcase/failure")
    trace = report.as_json(results)["cases"][0]["trace"]
    for text in report.text(results[0]), failure.text, "\n".join(trace):
        assert "peer    WRITE" in text and "device  ACK" in text and "OPERATIONAL_ERROR" in text
    assert report.exit_status(results) == 1


def test_a_device_on_another_host(metaroce, build, fabric):
    """The agent is reached through pipes, as it would be through ssh. Its settings are not ours to change."""
    peer, device = fabric.hosts
    agent = device.command([metaroce, "run", "--", build / "libexec/metaroce/check-agent"])
    chosen = [
        "responder/acks/duplicate",
        "responder/acks/traffic-class",
        "*/validation/any-address",
        "*/ipv6",
    ]
    relay = shlex.join(["sh", "-c", "exec 3<&0; cat <&3 > to-agent & exec cat from-agent", "sh"])
    options = ["--agent", relay, "--path", f"{peer.address()},{device.address()}", "--skip", "requester"]
    subprocess.run(["mkfifo", "-m666", "to-agent", "from-agent"], cwd=peer.directory, check=True)
    with subprocess.Popen(
        ["sh", "-c", '"$@" < to-agent > from-agent', "sh", *agent], cwd=peer.directory
    ) as far:
        run = peer.run([metaroce, "check", "--json", *options, *chosen], check=False)
        far.kill()
    verdicts = {case["name"]: case["verdict"] for case in json.loads(run.stdout)["cases"]}
    assert verdicts == {
        "responder/acks/duplicate": "pass",
        "responder/acks/traffic-class": "not run",
        "responder/validation/ipv6": "not run",
        "responder/validation/any-address": "unsupported",
    }
    assert run.returncode == 2


@pytest.mark.parametrize(
    "agent, path, complaint",
    [
        ("false", "10.0.0.1,10.0.1.1", "the agent `false` ended"),
        ("echo hello", "10.0.0.1,10.0.1.1", "answered open with 'hello"),
        ("no-such-program", "10.0.0.1,10.0.1.1", "no-such-program"),
        (
            "{metaroce} run -- {agent}",
            "10.0.0.1,10.0.1.1",
            "could not open a device with the address 10.0.1.1",
        ),
        ("true", "10.0.9.9,10.0.1.1", "cannot use UDP port 2767 of 10.0.9.9"),
    ],
)
def test_a_bad_target_is_named_in_one_line(metaroce, build, fabric, agent, path, complaint):
    paths = {"metaroce": metaroce, "agent": build / "libexec/metaroce/check-agent"}
    agent = agent.format(**{name: shlex.quote(str(value)) for name, value in paths.items()})
    run = fabric.hosts[0].run(
        [metaroce, "check", "--agent", agent, "--path", path, "--udp-port=2767"], check=False
    )
    assert run.returncode == 2 and complaint in run.stderr and run.stderr.count("\n") == 1, run.stderr


def test_selection_and_list(capsys):
    assert main(["--list", "--json", "responder/rnr", "--skip", "*cancel*"]) == 0
    names = [case["name"] for case in json.loads(capsys.readouterr().out)["cases"]]
    assert "responder/rnr/no-receive" in names and not any(
        "cancel" in name or "requester" in name for name in names
    )
    assert main(["no-such-case"]) == 2 and "no case is named no-such-case" in capsys.readouterr().err
    assert report.exit_status([]) == 2
