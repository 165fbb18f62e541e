"""The agent's process, and its line protocol (tools/check/agent)."""

import contextlib
import ipaddress
import os
import select
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

from metaroce import Error

Settings = Mapping[str, int | float | str]

ANSWER_LIMIT = 60.0  # Seconds; a remote shell may be slow to start.


class Refused(Exception):
    """A verb failed."""

    def __init__(self, verb: str, error: int) -> None:
        super().__init__(f"{verb} failed: {os.strerror(error)}")


class Lost(Error):
    """The agent ended, hung, or is not an agent."""


def gid(address: str) -> bytes:
    packed = ipaddress.ip_address(address).packed
    return packed if len(packed) == 16 else bytes(10) + b"\xff\xff" + packed


class Agent:
    def __init__(self, command: Sequence[str], settings: Settings, address: str) -> None:
        """Opens the device that has `address`."""
        self.settings = settings
        self._title = shlex.join(command)
        self._errors = tempfile.TemporaryFile()
        arguments = [f"METAROCE_{key.upper()}={value}" for key, value in settings.items()]
        self._process = subprocess.Popen(
            [*command, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        try:
            self.device = self.ask("open", gid=gid(address))
        except Refused as refusal:
            raise self._lost(f"could not open a device with the address {address} ({refusal})") from None

    def ask(self, verb: str, **arguments: int | bytes) -> dict[str, str]:
        words = [
            f"{name}={value.hex() if isinstance(value, bytes) else int(value)}"
            for name, value in arguments.items()
        ]
        answer = self._exchange(" ".join([verb, *words]) + "\n")
        match answer.split():
            case ["ok", *values] if all("=" in value for value in values):
                return dict(value.split("=", 1) for value in values)
            case ["error", number] if number.isdigit():
                raise Refused(verb, int(number))
        raise self._lost(f"answered {verb} with {answer[:200]!r}")

    def call(self, verb: str, **arguments: int | bytes) -> dict[str, int]:
        """For the verbs that are answered in numbers."""
        return {name: int(value) for name, value in self.ask(verb, **arguments).items()}

    def close(self) -> None:
        try:
            self._process.communicate(timeout=10)
        except (subprocess.TimeoutExpired, ValueError):
            self._process.kill()
            self._process.wait()
        self._errors.close()

    def _exchange(self, line: str) -> str:
        to_agent, from_agent = self._process.stdin, self._process.stdout
        assert to_agent and from_agent
        with contextlib.suppress(BrokenPipeError):  # Its end is noticed below.
            to_agent.write(line.encode())
            to_agent.flush()
        answer = b""
        while not answer.endswith(b"\n"):
            if not select.select([from_agent], [], [], ANSWER_LIMIT)[0]:
                raise self._lost(f"did not answer {line.split()[0]} in {ANSWER_LIMIT:g} s")
            if not (more := os.read(from_agent.fileno(), 1 << 16)):
                raise self._lost("ended")
            answer += more
        return answer.decode(errors="replace")

    def _lost(self, what: str) -> Lost:
        self._process.kill()
        self._errors.seek(0)
        said = self._errors.read()[-2000:].decode(errors="replace").strip()
        self.close()
        return Lost(f"the agent `{self._title}` {what}" + (f": {said}" if said else ""))
