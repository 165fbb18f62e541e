"""Stock programs with a key file."""

import json
import re
import struct
import subprocess
import time
from pathlib import Path

import dpkt
import pytest

WRITES = ["ib_write_bw", "-F", "-n", "200"]
PINGPONG = ["ibv_rc_pingpong", "-g", "0", "-c", "-n", "50"]
# Scapy opens what we sealed, and seals the same bytes again.
SCAPY = """
import json, sys
from scapy.contrib.psp import PSP
for wire, key in json.load(sys.stdin):
    packet = PSP(bytes.fromhex(wire))
    packet.decrypt(bytes.fromhex(key))
    print(bytes(packet.data).hex())
    packet.encrypt(bytes.fromhex(key))
    assert bytes(packet).hex() == wire
"""


@pytest.fixture
def keygen(metaroce, as_user, scratch):
    def make(name="cluster.key"):
        subprocess.run([*as_user, metaroce, "keygen", scratch / name], check=True, capture_output=True)
        return {"METAROCE_KEY_FILE": str(scratch / name)}

    return make


def datagrams(capture):
    with open(capture, "rb") as file:
        return [bytes(dpkt.ethernet.Ethernet(frame).data.data.data) for _, frame in dpkt.pcapng.Reader(file)]


def counters(scratch):
    return [json.loads(report.read_text())["counters"] for report in scratch.glob("*.json")]


@pytest.mark.parametrize("options, argv", [
    ({}, PINGPONG),
    ({"hosts": 1}, PINGPONG),
    ({}, [*PINGPONG, "-g", "1"]),
    ({}, ["ibv_ud_pingpong", "-g", "0", "-c", "-n", "50"]),
    ({"planes": 2, "loss": 0.05}, ["ib_read_bw", "-F", "-n", "200", "-q", "4"]),
])
def test_every_packet_is_encrypted(make_fabric, metaroce, run_pair, keygen, scratch, options, argv):
    fabric = make_fabric(**options)
    env = keygen() | {"METAROCE_CAPTURE": "wire.pcapng", "METAROCE_PLANES": fabric.prefixes()}
    run_pair(fabric, argv, env=env)
    packets = datagrams(scratch / "wire.pcapng")
    assert sum(packet[0] == 253 for packet in packets) > 100
    assert all(packet[0] == 253 or packet[28:32] == b"PSPk" for packet in packets)
    subprocess.run([metaroce, "check", "--capture", scratch / "wire.pcapng"], check=True)


def test_rdma_cm_finds_a_listener_among_several_processes(fabric, metaroce, keygen, wait_for_rping):
    env, (server, client) = keygen(), fabric.hosts
    server.start([metaroce, "ping", "--serve"], env).wait_for_output("Answering")
    rping = [metaroce, "run", "--", "rping", "-v", "-V", "-C", "10", "-a", server.address()]
    assert client.start([*rping, "-c"], env).wait(check=False).returncode != 0
    listener = server.start([metaroce, "run", "--", "stdbuf", "-oL", *rping[3:], "-s", "-d"], env)
    listener.wait_for_output("rdma_listen")
    time.sleep(0.3)
    wait_for_rping(client.start([*rping, "-c"], env), 10)


@pytest.mark.parametrize("link_mtu, path_mtu", [(4227, 2048), (4228, 4096)])
def test_the_active_mtu_allows_for_psp(make_fabric, metaroce, run_pair, keygen, link_mtu, path_mtu):
    fabric, env = make_fabric(mtu=link_mtu), keygen()
    shown = fabric.hosts[0].start([metaroce, "run", "--", "ibv_devinfo"], env).wait().stdout
    assert re.search(rf"active_mtu:\s+{path_mtu} ", shown)
    run_pair(fabric, [*PINGPONG, "-g", "1", "-m", str(path_mtu), "-s", "20000"], env=env)


@pytest.mark.parametrize("theirs, ours, reason", [
    ("other.key", "cluster.key", "wrong key"),
    (None, "cluster.key", "the peer has no key"),
    ("cluster.key", None, "this end has none"),
])
def test_a_mismatch_moves_no_data_and_is_named(fabric, metaroce, start_pair, keygen, theirs, ours, reason):
    theirs, ours = (keygen(name) if name else {"METAROCE_KEY_FILE": ""} for name in (theirs, ours))
    logging = ours | {"METAROCE_LOG": "stderr"}
    _, client = start_pair(fabric, [*WRITES, "-u", "12"], env=theirs, client_env=logging)
    fabric.hosts[0].start([metaroce, "ping", "--serve"], theirs).wait_for_output("Answering")
    assert client.wait(check=False).returncode != 0
    assert reason in client.stderr
    ping = fabric.hosts[1].start([metaroce, "ping", "-c", "2", "-W", "0.2", "h0"], ours).wait(check=False)
    assert ping.returncode == 1 and reason in ping.stdout


@pytest.mark.slow
def test_doctor_passes_with_one_key_and_names_a_wrong_one(fabric, metaroce, keygen):
    env = keygen()
    fabric.hosts[0].start([metaroce, "ping", "--serve"], env).wait_for_output("Answering")
    assert "4096 gets through" in fabric.hosts[1].start([metaroce, "doctor", "h0"], env).wait().stdout
    assert "wrong key" in fabric.hosts[1].run([metaroce, "doctor", "h0"], keygen("other"), check=False).stdout


@pytest.mark.slow
def test_keys_change_under_a_running_job(fabric, start_pair, keygen, scratch):
    env = keygen("a") | {"METAROCE_KEY_LIFETIME": "1s", "METAROCE_REPORT": "%p.json"}
    env["METAROCE_LOG"] = "stderr"
    (scratch / "b").hardlink_to(scratch / "a")
    keygen("next a")
    (scratch / "next b").hardlink_to(scratch / "next a")
    secrets = [(scratch / name).read_text().split()[2][16:80] for name in ("a", "next a")]
    server, client = start_pair(fabric, ["ib_send_bw", "-F", "-D", "7"], env=env,
                                client_env={"METAROCE_KEY_FILE": "b"})
    for name, process in (("a", server), ("b", client)):
        time.sleep(2)
        (scratch / f"next {name}").replace(scratch / name)
        process.wait_until(lambda: "has left the key file" in process.stderr, "reading the new file")
    logs = client.wait().stderr + server.wait().stderr
    assert all(each["handshakes"] >= 3 for each in counters(scratch))
    assert not any(secret in logs for secret in secrets)


@pytest.mark.parametrize("setting, value", [("LINK", "esun"), ("LINK", "dpdk"), ("BACKENDS", "verbs")])
def test_what_cannot_protect_is_refused(fabric, metaroce, keygen, setting, value):
    env = keygen() | {f"METAROCE_{setting}": value}
    process = fabric.hosts[0].start([metaroce, "run", "--", "ibv_devinfo"], env).wait(check=False)
    assert process.returncode != 0 and "cannot encrypt" in process.stderr


def test_gnutls_is_loaded_only_with_a_key_and_then_no_memory_is_dumped(fabric, metaroce, keygen):
    for env in ({}, keygen()):
        process = fabric.hosts[0].start([metaroce, "run", "--", *WRITES], env)
        process.wait_for_port(18515)
        proc = Path(f"/proc/{process.pid}")
        maps, dumped = (proc / "maps").read_text(), (proc / "coredump_filter").read_text()
        assert ("libgnutls" in maps) == (int(dumped, 16) == 0) == bool(env)
        process.kill()


@pytest.mark.conda
def test_scapy_agrees_with_our_packets(fabric, run_pair, keygen, conda, scratch):
    env = keygen() | {"METAROCE_CAPTURE": "wire.pcapng", "METAROCE_KEY_LOG": "keys.txt"}
    run_pair(fabric, PINGPONG, env=env)
    keys = dict(line.split() for line in (scratch / "keys.txt").read_text().splitlines())
    packets = datagrams(scratch / "wire.pcapng")
    sealed = [(each.hex(), keys[each[4:8].hex()]) for each in packets if each[0] == 253]
    python = conda("scapy>=2.7", "cryptography") / "bin/python"
    opened = subprocess.run([python, "-c", SCAPY], input=json.dumps(sealed), text=True, check=True,
                            stdout=subprocess.PIPE).stdout.split()
    assert len(opened) == len(sealed) > 100
    for (wire, _), packet in zip(sealed, opened):
        opcode, _, _, slot = struct.unpack_from("BB3sB", bytes.fromhex(packet))
        assert opcode >= 0xC0 and slot == bytes.fromhex(wire)[5]
