"""The packages are built from the objects that scripts/test --all leaves in ccache."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PERFTEST = ["ib_write_bw", "--qp-timeout", "20"]


@pytest.fixture(scope="module")
def work():
    """Without a space, which rpmbuild cannot take."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def run_builder(work):
    """Runs a command whose cmake compiles exactly as the tests' build did, whatever flags it is given."""
    cache = (Path(os.environ.get("METAROCE_BUILD", ROOT / "build")) / "CMakeCache.txt").read_text()
    names = "CMAKE_BUILD_TYPE|CMAKE_CXX_FLAGS|CMAKE_CXX_COMPILER_LAUNCHER|METAROCE_WERROR"
    values = re.findall(rf"^({names}):\w+=(.*)$", cache, re.MULTILINE)
    toolchain = work / "toolchain.cmake"
    toolchain.write_text("".join(f'set({name} "{value}" CACHE STRING "" FORCE)\n' for name, value in values))
    variables = {"CMAKE_TOOLCHAIN_FILE": toolchain, "TMPDIR": work, "CCACHE_BASEDIR": work}
    return lambda *argv: subprocess.run(argv, check=True, env={**os.environ, **variables})


@pytest.fixture
def upgrade_under_load(fabric):
    """Takes `start(host, *argv)`, which runs a program with the installed devices, and `upgrade()`."""
    first, second = fabric.hosts

    def serve(start, port, *options):
        server = start(first, *PERFTEST, "--port", str(port), *options)
        server.wait_for_port(port)
        return server

    def run(start, upgrade):
        endless = ["--run_infinitely", "--duration", "1"]
        server = serve(start, 18515, *endless)
        client = start(second, "stdbuf", "-oL", *PERFTEST, *endless, first.address())
        waiting = serve(start, 18516)

        def busy_seconds():
            return len(re.findall(r"^ 65536 +[1-9]", client.stdout, re.MULTILINE))

        client.wait_until(busy_seconds, "moving data")
        upgrade()
        for process in server, client, waiting:
            assert re.search(r"/libmetaroce\S* \(deleted\)", Path(f"/proc/{process.pid}/maps").read_text())

        # New processes join the ports that old ones hold, and talk to old and to new ones.
        for port, peer in (18516, waiting), (18517, serve(start, 18517)):
            start(second, *PERFTEST, "--port", str(port), first.address()).wait()
            peer.wait()
        so_far = busy_seconds()
        client.wait_until(lambda: busy_seconds() >= so_far + 2, "moving more data")
        assert server.returncode is None

    return run
