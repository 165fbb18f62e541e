"""Which interfaces packets may arrive on, and which they leave by."""

import json
import re
from pathlib import Path

import pytest

STREAM = "ib_write_bw --duration 3600 --tx-depth 16 --qp-timeout 20".split()
WRITES = "ib_write_bw --iters 100 --qp-timeout 20".split()


def ip(host, *commands):
    host.node.batch("ip", list(commands))


def sent_by(host, interface):
    (shown,) = json.loads(host.node.configure("ip", "-json", "-stats", "link", "show", interface))
    return shown["stats64"]["tx"]["bytes"]


def await_traffic(program, host, interface):
    before = sent_by(host, interface)
    program.wait_until(lambda: sent_by(host, interface) > before + (4 << 20), f"sending by {interface}")


@pytest.fixture
def idle(metaroce):
    """Starts a program that has opened a device and waits."""

    def start(host, *devices, port=18515, env=None):
        options = [word for device in devices for word in ("--dev", device)]
        program = host.start([metaroce, "run", *options, "ib_write_bw", "--port", port], env)
        program.wait_for_port(port)
        return program

    return start


@pytest.fixture
def answers(metaroce):
    """How many of 20 echoes come back. It waits long only for those that are expected."""

    def ping(host, address, expected):
        argv = [metaroce, "ping", "--json", "-c", "20", "-i", "0.001", "-W", "20" if expected else "0.2"]
        (plane,) = json.loads(host.run([*argv, address], check=False).stdout)["planes"]
        return plane["received"] == (20 if expected else 0)

    return ping


@pytest.fixture
def figures(metaroce):
    return lambda host: json.loads(host.run([metaroce, "stat", "--json"]).stdout)["processes"]


def test_an_interface_that_was_not_chosen_gets_no_answer(fabric, idle, answers, figures):
    host, other = fabric.hosts
    ip(host, "address add 10.7.0.1/32 dev lo")
    ip(other, f"route add 10.7.0.1 via {host.address()}")
    idle(host, "lo")
    for address in host.address(), host.address(ipv6=True), "10.7.0.1":
        assert answers(other, address, expected=False)
    assert figures(host)[0]["link"]["rx_unchosen"] >= 60
    assert answers(host, "127.0.0.1", expected=True)


def test_data_on_an_interface_that_was_not_chosen_has_no_effect(make_fabric, start_pair, scratch):
    fabric = make_fabric(planes=2)
    host, other = fabric.hosts
    ip(other, f"route add {host.address(1)} via {host.address(0)}", "route del 10.1.0.0/16",
       f"route add {host.address(0)} dev eth0")
    argv = ["ib_write_bw", "-d", "metaroce_eth1", "--qp-timeout", "10"]
    process, client = start_pair(fabric, argv, env={"METAROCE_DEVICES": "eth1", "METAROCE_REPORT": "server"},
                                 client_env={"METAROCE_DEVICES": "eth0,eth1", "METAROCE_REPORT": ""})
    assert "Failed status 12" in client.wait(check=False).stdout + client.stderr  # IBV_WC_RETRY_EXC_ERR
    process.wait(check=False)
    server = json.loads((scratch / "server").read_text())
    assert server["link"]["rx_unchosen"] == server["link"]["rx_packets"] > 0
    assert server["counters"]["data_received"] == server["counters"]["acks_sent"] == 0


def test_processes_that_share_the_port_choose_for_themselves(make_fabric, idle, answers):
    host, other = make_fabric(planes=3).hosts
    for port, device in enumerate(["lo", "eth0", "lo", "eth1"], 18515):
        idle(host, device, port=port)
    for plane, expected in enumerate([True, True, False]):
        assert answers(other, host.address(plane), expected)


@pytest.mark.parametrize("gid", [0, 1], ids=["IPv4", "IPv6"])
def test_two_addresses_of_one_host_reach_each_other(make_fabric, metaroce, gid):
    host = make_fabric(planes=2).hosts[0]
    server = host.start([metaroce, "run", "--dev", "eth0", *WRITES, "-x", gid])
    server.wait_for_port(18515)
    host.run([metaroce, "run", "--dev", "eth1", *WRITES, "-x", gid, "localhost"])
    server.wait()


def test_a_plane_needs_no_device_and_may_come_late(make_fabric, start_pair):
    fabric = make_fabric(planes=2)
    host, other = fabric.hosts
    ip(host, "address flush dev eth1")
    env = {"METAROCE_PLANES": fabric.prefixes(), "METAROCE_DEVICES": "eth0"}
    _, client = start_pair(fabric, STREAM, env=env)
    await_traffic(client, other, "eth0")
    ip(host, f"address add {host.address(1)}/16 dev eth1")
    ip(host, "link set eth0 down")
    await_traffic(client, other, "eth1")


def test_the_data_path_does_not_wait_for_netlink_or_a_file(make_fabric, start_pair, request):
    """Every call that opens a file or a netlink socket is made to take ten minutes."""
    fabric = make_fabric(planes=2)
    host, other = fabric.hosts
    # A source port asks for its own name too, once, as it connects.
    server, client = start_pair(fabric, STREAM, env={"METAROCE_SOURCE_PORTS": "1"})
    await_traffic(client, other, "eth0")
    calls = "getsockname,openat"
    argv = ["strace", "-f", f"-etrace={calls}", f"-einject={calls}:delay_enter=600s", "-p", server.pid]
    tracer = host.start(argv, privileged=True)
    request.addfinalizer(tracer.kill)  # Until then the server cannot end.
    tracer.wait_until(lambda: re.search("attached|not permitted", tracer.stderr), "attaching")
    if "not permitted" in tracer.stderr:
        pytest.skip("needs ptrace")

    # From now on packets come by another interface than the one that has their address.
    ip(host, "address add 10.7.0.1/32 dev eth0")
    ip(other, f"route add {host.address(0)} via {host.address(1)}", "route del 10.0.0.0/16")
    tracer.wait_for_output("getsockname(")
    await_traffic(client, other, "eth1")
    stalled = re.findall(r"pid +(\d+)\] \w+\(", tracer.stderr)
    assert [Path(f"/proc/{thread}/comm").read_text() for thread in stalled] == ["metaroce-net\n"]


@pytest.mark.parametrize("gid", [0, 1], ids=["IPv4", "IPv6"])
def test_each_rail_sends_by_its_own_interface(make_fabric, run_pair, gid):
    fabric = make_fabric(planes=2, router=True)
    for host in fabric.hosts:
        for plane in range(2):
            ip(host, f"route del 10.{plane}.0.0/16", f"route del fd00:{plane}::/32",
               f"route add default via 10.{plane}.{host.index}.254 metric {plane + 1}",
               f"route add default via fd00:{plane}:{host.index}::254 metric {plane + 1}")
    argv = [*WRITES, "-b", "-d", "metaroce_eth1", "-x", gid]
    run_pair(fabric, argv, env={"METAROCE_DEVICES": "eth1"})
    for host in fabric.hosts:
        assert sent_by(host, "eth0") < 64 << 10 and sent_by(host, "eth1") > 100 * 65536


@pytest.mark.parametrize("name, device", [("enp1s0f0", "mroce_enp1s0f0"), ("enx00e04c680a1b", "mroce.{10}")])
def test_a_long_interface_name_gives_a_device_that_ucx_can_use(fabric, metaroce, run_pair, name, device):
    for host in fabric.hosts:
        host.node.batch("ip", ["link set eth0 down", f"link set eth0 name {name}", f"link set {name} up"])
    script = "cd /; ls /sys/class/infiniband; cat /sys/class/infiniband/*/ports/1/rate"
    listed, rate = fabric.hosts[0].run([metaroce, "run", "--", "sh", "-c", script]).stdout.splitlines()
    assert re.fullmatch(device, listed) and rate == "25 Gb/sec (1X EDR)"
    net = f"/sys/class/infiniband/{listed}/ports/1/net"
    assert fabric.hosts[1].run([metaroce, "run", "--", "ls", net]).stdout.split() == [name]
    run_pair(fabric, ["ucx_perftest", "-t", "tag_bw", "-n", "100"], port=13337)
    assert listed in fabric.hosts[0].run([metaroce, "doctor"], check=False).stdout
