"""Stock Gloo over ibverbs. The program checks every word of every result."""

import pytest

from metaroce import installation
from metaroce.bench.collectives import results_of

OPERATIONS = ["allreduce", "allgather", "broadcast"]


@pytest.mark.parametrize("hosts, ranks, loss, mtu", [(4, 4, 0, 4096), (2, 6, 0, 256), (3, 3, 0.05, 256)])
def test_collectives(make_fabric, metaroce, make_folder, reports, hosts, ranks, loss, mtu):
    program = installation.helper("gloo-collectives", "libgloo-dev")
    fabric = make_fabric(hosts=hosts, loss=loss)
    jobs = [f"{operation}:{size}" for operation in OPERATIONS for size in (4, 20_000, 2 << 20)]
    argv = [metaroce, "run", "--", program, "metaroce_eth0", make_folder("meeting")]
    env = reports.env | {"METAROCE_QP_TIMEOUT": "4s"}  # Gloo allows a peer only 0.5 s off its core.
    env["METAROCE_LEAST_MTU"] = str(mtu)
    processes = [fabric.hosts[n * hosts // ranks].start([*argv, n, ranks, *jobs], env) for n in range(ranks)]
    for process in processes:
        assert process.wait().stderr == ""
    results = results_of(processes[0])
    assert len(results) == len(jobs)
    assert reports.total("bytes_received") >= sum(each["bytes"] for each in results) * (ranks - 1)
    # Gloo itself asks for 1024.
    assert (reports.total("bytes_received") > 1024 * reports.total("data_received")) == (mtu > 1024)
