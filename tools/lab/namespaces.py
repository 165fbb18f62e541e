"""The namespaces of one lab, and the command lines that enter them."""

import contextlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from metaroce import Error

PACKAGES = {"ip": "iproute2", "tc": "iproute2", "nft": "nftables", "ethtool": "ethtool"}
PACKAGES |= {"qemu-system-x86_64": "qemu-system-x86", "cpio": "cpio", "depmod": "kmod"}


class Unavailable(Error):
    """This machine does not let us make the fabric."""


def system_path() -> str:
    """An ordinary user's PATH often lacks the network tools."""
    return os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"


def tool(name: str) -> str:
    path = shutil.which(name, path=system_path())
    if not path:
        raise Error(f"{name} is not installed" + (f": install {PACKAGES[name]}" if name in PACKAGES else ""))
    return path


def switch_user(user: int) -> list[str]:
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]


class Coprocess:
    """A program that answers each line with a line, and ends with its input."""

    def __init__(self, argv: list[str]) -> None:
        # In a session of its own, so that it outlives a signal sent to our whole group.
        self._process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True
        )
        self.pid = self._process.pid

    def ask(self, line: str) -> str:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())
        return self._process.stdout.readline().decode().strip() or "error it has ended"

    def close(self) -> None:
        self._process.__exit__(None, None, None)


@dataclass(frozen=True)
class Node:
    """A host's or a router's own network, mounts and host name."""

    name: str
    network: str  # A path, as `ip link set netns` takes it.
    enter: list[str]  # Put before a command, runs it there with the right to change the network.

    def configure(self, program: str, *arguments: str, script: str = "") -> str:
        done = subprocess.run(
            [*self.enter, tool(program), *arguments], input=script, capture_output=True, text=True
        )
        if done.returncode != 0:
            raise Error(f"{program} failed on {self.name}: {' '.join(done.stderr.split())}")
        return done.stdout

    def batch(self, program: str, commands: list[str]) -> None:
        self.configure(program, "-batch", "-", script="\n".join(commands) + "\n")

    def sysctl(self, values: dict[str, int]) -> None:
        lines = [f"echo {value} > /proc/sys/net/{key}" for key, value in values.items()]
        self.configure("sh", "-e", script="\n".join(lines))


class Namespaces:
    def __init__(self, host_table: str, user: int | None) -> None:
        self._user = user
        holder = str(Path(__file__).with_name("namespace_holder.py"))
        self._holder = Coprocess([sys.executable, "-IS", holder, host_table])
        self._identity: Coprocess | None = None

    def add(self, name: str) -> Node:
        answer = self._holder.ask(name)
        if answer.startswith("error"):
            raise Unavailable(
                f"cannot make network namespaces ({answer.removeprefix('error ')}): "
                "run as root with CAP_SYS_ADMIN, or allow unprivileged user namespaces"
            )
        paths = [f"/proc/{self._holder.pid}/fd/{number}" for number in answer.split()]
        options = [f"--{kind}={path}" for kind, path in zip(("net", "mount", "uts", "root"), paths)]
        enter = self._become(self._holder.pid) if os.geteuid() != 0 else ["nsenter"]
        return Node(name, paths[0], [*enter, *options])

    def drop_privileges(self, node: Node) -> list[str]:
        """What follows `node.enter` to run a command as the lab's user."""
        if os.geteuid() == 0:
            return [] if self._user is None else switch_user(self._user)
        if not self._identity:
            # The lab's user namespace calls us root. One inside it gives us our own number back.
            mapping = [f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
            self._identity = Coprocess([*node.enter, "unshare", *mapping, "cat"])
            if self._identity.ask("ready") != "ready":
                raise Unavailable("cannot nest a user namespace: raise user.max_user_namespaces")
        return self._become(self._identity.pid)

    def close(self) -> None:
        if self._identity:
            self._identity.close()
        self._holder.close()

    @staticmethod
    def _become(pid: int) -> list[str]:
        return ["nsenter", "--preserve-credentials", f"--user=/proc/{pid}/ns/user"]
