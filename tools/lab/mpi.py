"""Stock Open MPI's mpirun on the hosts of a lab."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from metaroce.lab.fabric import Fabric
from metaroce.lab.host import Command
from metaroce.lab.process import Process

# Stands in for ssh: hands the command line to the shell that waits on that host.
AGENT = """#!/bin/sh
host=$1
shift
printf '%s\\n' "$*" > {folder}/"$host"
"""

OPTIONS = {
    "plm_rsh_agent": "lab-shell",
    "plm_rsh_no_tree_spawn": "1",
    "orte_leave_session_attached": "1",
    "oob_tcp_if_include": "eth0",
    # The hosts share their cores, which mpirun cannot know.
    "hwloc_base_binding_policy": "none",
    "mpi_yield_when_idle": "1",
    "rtc": "^hwloc",
}


def start_mpirun(
    fabric: Fabric,
    folder: Path,
    argv: Command,
    ranks_per_host: int = 1,
    launcher: Command = (),
    env: Mapping[str, str] | None = None,
) -> Process:
    """Starts `launcher mpirun argv` on h0, with `env`. As with ssh, the other hosts get only what mpirun
    passes on. `folder` is an empty one that the hosts can write, and must outlast the job."""
    agent = folder / OPTIONS["plm_rsh_agent"]
    agent.write_text(AGENT.format(folder=shlex.quote(str(folder))))
    agent.chmod(0o755)
    common = {
        "PATH": f"{folder}:{os.environ.get('PATH', os.defpath)}",
        "SHELL": "/bin/sh",  # What waits on the hosts. mpirun asks here if the user has no login shell.
        "TMPDIR": str(folder),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    for host in fabric.hosts[1:]:
        os.mkfifo(folder / host.name)
        (folder / host.name).chmod(folder.stat().st_mode & 0o666)
        host.start(["sh", folder / host.name], common)

    hosts = ",".join(f"{host.name}:{ranks_per_host}" for host in fabric.hosts)
    options = [word for key, value in OPTIONS.items() for word in ("--mca", key, value)]
    mpirun: Command = [*launcher, "mpirun", "--host", hosts, *options, *argv]
    return fabric.hosts[0].start(mpirun, {**common, **(env or {})})
