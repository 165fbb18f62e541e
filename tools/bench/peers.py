"""What MetaRoCE is measured against. Each sends from h1 to h0, with a core of its own on each side."""

import csv
import itertools
import json
import os

from metaroce import installation
from metaroce.bench.row import GOODPUT, MEDIAN, MESSAGES, Sample
from metaroce.lab import Fabric, Process
from metaroce.lab.host import Command

CEILING = "UDP ceiling"


def _start(fabric: Fabric, host: int, argv: Command, env: dict[str, str] | None = None) -> Process:
    cores = sorted(os.sched_getaffinity(0))
    # Only a privileged program may choose any congestion control.
    pinned: Command = ["taskset", "-c", cores[host % len(cores)], *argv]
    return fabric.hosts[host % len(fabric.hosts)].start(pinned, env, privileged=True)


def tcp(fabric: Fabric, seconds: int, congestion_control: str) -> Sample:
    _start(fabric, 0, ["iperf3", "--server"]).wait_for_port(5201)
    options: Command = ["-C", congestion_control, "-l", "1M", "--omit", 1, "--time", seconds, "--json"]
    client = _start(fabric, 1, ["iperf3", "--client", fabric.hosts[0].address(), *options])
    report = json.loads(client.wait(seconds + 120).stdout)
    if "error" in report:
        raise client.failure(report["error"])
    return {GOODPUT: report["end"]["sum_received"]["bits_per_second"] / 1e9}


def ucx(fabric: Fabric, test: str, size: int, iterations: int) -> Sample:
    """Over TCP; or over shared memory, if there is only one host."""
    server, client = fabric.hosts[0], fabric.hosts[-1]
    env = {"UCX_TLS": "sm"} if server is client else {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth0"}
    # Cubic whatever the machine's default: it is Linux's own, and the faster on a link with no loss.
    for host, peer in itertools.permutations(fabric.hosts, 2):
        host.node.batch("ip", [f"route add {peer.address()} dev eth0 congctl cubic"])
    _start(fabric, 0, ["ucx_perftest"], env).wait_for_port(13337)
    argv: Command = ["ucx_perftest", server.address(), "-t", test, "-s", size, "-n", iterations, "-f", "-v"]
    output = _start(fabric, 1, argv, env).wait().stdout
    *_, figures = csv.reader(line for line in output.splitlines() if line.count(",") == 7)
    messages = float(figures[7])
    return {GOODPUT: messages * size * 8e-9, MESSAGES: messages / 1e6, MEDIAN: float(figures[1])}


def udp_ceiling(fabric: Fabric, seconds: int) -> Sample:
    """tools/bench/udp_ceiling.cpp, with the payload that perftest takes on this link."""
    program = installation.helper("udp-ceiling")
    arguments: Command = [fabric.hosts[0].address(), 4096 if fabric.mtu == 9000 else 1024, seconds]
    receiver = _start(fabric, 0, [program, "receive", *arguments])
    receiver.wait_for_output("ready")
    _start(fabric, 1, [program, "send", *arguments]).wait(seconds + 60)
    return {GOODPUT: float(receiver.wait().stdout.split()[-1])}


def tls(fabric: Fabric, seconds: int) -> Sample:
    arguments: Command = [fabric.hosts[0].address(), seconds]
    receiver = _start(fabric, 0, [installation.helper("tls-stream"), "receive", *arguments])
    receiver.wait_for_port(2767)
    _start(fabric, 1, [installation.helper("tls-stream"), "send", *arguments]).wait(seconds + 60)
    return {GOODPUT: float(receiver.wait().stdout)}
