"""conda-forge's UCX and Open MPI, with its own libibverbs."""

import pytest

from metaroce import installation
from metaroce.bench.collectives import results_of
from metaroce.lab.mpi import start_mpirun

pytestmark = pytest.mark.conda


@pytest.fixture(scope="module")
def stack(conda):
    return conda("ucx=1.22", "openmpi=5", "rdma-core=65")


@pytest.fixture
def mpirun(stack, make_fabric, metaroce, make_folder, reports):
    def run(*argv):
        env = {"LD_LIBRARY_PATH": stack / "lib", **reports.env}
        argv = ["-x", "LD_LIBRARY_PATH", *argv]
        launcher = [metaroce, "run", "--"]
        fabric = make_fabric(hosts=3)
        return start_mpirun(fabric, make_folder("mpi"), argv, 1, launcher, env, stack / "bin/mpirun").wait()

    return run


@pytest.mark.parametrize("test", ["tag_bw", "ucp_put_bw", "ucp_get", "ucp_fadd"])
def test_ucx(stack, fabric, run_pair, reports, test):
    size = 8 if test == "ucp_fadd" else 1 << 16
    program = stack / "bin/ucx_perftest"
    client = [program, "h0", "-t", test, "-s", size, "-n", 100, "-w", 1]
    for side in run_pair(fabric, [program], client=client, port=13337, env=reports.env):
        assert "ERROR" not in side.stdout + side.stderr
    assert reports.total("bytes_received") >= 100 * size


def test_collectives(mpirun, reports):
    """Open MPI 4 and 5 have the same C ABI."""
    jobs = [f"{operation}:{3 << 18}" for operation in ("allreduce", "alltoall", "allgather", "broadcast")]
    job = mpirun(installation.helper("mpi-collectives", "libopenmpi-dev"), *jobs)
    assert [each["ranks"] for each in results_of(job)] == [3] * 4
    assert len(reports.of_each("bytes_received")) == 3 and min(reports.of_each("bytes_received")) > 1 << 20


def test_one_sided(mpirun, build, reports):
    assert mpirun(build / "tests/bin/one-sided").stdout == "0 wrong\n" * 3
    assert min(reports.of_each("bytes_received")) >= 800_000


def test_our_variables_and_the_users_reach_every_host(mpirun):
    job = mpirun("-x", "MINE=too", "sh", "-c", "echo $MINE $NCCL_NET_GDR_LEVEL $(ls /sys/class/infiniband)")
    assert job.stdout == "too LOC metaroce_eth0\n" * 3


def test_iperf3_over_rsockets(stack, fabric, metaroce, reports):
    """Before rdma-core 63, librspreload's select() reports the wrong descriptors, and iperf3 hangs."""
    env = {"LD_PRELOAD": stack / "lib/rsocket/librspreload.so", **reports.env}
    server = fabric.hosts[0].start([metaroce, "run", "iperf3", "--server", "--one-off", "--forceflush"], env)
    server.wait_for_output("listening")
    fabric.hosts[1].run([metaroce, "run", "iperf3", "--client", "h0", "--bytes", "8M"], env, timeout=30)
    server.wait()
    assert reports.total("bytes_received") >= 7 << 20
