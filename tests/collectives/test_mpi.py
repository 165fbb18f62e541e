"""Stock Open MPI over UCX. The program checks every word of every result."""

import pytest

from metaroce import installation
from metaroce.bench.collectives import results_of
from metaroce.lab.mpi import start_mpirun

OPERATIONS = ["allreduce", "alltoall", "allgather", "broadcast"]
MIB = 1 << 20


@pytest.fixture
def program():
    return installation.helper("mpi-collectives", "libopenmpi-dev")


@pytest.fixture
def start(metaroce, program, make_folder, reports):
    """`metaroce run -- mpirun ...`, as a user would type it."""

    def start(fabric, jobs, ranks_per_host=1, env={}):
        launcher = [metaroce, "run", "--"]
        return start_mpirun(
            fabric, make_folder("mpi"), [program, *jobs], ranks_per_host, launcher, reports.env | env
        )

    return start


def check(mpirun, jobs, ranks, reports, timeout=120):
    """Each job ended well, and each rank got at least the others' shares of its results over MetaRoCE."""
    results = results_of(mpirun.wait(timeout))
    assert [(each["operation"], each["ranks"]) for each in results] == [
        (job.split(":")[0], ranks) for job in jobs
    ]
    least = sum(each["bytes"] * each["rounds"] for each in results) * (ranks - 1)
    assert len(reports.of_each("bytes_received")) == ranks
    assert reports.total("bytes_received") >= least


@pytest.mark.parametrize("hosts, ranks_per_host", [(4, 1), (2, 3)])
def test_collectives(make_fabric, start, reports, hosts, ranks_per_host):
    jobs = [f"{operation}:{size}" for operation in OPERATIONS for size in (4, 20_000, 2 * MIB)]
    mpirun = start(make_fabric(hosts=hosts), jobs, ranks_per_host)
    check(mpirun, jobs, hosts * ranks_per_host, reports)
    assert mpirun.stderr == "" and "UCX" not in mpirun.stdout


@pytest.mark.parametrize("loss", [pytest.param(0.01, marks=pytest.mark.slow), 0.1])
def test_eight_ranks_with_loss(make_fabric, start, reports, loss):
    jobs = [f"{operation}:{size}" for operation in OPERATIONS[:2] for size in (64, MIB)]
    check(start(make_fabric(hosts=8, loss=loss), jobs), jobs, 8, reports)
    assert reports.total("resent") > 0


@pytest.mark.slow
def test_sixty_four_ranks(make_fabric, start, reports):
    jobs = [f"{operation}:{size}" for operation in OPERATIONS[:2] for size in (256, MIB)]
    env = {"METAROCE_QP_TIMEOUT": "10s"}  # 64 ranks that spin may share 2 cores.
    check(start(make_fabric(hosts=64), jobs, env=env), jobs, 64, reports, timeout=600)


@pytest.mark.slow
def test_eight_ranks_while_a_plane_dies(make_fabric, start, reports):
    fabric = make_fabric(hosts=8, planes=2)
    jobs = [f"allreduce:{MIB}", f"alltoall:{MIB}:1", f"allreduce:{MIB}:1"]
    mpirun = start(fabric, jobs, env={"METAROCE_PLANES": fabric.prefixes()})
    mpirun.wait_for_output("allreduce")
    fabric.plane(1).kill()  # mpirun's own connections are on plane 0.
    check(mpirun, jobs, 8, reports)
    assert fabric.plane(1).bytes() > MIB and reports.total("plane_failures") > 0


def test_each_rank_under_run_and_the_users_own_exports(fabric, metaroce, program, make_folder, reports):
    jobs = [f"alltoall:{MIB}"]
    argv = ["-x", "METAROCE_REPORT", metaroce, "run", "--", program, *jobs]
    check(start_mpirun(fabric, make_folder("mpi"), argv, env=reports.env), jobs, 2, reports)


def test_the_users_choices_reach_every_host(fabric, metaroce, make_folder):
    argv = ["-x", "MINE=too", "--mca", "pml", "ob1", "sh", "-c", "echo $MINE $OMPI_MCA_pml $UCX_TLS"]
    launcher = [metaroce, "run", "--"]
    mpirun = start_mpirun(fabric, make_folder("mpi"), argv, launcher=launcher, env={"UCX_TLS": "rc"})
    assert mpirun.wait().stdout == 2 * "too ob1 rc\n"


def test_a_service_with_no_shell_gets_no_warning(fabric, make_folder, monkeypatch):
    monkeypatch.delenv("SHELL", raising=False)
    mpirun = start_mpirun(fabric, make_folder("mpi"), ["hostname"]).wait()
    assert sorted(mpirun.stdout.split()) == ["h0", "h1"] and mpirun.stderr == ""
