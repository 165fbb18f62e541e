"""The provider as a shared library: what it exports, and how it refuses to work."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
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


def test_another_release_with_the_same_private_abi_is_explained(fabric, metaroce, scratch):
    libraries = output_of("ldd", shutil.which("ibv_devinfo"))
    shutil.copy(re.search(r"libibverbs\S+ => (\S+)", libraries)[1], scratch / "libibverbs.so.1.14.38.0")
    (scratch / "libibverbs.so.1").symlink_to("libibverbs.so.1.14.38.0")
    argv = [metaroce, "run", "--", "ibv_devinfo"]
    line = our_line(fabric.hosts[0].run(argv, {"LD_LIBRARY_PATH": scratch}, check=False))
    assert "libibverbs.so.1.14.38.0" in line and "build metaroce again" in line
    doctor = fabric.hosts[0].run([metaroce, "doctor"], {"LD_LIBRARY_PATH": scratch}, check=False)
    assert doctor.returncode == 1 and "libibverbs.so.1.14.38.0" in doctor.stdout


@pytest.fixture
def conda():
    """Not in `scratch`: conda's pkg-config files cannot hold the space in its name."""
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        os.chmod(parent, 0o755)
        prefix = Path(parent) / "conda"
        output_of("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "rdma-core=65")
        yield prefix


@pytest.mark.conda
def test_rdma_core_65(fabric, metaroce, run_pair, scratch, conda):
    line = our_line(fabric.hosts[0].run([metaroce, "run", "--", conda / "bin/ibv_devinfo"], check=False))
    assert "libibverbs.so.1.18.65" in line and "build metaroce again" in line

    # Unoptimised, only because that compiles sooner.
    built = scratch / "build"
    options = ["-DCMAKE_BUILD_TYPE=None", "-DMETAROCE_TESTS=OFF", "-DMETAROCE_WERROR=ON"]
    environment = {**os.environ, "PKG_CONFIG_PATH": str(conda / "lib/pkgconfig")}
    output_of("cmake", "-GNinja", "-S", ROOT, "-B", built, *options, env=environment)
    output_of("cmake", "--build", built, "--target", "metaroce_provider")
    pingpong = ["env", f"RDMAV_DRIVERS={built}/lib/libmetaroce", conda / "bin/ibv_rc_pingpong"]
    for side in run_pair(fabric, [*pingpong, "-g", "0", "-c", "-e"], env={"METAROCE_QP_TIMEOUT": "4s"}):
        assert "1000 iters in" in side.stdout
