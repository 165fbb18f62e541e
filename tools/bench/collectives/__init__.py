"""Stock Open MPI and Gloo with a rank on each host, over MetaRoCE or, given a congestion control, TCP."""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from metaroce import installation
from metaroce.bench import perftest
from metaroce.bench.row import GOODPUT, Sample
from metaroce.lab import Fabric, Process
from metaroce.lab.fabric import GATEWAY
from metaroce.lab.host import Command, address
from metaroce.lab.mpi import start_mpirun

SIZE = 16 << 20
WARM_UP_SIZE = 1 << 20
OPEN_MPI_OVER_TCP = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_btl_tcp_if_include": "10.0.0.0/16",
}

# Takes the fabric, an empty folder, the jobs, and settings if it is to use MetaRoCE. Rank 0 comes first.
Library = Callable[[Fabric, Path, Command, perftest.Settings | None], Sequence[Process]]


def results_of(rank: Process) -> list[dict[str, Any]]:
    """Its lines of JSON, without what the library printed."""
    return [json.loads(line) for line in rank.stdout.splitlines() if line.startswith("{")]


def open_mpi(fabric: Fabric, folder: Path, jobs: Command, ours: perftest.Settings | None) -> list[Process]:
    argv = [installation.helper("mpi-collectives", "libopenmpi-dev"), *jobs]
    launcher: Command = [installation.command(), "run", "--"] if ours else []
    return [start_mpirun(fabric, folder, argv, launcher=launcher, env=ours or OPEN_MPI_OVER_TCP)]


def gloo(fabric: Fabric, folder: Path, jobs: Command, ours: perftest.Settings | None) -> list[Process]:
    program = installation.helper("gloo-collectives", "libgloo-dev")
    argv: Command = (
        [installation.command(), "run", "--", program, "metaroce_eth0"] if ours else [program, "tcp:eth0"]
    )
    return [host.start([*argv, folder, host.index, len(fabric.hosts), *jobs], ours) for host in fabric.hosts]


def measure(
    library: Library, operation: str, transport: str | perftest.Settings, fabric: Fabric, seconds: int
) -> Sample:
    """`transport` is TCP's congestion control, or settings for MetaRoCE."""
    tcp, tuning = (transport, {}) if isinstance(transport, str) else (None, transport)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as reports:
        settings = {"METAROCE_REPORT": f"{reports}/%p.json"} | perftest.planes_of(fabric) | tuning
        for host in fabric.hosts if tcp else []:
            gateway = address(host.index, last=GATEWAY)
            host.node.batch("ip", [f"route replace 10.0.0.0/16 via {gateway} congctl {tcp}"])
        jobs = [f"{operation}:{WARM_UP_SIZE}", f"{operation}:{SIZE}:{seconds}"]
        processes = library(fabric, Path(folder), jobs, None if tcp else settings)
        for process in processes:
            process.wait(seconds + 300)
        result = results_of(processes[0])[-1]
        sample = {GOODPUT: 8e-9 * result["bytes"] * result["rounds"] / result["seconds"]}
        return sample | perftest.resends(Path(reports))
