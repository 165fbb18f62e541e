"""A host of the lab, and the programs on it."""

import os
import shlex
from collections.abc import Mapping, Sequence

from metaroce.lab.namespaces import Node
from metaroce.lab.process import TIME_LIMIT, Process

Command = Sequence[str | int | os.PathLike[str]]


def address(host: int, plane: int = 0, ipv6: bool = False, last: int = 1) -> str:
    return f"fd00:{plane}:{host}::{last}" if ipv6 else f"10.{plane}.{host}.{last}"


class Host:
    """Host N is named hN. Its interface ethP is on plane P, as 10.P.N.1 and fd00:P:N::1."""

    def __init__(self, index: int, node: Node, drop_privileges: list[str]) -> None:
        self.index, self.name, self.node = index, node.name, node
        self.directory = os.getcwd()  # Where its programs start.
        self._drop_privileges = drop_privileges
        self._processes: list[Process] = []

    def address(self, plane: int = 0, ipv6: bool = False) -> str:
        return address(self.index, plane, ipv6)

    def command(self, argv: Command, privileged: bool = False) -> list[str]:
        """A command line that runs `argv` here, in the same process. A privileged one may use raw sockets."""
        user = [] if privileged else self._drop_privileges
        # UCX would take all hosts for one machine, and let them share memory.
        ucx = "UCX_TLS=" + os.environ.get("UCX_TLS", "^tcp,sm")
        return [*self.node.enter, *user, "env", f"--chdir={self.directory}", "--", ucx, *map(str, argv)]

    def start(self, argv: Command, env: Mapping[str, str] | None = None, privileged: bool = False) -> Process:
        """`env` adds to our own environment. The program ends with the fabric at the latest."""
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        title = f"{self.name}: {shlex.join(map(str, argv))}"
        self._processes.append(Process(self.command([*settings, *argv], privileged), title))
        return self._processes[-1]

    def run(
        self,
        argv: Command,
        env: Mapping[str, str] | None = None,
        privileged: bool = False,
        timeout: float = TIME_LIMIT,
        check: bool = True,
    ) -> Process:
        return self.start(argv, env, privileged).wait(timeout, check)

    def close(self) -> None:
        for process in self._processes:
            process.close()
