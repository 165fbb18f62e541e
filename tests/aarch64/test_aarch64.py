"""Built for Arm with the cross compiler, and run under qemu-user."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build/aarch64"
SYSROOT = WORK / "sysroot"
QEMU = ["qemu-aarch64", "-L", SYSROOT]
# The others need socket options, or an exec of Arm programs, that qemu-user does not have.
UNIT_TESTS = ["wire", "protocol", "engine", "psp", "nic", "settings"]

pytestmark = pytest.mark.long


def unpack_libraries():
    """Arm's builds of the packages that we need. apt gets a state of its own, so nothing is installed."""
    listed = (ROOT / "scripts/packages").read_text()
    wanted = re.findall(r"\S+-dev", " ".join(re.findall(r"(?m)^build .*", listed)))
    state = WORK / "apt"
    for folder in "lists/partial", "archives/partial":
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    options = ["APT::Architecture=arm64", "APT::Architectures=arm64", "Debug::NoLocking=1"]
    options += [f"Dir::State={state}", f"Dir::State::status={state}/status", f"Dir::Cache={state}"]
    # The system's hooks would clean the system's cache.
    (state / "hooks.conf").write_text("#clear APT::Update;\n")
    apt = ["apt-get", "-qq", f"--config-file={state}/hooks.conf", *(f"-o{option}" for option in options)]
    subprocess.run([*apt, "update"])  # One unreachable source need not stop the rest.
    packages = [*wanted, "libc6-dev", "libstdc++6", "catch2", "ibverbs-utils"]
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
    for package in state.glob("archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, state / "files"], check=True)
    for link in [each for each in (state / "files").rglob("*") if each.is_symlink()]:
        if (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(f"{state}/files{target}", link.parent))
    (state / "files").rename(SYSROOT)
    shutil.rmtree(state)


@pytest.fixture(scope="module")
def arm():
    """The build tree. It is kept, so a second run builds only what has changed."""
    if not SYSROOT.is_dir():
        unpack_libraries()
    options = [f"CMAKE_SYSROOT={SYSROOT}", "METAROCE_WERROR=ON", "METAROCE_COLLECTIVES=OFF"]
    configure = ["cmake", "-GNinja", "-S", ROOT, "-B", WORK, "--toolchain", ROOT / "cmake/aarch64.cmake"]
    subprocess.run([*configure, *(f"-D{option}" for option in options)], check=True)
    targets = ["metaroce", "metaroce_provider", "unknown_ioctl", *(f"{name}_test" for name in UNIT_TESTS)]
    jobs = str(len(os.sched_getaffinity(0)))
    subprocess.run(["cmake", "--build", WORK, "-j", jobs, "--target", *targets], check=True)
    return WORK


@pytest.mark.parametrize("name", UNIT_TESTS)
def test_unit_tests(arm, name):
    subprocess.run([*QEMU, arm / f"tests/bin/{name}_test"], check=True, timeout=1200)


def test_the_crc_is_folded_with_pmull(arm, tmp_path):
    trace = ["-d", "in_asm", "-D", tmp_path / "trace"]
    subprocess.run([*QEMU, *trace, arm / "tests/bin/wire_test", "filling and sealing*"], check=True)
    assert "fold_and_copy" in (tmp_path / "trace").read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can serve")
def test_a_transfer_between_arm_and_this_machine(arm, fabric, metaroce):
    """qemu-user cannot attach a filter to a port, so the service steers."""
    near, far = fabric.hosts
    near.start([metaroce, "serve"], privileged=True).wait_for_output("Serving")
    pingpong = ["-d", "metaroce_eth0", "-g", 0, "-m", 4096, "-s", 100001, "-n", 20, "-c"]
    preload = f"LD_PRELOAD={arm}/lib/metaroce/libmetaroce-preload.so:{arm}/tests/lib/libunknown_ioctl.so"
    env = {"METAROCE_QP_TIMEOUT": "60s", "METAROCE_REPORT": "%p.json"}
    argv = [*QEMU, "-E", preload, SYSROOT / "usr/bin/ibv_rc_pingpong", *pingpong]
    server = near.start(argv, env | {"RDMAV_DRIVERS": f"{arm}/lib/libmetaroce"}, privileged=True)
    server.wait_for_port(18515)
    client = far.run([metaroce, "run", "--", "ibv_rc_pingpong", *pingpong, near.address()], env)
    for side in client, server.wait():
        assert "20 iters in" in side.stdout and "invalid data" not in side.stdout
        counters = json.loads(Path(near.directory, f"{side.pid}.json").read_text())["counters"]
        assert (counters["bytes_received"], counters["drop_bad_mcrc"]) == (20 * 100001, 0)
