"""The lab does to packets what it says, judged with plain UDP."""

import json
import os
import sys
from pathlib import Path

import pytest

from metaroce import Error
from metaroce.lab import Failed

PROBE = [sys.executable, "-c", (Path(__file__).parent.parent / "support" / "udp_probe.py").read_text()]
families = pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])


@pytest.fixture
def echoing(make_fabric):
    def make(**arguments):
        fabric = make_fabric(**arguments)
        fabric.hosts[0].start([*PROBE, "echo"]).wait_for_output("ready")
        return fabric

    return make


def probe(fabric, count=1, size=8, ports=1, patience=30, plane=0, ipv6=False):
    address = fabric.hosts[0].address(plane, ipv6)
    return json.loads(fabric.hosts[-1].run([*PROBE, "send", address, count, size, ports, patience]).stdout)


def answers(fabric, **arguments):
    return len(probe(fabric, **arguments)["order"])


@families
@pytest.mark.parametrize("shape", [{}, {"router": True}, {"hosts": 4}, {"paths": 2}, {"planes": 2}], ids=str)
def test_hosts_reach_each_other(echoing, shape, ipv6):
    fabric = echoing(**shape)
    for plane in range(fabric.planes):
        assert answers(fabric, size=8900, plane=plane, ipv6=ipv6) == 1
        assert fabric.towards(fabric.hosts[0], plane).bytes() > 8900


def test_a_host_has_its_own_name_and_interfaces_and_an_ordinary_user(make_fabric):
    host = make_fabric(planes=2, mtu=1500).hosts[1]
    assert host.run(["uname", "-n"]).stdout == "h1\n"
    assert host.run(["getent", "hosts", "h0"]).stdout.split() == ["10.0.0.1", "h0"]
    assert host.run(["ip", "-oneline", "link"]).stdout.count("mtu 1500") == 2
    assert host.run(["id", "-u"]).stdout != "0\n"
    assert "CapEff:\t0000000000000000" in host.run(["cat", "/proc/self/status"]).stdout
    assert host.run(["id", "-u"], privileged=True).stdout == "0\n"


def test_loss_drops_its_share_each_way(echoing):
    fabric = echoing(router=True)
    assert answers(fabric) == 1
    fabric.plane().set(loss=0.3)
    assert 50 < answers(fabric, count=200, patience=2) < 150  # 98, give or take 7.
    fabric.plane().set(loss=0)
    assert answers(fabric, count=100) == 100


@pytest.mark.parametrize("relayed", [{}, {"delay_ms": 1}], ids=["kernel", "relay"])
def test_a_rate_holds_packets_back(echoing, relayed):
    fabric = echoing(rate_mbps=4, queue_ms=2000, **relayed)
    assert answers(fabric) == 1
    result = probe(fabric, count=60, size=8000, ports=6)
    assert len(result["order"]) == 60
    assert result["seconds"] > (60 * 8000 - 256 * 1024) * 8 / 4e6


def test_delay_comes_and_goes_while_running(echoing):
    fabric = echoing(router=True)
    assert answers(fabric) == 1
    fabric.plane().set(delay_ms=200)
    result = probe(fabric, count=10, size=8900)
    assert sorted(result["order"]) == list(range(10)) and result["seconds"] > 0.4
    fabric.plane().set(delay_ms=100_000)
    assert answers(fabric, patience=0.2) == 0
    fabric.plane().set(delay_ms=0)
    assert answers(fabric) == 1


def test_reordering_loses_nothing(echoing):
    fabric = echoing(reorder=0.3, reorder_ms=200)
    assert answers(fabric) == 1
    order = probe(fabric, count=100)["order"]
    assert order != sorted(order) == list(range(100))


@families
def test_only_a_queue_marks_packets(echoing, ipv6):
    fabric = echoing(rate_mbps=1, queue_ms=5000, ecn_ms=1)
    assert probe(fabric, ipv6=ipv6)["marked"] == 0
    result = probe(fabric, count=40, size=8000, ports=4, ipv6=ipv6)
    assert len(result["order"]) == 40 and result["marked"] > 0


@families
def test_source_ports_spread_over_every_path(echoing, ipv6):
    fabric = echoing(paths=4)
    assert answers(fabric, count=100, size=8000, ports=100, ipv6=ipv6) == 100
    assert all(fabric.path(path).bytes() > 8000 for path in range(4))


@families
@pytest.mark.parametrize("fault", ["kill", "down"])
def test_a_plane_fails_alone_and_heals(echoing, fault, ipv6):
    fabric = echoing(planes=2, router=True)
    assert answers(fabric, plane=1, ipv6=ipv6) == 1
    getattr(fabric.plane(1), fault)()
    assert answers(fabric, plane=1, ipv6=ipv6, patience=0.2) == 0
    assert answers(fabric, plane=0, ipv6=ipv6) == 1
    link = fabric.hosts[0].run(["ip", "link", "show", "eth1"]).stdout
    assert ("LOWER_UP" in link) == (fault == "kill")
    fabric.plane(1).heal()
    assert any(answers(fabric, plane=1, ipv6=ipv6, patience=0.5) for _ in range(60))


@pytest.mark.parametrize("arguments, words", [
    ({"hosts": 0}, "hosts must be"),
    ({"mtu": 10}, "mtu must be"),
    ({"loss": 2}, "at most 1"),
    ({"delay_ms": float("nan")}, "delay_ms must be"),
    ({"ecn_ms": 1}, "needs a rate"),
    ({"paths": 2, "planes": 2}, "one plane"),
])
def test_an_impossible_fabric_is_refused(make_fabric, arguments, words):
    with pytest.raises(Error, match=words):
        make_fabric(**arguments)


def test_a_direct_link_refuses_faults(fabric):
    with pytest.raises(Error, match="ask for a router"):
        fabric.plane().kill()


def test_a_failure_shows_the_output(fabric):
    with pytest.raises(Failed, match="status 3\nwhy"):
        fabric.hosts[0].run(["sh", "-c", "echo why >&2; exit 3"])
    with pytest.raises(Failed, match="did not end"):
        fabric.hosts[0].run(["sleep", "600"], timeout=0.1)


def test_closing_ends_even_a_daemon(fabric):
    pid = int(fabric.hosts[0].run(["sh", "-c", "setsid sleep 600 & echo $!"]).stdout)
    assert os.path.exists(f"/proc/{pid}/ns/net")
    fabric.close()
    assert not os.path.exists(f"/proc/{pid}/ns/net")
