"""`metaroce ping` and `metaroce doctor`."""

import json

import pytest


@pytest.fixture
def serve(metaroce):
    def start(host):
        server = host.start([metaroce, "ping", "--serve"])
        server.wait_for_output("Answering")
        return server

    return start


@pytest.fixture
def ping(metaroce):
    def run(host, *words, env=None):
        program = host.start([metaroce, "ping", "--json", "-c", "20", "-i", "0.001", *words], env)
        return program.wait(check=False).returncode, json.loads(program.stdout)["planes"]

    return run


@pytest.fixture
def faults(metaroce):
    """What the doctor finds, by subject."""

    def run(host, *words, env=None, level="fault"):
        program = host.start([metaroce, "doctor", "--json", *words], env).wait(check=False)
        findings = json.loads(program.stdout)["findings"]
        assert program.returncode == any(finding["level"] == "fault" for finding in findings)
        return {f["subject"]: f"{f['text']}: {f['cure']}" for f in findings if f["level"] == level}

    return run


def planes_of(fabric):
    return {"METAROCE_PLANES": fabric.prefixes()}


@pytest.mark.slow
def test_ping_tries_each_plane(make_fabric, serve, ping):
    fabric = make_fabric(planes=3, router=True)
    serve(fabric.hosts[0])
    fabric.plane(1).kill()
    status, planes = ping(fabric.hosts[1], "h0", "-W", "2", env=planes_of(fabric))
    assert status == 1
    assert [(plane["remote"], plane["received"]) for plane in planes] == [
        ("10.0.0.1", 20), ("10.1.0.1", 0), ("10.2.0.1", 20)
    ]
    assert 0 < planes[0]["rtt_ns"]["min"] <= planes[0]["rtt_ns"]["median"] <= planes[0]["rtt_ns"]["max"]


def test_any_program_answers_also_after_others_were_killed(fabric, serve, ping, metaroce):
    host = fabric.hosts[0]
    others = [serve(host) for _ in range(3)]
    program = host.start([metaroce, "run", "--", "ib_write_bw"])
    program.wait_for_port(18515)
    for other in others:
        other.kill()
    status, (plane,) = ping(fabric.hosts[1], host.address(ipv6=True), "--mtu", "8192", "-W", "30")
    assert (status, plane["received"]) == (0, 20)


def test_ping_says_what_is_wrong(fabric, metaroce):
    for words, status, text in [
        (["h0", "-c", "1", "-W", "0.1"], 1, "ping --serve"),
        (["192.0.2.1"], 1, "there is no route to 192.0.2.1"),
        (["fe80::1"], 1, "fe80::1%eth0"),
        (["h0", "-i", "nan"], 2, "--interval must be"),
        ([], 2, "name a host"),
    ]:
        program = fabric.hosts[1].start([metaroce, "ping", *words]).wait(check=False)
        assert program.returncode == status and text in program.stdout + program.stderr


def test_a_sound_fabric_has_no_fault(fabric, serve, faults):
    serve(fabric.hosts[0])
    sound = faults(fabric.hosts[1], "h0", level="ok")
    assert "metaroce_eth0" in sound["libibverbs"] and "4096 gets through" in sound["10.0.1.1 -> 10.0.0.1"]
    assert faults(fabric.hosts[1]) == {}


@pytest.mark.slow
def test_a_lossy_plane_and_a_wrong_mtu_are_told_apart(make_fabric, serve, faults):
    fabric = make_fabric(planes=3, router=True)
    serve(fabric.hosts[0])
    fabric.plane(1).set(loss=0.05)
    for port in fabric.plane(2).ports:
        port.node.configure("ip", "link", "set", port.name, "mtu", "1500")
    found = faults(fabric.hosts[1], "h0", env=planes_of(fabric))
    assert found.keys() == {"10.1.1.1 -> 10.1.0.1", "10.2.1.1 -> 10.2.0.1"}
    assert "lossy" in found["10.1.1.1 -> 10.1.0.1"]
    assert "wrong MTU" in found["10.2.1.1 -> 10.2.0.1"] and "more than 1024" in found["10.2.1.1 -> 10.2.0.1"]


def test_faults_of_the_host(make_fabric, faults):
    fabric = make_fabric(planes=2)
    host = fabric.hosts[0]
    host.run(["ip", "link", "set", "eth1", "mtu", "1500"], privileged=True)
    host.run(["ethtool", "-K", "eth0", "tx-udp-segmentation", "off"], privileged=True)
    env = {"METAROCE_PLANES": fabric.prefixes() + ",10.9.0.0/16"}
    found = faults(host, env=env)
    assert "ip link set eth1 mtu 9000" in found["plane 10.1.0.0/16"]
    assert "no working interface" in found["plane 10.9.0.0/16"]
    assert "ethtool -K eth0 tx-udp-segmentation on" in faults(host, level="warning")["eth0"]
    assert "beta cannot be" in faults(host, env={"METAROCE_BETA": "7"})["settings"]

    hold = "from socket import *; s = socket(type=SOCK_DGRAM); s.bind(('', 2766)); print('bound'); input()"
    host.start(["/usr/bin/python3", "-uc", hold]).wait_for_output("bound")
    assert "held by another program" in faults(host)["port"]
