"""The tests that lean on the kernel, run again on Debian's."""

import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
UNIT_TESTS = ["link", "nic", "faults", "verbs.(datagram|memory|planes|process|rdma)$"]
END_TO_END = ["rdma_core_suite", "verbs_programs", "rdma_cm", "serve", "perftest", "interfaces", "psp"]

pytestmark = pytest.mark.long


@pytest.fixture
def run_tests(guest, built):
    def run(name, *options):
        tests = ["python3", "-m", "pytest", "-q", "--slow", "-pno:cacheprovider", *options]
        file = f"{ROOT}/tests/e2e/test_{name}.py"
        return guest.run(shlex.join(["env", f"METAROCE_BUILD={built}", *tests, file]), timeout=3600)

    return run


@pytest.mark.parametrize("name", UNIT_TESTS)
def test_unit_tests(guest, built, name):
    options = ["--test-dir", str(built), "--output-on-failure", "--no-tests=error", "-R", f"^{name}"]
    guest.run(shlex.join(["ctest", *options]), timeout=3600)


@pytest.mark.parametrize("name", END_TO_END)
def test_end_to_end(run_tests, name):
    assert " passed" in run_tests(name)


def test_bonds_and_vlans(run_tests):
    """Many a kernel that runs the other tests has neither."""
    assert "2 passed" in run_tests("hosts", "-k", "bond0 or eth0.7")
