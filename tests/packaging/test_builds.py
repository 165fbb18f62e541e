"""Other ways to build and install than those of CI. Each must run the main job, with its source gone."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PERFTEST = "ib_write_bw --iters 100 --qp-timeout 18".split()

pytestmark = pytest.mark.long


def output_of(*argv):
    return subprocess.check_output(argv, text=True)


@pytest.fixture
def run_perftest(fabric):
    def run(prefix):
        command = [prefix / "bin/metaroce", "run", "--", *PERFTEST]
        server = fabric.hosts[0].start(command)
        server.wait_for_port(18515)
        client = fabric.hosts[1].run([*command, fabric.hosts[0].address()])
        server.wait()
        assert re.search(r"metaroce_eth0.*\n 65536 +100 ", client.stdout, re.DOTALL)

    return run


def test_the_documented_lines_install_a_clone_and_upgrade_it_under_a_running_job(
    work, run_builder, run_perftest, upgrade_under_load
):
    clone, prefix = work / "clone", work / "metaroce"
    output_of("git", "clone", "--quiet", ROOT.as_uri(), clone)
    lines = re.search(r"```sh\n(cmake -B.*?)```", (clone / "docs/installing.md").read_text(), re.DOTALL)[1]

    def install():
        variables = [f"HOME={work}", "CMAKE_INSTALL_ALWAYS=1"]
        run_builder("env", f"--chdir={clone}", *variables, "sh", "-ec", lines)

    install()
    upgrade_under_load(lambda host, *argv: host.start([prefix / "bin/metaroce", "run", "--", *argv]), install)
    shutil.rmtree(clone)
    run_perftest(prefix)


def test_a_build_without_dpdk_works_and_says_what_it_lacks(work, run_builder, run_perftest, fabric):
    source, prefix = work / "source", work / "without-dpdk"
    source.mkdir()
    archive = output_of(ROOT / "packaging/source-archive", work).strip()
    output_of("tar", "-xf", archive, "--strip-components=1", "-C", source)
    options = ["-GNinja", "-DMETAROCE_TESTS=OFF", "-DMETAROCE_DPDK=OFF"]
    run_builder("cmake", "-S", source, "-B", source / "build", *options)
    run_builder("cmake", "--build", source / "build")
    run_builder("cmake", "--install", source / "build", "--prefix", prefix)
    shutil.rmtree(source)

    assert list(prefix.rglob("*dpdk*.so")) == []
    run_perftest(prefix)
    devinfo = [prefix / "bin/metaroce", "run", "--", "ibv_devinfo"]
    refused = fabric.hosts[0].run(devinfo, {"METAROCE_LINK": "dpdk"}, check=False)
    assert refused.returncode != 0 and "install metaroce-dpdk" in refused.stderr


def test_the_package_works_with_debians_own_compiler_flags(work, run_perftest):
    """test_deb.py replaces them with the tests' flags, to save compiling."""
    variables = {"CMAKE_CXX_COMPILER_LAUNCHER": "ccache", "TMPDIR": work, "CCACHE_BASEDIR": work}
    subprocess.run([ROOT / "packaging/build-deb", work / "debs"], check=True, env={**os.environ, **variables})
    output_of("dpkg-deb", "--extract", *work.glob("debs/metaroce_*.deb"), work / "unpacked")
    prefix = work / "unpacked/usr"

    (provider,) = (each for each in prefix.glob("lib/*/libmetaroce.so*") if not each.is_symlink())
    described = output_of("readelf", "--wide", "--dynamic", "--dyn-syms", provider)
    assert "BIND_NOW" in described and "__stack_chk_fail" in described
    assert re.search(r" __\w+_chk@", described), "_FORTIFY_SOURCE was not in force"
    run_perftest(prefix)
