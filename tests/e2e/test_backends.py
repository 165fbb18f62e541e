"""The shim as a vendor meets it, and stock programs on the `verbs` back end."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/loopback_backend.c"
# The QPs outlast the stalls of a loaded machine.
STACKED = {"METAROCE_BACKENDS": "verbs:software", "METAROCE_QP_TIMEOUT": "4s"}
LOSSY = {"METAROCE_INJECT_LOSS": "0.1", "METAROCE_INJECT_REORDER": "0.2"}

# The example, with a change to its table.
VARIANT = """
#define metaroce_shim_backend original
#include "%s"
#undef metaroce_shim_backend
#include <signal.h>
static int crash(struct metaroce_shim_nic* nic, struct metaroce_shim_pd** pd) { return raise(SIGKILL); }
static int elsewhere(const struct metaroce_shim_device* device) { return strcmp(device->interface, "eth1"); }
const struct metaroce_shim_ops* metaroce_shim_backend(uint32_t version) {
  static struct { struct metaroce_shim_ops ops; void* later[4]; } table;
  struct metaroce_shim_ops* ops = &table.ops;
  *ops = *original(version);
  const char* variant = getenv("VARIANT");
#define IF(name) if (strcmp(variant, name) == 0)
  IF("version") ops->version = 2;
  IF("no table") return NULL;
  IF("missing") ops->poll_cq = NULL;
  IF("short") ops->size = offsetof(struct metaroce_shim_ops, post_recv);
  IF("half") ops->free_window = free_region;
  IF("name") ops->name = "../up";
  IF("older") ops->size = offsetof(struct metaroce_shim_ops, post_send_all);
  IF("newer") ops->size = sizeof table;
  IF("crash") ops->alloc_pd = crash;
  IF("elsewhere") ops->probe = elsewhere;
  return ops;
}
"""

# What a kernel shows of a NIC on eth1 whose provider is not installed.
KERNEL_TREE = """
set -e
mount -t tmpfs none /sys/class
port=/sys/class/infiniband/nic0/ports/2
mkdir -p $port/gid_attrs/ndevs $port/hw_counters
echo eth1 > $port/gid_attrs/ndevs/0; echo 42 > $port/hw_counters/resent
exec "$@"
"""


@pytest.fixture(scope="module")
def prefix():
    with tempfile.TemporaryDirectory(prefix="metaroce vendor ", dir="/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def vendor(prefix):
    """Builds a back end from an installed header and pkg-config file, and returns its path."""
    tree = os.environ.get("METAROCE_BUILD", ROOT / "build")
    # Only this folder's part, and `cmake --install` would write into the build tree.
    script = Path(tree) / "shim/cmake_install.cmake"
    subprocess.run(["cmake", f"-DCMAKE_INSTALL_PREFIX={prefix}", "-P", script], check=True)
    assert [each.name for each in prefix.rglob("*.h")] == ["metaroce_shim.h"]
    env = {**os.environ, "PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig")))}
    flags = subprocess.check_output(["pkg-config", "--cflags", "metaroce-shim"], env=env, text=True)

    def make(name, source, *options):
        (prefix / "backend.c").write_text(source)
        made = prefix / f"{name}.so"
        argv = ["cc", "-shared", "-fPIC", *options, "-o", made, "backend.c", *shlex.split(flags)]
        subprocess.run(argv, cwd=prefix, check=True)
        return str(made)

    return make


@pytest.fixture(scope="module")
def example(vendor):
    return vendor("example", EXAMPLE.read_text(), "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror")


@pytest.fixture(scope="module")
def variant(vendor):
    return vendor("variant", VARIANT % EXAMPLE)


@pytest.fixture
def host(make_fabric):
    return make_fabric(hosts=1, planes=2).hosts[0]


@pytest.fixture
def check(host, metaroce):
    def run(env, *options, status=0):
        done = host.run([metaroce, "check-backend", *options], env, check=False, timeout=600)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


def skipped(done):
    return re.findall(r"skip  (.*): not offered", done.stdout)


def devices(done):
    return re.findall(r"metaroce_\w+", done.stdout)


def test_the_software_nic_conforms(check):
    done = check({})
    assert "on the back end software" in done.stdout
    assert skipped(done) == ["a dma-buf is a region"]


def test_the_verbs_back_end_conforms(check):
    done = check(STACKED)
    assert "backends/verbs.so" in done.stdout and done.stderr == ""
    assert skipped(done) == [
        "a dma-buf is a region",
        "a region is registered anew",
        "a window opens part of a region",
        "timestamps follow the clock",
        "UD carries datagrams",
    ]


def test_the_check_sees_broken_promises(check):
    done = check(STACKED | LOSSY | {"METAROCE_RC_ORDERING": "false"}, "--only", "last write", status=1)
    assert "FAIL  RC's promise: the last write to an address wins" in done.stdout


def test_the_example_builds_outside_the_tree_and_conforms(check, example):
    done = check({"METAROCE_BACKENDS": example})
    assert "pass  sends fill receives" in done.stdout and "pass  a dma-buf is a region" in done.stdout


def test_verbs_passes_on_a_dmabuf_and_names_a_setting_that_the_nic_ignores(check, example):
    env = {"METAROCE_BACKENDS": f"verbs:{example}", "METAROCE_TX_FLOWS": "4", "METAROCE_DATA_DSCP": "9"}
    done = check(env, "--only", "dma-buf")
    assert "1 passed" in done.stdout
    assert re.fullmatch(r"metaroce: metaroce_eth0_loopback ignores the setting tx_flows; .*\n", done.stderr)
    assert "1 passed" in check(env, "--only", "profile").stdout


def test_verbs_reports_the_longest_message_that_the_wire_allows_at_any_mtu(host, metaroce, example):
    argv = [metaroce, "run", "ibv_devinfo", "-v", "-d", "metaroce_eth0"]
    shown = host.run(argv, {"METAROCE_BACKENDS": f"verbs:{example}"}).stdout
    assert re.findall(r"max_msg_sz:\s+(\w+)", shown) == [hex(65536 * 256)]


@pytest.mark.parametrize("kind, outcome", [("older", "1 not offered"), ("newer", "1 passed")])
def test_a_table_of_another_size_works(check, variant, kind, outcome):
    env = {"METAROCE_BACKENDS": variant, "VARIANT": kind}
    assert "1 passed" in check(env, "--only", "sends fill").stdout
    assert outcome in check(env, "--only", "dma-buf").stdout


def test_the_check_reports_a_crash_and_bad_input(check, variant):
    done = check({"METAROCE_BACKENDS": variant, "VARIANT": "crash"}, "--only", "a send", status=1)
    assert done.stdout.count(": Killed\n") == 2
    assert "no check's name" in check({}, "--only", "nonsense", status=2).stderr
    assert "no back end" in check({"METAROCE_BACKENDS": "absent"}, status=2).stderr


def test_an_unusable_back_end_is_refused_and_the_others_work(host, metaroce, build, variant):
    for backend, kind, words in [
        (variant, "version", "is for version 2 of the shim, not 1"),
        (variant, "no table", "is for another version"),
        (variant, "missing", "lacks the entry `poll_cq`"),
        (variant, "short", "lacks the entry `post_recv`"),
        (variant, "half", "lacks the entry `alloc_window`"),
        (variant, "name", "must have a name"),
        (build / "lib/examples/hybla.so", "", "does not define `metaroce_shim_backend`"),
        ("absent", "", "backends/absent.so: cannot open"),
        ("verbs:absent", "", "backends/absent.so: cannot open"),
    ]:
        env = {"METAROCE_BACKENDS": f"{backend},software", "VARIANT": kind}
        done = host.run([metaroce, "run", "--", build / "tests/bin/dlopen-client"], env)
        assert done.stdout == "over MetaRoCE\n"
        assert words in done.stderr and done.stderr.count("\n") == 1


def test_each_interface_goes_to_the_first_back_end_that_takes_it(host, metaroce, variant):
    def backends(setting):
        script = "ibv_devinfo >/dev/null && head -qn1 /sys/class/infiniband/metaroce_*/backend"
        env = {"METAROCE_BACKENDS": setting, "VARIANT": "elsewhere"}
        return host.run([metaroce, "run", "sh", "-c", script], env).stdout.splitlines()

    assert backends(f"{variant},software") == ["software", variant]
    assert backends(variant) == [variant]
    assert backends(f"software,{variant}") == ["software", "software"]
    listed = host.run([metaroce, "run", "--dev", "eth1", "ibv_devices"], STACKED)
    assert devices(listed) == ["metaroce_eth1", "metaroce_eth1_software"]


def test_verbs_finds_the_kernels_nic_by_its_interface(host, metaroce):
    if subprocess.run(host.command(["unshare", "--mount", "true"], privileged=True)).returncode:
        pytest.skip("needs a mount namespace")
    script = """cd /; cat /sys/class/infiniband/metaroce_eth1/ports/1/hw_counters/resent
        ibv_devinfo -d metaroce_eth0 | grep -o PORT_ACTIVE; ! ibv_devinfo -d metaroce_eth1"""
    argv = ["unshare", "--mount", "sh", "-c", KERNEL_TREE, "-", metaroce, "run", "sh", "-ec", script]
    done = host.run(argv, {"METAROCE_BACKENDS": "verbs,software"}, privileged=True)
    assert done.stdout == "42\nPORT_ACTIVE\n"
    assert "metaroce: libibverbs does not list nic0; install its vendor's provider" in done.stderr


@pytest.fixture
def run_stacked(run_pair, scratch):
    """Returns the client, and its counters."""

    def run(fabric, command, env={}):
        report = scratch / "client.json"
        reporting = {"METAROCE_REPORT": report}
        _, client = run_pair(fabric, command.split(), env=STACKED | env, client_env=reporting)
        return client, json.loads(report.read_text())["counters"]

    return run


@pytest.mark.slow
@pytest.mark.parametrize("loss", [0, 0.05])
def test_stock_programs_run_on_the_verbs_back_end(make_fabric, run_stacked, loss):
    fabric = make_fabric(loss=loss) if loss else make_fabric()
    for program in ("ib_write_bw", "ib_read_bw"):
        client, counters = run_stacked(fabric, f"{program} -n 100")
        assert re.search(r"^ *65536 +100 ", client.stdout, re.MULTILINE) and counters["data_sent"] >= 100
        assert not loss or program == "ib_read_bw" or counters["resent"] > 0
    client, _ = run_stacked(fabric, "ibv_rc_pingpong -g 0 -c -e -n 100")
    assert "100 iters in" in client.stdout and "invalid data" not in client.stdout


def test_a_profile_relaxes_it_for_its_destinations(fabric, run_stacked, scratch):
    def packets(prefix):
        file = scratch / "far.toml"
        file.write_text(f'[profile.far]\nprefixes = ["{prefix}"]\nrc_ordering = false\n')
        _, counters = run_stacked(fabric, "ib_write_bw -s 1024 -n 100", {"METAROCE_CONFIG": file})
        return counters["data_sent"] - counters["resent"]

    assert packets("10.0.0.0/16") == 100
    assert packets("10.9.0.0/16") == 200


def test_it_spreads_a_qp_over_the_planes(make_fabric, start_pair):
    fabric = make_fabric(planes=3, rate_mbps=100)
    env = STACKED | {"METAROCE_PLANES": fabric.prefixes(), "METAROCE_RC_ORDERING": "false"}
    _, client = start_pair(fabric, "ib_write_bw --duration 3600 --tx-depth 16".split(), env=env)
    planes = [fabric.plane(index) for index in range(3)]
    # Acks and probes are small, and add nothing.
    client.wait_until(lambda: all(each.bytes() - 256 * each.packets() > 1 << 18 for each in planes), "spread")


def test_rdma_cm_is_refused_on_it(host, metaroce):
    done = host.run([metaroce, "run", "rping", "-s", "-a", host.address()], STACKED, check=False)
    assert done.returncode != 0 and "not supported" in done.stderr
