"""A program running in the background, with its output kept."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from metaroce import Error

TIME_LIMIT = 120.0


class Failed(Error):
    """A program failed or did not do what was awaited. The message holds its output."""


class Process:
    def __init__(self, argv: list[str], title: str) -> None:
        self.title = title
        # Files, unlike pipes, never fill up and can be read while the program runs.
        self._out, self._err = tempfile.TemporaryFile("a+b"), tempfile.TemporaryFile("a+b")
        self.popen = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=self._out, stderr=self._err)
        self.pid = self.popen.pid

    @property
    def stdout(self) -> str:
        return _contents(self._out)

    @property
    def stderr(self) -> str:
        return _contents(self._err)

    @property
    def returncode(self) -> int | None:
        """None while it runs."""
        return self.popen.poll()

    def wait(self, timeout: float = TIME_LIMIT, check: bool = True) -> "Process":
        """Ends the program's input and waits for it. With `check`, it must succeed."""
        try:
            self.popen.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self._failure(f"did not end in {timeout:g} s") from None
        self.popen.stdin = None
        if check and self.returncode != 0:
            raise self._failure(f"ended with status {self.returncode}")
        return self

    def wait_until(self, condition: Callable[[], bool], what: str, timeout: float = TIME_LIMIT) -> None:
        """Waits for something that must come about while the program runs."""
        deadline = time.monotonic() + timeout
        while True:
            status = self.returncode
            if condition():
                return
            if status is not None:
                raise self._failure(f"ended with status {status} before {what}")
            if time.monotonic() > deadline:
                raise self._failure(f"ran for {timeout:g} s without {what}")
            time.sleep(0.02)

    def wait_for_output(self, text: str, timeout: float = TIME_LIMIT) -> None:
        self.wait_until(lambda: text in self.stdout + self.stderr, f"printing {text!r}", timeout)

    def wait_for_port(self, port: int, timeout: float = TIME_LIMIT) -> None:
        """Waits until something listens on this TCP port of the program's host."""
        self.wait_until(lambda: port in _listening_ports(self.pid), f"listening on port {port}", timeout)

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()

    def close(self) -> None:
        self.kill()
        for file in (self.popen.stdin, self._out, self._err):
            if file:
                file.close()

    def _failure(self, what: str) -> Failed:
        return Failed(f"{self.title} {what}\n{self.stdout[-4000:]}{self.stderr[-4000:]}".rstrip())


def _contents(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


def _listening_ports(pid: int) -> set[int]:
    """Those of the network namespace that a process is in, once it has left ours."""
    ports: set[int] = set()
    try:
        if os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            return ports
        for table in Path(f"/proc/{pid}/net").glob("tcp*"):
            for _, local, _, state, *_ in map(str.split, table.read_text().splitlines()[1:]):
                if state == "0A":
                    ports.add(int(local.rpartition(":")[2], 16))
    except OSError:
        pass  # It is ending, which the caller sees next.
    return ports
