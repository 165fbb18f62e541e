"""The Debian packages, from their source to a new root that has no checkout and no compiler."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PERFTEST = "ib_write_bw --iters 100 --qp-timeout 18".split()
ENTER = """
mount --bind "$0" "$0"
for each in proc sys dev; do mount --rbind /$each "$0/$each"; done
exec chroot "$@"
"""

pytestmark = pytest.mark.slow


def output_of(*argv):
    return subprocess.check_output(argv, text=True)


@pytest.fixture(scope="module")
def packages(work, run_builder):
    run_builder(ROOT / "packaging/build-deb", work / "the packages")
    return work / "the packages"


class Root:
    def __init__(self, path):
        self.path = path

    def command(self, *argv, user="0:0"):
        clean = ["env", "-i", "PATH=/usr/sbin:/usr/bin", "DEBIAN_FRONTEND=noninteractive"]
        enter = ["unshare", "--mount", "sh", "-ec", ENTER, self.path, f"--userspec={user}", self.path]
        return [*enter, *clean, *argv]

    def shell(self, script):
        return output_of(*self.command("sh", "-ec", script))

    def upgrade(self):
        self.shell("""
            dpkg --purge metaroce-tools
            rm -rf /tmp/next
            dpkg-deb --raw-extract /root/metaroce_*.deb /tmp/next
            sed -i 's/^Version: .*/&+next/' /tmp/next/DEBIAN/control
            dpkg-deb -Znone --build /tmp/next
            dpkg --install /tmp/next.deb
        """)
        assert self.shell("dpkg-query --show metaroce").endswith("+next\n")

    def start(self, host, *argv):
        return host.start(self.command(*argv, user="65534:65534"), privileged=True)

    def run_perftest(self, fabric, *before):
        server = self.start(fabric.hosts[0], *before, *PERFTEST)
        server.wait_for_port(18515)
        client = self.start(fabric.hosts[1], *before, *PERFTEST, fabric.hosts[0].address()).wait()
        server.wait()
        assert re.search(r"metaroce_eth0.*\n 65536 +100 ", client.stdout, re.DOTALL)


@pytest.fixture(scope="module")
def bare_root(work, packages):
    """The essential packages of this machine's distribution, and those that ours declare that they need."""
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("a new root needs root, with the right to mount")
    release = output_of("sh", "-c", ". /etc/os-release; echo $VERSION_CODENAME").strip()
    listing = ["apt-get", "indextargets", "--format", "deb $(REPO_URI) $(RELEASE) $(COMPONENT)"]
    sources = output_of(*listing, "Identifier: Packages", f"Release: {release}")
    proxies = [each for each in output_of("apt-config", "dump").splitlines() if "::proxy" in each.lower()]
    options = [f"--aptopt={each}" for each in ['Acquire::Retries "5";', *proxies]]

    root = Root(work / "root")
    ours = [shutil.copy(*packages.glob(f"{name}_*.deb"), work) for name in ("metaroce", "metaroce-tools")]
    # Its mounts must not outlive it, or removing the root would reach into them.
    subprocess.run(
        ["unshare", "--mount", "mmdebstrap", "--variant=essential", "--dpkgopt=force-unsafe-io", *options,
         "--hook-dir=/usr/share/mmdebstrap/hooks/file-mirror-automount",
         "--include=" + ",".join(["perftest", "ibverbs-utils", *ours]), release, root.path,
         *sources.splitlines()],
        check=True, stdin=subprocess.DEVNULL)
    for path in ours:
        shutil.copy(path, root.path / "root")
    assert not list(root.path.glob("usr/bin/*gcc*"))
    return root


@pytest.fixture
def root(bare_root):
    """With the packages newly installed."""
    bare_root.shell("dpkg --purge metaroce-tools metaroce; dpkg --install /root/metaroce*.deb")
    return bare_root


def test_lintian_finds_no_error(packages):
    subprocess.run(["lintian", "--allow-root", "--fail-on=error", *packages.glob("*.changes")], check=True)


def test_the_package_is_tied_to_no_release_of_libibverbs(packages):
    needs = output_of("dpkg-deb", "--field", *packages.glob("metaroce_*.deb"), "Depends").split(", ")
    assert [each for each in needs if "ibverbs" in each] == ["libibverbs1 (>= 39)"]


def test_only_the_dpdk_package_needs_dpdk(packages):
    files = {path.name.partition("_")[0]: path for path in packages.glob("*.deb")}
    needy = [name for name, path in files.items() if "librte" in output_of("dpkg-deb", "-f", path, "Depends")]
    assert needy == ["metaroce-dpdk"]


def test_an_ordinary_user_gets_the_devices_by_asking_and_not_otherwise(root, fabric):
    root.run_perftest(fabric, "metaroce", "run", "--")
    unasked = root.start(fabric.hosts[0], "ibv_devices").wait(check=False)
    assert "metaroce" not in unasked.stdout + unasked.stderr


def test_the_tools_have_all_that_they_need(root):
    assert "h1: metaroce_eth0" in root.shell("metaroce lab --rate 100 --loss 1% -- ls /sys/class/infiniband")
    root.shell("METAROCE_CAPTURE=/tmp/empty.pcapng metaroce lab --on h0 ibv_devinfo")
    assert "0 packets" in root.shell("metaroce check --capture /tmp/empty.pcapng 2>&1 || [ $? = 2 ]")


def test_the_service_is_there_to_enable_and_an_upgrade_restarts_it(root):
    assert "\nExecStart=/usr/bin/metaroce serve\n" in root.shell("cat /lib/systemd/system/metaroce.service")
    assert root.shell("find /etc -name metaroce.service") == ""
    assert "try-restart 'metaroce.service'" in root.shell("cat /var/lib/dpkg/info/metaroce.postinst")


def test_an_upgrade_keeps_an_edited_settings_file(root):
    root.shell("sed -i 's/^#tx_flows = .*/tx_flows = 7/' /etc/metaroce/config.toml")
    root.upgrade()
    assert re.search(r"\ntx_flows = 7 +# /etc/metaroce/config.toml:", root.shell("metaroce config"))


def test_an_upgrade_does_not_harm_a_running_job(root, upgrade_under_load):
    upgrade_under_load(lambda host, *argv: root.start(host, "metaroce", "run", "--", *argv), root.upgrade)


def test_the_documented_lines_serve_the_whole_host_until_the_package_is_removed(root, fabric):
    lines = re.search(r"```sh\n(mkdir.*?)```", (ROOT / "docs/installing.md").read_text(), re.DOTALL)[1]
    root.shell(lines)
    root.run_perftest(fabric)

    root.shell("metaroce check --list; dpkg --purge metaroce-tools metaroce")
    assert (root.path / "etc/ld.so.preload").read_text() == ""
    assert root.shell("find /etc /usr /var/lib -name '*metaroce*'") == ""
