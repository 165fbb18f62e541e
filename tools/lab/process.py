"""A program running in the background, with its output kept."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from metaroce import Error

TIME_LIMIT = 120.0


class Failed(Error):
    """A program failed or did not do what was awaited. The message holds its output."""


class Output:
    """A file, unlike a pipe, never fills up and holds up the program."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile("a+b")
        self._passed_on = 0

    def text(self) -> str:
        return self._read(0).decode(errors="replace")

    def new_lines(self, whole: bool) -> list[str]:
        """Those since the last call. With `whole`, also a last one that has no end."""
        data = self._read(self._passed_on)
        data = data if whole else data[:data.rfind(b"\n") + 1]
        self._passed_on += len(data)
        return data.decode(errors="replace").splitlines()

    def _read(self, offset: int) -> bytes:
        return os.pread(self.file.fileno(), max(os.fstat(self.file.fileno()).st_size - offset, 0), offset)


class Process:
    def __init__(self, argv: list[str], title: str) -> None:
        self.title = title
        self.output, self.errors = Output(), Output()
        self.popen = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=self.output.file, stderr=self.errors.file
        )
        self.pid = self.popen.pid

    @property
    def stdout(self) -> str:
        return self.output.text()

    @property
    def stderr(self) -> str:
        return self.errors.text()

    @property
    def returncode(self) -> int | None:
        """None while it runs."""
        return self.popen.poll()

    def send_line(self, line: str) -> None:
        assert self.popen.stdin
        with contextlib.suppress(BrokenPipeError):  # Whoever waits for the program learns why it has ended.
            os.write(self.popen.stdin.fileno(), f"{line}\n".encode())

    def end_input(self) -> None:
        assert self.popen.stdin
        with contextlib.suppress(BrokenPipeError):
            self.popen.stdin.close()

    def wait(self, timeout: float = TIME_LIMIT, check: bool = True) -> "Process":
        """Ends the program's input and waits for it. With `check`, it must succeed."""
        self.end_input()
        try:
            self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self.failure(f"did not end in {timeout:g} s") from None
        if check and self.returncode != 0:
            raise self.failure(f"ended with status {self.returncode}")
        return self

    def wait_until(self, condition: Callable[[], bool], what: str, timeout: float = TIME_LIMIT) -> None:
        """Waits for something that must come about while the program runs."""
        deadline = time.monotonic() + timeout
        while True:
            status = self.returncode
            if condition():
                return
            if status is not None:
                raise self.failure(f"ended with status {status} before {what}")
            if time.monotonic() > deadline:
                raise self.failure(f"ran for {timeout:g} s without {what}")
            time.sleep(0.02)

    def wait_for_output(self, text: str, timeout: float = TIME_LIMIT) -> None:
        self.wait_until(lambda: text in self.stdout + self.stderr, f"printing {text!r}", timeout)

    def wait_for_port(self, port: int, timeout: float = TIME_LIMIT) -> None:
        """Waits until something listens on this TCP port of the program's host."""
        self.wait_until(lambda: port in listening_ports(self.pid), f"listening on port {port}", timeout)

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()

    def close(self) -> None:
        self.kill()
        self.end_input()
        self.output.file.close()
        self.errors.file.close()

    def failure(self, what: str) -> Failed:
        return Failed(f"{self.title} {what}\n{self.stdout[-4000:]}{self.stderr[-4000:]}".rstrip())


def listening_ports(pid: int) -> set[int]:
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
