"""Stock perftest over MetaRoCE."""

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from metaroce import Error, installation
from metaroce.bench.row import FAIRNESS, GOODPUT, MEDIAN, MESSAGES, P99, RESENT, Sample
from metaroce.lab import Fabric, Host, Process
from metaroce.lab.host import Command

FIRST_PORT = 18515
SET_UP_LIMIT = 300  # Seconds. perftest fills the buffer of each QP a byte at a time.
Settings = dict[str, str]


def planes_of(fabric: Fabric) -> Settings:
    return {"METAROCE_PLANES": fabric.prefixes()} if fabric.planes > 1 else {}


def start(fabric: Fabric, host: Host, argv: Command, settings: Settings | None = None) -> Process:
    settings = planes_of(fabric) | (settings or {})
    link = settings.get("METAROCE_LINK", os.environ.get("METAROCE_LINK", "udp"))
    needs_raw_sockets = link != "udp" or settings.get("METAROCE_MRC_TRIMMING") == "true"
    return host.start([installation.command(), "run", "--", *argv], settings, needs_raw_sockets)


def result_line(program: Process, columns: int) -> list[float]:
    return result_in(program.stdout + program.stderr, columns, program.title)


def result_in(output: str, columns: int, title: str) -> list[float]:
    """The figures under perftest's heading."""
    if "Correlation coefficient" in output:
        raise Error(f"{title} could not time the processor's clock, so its figures mean nothing")
    for line in reversed(output.partition("#bytes")[2].splitlines()):
        try:
            if len(figures := [float(word) for word in line.split()]) >= columns:
                return figures
        except ValueError:
            continue
    raise Error(f"{title} printed no result\n{output}")


def jain(shares: Sequence[float]) -> float:
    return sum(shares) ** 2 / (len(shares) * sum(share**2 for share in shares)) if any(shares) else 0


def resends(reports: Path) -> Sample:
    counters = [json.loads(report.read_text())["counters"] for report in reports.iterdir()]
    sent = sum(each["data_sent"] for each in counters)
    return {RESENT: 100 * sum(each["resent"] for each in counters) / sent} if sent else {}


@dataclass(frozen=True)
class Bandwidth:
    program: str = "ib_write_bw"
    size: int = 65536
    options: str = ""
    margin: int = 1  # Seconds before and after those that count.
    controller: str | None = None
    settings: Settings = field(default_factory=dict)

    def run(
        self,
        fabric: Fabric,
        seconds: int,
        pairs: Sequence[tuple[Host, Host]] | None = None,
        meanwhile: Callable[[Process], None] | None = None,
    ) -> Sample:
        """Runs a server and a client for each of `pairs` at once. `meanwhile` is given the first client."""
        pairs = pairs or [(fabric.hosts[0], fabric.hosts[:2][-1])]
        duration = seconds + 2 * self.margin
        argv = f"{self.program} -F -s {self.size} -D {duration} -f {self.margin} {self.options}".split()
        with tempfile.TemporaryDirectory() as reports:

            def launch(host: Host, index: int, *peer: str) -> Process:
                settings = self.settings | {"METAROCE_REPORT": f"{reports}/%p.json"}
                if self.controller:
                    settings["METAROCE_CONTROLLER"] = self.controller
                return start(fabric, host, [*argv, "-p", FIRST_PORT + index, *peer], settings)

            servers = [launch(server, index) for index, (server, _) in enumerate(pairs)]
            for index, process in enumerate(servers):
                process.wait_for_port(FIRST_PORT + index)
            clients = [launch(host, index, peer.address()) for index, (peer, host) in enumerate(pairs)]
            if meanwhile:
                meanwhile(clients[0])
            for process in clients + servers:
                process.wait(duration + SET_UP_LIMIT)
            resent = resends(Path(reports))

        # MiB/s has more digits than Gbit/s at the lab's rates.
        results = [result_line(client, 5) for client in clients]
        rates = [result[3] * 2**20 * 8e-9 for result in results]
        messages = sum(result[4] for result in results)
        return {GOODPUT: sum(rates), MESSAGES: messages, FAIRNESS: jain(rates)} | resent


def latency(
    fabric: Fabric, program: str, size: int, iterations: int, settings: Settings | None = None
) -> Sample:
    """Half a round trip."""
    argv: Command = [program, "-s", size, "-n", iterations, "-F"]
    server = start(fabric, fabric.hosts[0], argv, settings)
    server.wait_for_port(FIRST_PORT)
    client = start(fabric, fabric.hosts[-1], [*argv, fabric.hosts[0].address()], settings).wait()
    server.wait()
    result = result_line(client, 9)
    return {MEDIAN: result[4], P99: result[7]}
