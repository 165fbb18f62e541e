"""Stands in for ssh between the hosts of a lab, so that stock mpirun can start its ranks."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from metaroce.lab.host import Host

# Skips the options, and hands the rest to the lab with its own three streams.
CLIENT = """
import getopt, json, socket, sys
words = getopt.getopt(sys.argv[2:], "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:p:Q:R:S:W:w:")[1]
lab = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
lab.connect(sys.argv[1])
socket.send_fds(lab, [json.dumps(words).encode()], [0, 1, 2])
sys.exit(int(lab.recv(16) or 255))
"""

# The hosts share their cores, which mpirun cannot know. Open MPI 5 has its own names for some of these.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_rtc": "^hwloc",
    "OMPI_MCA_oob_tcp_if_include": "10.0.0.0/16",  # So that a job outlasts any plane but the first.
}


class RemoteShell:
    """A program that is started with `environment` has an `ssh` that reaches the other hosts. As with the
    real one, the command gets none of the caller's variables. Only `user`, the hosts' user, may call it."""

    def __init__(self, hosts: Sequence[Host], user: int | None) -> None:
        self._hosts = {name: host for host in hosts for name in (host.name, host.address())}
        self._folder = tempfile.TemporaryDirectory(prefix="metaroce-lab-", dir="/tmp")
        folder = Path(self._folder.name)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(folder / "socket"))
        self._listener.listen()
        client = shlex.join([sys.executable, "-IS", "-c", CLIENT, str(folder / "socket")])
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        (folder / "ssh").chmod(0o755)
        if user is not None and os.geteuid() == 0:
            for path in folder, folder / "socket":
                os.chown(path, user, user)
        self.environment = {
            **{name: os.environ.get(name, value) for name, value in MPI_SETTINGS.items()},
            "PATH": f"{folder}:{os.environ.get('PATH', os.defpath)}",
            "SHELL": "/bin/sh",  # mpirun asks here what the other hosts run, if the user has no login shell.
        }
        threading.Thread(target=self._listen, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._folder.cleanup()

    def _listen(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection:
            request, streams, _, _ = socket.recv_fds(connection, 1 << 17, 3)
            try:
                status = self._run(json.loads(request), streams)
            finally:
                for stream in streams:
                    os.close(stream)
            with contextlib.suppress(OSError):  # The caller may have ended.
                connection.send(str(status if status >= 0 else 255).encode())

    def _run(self, words: list[str], streams: list[int]) -> int:
        host = self._hosts.get(words[0]) if words else None
        if not host:
            os.write(streams[2], b"ssh: name a host of the lab, such as h1\n")
            return 255
        argv = ["sh", "-c", " ".join(words[1:])] if words[1:] else ["sh"]
        login = {name: os.environ[name] for name in ("HOME", "LANG", "USER") if name in os.environ}
        stdin, stdout, stderr = streams
        return subprocess.call(
            host.command(argv), stdin=stdin, stdout=stdout, stderr=stderr, env=login | self.environment
        )
