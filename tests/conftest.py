"""Fixtures of the end-to-end tests. Their programs run in a lab, and never as root."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from metaroce.lab import Fabric, Unavailable
from metaroce.lab.namespaces import switch_user
from metaroce.lab.process import TIME_LIMIT

ROOT = Path(__file__).resolve().parent.parent
NOBODY = 65534
PERFTEST_PORT = 18515
PRODUCTS = ["bin", "lib", "libexec", "share", "tests/bin", "tests/lib"]


def pytest_addoption(parser):
    parser.addoption("--conda", action="store_true", help="also run the tests that fetch from conda-forge")
    parser.addoption("--slow", action="store_true", help="also run the tests that take long")
    parser.addoption("--long", action="store_true", help="also run the tests that take minutes")


def pytest_configure():
    # The tester's own settings must not reach the programs under test.
    for name in [name for name in os.environ if name.startswith("METAROCE_") and name != "METAROCE_BUILD"]:
        del os.environ[name]
    for name in [name for name in os.environ if name.startswith(("UCX_", "OMPI_", "NCCL_"))]:
        del os.environ[name]
    os.umask(0o022)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("takes long: run scripts/test --all")
    if item.get_closest_marker("long") and not item.config.getoption("--long"):
        pytest.skip("takes minutes: run scripts/test --long")
    if item.get_closest_marker("conda"):
        if not item.config.getoption("--conda"):
            pytest.skip("needs conda-forge: run scripts/test --all")
        if not shutil.which("micromamba"):
            pytest.skip("needs conda-forge: micromamba is not installed")


@contextlib.contextmanager
def public_directory():
    with tempfile.TemporaryDirectory(prefix="metaroce test ", dir="/tmp") as name:
        os.chmod(name, 0o777)
        yield Path(name)


@pytest.fixture(scope="session", autouse=True)
def build():
    """What was built: for root a copy, since the checkout may be closed to other users."""
    built = Path(os.environ.get("METAROCE_BUILD", ROOT / "build")).resolve()
    if not (built / "bin").is_dir() and not (built / "share").is_dir():
        pytest.exit(f"nothing is built in {built}: run scripts/test")
    with public_directory() as copy:
        if os.geteuid() == 0:
            for part in PRODUCTS:
                if (built / part).is_dir():
                    shutil.copytree(built / part, copy / part, symlinks=True)
            subprocess.run(["chmod", "-R", "go=u,go-w", copy], check=True)
            built = copy
        os.environ["METAROCE_COMMAND"] = str(built / "bin" / "metaroce")
        yield built


@pytest.fixture(scope="session")
def metaroce(build):
    """The command's path."""
    return str(build / "bin" / "metaroce")


@pytest.fixture(scope="session")
def as_user():
    """Put before a command outside a lab, runs it as the same ordinary user as those inside."""
    return switch_user(NOBODY) if os.geteuid() == 0 else []


@pytest.fixture(scope="session")
def conda():
    """Takes packages of conda-forge, and returns the prefix of an environment that has them."""
    with tempfile.TemporaryDirectory(prefix="metaroce-conda-", dir="/tmp") as parent:
        os.chmod(parent, 0o755)

        @functools.cache
        def create(*packages):
            prefix = Path(parent) / str(len(os.listdir(parent)))
            channel = ["--override-channels", "-c", "conda-forge"]
            subprocess.run(["micromamba", "create", "-qy", "-p", prefix, *channel, *packages], check=True)
            return prefix

        yield create


@pytest.fixture
def scratch():
    """A directory that the ordinary user can write, unlike tmp_path. Programs on hosts start in it."""
    with public_directory() as directory:
        yield directory


class Reports:
    """The counters that processes leave when they end."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {"METAROCE_REPORT": f"{folder}/%p.json"}

    def of_each(self, counter):
        return [json.loads(path.read_text())["counters"][counter] for path in self.folder.iterdir()]

    def total(self, counter):
        return sum(self.of_each(counter))


@pytest.fixture
def make_folder(scratch):
    def make(name):
        (scratch / name).mkdir()
        (scratch / name).chmod(0o777)
        return scratch / name

    return make


@pytest.fixture
def reports(make_folder):
    return Reports(make_folder("reports"))


@pytest.fixture
def make_fabric(scratch):
    """Takes the arguments of Fabric. The fabric lasts until the test ends."""
    with contextlib.ExitStack() as fabrics:

        def make(**arguments):
            fabric = fabrics.enter_context(Fabric(user=NOBODY, **arguments))
            for host in fabric.hosts:
                host.directory = str(scratch)
            return fabric

        yield make


@pytest.fixture
def fabric(make_fabric):
    """Two hosts joined directly, MTU 9000."""
    return make_fabric()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """What the kernel does not allow is a skip, with the reason."""
    report = (yield).get_result()
    if call.excinfo and call.excinfo.errisinstance(Unavailable):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, f"Skipped: {call.excinfo.value}")


@pytest.fixture
def start_pair(metaroce):
    """Starts `argv` under `metaroce run` on the first host and, once it listens on the TCP `port`, `client`
    on the last (by default `argv` and the server's address). Returns the server and the client."""

    def start(fabric, argv, client=None, port=PERFTEST_PORT, env=None, client_env=None):
        first, last = fabric.hosts[0], fabric.hosts[-1]
        server = first.start([metaroce, "run", "--", *argv], env)
        server.wait_for_port(port)
        client = client or [*argv, first.address()]
        return server, last.start([metaroce, "run", "--", *client], {**(env or {}), **(client_env or {})})

    return start


@pytest.fixture
def run_pair(start_pair):
    """Like start_pair, and waits until both have succeeded."""

    def run(fabric, argv, timeout=TIME_LIMIT, **arguments):
        server, client = start_pair(fabric, argv, **arguments)
        try:
            client.wait(timeout)
        finally:
            print(server.title, server.stdout, server.stderr, sep="\n")  # Shown if the test fails.
        return server.wait(timeout), client

    return run


@pytest.fixture
def wait_for_rping():
    """Debian's rping closes its channel on the way out without stopping the thread that reads it."""

    def wait(process, pings):
        process.wait(check=False)
        ending = (process.returncode, process.stderr.splitlines()[-1:])
        if process.returncode != 0 and ending != (255, ["rdma_get_cm_event: Bad file descriptor"]):
            raise process.failure(f"ended with status {process.returncode}")
        assert process.stdout.count("ping data: rdma-ping-") == pings

    return wait


@pytest.fixture
def pretend_pci():
    """Gives a host's eth0 a PCI function in that host's own sysfs, and returns its path."""
    function = "/sys/devices/pci0000:00/0000:3b:00.0"
    script = f"""
        mount -t tmpfs -o mode=755 none /sys/class/net
        mount -t tmpfs -o mode=755 none $(dirname {function})
        mkdir -p /sys/class/net/eth0 {function}/virtio0
        ln -s {function}/virtio0 /sys/class/net/eth0/device
        cd {function}
        ln -s ../../../bus/pci subsystem
        echo 1 > numa_node; echo '16.0 GT/s PCIe' > max_link_speed; echo pci:v000015B3d00001017 > modalias
    """

    def pretend(host):
        if not Path(function).parent.is_dir():
            pytest.skip("needs a PCI bus")
        host.run(["sh", "-ec", script], privileged=True)
        return function

    return pretend
