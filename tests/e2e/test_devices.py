"""Which devices a program finds, and what it reads about them."""

import json
import re
import subprocess
import sys

import pytest

GIDS = """
import sys
from pyverbs.device import Context
context = Context(name="metaroce_eth0")
for line in sys.stdin:
    print(*(context.query_gid(1, index).gid[-9:] for index in range(2)), line, flush=True)
"""

# As NCCL does it: no symbol of libibverbs is global, and each is found through the handle.
DLOPEN = """
import ctypes, json
from ctypes import POINTER, c_char_p, c_void_p
verbs = ctypes.CDLL("libibverbs.so.1", ctypes.RTLD_LOCAL)
def call(name, result, *arguments):
    getattr(verbs, name).restype = result
    return getattr(verbs, name)(*map(c_void_p, arguments))
device = call("ibv_get_device_list", POINTER(c_void_p), None)[0]
context = call("ibv_open_device", c_void_p, device)
channel = call("ibv_create_comp_channel", c_void_p, context)
made = [bool(call("ibv_alloc_pd", c_void_p, context)), bool(channel)]
print(json.dumps([call("ibv_get_device_name", c_char_p, device).decode(), *made]))
"""

# What a kernel with one Soft-RoCE device shows. /dev/null stands in for its character device.
KERNEL_TREE = """
set -e
mount -t tmpfs none /sys/class
mkdir dev && touch dev/null && mount --bind /dev/null dev/null && mount --rbind dev /dev
mkdir -p /dev/infiniband /sys/class/infiniband/rxe0 /sys/class/infiniband_verbs/uverbs0
ln -s /dev/null /dev/infiniband/uverbs0
cd /sys/class/infiniband_verbs
echo 6 > abi_version; echo rxe0 > uverbs0/ibdev; echo 1:3 > uverbs0/dev; echo 2 > uverbs0/abi_version
cd ../infiniband/rxe0
echo '1: CA' > node_type; echo 1111:2222:3333:4444 > node_guid
exec "$@"
"""

# Only netlink gives a device an index.
INDEX = "from pyverbs.device import get_device_list; print(get_device_list()[0].index)"


def devices(output):
    return re.findall(r"^\s+(\w+)\s+([0-9a-f]{16})$", output, re.MULTILINE)


def names(host, metaroce, *options, env=None):
    return [name for name, _ in devices(host.run([metaroce, "run", *options, "ibv_devices"], env).stdout)]


def test_libc_calls(fabric, metaroce, build):
    fabric.hosts[0].run([metaroce, "run", build / "tests/bin/preload_test"])


def test_the_default_routes_device_comes_first_unless_the_user_chooses(make_fabric, metaroce):
    host = make_fabric(planes=3).hosts[0]
    assert names(host, metaroce) == ["metaroce_eth0", "metaroce_eth1", "metaroce_eth2"]
    host.run(["ip", "route", "replace", "default", "dev", "eth1"], privileged=True)
    assert names(host, metaroce) == ["metaroce_eth1", "metaroce_eth0", "metaroce_eth2"]
    assert names(host, metaroce, "--dev", "eth2", "--dev", "lo") == ["metaroce_eth2", "metaroce_lo"]
    assert names(host, metaroce, env={"METAROCE_DEVICES": "elsewhere0,eth2"}) == ["metaroce_eth2"]


def test_one_environment_gives_each_host_its_own_devices(fabric, metaroce):
    script = fabric.hosts[0].run([metaroce, "env"]).stdout
    outputs = [host.run(["sh", "-c", script + "ibv_devices; ibv_devinfo -v"]).stdout for host in fabric.hosts]
    for host, output in zip(fabric.hosts, outputs):
        assert re.search(rf"GID\[ +0\]:\s+::ffff:{host.address()}, RoCE v2", output)
    assert len({"0" * 16, *(devices(output)[0][1] for output in outputs)}) == 3


def test_a_running_program_sees_addresses_change(fabric, metaroce):
    host = fabric.hosts[0]
    program = host.start([metaroce, "run", sys.executable, "-c", GIDS])

    def gids(label):
        program.popen.stdin.write(f"{label}\n".encode())
        program.popen.stdin.flush()
        program.wait_for_output(label)
        return program.stdout.split()[-3:-1]

    assert gids("first") == ["0a00:0001", "0000:0001"]
    host.run(["ip", "-4", "address", "flush", "dev", "eth0"], privileged=True)
    assert gids("second") == ["0000:0000", "0000:0001"]
    host.run(["ip", "address", "add", "10.0.0.9/24", "dev", "eth0"], privileged=True)
    assert gids("third") == ["0a00:0009", "0000:0001"]


def test_ordinary_tools_walk_the_tree(fabric, metaroce):
    script = "ls -lRa /sys/class/infiniband /dev/infiniband; grep -r RoCE /sys/class/infiniband/*/ports"
    result = fabric.hosts[0].run([metaroce, "run", "sh", "-ec", script + "; find /sys/class/infiniband"])
    assert result.stderr == ""
    assert re.search(r"^crw-rw-rw-.* uverbs\d+$", result.stdout, re.MULTILINE)
    assert result.stdout.count(":RoCE v2") == 32
    assert "/sys/class/infiniband/metaroce_eth0/device/net/eth0\n" in result.stdout


def test_a_program_that_loads_libibverbs_itself(fabric, metaroce):
    result = fabric.hosts[0].run([metaroce, "run", sys.executable, "-c", DLOPEN])
    assert json.loads(result.stdout) == ["metaroce_eth0", True, True]


def test_the_kernels_devices_stay_beside_ours(fabric, metaroce):
    host = fabric.hosts[0]
    if subprocess.run(host.command(["unshare", "--mount", "true"], privileged=True)).returncode:
        pytest.skip("needs a mount namespace")
    programs = "ibv_devices; ls /dev/infiniband; stat -L -c %t:%T - < /dev/infiniband/uverbs0"
    argv = ["unshare", "--mount", "sh", "-c", KERNEL_TREE, "-", metaroce, "run", "sh", "-ec", programs]
    output = host.run(argv, privileged=True).stdout
    assert [name for name, _ in devices(output)] == ["metaroce_eth0", "rxe0"]
    assert devices(output)[1][1] == "1111222233334444"
    assert re.search(r"rdma_cm\nuverbs0\nuverbs\d{5}\n1:3\n$", output)


def test_libibverbs_finds_our_devices_by_netlink_where_the_kernel_has_that(make_fabric, metaroce, build):
    host = make_fabric(planes=2).hosts[0]
    script = 'LD_PRELOAD=$LD_PRELOAD:libkernel_netlink.so exec "$@"'
    argv = [metaroce, "run", "sh", "-c", script, "-"]
    env = {"LD_LIBRARY_PATH": str(build / "tests/lib")}
    assert host.run([*argv, "ibv_devices"], env).stdout == host.run([metaroce, "run", "ibv_devices"]).stdout
    assert int(host.run([*argv, sys.executable, "-c", INDEX], env).stdout) > 10_000
    host.run([*argv, build / "tests/bin/rdma_cm_test", "a forked child connects*"], env)
