"""Runs each `sh` block of the manual in the lab, as an ordinary user.

A line that begins with `server$` runs on one host, and the others on a second one.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from metaroce.lab.process import listening_ports

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What the commands use of a checkout.
SOURCES = ["examples", "shim", "tools/check/agent", "tools/wireshark", "transport/metaroce"]

NOT_RUN = {
    r"^scripts/(demo|test|fuzz)|tests/fuzz/run|-m pytest": "it builds the project",
    r"^packaging/|^rpmbuild|^cmake -B|ld\.so\.preload": "tests/packaging covers it",
    r"^sudo |^systemctl ": "it needs root",
    r"ssh nic-host|--host a,b": "it needs ssh",
    r"torchrun": "it needs a GPU",
    r"metaroce (bench|soak)|libexec/metaroce/sim": "it measures for minutes",
}
ALWAYS_RUN = {"README", "getting-started"}
SENDS_DATA = r"\bib_\w+|_pingpong|ucx_perftest|-collectives"


def blocks():
    for page in PAGES:
        for index, block in enumerate(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.M | re.S), 1):
            if not any(re.search(pattern, block, re.M) for pattern in NOT_RUN):
                marks = [] if page.stem in ALWAYS_RUN else [pytest.mark.slow]
                yield pytest.param(block, id=f"{page.stem}-{index}", marks=marks)


@pytest.fixture
def environment(build, scratch):
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, scratch / folder)
    (scratch / "build").symlink_to(build)
    return {
        "PATH": f"{build}/bin:{build}/libexec/metaroce:{os.environ['PATH']}",
        "HOME": scratch,
        "TMPDIR": scratch,
        "METAROCE_REPORT": scratch / "report.%p.json",
        "METAROCE_QP_TIMEOUT": "4s",  # A busy machine can stall perftest for longer than it allows.
    }


@pytest.mark.parametrize("block", blocks())
def test_the_commands_work(make_fabric, environment, scratch, block):
    server, client = make_fabric(planes=2).hosts
    if re.search(r"metaroce (lab|check [^-])", block):
        if client.run(["unshare", "--map-root-user", "--net", "true"], check=False).returncode != 0:
            pytest.skip("this machine allows no user namespaces")

    def start(host, script):
        return host.start(["bash", "-euo", "pipefail", "-c", script], environment)

    before, command, after = (re.split(r"^server\$ (.*)\n", block, flags=re.M) + ["", ""])[:3]
    start(client, before).wait()
    if command:
        serving = start(server, command)
        lasts = "--serve" in command
        serving.wait_until(lambda: serving.stdout if lasts else listening_ports(serving.pid), "serving")
        start(client, re.sub(r"\bserver\b", server.name, after.replace("client$ ", ""))).wait()
        if not lasts:
            serving.wait()

    if re.search(SENDS_DATA, block):
        reports = [json.loads(line) for file in scratch.glob("*.json") for line in file.open()]
        assert sum(each["counters"]["data_sent"] for each in reports) > 0
