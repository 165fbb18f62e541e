"""The tests that lean on the kernel, run again on Debian's."""

import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
UNIT_TESTS = ["link", "nic", "faults", "verbs.(datagram|memory|planes|process|rdma)$"]
END_TO_END = ["rdma_core_suite", "verbs_programs", "rdma_cm", "serve", "perftest", "interfaces", "psp"]

pytestmark = pytest.mark.long


@pytest.mark.parametrize("name", UNIT_TESTS)
def test_unit_tests(guest, built, name):
    options = ["--test-dir", str(built), "--output-on-failure", "--no-tests=error", "-R", f"^{name}"]
    guest.run(shlex.join(["ctest", *options]), timeout=3600)


@pytest.mark.parametrize("name", END_TO_END)
def test_end_to_end(guest, built, name):
    tests = ["python3", "-m", "pytest", "-q", "-pno:cacheprovider", f"{ROOT}/tests/e2e/test_{name}.py"]
    assert " passed" in guest.run(shlex.join(["env", f"METAROCE_BUILD={built}", *tests]), timeout=3600)


def test_bonds_and_vlans(guest, built):
    """Many a kernel that runs the other tests has neither."""
    tests = ["python3", "-m", "pytest", "-q", "-pno:cacheprovider", f"{ROOT}/tests/e2e/test_hosts.py"]
    command = ["env", f"METAROCE_BUILD={built}", *tests, "-k", "bond0 or eth0.7"]
    assert "2 passed" in guest.run(shlex.join(command), timeout=3600)
