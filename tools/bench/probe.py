"""Drives tools/bench/verbs_probe.cpp, for what perftest does not show."""

import json
from pathlib import Path

from metaroce import installation
from metaroce.bench import perftest
from metaroce.lab import Fabric, Host


class Probe:
    def __init__(
        self, fabric: Fabric, host: Host, qps: int, env: perftest.Settings | None = None, threads: int = 1
    ) -> None:
        self.process = perftest.start(fabric, host, [installation.helper("verbs-probe"), qps, threads], env)
        self._lines = 0
        self.introduction = self._next_line()

    def order(self, line: str) -> None:
        self.process.send_line(line)

    def answer(self) -> dict[str, float]:
        return dict(json.loads(self._next_line()))

    def ask(self, line: str) -> dict[str, float]:
        self.order(line)
        return self.answer()

    def resident_kib(self) -> int:
        """Without the pages of program files, which do not grow with QPs."""
        status = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return sum(int(line.split()[1]) for line in status if line.startswith(("RssAnon", "RssShmem")))

    def count(self, directory: str) -> int:
        return len(list(Path(f"/proc/{self.process.pid}/{directory}").iterdir()))

    def _next_line(self) -> str:
        self._lines += 1
        self.process.wait_until(lambda: self.process.stdout.count("\n") >= self._lines, "answering", 600)
        return self.process.stdout.splitlines()[self._lines - 1]


def connected(
    fabric: Fabric, qps: int = 1, env: perftest.Settings | None = None, sender: int = 1, threads: int = 1
) -> tuple[Probe, Probe]:
    """A requester on h1 or another `sender`, and a responder on h0, after one Write on each QP."""
    env = {"METAROCE_THREADS": str(threads), **(env or {})}
    responder, requester = (Probe(fabric, fabric.hosts[index], qps, env, threads) for index in (0, sender))
    responder.ask(requester.introduction)
    requester.ask(responder.introduction)
    requester.ask("touch")
    return requester, responder
