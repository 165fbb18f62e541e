"""Hosts unlike the lab's own: their interfaces, their operators' tools, and their firewalls."""

import json
import re
import sys

import pytest

from metaroce import Error

UCX = ["ucx_perftest", "-t", "tag_bw", "-n", "100"]
# Each leaves the addresses of eth0 on another interface.
LAYOUTS = {
    "bond0": ["link add bond0 mtu 9000 type bond", "link set eth0 down", "link set eth0 master bond0"],
    "eth0.7": ["link add eth0.7 link eth0 type vlan id 7"],
    "br0": ["link add br0 type bridge", "link set eth0 master br0"],
    "mv0": ["link add mv0 link eth0 type macvlan"],
}
DOCKER = [
    "link add docker0 mtu 9000 type bridge", "link add port mtu 9000 type veth peer name inside mtu 9000",
    "link set port master docker0 up", "link set inside up", "address add 172.17.0.1/16 dev docker0",
    "link set docker0 up",
]

RENAMED = """
import sys
from pyverbs.device import Context, get_device_list
context = Context(name="metaroce_eth0")
print("open", flush=True)
sys.stdin.read()
print(get_device_list()[0].name.decode(), context.query_gid(1, 0).gid[-9:], context.query_port(1).state)
"""


def ip(host, *commands):
    host.node.batch("ip", list(commands))


def shell(host, metaroce, script):
    return host.run([metaroce, "run", "sh", "-ec", 'PATH=$PATH:/usr/sbin; ' + script]).stdout


@pytest.fixture
def ucx_works(run_pair, scratch):
    """Returns the interfaces that the client's devices were on."""

    def run(fabric, client=None, options=()):
        env = {"METAROCE_REPORT": "client"}
        run_pair(fabric, [*UCX, *options], client=client, port=13337, client_env=env)
        report = json.loads((scratch / "client").read_text())
        assert report["counters"]["data_sent"] >= 100
        return {qp["interface"] for qp in report["qps"]}

    return run


@pytest.mark.parametrize("upper", LAYOUTS)
def test_an_interface_on_top_of_another(fabric, ucx_works, upper):
    for host in fabric.hosts:
        try:
            ip(host, *LAYOUTS[upper])
        except Error as error:
            pytest.skip(f"this kernel cannot: {error}")
        ip(host, "address flush dev eth0", f"address add {host.address()}/16 dev {upper}")
        ip(host, f"link set {upper} up")
    assert ucx_works(fabric) == {upper}


def test_a_bridge_of_containers_is_not_chosen(fabric, metaroce, ucx_works):
    for host in fabric.hosts:
        ip(host, *DOCKER)
    assert ucx_works(fabric) == {"eth0"}
    assert shell(fabric.hosts[0], metaroce, "ls /sys/class/infiniband") == "metaroce_eth0\n"
    assert "mroce_docker0" in fabric.hosts[0].run([metaroce, "run", "--dev", "docker0", "ibv_devices"]).stdout


def test_several_addresses(fabric, ucx_works):
    for host in fabric.hosts:
        ip(host, "address flush dev eth0", f"address add 169.254.{host.index}.9/24 dev eth0",
           f"address add {host.address()}/16 dev eth0", f"address add 10.8.{host.index}.1/16 dev eth0")
    assert ucx_works(fabric) == {"eth0"}


def test_ipv6_alone(fabric, ucx_works):
    for host in fabric.hosts:
        ip(host, f"address del {host.address()}/16 dev eth0")
    client = [*UCX, "-6", fabric.hosts[0].address(ipv6=True)]
    assert ucx_works(fabric, client, ["-6"]) == {"eth0"}


def test_long_names_in_the_lab(make_fabric, ucx_works):
    assert ucx_works(make_fabric(interfaces=["enx00e04c680a1b"], router=True)) == {"enx00e04c680a1b"}


def test_a_job_outlasts_the_renaming_of_its_interface(fabric, metaroce, start_pair):
    host = fabric.hosts[0]
    program = host.start([metaroce, "run", sys.executable, "-c", RENAMED])
    program.wait_for_output("open")
    _, client = start_pair(fabric, "ib_write_bw --duration 3600 --qp-timeout 20".split())
    for name in "eth0", "fabric":
        if name != "eth0":
            ip(host, "link set eth0 down", f"link set eth0 name {name}", f"link set {name} up")
        wanted = fabric.towards(host).bytes() + (32 << 20)
        client.wait_until(lambda: fabric.towards(host).bytes() > wanted, f"sending to {name}")
    assert program.wait().stdout == "open\nmetaroce_eth0 0a00:0001 4\n"


def test_operators_tools(make_fabric, metaroce):
    fabric = make_fabric(planes=2)
    host = fabric.hosts[0]
    ip(host, "link set eth1 down")
    both = [metaroce, "run", "--dev", "eth0", "--dev", "eth1", "sh", "-c"]
    links = json.loads(host.run([*both, "PATH=$PATH:/usr/sbin rdma -j link"]).stdout)
    assert [(each["ifname"], each["state"], each["netdev"]) for each in links[:2]] == [
        ("metaroce_eth0", "ACTIVE", "eth0"), ("metaroce_eth1", "DOWN", "eth1")
    ]
    guid = shell(host, metaroce, "cd /sys/class/infiniband; cd metaroce_eth0; cat node_guid").strip()
    assert f"metaroce_eth0: node_type ca node_guid {guid}" in shell(host, metaroce, "rdma dev")
    assert re.search(r"CA 'metaroce_eth0'.*State: Active.*Rate: 25", shell(host, metaroce, "ibstat"), re.S)
    status = shell(host, metaroce, "ibstatus")
    assert re.search(r"'metaroce_eth0' port 1.*4: ACTIVE.*25 Gb/sec.*Ethernet", status, re.S)
    assert 'OpenFabrics "metaroce_eth0"' in shell(host, metaroce, "lstopo-no-graphics")


@pytest.mark.parametrize("name", ["sh", "bash"])
def test_a_shell_walks_in_and_out_of_the_tree(fabric, metaroce, scratch, name):
    script = 'cd /sys/class/infiniband/metaroce_eth0/ports/1; /bin/pwd; ls net; cd ..; echo *; cd "$0"; ls'
    (scratch / "own").touch()
    done = fabric.hosts[0].run([metaroce, "run", name, "-ec", script, scratch])
    assert done.stdout.split() == ["/sys/class/infiniband/metaroce_eth0/ports/1", "eth0", "1", "own"]


def test_a_device_shows_its_nics_place_but_not_its_make(fabric, metaroce, pretend_pci):
    host = fabric.hosts[0]
    function = pretend_pci(host)
    script = "cd /sys/class/infiniband/metaroce_eth0; readlink device; cat device/numa_node; ls device"
    parent, node, *files = shell(host, metaroce, script).split()
    assert (parent, node) == (function, "1") and "max_link_speed" in files and "modalias" not in files


def findings(host, metaroce, *hosts):
    output = host.run([metaroce, "doctor", *hosts], check=False).stdout
    return " ".join(output.split())


def test_doctor_notices_connection_tracking(fabric, metaroce):
    host = fabric.hosts[0]
    assert "connection tracking" not in findings(host, metaroce)
    chain = "add chain inet own {0} {{ type filter hook output priority {0}; }}; add rule inet own {0} {1}"
    try:
        host.node.configure("nft", "add table inet own; " + chain.format("filter", "ct state new accept"))
    except Error as error:
        pytest.skip(f"this kernel cannot: {error}")
    assert "connection tracking" in findings(host, metaroce)
    host.node.configure("nft", chain.format("raw", "udp dport 2766 notrack"))
    assert "connection tracking" not in findings(host, metaroce)


@pytest.mark.slow
def test_doctor_tells_nat_from_an_idle_host(make_fabric, metaroce):
    fabric = make_fabric(router=True)
    near, far = fabric.hosts
    assert "nothing there has UDP port 2766" in findings(near, metaroce, "h1")
    far.start([metaroce, "ping", "--serve"])
    near.run([metaroce, "ping", "-c", "1", "-W", "20", "h1"])
    rules = "add table ip nat; add chain ip nat out { type nat hook postrouting priority srcnat; };"
    try:
        fabric.routers[0].configure("nft", rules + "add rule ip nat out ip saddr 10.0.0.1 masquerade")
    except Error as error:
        pytest.skip(f"this kernel cannot: {error}")
    assert "NAT or a firewall" in findings(near, metaroce, "h1")


def test_an_old_kernel_is_refused(fabric, metaroce):
    old = ["setarch", "--uname-2.6"]
    for argv in [*old, metaroce, "run", "true"], [metaroce, "run", *old, "ibv_devinfo"]:
        done = fabric.hosts[0].run(argv, check=False)
        assert done.returncode != 0 and "boot Linux 5.0 or later" in done.stderr
