"""Stock Open MPI's mpirun on the hosts of a lab."""

from collections.abc import Mapping
from pathlib import Path

from metaroce.lab.fabric import Fabric
from metaroce.lab.host import Command
from metaroce.lab.process import Process


def start_mpirun(
    fabric: Fabric,
    folder: Path,
    argv: Command,
    ranks_per_host: int = 1,
    launcher: Command = (),
    env: Mapping[str, str] | None = None,
    mpirun: str | Path = "mpirun",
) -> Process:
    """Starts `launcher mpirun argv` on h0, with `env`. The other hosts get only what mpirun passes on.
    `folder` is for mpirun's own files, and must outlast the job."""
    hosts = ",".join(f"{host.name}:{ranks_per_host}" for host in fabric.hosts)
    command: Command = [*launcher, mpirun, "--host", hosts, *argv]
    return fabric.hosts[0].start(command, {**fabric.start_ssh(), "TMPDIR": str(folder), **(env or {})})
