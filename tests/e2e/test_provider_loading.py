"""The provider as a shared library: what it exports, and how it refuses to work."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
HOLD_PORT = """
import socket, sys
held = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
held.bind(("", 2766))
print("held", flush=True)
sys.stdin.read()
"""


def output_of(*argv, **arguments):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **arguments).stdout


def our_line(process):
    """What metaroce printed in a program that failed, which must be one line."""
    assert process.returncode != 0
    (line,) = [line for line in process.stderr.splitlines() if line.startswith("metaroce:")]
    return line


def test_it_exports_the_calls_of_its_header_and_each_has_a_manual_page(build):
    symbols = output_of("nm", "--dynamic", "--defined-only", build / "lib/libmetaroce.so")
    exported = set(re.findall(r" [^A] (\w+)", symbols))
    assert exported == set(re.findall(r"(metarocedv_\w+)\(", (ROOT / "provider/metarocedv.h").read_text()))
    manual = "".join(page.read_text() for page in (ROOT / "provider/man").glob("*.3.md"))
    assert exported == set(re.findall(r"^(?:int|bool) (metarocedv_\w+)\(", manual, re.MULTILINE))


def test_a_port_held_by_another_program_is_explained(fabric, metaroce):
    host = fabric.hosts[0]
    holder = host.start([sys.executable, "-c", HOLD_PORT])
    holder.wait_for_output("held")
    line = our_line(host.run([metaroce, "run", "--", "ibv_devinfo"], check=False))
    assert "2766" in line and "udp_port" in line.lower()
    holder.wait()
    host.run([metaroce, "run", "--", "ibv_devinfo"])


def test_a_port_held_by_another_user_is_explained(fabric, metaroce):
    if os.geteuid() != 0:
        pytest.skip("needs two users")
    host = fabric.hosts[0]
    holder = host.start([metaroce, "run", "--", "ibv_rc_pingpong", "-g", "0"], privileged=True)
    holder.wait_for_port(18515)
    line = our_line(host.run([metaroce, "run", "--", "ibv_devinfo"], check=False))
    assert "2766" in line and "user" in line


def test_it_is_tied_to_no_libibverbs(build):
    assert "libibverbs" not in output_of("readelf", "--dynamic", build / "lib/libmetaroce.so")
    assert "ibv_" not in output_of("nm", "--dynamic", "--undefined-only", build / "lib/libmetaroce.so")


@pytest.fixture
def system_library():
    return Path(re.search(r"libibverbs\S+ => (\S+)", output_of("ldd", shutil.which("ibv_devinfo")))[1])


@pytest.mark.parametrize("release", [38, 66])
def test_an_unknown_release_is_explained(fabric, metaroce, scratch, system_library, release):
    name = f"libibverbs.so.1.14.{release}.0"
    shutil.copy(system_library, scratch / name)
    (scratch / "libibverbs.so.1").symlink_to(name)
    argv = [metaroce, "run", "--", "ibv_devinfo"]
    line = our_line(fabric.hosts[0].run(argv, {"LD_LIBRARY_PATH": scratch}, check=False))
    assert name in line and "39 to 65" in line
    doctor = fabric.hosts[0].run([metaroce, "doctor"], {"LD_LIBRARY_PATH": scratch}, check=False)
    assert doctor.returncode == 1 and name in doctor.stdout


@pytest.fixture
def write_with(make_fabric, metaroce, build):
    """One process moves data through each of these libraries in turn."""

    def run(*libraries):
        argv = [metaroce, "run", build / "tests/bin/dlopen-client", *libraries]
        done = make_fabric(hosts=1).hosts[0].run(argv)
        assert (done.stdout, done.stderr) == (len(libraries) * "over MetaRoCE\n", "")

    return run


def test_a_wheels_renamed_copy_beside_the_systems(scratch, system_library, write_with):
    renamed = scratch / "libibverbs-a.so"
    renamed.write_bytes(system_library.read_bytes().replace(b"libibverbs.so.1\0", b"libibverbs-a.so\0"))
    write_with(renamed, system_library)
    write_with(system_library, renamed)


# With the system's, one release for each layout of the private ABI.
LAYOUTS = [57, 61, 63, 64, 65]
OTHERS = [53, 54, 55, 56, 59, 60]


@pytest.mark.conda
@pytest.mark.parametrize("release", [*LAYOUTS, *(pytest.param(n, marks=pytest.mark.long) for n in OTHERS)])
def test_a_release_from_conda_forge(fabric, run_pair, conda, system_library, write_with, release):
    prefix = conda(f"rdma-core={release}")
    # Checked data and the ibv_wr_* calls, with events and with timestamps. Given both, the program fails
    # for an event whose completion it has already polled, which verbs allows.
    for option in ("-e", "-t"):
        pingpong = [prefix / "bin/ibv_rc_pingpong", "-g", "0", "-c", option, "-N", "-n", "50"]
        for side in run_pair(fabric, pingpong, env={"METAROCE_QP_TIMEOUT": "4s"}):
            assert "50 iters in" in side.stdout and side.stderr == ""
    write_with(prefix / "lib/libibverbs.so.1", system_library)


@pytest.mark.conda
@pytest.mark.long
@pytest.mark.parametrize("release", sorted(LAYOUTS + OTHERS))
def test_the_verbs_and_rdma_cm_under_a_release(make_fabric, metaroce, build, conda, release):
    env = {"LD_LIBRARY_PATH": conda(f"rdma-core={release}") / "lib"}
    subjects = "[cq],[datagram],[events],[memory],[qp_state],[rdma],[send],[send_batch],[srq],[window]"
    on_test_host = [ROOT / "tests/verbs/on_test_host", metaroce, "--"]
    subprocess.check_call([*on_test_host, build / "tests/bin/verbs_test", subjects], env=os.environ | env)
    make_fabric(planes=2).hosts[0].run([metaroce, "run", build / "tests/bin/rdma_cm_test"], env)


@pytest.mark.conda
def test_a_release_that_is_too_old(fabric, metaroce, conda):
    done = fabric.hosts[0].run([metaroce, "run", conda("rdma-core=28") / "bin/ibv_devinfo"], check=False)
    assert ".28." in our_line(done) and "No IB devices found" in done.stderr
