"""Stock programs over each link, which a setting chooses."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from metaroce.lab.namespaces import switch_user

DISSECTOR = Path(__file__).resolve().parents[2] / "tools/wireshark/metaroce.lua"
NOBODY, PERFTEST_PORT = 65534, 18515
LINKS = pytest.mark.parametrize("link", ["ethernet", "esun", "dpdk"])
WITHOUT_IP = pytest.mark.parametrize("link", ["ethernet", "esun"])
MODULE = "lib/metaroce/libmetaroce-dpdk.so"
PINGPONG = ["ibv_rc_pingpong", "-g", "0", "-c", "-n", "100"]
WRITES = ["ib_write_bw", "-n", "100"]


def granting(link):
    """Leaves root with what the link needs. Anybody else has every capability, but only within the lab."""
    needed = "+net_raw,+net_admin" if link == "dpdk" else "+net_raw"
    return [*switch_user(NOBODY), f"--inh-caps={needed}", f"--ambient-caps={needed}"] * (os.geteuid() == 0)


@pytest.fixture(autouse=True)
def skip_without_dpdk(request, build):
    if "dpdk" in request.node.name and not (build / MODULE).exists():
        pytest.skip("the DPDK link is not built: install libdpdk-dev")


@pytest.fixture
def start(metaroce):
    """Starts a subcommand. Keywords are settings."""

    def start(host, *argv, **settings):
        # A loaded machine can stall a process for longer than these programs' own limit.
        env = {f"METAROCE_{key.upper()}": value for key, value in {"qp_timeout": "20s", **settings}.items()}
        return host.start([*granting(settings.get("link")), metaroce, *argv], env, privileged=True)

    return start


@pytest.fixture
def pair(start, scratch):
    """Runs a server on the first host and a client on the last, and returns the reports of both."""

    def run(fabric, argv, meet_on=0, server=None, client=None, **settings):
        first, last = fabric.hosts[0], fabric.hosts[-1]
        reports = [scratch / "server.json", scratch / "client.json"]
        for report in reports:
            report.unlink(missing_ok=True)
        near = start(first, "run", "--", *argv, report=reports[0], **settings | (server or {}))
        near.wait_for_port(PERFTEST_PORT)
        argv = [*argv, first.address(meet_on)]
        far = start(last, "run", "--", *argv, report=reports[1], **settings | (client or {}))
        try:
            far.wait()
        finally:
            print(near.stdout, near.stderr)  # Shown if the test fails.
        for side in near.wait(), far:
            assert "invalid data" not in side.stdout and "EAL" not in side.stdout + side.stderr
        assert re.search(r"100 iters in|^ *\d+ +\d+00 +\d+\.\d+", far.stdout, re.MULTILINE)
        return [json.loads(report.read_text()) for report in reports]

    return run


def set_macs(fabric):
    """Host N's GID on plane P becomes fe80::P:ff:fe00:N."""
    for host in fabric.hosts:
        changes = [f"link set eth{p} address 02:0{p}:00:00:00:0{host.index}" for p in range(fabric.planes)]
        host.node.batch("ip", changes)


def sent_by(host, interface):
    (shown,) = json.loads(host.node.configure("ip", "-json", "-stats", "link", "show", interface))
    return shown["stats64"]["tx"]["bytes"]


def dissect(capture, *fields):
    command = ["tshark", "-n", "-X", f"lua_script:{DISSECTOR}", "-r", capture, "-Ymetaroce", "-Tfields"]
    text = subprocess.check_output([*command, *(f"-e{field}" for field in fields)], text=True, timeout=120)
    return {tuple(line.split("\t")) for line in text.splitlines()}


@LINKS
def test_stock_programs(fabric, pair, link):
    for argv in WRITES, ["ib_read_bw", "-n", "100"], PINGPONG, ["ibv_ud_pingpong", *PINGPONG[1:]]:
        for report in pair(fabric, argv, link=link):
            assert report["link"]["rx_packets"] > 0 and report["link"]["rx_bad_frames"] == 0


@LINKS
def test_faults_are_repaired(make_fabric, pair, link):
    faults = {f"inject_{fault}": 0.02 for fault in ("loss", "reorder", "duplicate", "corrupt")}
    server, _ = pair(make_fabric(mtu=1500), [*PINGPONG, "-s", "20001"], link=link, **faults)
    assert server["counters"]["resent"] > 0


@LINKS
def test_a_program_reaches_itself(fabric, start, build, link):
    done = start(fabric.hosts[0], "run", "--", build / "tests/bin/dlopen-client", link=link).wait()
    assert done.stdout == "over MetaRoCE\n"


@LINKS
def test_a_missing_capability_is_named(fabric, metaroce, link):
    for command in ["run", "--", "ibv_devinfo"], ["doctor"]:
        done = fabric.hosts[0].run([metaroce, *command], {"METAROCE_LINK": link}, check=False)
        assert done.returncode != 0 and "CAP_NET_RAW" in done.stdout + done.stderr


@LINKS
def test_the_dissector_decodes_what_is_on_the_cable(fabric, start, pair, scratch, link):
    wanted = "udp port 2766 or ether proto 0x88b6 or ether proto 0xfc0e"
    script = f"exec dumpcap -q -i eth0 -c 100 -f '{wanted}' -w - > cable"
    tap = fabric.hosts[0].start(["sh", "-c", script], privileged=True)
    tap.wait_for_output("File:")
    pair(fabric, [*PINGPONG, "-s", "1"], link=link, server={"capture": scratch / "own"})
    tap.wait()

    fields = ["opcode", "payload_length", "mcrc.status", "esun.cos"]
    send, ack = {
        "ethernet": [("0x88b6", "60", "196", "1", "", ""), ("0x88b6", "60", "209", "", "", "")],
        "esun": [("0xfc0e", "62", "196", "1", "1", "3"), ("0xfc0e", "62", "209", "", "1", "5")],
        "dpdk": [("0x0800", "82", "196", "1", "1", ""), ("0x0800", "78", "209", "", "1", "")],
    }[link]
    for capture in "cable", "own":
        seen = dissect(scratch / capture, "eth.type", "frame.len", *(f"metaroce.{each}" for each in fields))
        assert {send, ack} <= seen and {row[0] for row in seen} == {send[0]}


@WITHOUT_IP
def test_frames_need_no_address_and_use_every_plane(make_fabric, pair, link):
    fabric = make_fabric(planes=3)
    set_macs(fabric)
    for host in fabric.hosts:
        host.node.batch("ip", ["address flush dev eth1", "address flush dev eth2"])
    planes = "fe80::1:ff:fe00:0/104,fe80::2:ff:fe00:0/104"
    pair(fabric, WRITES, link=link, devices="eth1", planes=planes)
    assert all(sent_by(fabric.hosts[1], name) > 100_000 for name in ("eth1", "eth2"))


@WITHOUT_IP
def test_processes_of_one_host_share_it_with_an_echo_server(make_fabric, start, pair, link):
    fabric = make_fabric()
    set_macs(fabric)
    near, far = fabric.hosts
    start(near, "ping", "--serve", link=link).wait_for_output("Answering")
    pair(fabric, PINGPONG, link=link, threads=2)
    done = start(far, "ping", "--json", "-c3", "-W60", "-m8192", "fe80::ff:fe00:0%eth0", link=link).wait()
    assert "fe80::ff:fe00:1" in done.stdout
    refused = start(far, "ping", near.address(), link=link).wait(check=False)
    assert "name a GID" in refused.stderr
    pair(make_fabric(hosts=1), PINGPONG, link=link)


def test_rdma_cm_without_ip(fabric, start, wait_for_rping):
    if not fabric.ipv6:
        pytest.skip("librdmacm needs the kernel to have IPv6")
    set_macs(fabric)
    for host in fabric.hosts:
        gid = f"fe80::ff:fe00:{host.index}"
        host.node.batch("ip", ["address flush dev eth0", f"address add {gid}/64 dev eth0"])
    near, far = fabric.hosts
    rping = ["run", "--", "rping", "-V", "-v", "-C", "10", "-a", "fe80::ff:fe00:0%eth0"]
    server = start(near, *rping, "-s", link="esun")
    server.wait_until(lambda: "cm/listening" in near.run(["cat", "/proc/net/unix"]).stdout, "listening")
    wait_for_rping(start(far, *rping, "-c", link="esun"), pings=10)


def take_from_the_kernel(host, fabric):
    """As if eth0 were bound to DPDK: its addresses and routes move to `nic`, an empty bridge."""
    host.node.configure("ethtool", "-K", "eth0", "gro", "off")
    commands = ["address flush dev eth0", "link set eth0 arp off", "link add nic mtu 9000 up type bridge"]
    for ipv6 in [False, True][: 1 + fabric.ipv6]:
        address = host.address(0, ipv6)
        commands.append(f"address add {address}/{48 if ipv6 else 24} dev nic")
        commands.append(f"route replace {fabric.prefixes(ipv6).split(',')[0]} via {address[:-1]}254 dev nic")
    host.node.batch("ip", commands)


def gids(fabric):
    """The indexes of a host's IPv4 and IPv6 addresses."""
    return range(1 + fabric.ipv6)


@pytest.mark.slow
def test_dpdk_finds_a_router_and_exchanges_marks_with_a_peer_on_udp(make_fabric, pair):
    fabric = make_fabric(planes=2, router=True)
    take_from_the_kernel(fabric.hosts[0], fabric)
    fabric.plane(0).set(rate_mbps=20, ecn_ms=0.1, queue_ms=100)
    device = "net_af_packet0,iface=eth0,framesz=8192,blocksz=8192,framecnt=256"
    dpdk = {"link": "dpdk", "devices": "nic", "dpdk_ports": f"nic={device}"}
    for gid in gids(fabric):
        argv = [*WRITES, "-b", "-s", "16384", "-x", gid]
        for report in pair(fabric, argv, meet_on=1, server=dpdk, devices="eth0"):
            assert report["counters"]["ce_received"] > 0


def test_dpdk_leaves_checksums_to_a_device_that_makes_them(make_fabric, pair):
    """The tap driver has the offloads, and the peer's kernel drops what has a wrong checksum."""
    if not os.access("/dev/net/tun", os.W_OK):
        pytest.skip("needs /dev/net/tun")
    fabric = make_fabric(planes=2, router=True)
    host = fabric.hosts[0]
    take_from_the_kernel(host, fabric)
    host.node.batch("ip", ["tuntap add tap0 mode tap multi_queue", "link set tap0 mtu 9000 arp off up"])
    for near, far in ("eth0", "tap0"), ("tap0", "eth0"):
        redirect = f"protocol all u32 match u32 0 0 action mirred egress redirect dev {far}"
        host.node.batch("tc", [f"qdisc add dev {near} ingress", f"filter add dev {near} ingress {redirect}"])
    dpdk = {"link": "dpdk", "devices": "nic", "dpdk_ports": "nic=net_tap0,iface=tap0"}
    for gid in gids(fabric):
        pair(fabric, [*PINGPONG, "-g", gid, "-s", "9999"], meet_on=1, server=dpdk, devices="eth0")


@pytest.mark.parametrize("settings, words", [
    ({"dpdk_ports": "eth9=net_null0"}, "cannot have 'eth9=net_null0'"),
    ({"dpdk_ports": "eth0=net_nonsense0"}, "net_nonsense0"),
    ({"dpdk_ports": "lo=net_null0"}, "eth0 has no DPDK port"),
    ({"dpdk_options": "--nonsense"}, "DPDK cannot start"),
    ({}, "ethtool -K eth0 gro off"),
], ids=["interface", "device", "no port", "option", "gro"])
def test_dpdk_says_what_is_wrong(fabric, start, settings, words):
    host = fabric.hosts[0]
    host.node.configure("ethtool", "-K", "eth0", "gro", "off" if settings else "on")
    done = start(host, "run", "--", "ibv_devinfo", link="dpdk", **settings).wait(check=False)
    assert done.returncode > 0 and words in done.stderr


def test_only_its_link_needs_dpdk(fabric, build, scratch):
    copy = scratch / "without"
    for part in "bin", "lib":
        shutil.copytree(build / part, copy / part, symlinks=True, ignore=shutil.ignore_patterns("*dpdk*"))
    command = [copy / "bin/metaroce", "run", "--", "ibv_devinfo"]
    loaded = fabric.hosts[0].run(command, {"LD_DEBUG": "files"}).stderr
    assert "libmetaroce" in loaded and "librte_" not in loaded and "dpdk" not in loaded
    refused = fabric.hosts[0].run(command, {"METAROCE_LINK": "dpdk"}, check=False)
    assert "install metaroce-dpdk" in refused.stderr


@pytest.mark.parametrize("hosts, same_host", [(1, "memory"), (1, "link"), (2, "memory")])
def test_only_processes_of_one_host_talk_through_memory(make_fabric, run_pair, scratch, hosts, same_host):
    env = {"METAROCE_SAME_HOST": same_host, "METAROCE_REPORT": str(scratch / "%p.json")}
    run_pair(make_fabric(hosts=hosts), ["ib_write_bw", "-F", "-n", "2000"], env=env)
    links = [json.loads(report.read_text())["link"] for report in scratch.glob("*.json")]
    sender = max(links, key=lambda link: link["tx_bytes"])
    share = sender["tx_by_memory"] / sender["tx_packets"]
    assert share > 0.9 if (hosts, same_host) == (1, "memory") else share == 0
