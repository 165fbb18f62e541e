"""The RPM spec, as far as a Debian machine can try it."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def rpms(work, run_builder):
    archive = subprocess.check_output([ROOT / "packaging/source-archive", work], text=True).strip()
    macros = [f"_topdir {work}", f"_dbpath {work}/database", "_binary_payload w1.gzdio"]
    run_builder("rpmbuild", "-tb", "--nodeps", *(f"--define={macro}" for macro in macros), archive)
    return {path.name.rsplit("-", 2)[0]: path for path in work.glob("RPMS/*/*.rpm")}


@pytest.fixture
def metaroce(rpms, work):
    subprocess.run(f"rpm2archive -n - <{rpms['metaroce']} | tar -x", shell=True, check=True, cwd=work)
    return work / "usr/bin/metaroce"


def test_each_part_is_a_package_and_the_settings_survive_an_upgrade(rpms, work):
    assert {"metaroce", "metaroce-devel", "metaroce-dpdk", "metaroce-tools"} <= set(rpms)
    query = ["rpm", f"--dbpath={work}/database", "-qp", "--qf", "[%{FILENAMES} %{FILEFLAGS:fflags}\n]"]
    assert "/etc/metaroce/config.toml cn\n" in subprocess.check_output([*query, rpms["metaroce"]], text=True)


def test_the_unpacked_files_run_perftest(fabric, run_pair):
    _, client = run_pair(fabric, "ib_write_bw --iters 100 --qp-timeout 18".split())
    assert "metaroce_eth0" in client.stdout
