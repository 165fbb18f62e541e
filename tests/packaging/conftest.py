"""The packages are built from the objects that scripts/test --all leaves in ccache."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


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
