"""`metaroce lab`: raises a fabric, runs commands on its hosts, and takes it down."""

import argparse
import os
import shlex
import sys
import time

from metaroce import Error, installation
from metaroce.lab.fabric import Fabric
from metaroce.lab.host import Host
from metaroce.lab.process import Process, listening_ports
from metaroce.lab.schedule import CONDITIONS, Change, links, number

SERVER_PATIENCE = 3.0  # Seconds for a server to listen on a TCP port, and again to end by itself.


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="metaroce lab",
        description="Raise a fabric of network namespaces, and run commands on its hosts with MetaRoCE's "
        "devices. With no command, print how to enter the hosts and keep them until interrupted.",
        epilog="example: metaroce lab --rate 1000 --loss 1% --server ib_write_bw -- ib_write_bw h0",
        allow_abbrev=False,
    )
    add = result.add_argument_group("shape").add_argument
    add("--hosts", type=int, default=2, metavar="N", help="hosts, named h0, h1, ... (default 2)")
    add("--planes", type=int, default=1, metavar="N", help="separate networks that every host is on")
    add("--paths", type=int, default=1, metavar="N", help="equal-cost paths between h0 and the rest")
    add("--mtu", type=int, default=9000, metavar="BYTES", help="of every link (default 9000)")
    add("--interfaces", type=lambda text: text.split(","), default=[], metavar="NAME,...",
        help="of each host, one for each plane (default eth0,eth1,...)")
    add("--router", action="store_true", help="put a router even between two hosts on a perfect link")
    add = result.add_argument_group("conditions of each plane or path, each way").add_argument
    for word, (field, unit, meaning) in CONDITIONS.items():
        add(f"--{word}", dest=field, type=number, metavar=unit, help=meaning)
    add("--at", nargs=3, action="append", default=[], metavar=("SECONDS", "LINK", "CHANGE"),
        help="change planeN, pathN, hN or all: kill, down, heal, or conditions such as delay=10,loss=1%%")
    add = result.add_argument_group("commands").add_argument
    add("--server", metavar="COMMAND", help="a shell command for h0, started before the others")
    add("--on", nargs=2, action="append", default=[], metavar=("HOST", "COMMAND"), help="a shell command")
    add("program", nargs="*", metavar="-- PROGRAM", help="run on every host that has no other command")
    return result


class Job:
    """A command whose output is passed on line by line, behind its host's name."""

    def __init__(self, host: Host, argv: list[str], env: dict[str, str]) -> None:
        self.process: Process = host.start([installation.command(), "run", "--", *argv], env)
        self.process.end_input()
        self._name = host.name

    def poll(self, last: bool = False) -> int | None:
        status = self.process.returncode
        for output, stream in ((self.process.output, sys.stdout), (self.process.errors, sys.stderr)):
            for line in output.new_lines(whole=last or status is not None):
                print(f"{self._name}: {line}", file=stream, flush=True)
        return status if status is None or status >= 0 else 128 - status


def assign(fabric: Fabric, options: argparse.Namespace) -> list[tuple[Host, list[str]]]:
    hosts = {host.name: host for host in fabric.hosts}
    for name, _ in options.on:
        if name not in hosts:
            raise Error(f"this fabric has no host '{name}', only {', '.join(hosts)}")
    commands = [(hosts[name], ["sh", "-c", command]) for name, command in options.on]
    if options.program:
        busy = {name for name, _ in options.on} | ({"h0"} if options.server else set())
        if busy == set(hosts):
            raise Error(f"no host is left for {shlex.join(options.program)}")
        commands += [(host, options.program) for name, host in hosts.items() if name not in busy]
    return commands


def await_server(server: Job, listening: bool) -> None:
    deadline = time.monotonic() + SERVER_PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        if listening and listening_ports(server.process.pid):
            return
        time.sleep(0.02)


def run(fabric: Fabric, options: argparse.Namespace) -> int:
    """Until every command but the server has ended, or one has failed."""
    commands = assign(fabric, options)
    changes = sorted((Change.parse(fabric, *words) for words in options.at), key=lambda each: each.seconds)

    def apply_changes(seconds: float) -> None:
        while changes and changes[0].seconds <= seconds:
            changes.pop(0).apply()

    env = fabric.start_ssh()
    if fabric.planes > 1:
        env = {"METAROCE_PLANES": os.environ.get("METAROCE_PLANES", fabric.prefixes()), **env}
    apply_changes(0)
    servers = [Job(fabric.hosts[0], ["sh", "-c", options.server], env)] if options.server else []
    for server in servers:
        await_server(server, listening=True)
    jobs = [Job(host, argv, env) for host, argv in commands]
    if not jobs:
        for host in fabric.hosts:
            shell = host.command([*(f"{name}={value}" for name, value in env.items()), "sh"])
            print(f"{host.name} {host.address()}: {shlex.join(shell)}", flush=True)

    start = time.monotonic()
    try:
        while not jobs or any(job.poll() is None for job in jobs):
            if any([job.poll() for job in servers + jobs]):
                break
            apply_changes(time.monotonic() - start)
            time.sleep(0.01)
        else:
            for server in servers:
                await_server(server, listening=False)
    finally:
        statuses = [job.poll(last=True) for job in servers + jobs]
    return next(filter(None, statuses), 0)


def main(arguments: list[str]) -> int:
    options = parser().parse_args(arguments)
    given = {field: getattr(options, field) for field, _, _ in CONDITIONS.values()}
    conditions = {field: value for field, value in given.items() if value is not None}
    router = options.router or bool(options.at)
    shape = options.hosts, options.planes, options.paths, options.mtu, router
    with Fabric(*shape, None, options.interfaces, **conditions) as fabric:
        status = run(fabric, options)
        if len(links(fabric)) > 1:
            for name, link in links(fabric).items():
                print(f"{name} carried {link.bytes()} bytes", file=sys.stderr)
        return status
