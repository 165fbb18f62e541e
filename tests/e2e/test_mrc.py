"""Stock programs with METAROCE_TRANSPORT=mrc."""

import contextlib
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from metaroce.check import mrc

MRC = {"METAROCE_TRANSPORT": "mrc", "METAROCE_REPORT": "reports/%p.json"}
PATIENT = ["--qp-timeout", "20"]
IPV6 = ["--gid-index", "1"]
DISSECTOR = Path(__file__).resolve().parents[2] / "tools/wireshark/mrc.lua"

pytestmark = pytest.mark.usefixtures("reports")

# Prints the first frames on an interface for UDP port 4791 that have one of the opcodes.
SNIFF = """
import socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
tap.bind((sys.argv[1], 3))
print("ready", flush=True)
count, *opcodes = map(int, sys.argv[2:])
while count:
    frame = tap.recv(10000)
    datagram = frame[54 if frame[14] >> 4 == 6 else 34:]
    if datagram[2:4] == b"\\x12\\xb7" and datagram[8] in opcodes:
        print(frame.hex())
        count -= 1
"""


@contextlib.contextmanager
def sniffing(port, count, opcodes):
    """Gives a list, which holds the frames after the block."""
    argv = [*port.node.enter, sys.executable, "-c", SNIFF, port.name, *(f"{n:d}" for n in (count, *opcodes))]
    with subprocess.Popen(["timeout", "60", *argv], stdout=subprocess.PIPE, text=True) as sniffer:
        sniffer.stdout.readline()
        yield (frames := [])
        frames += [bytes.fromhex(line) for line in sniffer.stdout]
    assert len(frames) == count


@pytest.fixture
def run_privileged(metaroce):
    def run(fabric, argv, env):
        command = [metaroce, "run", "--", *argv, *PATIENT]
        server = fabric.hosts[0].start(command, MRC | env, privileged=True)
        server.wait_for_port(18515)
        fabric.hosts[1].run([*command, fabric.hosts[0].address()], MRC | env, privileged=True)
        server.wait()

    return run


@pytest.mark.parametrize("command, by_mrc", [
    pytest.param("ib_write_bw -a -n 5", True, marks=pytest.mark.slow),
    ("ib_write_bw -b -q 4 -n 200 --gid-index 1", True),
    ("ib_write_lat -n 200", True),
    ("ib_send_bw -n 200", False),
    ("ib_read_bw -n 200", False),
    ("ib_atomic_bw -n 200", False),
])
def test_writes_go_by_mrc_and_the_other_verbs_beside_it(fabric, run_pair, reports, command, by_mrc):
    _, client = run_pair(fabric, [*command.split(), *PATIENT], env=MRC)
    assert re.search(r"^ *\d+ +\d+ +\d+\.\d+", client.stdout, re.MULTILINE)
    assert reports.total("data_received") >= 200
    assert (reports.total("mrc_data_received") >= 200) == by_mrc
    assert reports.total("drop_bad_icrc") == 0


@pytest.mark.slow
@pytest.mark.parametrize("strict", ["false", "true"])
@pytest.mark.parametrize("ipv6", [False, True])
def test_the_icrc_is_right_for_the_headers_that_the_kernel_wrote(make_fabric, run_pair, ipv6, strict):
    fabric = make_fabric(router=True)
    with sniffing(fabric.plane().ports[1], 300, mrc.Op) as frames:
        gid = IPV6 if ipv6 else []
        env = MRC | {"METAROCE_MRC_STRICT": strict}
        run_pair(fabric, ["ib_write_bw", "-n", 100, "-m", 256, *gid, *PATIENT], env=env)
    ids, ports = set(), set()
    for frame in frames:
        assert frame[14] >> 4 == (6 if ipv6 else 4)
        datagram = frame[54 if ipv6 else 34:]
        source, destination, _, checksum = struct.unpack_from("!HHHH", datagram)
        ip_id = 0 if ipv6 else int.from_bytes(frame[18:20], "big")
        addresses = (frame[22:38], frame[38:54]) if ipv6 else (frame[26:30], frame[30:34])
        assert datagram[-4:] == mrc.icrc(datagram[8:-4], *zip(addresses, (source, destination)), ip_id)
        assert mrc.decode(datagram[8:-4]) and (checksum == 0) == (strict == "true")
        ids.add(ip_id)
        ports.add(source)
    assert len(ports) >= 16
    assert (len(ids) > 1) == (not ipv6 and strict == "false")


def test_one_qp_uses_every_path_and_leaves_a_dead_one(make_fabric, start_pair):
    fabric = make_fabric(paths=4, rate_mbps=100)
    paths = [fabric.path(path) for path in range(4)]
    _, client = start_pair(fabric, ["ib_write_bw", "-D", 3600, "-t", 16, *PATIENT], env=MRC)
    for _ in range(2):
        enough = {path: path.bytes() + (2 << 20) for path in paths}
        client.wait_until(lambda: all(path.bytes() > enough[path] for path in paths), "using each path")
        paths.pop().kill()


@pytest.mark.slow
@pytest.mark.parametrize("gid", [[], IPV6], ids=["IPv4", "IPv6"])
def test_a_trimmed_packet_is_resent_at_once_and_retires_no_path(make_fabric, run_privileged, reports, gid):
    fabric = make_fabric(rate_mbps=200, trim_ms=0.2, queue_ms=50)
    with sniffing(fabric.plane().ports[0], 10, [mrc.Op.NACK]) as nacks:
        # A long timer, so that only a NACK can bring a resend.
        run_privileged(fabric, ["ib_write_bw", "-n", 100, *gid], {"METAROCE_RTO_MIN": "200ms"})
    for frame in nacks:
        datagram = frame[54 if gid else 34:]
        source, destination, length, checksum = struct.unpack_from("!HHHH", datagram)
        # UDP's header, the BTH, the METH, the RETH, the payload and the iCRC of the packet that was trimmed.
        assert (len(datagram), length, checksum) == (44, 8 + 12 + 4 + 16 + 4096 + 4, 0)
        addresses = (frame[22:38], frame[38:54]) if gid else (frame[26:30], frame[30:34])
        ends = zip(addresses, (source, destination))
        assert datagram[-4:] == mrc.icrc(datagram[8:-4], *ends, udp_length=length)
    assert reports.total("mrc_trimmed") >= reports.total("mrc_nacks_received") >= 10
    assert reports.total("mrc_entropies_retired") == 0


@pytest.mark.slow
def test_without_privilege_nothing_is_trimmable(make_fabric, run_pair, reports):
    fabric = make_fabric(rate_mbps=200, trim_ms=0.2, queue_ms=50)
    run_pair(fabric, ["ib_write_bw", "-n", 50, *PATIENT], env=MRC | {"METAROCE_RTO_MIN": "200ms"})
    assert reports.total("mrc_data_received") == 800 and reports.total("resent") == 0


@pytest.mark.slow
def test_srv6_keeps_to_the_paths_of_its_file(make_fabric, run_privileged, reports, scratch):
    """Plain routes stand for the segments, so the packets arrive with their outer header."""
    fabric = make_fabric(paths=4)
    lines = ["\ufeff# Two of the four paths."]
    for host in fabric.hosts:
        near, far = (fabric.path(0).ports[side].node for side in (host.index, 1 - host.index))
        for path in 1, 3:
            container = f"fc00:0:{path}:f00{host.index}::"
            host.node.batch("ip", [f"address add {container}/128 dev lo"])
            near.batch("ip", [f"route add {container} via {host.address(ipv6=True)}"])
            far.batch("ip", [f"route add {container} via fd00:255:{path}::{1 + host.index}"])
            lines.append(f"{host.address(ipv6=True)} {container}")
        host.node.batch("ip", [f"route add fc00::/32 via fd00:0:{host.index}::254"])
    (scratch / "paths").write_text("\r\n".join(lines), "utf-8")
    run_privileged(fabric, ["ib_write_bw", "-n", 100, *IPV6], {"METAROCE_MRC_PATHS": "paths"})
    assert [fabric.path(path).bytes() > 500_000 for path in range(4)] == [False, True, False, True]
    assert reports.total("mrc_data_received") == 1600


@pytest.mark.parametrize("env, complaint", [
    ({"METAROCE_KEY_FILE": "keys"}, "cannot encrypt"),
    ({"METAROCE_LINK": "ethernet"}, 'needs link = "udp"'),
    ({"METAROCE_DATA_DSCP": "44"}, "takes DSCP 44 for that of trimmed packets"),
    ({"METAROCE_MRC_PORT": "5000"}, "MRC needs UDP port 5000, which Soft-RoCE"),
    ({"METAROCE_MRC_PATHS": "missing"}, "cannot read mrc_paths"),
    ({"METAROCE_MRC_PATHS": "bad"}, "bad:2: the destination must be an IPv6"),
    ({"METAROCE_MRC_PATHS": "good"}, "SRv6 needs CAP_NET_RAW"),
])
def test_what_cannot_work_is_refused_with_its_reason(fabric, metaroce, scratch, env, complaint):
    host = fabric.hosts[0]
    (scratch / "good").write_text("fd00::/16 fc00:0:1::\n")
    (scratch / "bad").write_text("\n10.0.0.1 fc00:0:1::\n")
    holder = "import socket; s = socket.socket(type=2); s.bind(('', 5000)); print('bound'); input()"
    host.start([sys.executable, "-c", holder]).wait_for_output("bound")
    run = host.run([metaroce, "run", "--", "ibv_devinfo"], MRC | env, check=False)
    assert run.returncode != 0 and complaint in run.stderr, run.stderr


def test_strict_mrc_refuses_a_send_at_once_and_says_why(fabric, start_pair):
    env = MRC | {"METAROCE_MRC_STRICT": "true", "METAROCE_LOG": "stderr"}
    _, client = start_pair(fabric, ["ib_send_bw"], env=env)
    assert client.wait(check=False).returncode != 0 and "MRC has only Writes" in client.stderr


def test_mrc_at_only_one_end_fails_at_once_and_says_why(fabric, start_pair):
    # Its retries would take hours.
    argv = ["ib_write_bw", "--qp-timeout", 31]
    _, client = start_pair(fabric, argv, client_env=MRC | {"METAROCE_DEBUG": "true"})
    assert client.wait(check=False).returncode != 0 and "set it at both ends" in client.stderr


@pytest.mark.slow
def test_a_capture_is_dissected(fabric, run_pair, scratch):
    env = MRC | {"METAROCE_CAPTURE": "job.pcapng", "METAROCE_INJECT_REORDER": "0.3"}
    run_pair(fabric, ["ib_write_bw", "-n", 20, "-s", 10001, *PATIENT], env=env)

    def tshark(capture, *options):
        command = ["tshark", "-n", "-X", f"lua_script:{DISSECTOR}", "-r", capture, *options]
        result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
        assert "Lua" not in result.stderr + result.stdout
        return result.stdout

    fields = ["-emrc.opcode", "-emrc.length", "-emrc.payload_length", "-emrc.syndrome"]
    text = tshark(scratch / "job.pcapng", "-Ymrc", "-Tfields", *fields)
    rows = {tuple(row.split()) for row in text.splitlines()}
    assert rows - {("222",)} == {
        ("198", "10001", "4096"), ("199", "10001", "4096"), ("200", "10001", "1809"), ("209", "31"), ("220",)
    }
    for size in 56, 70:
        subprocess.run(["editcap", "-s", str(size), scratch / "job.pcapng", scratch / "cut"], check=True)
        assert "Cut by the snap length" in tshark(scratch / "cut")
