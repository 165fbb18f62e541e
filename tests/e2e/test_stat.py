"""`metaroce stat`, and the settings `report`, `capture` and `log`."""

import json
import os
import re
import signal
import subprocess

import dpkt
import pytest

from metaroce.lab.namespaces import switch_user

STREAM = ["ib_write_bw", "-u", "17", "-D", "600", "-s", "65536", "-t", "16", "-F"]
COUNT, SIZE = 50, 65536
TRANSFER = ["ib_write_bw", "-u", "20", "-n", str(COUNT), "-s", str(SIZE), "-t", "16", "-F"]

# Two QPs of one process. One sends to the other, which never posts a receive.
STARVED = """
import sys
import pyverbs.enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

context = Context(name="metaroce_eth0")
pd, cq = PD(context), CQ(context, 8)
mr = MR(pd, 64, e.IBV_ACCESS_LOCAL_WRITE)
qps = [QP(pd, QPInitAttr(qp_type=e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap())) for _ in range(2)]
for qp, peer in zip(qps, reversed(qps)):
    attr = QPAttr(path_mtu=e.IBV_MTU_1024)
    attr.dest_qp_num = peer.qp_num
    attr.rnr_retry, attr.retry_cnt, attr.timeout, attr.min_rnr_timer = 7, 7, 20, 18
    attr.ah_attr = AHAttr(is_global=1, gr=GlobalRoute(dgid=context.query_gid(1, 0)))
    qp.to_rts(attr)
qps[0].post_send(SendWR(num_sge=1, sg=[SGE(mr.buf, 64, mr.lkey)]))
print("posted", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def stat(metaroce):
    return lambda host, *options: host.run([metaroce, "stat", *options]).stdout


@pytest.fixture
def stat_until(stat):
    def wait(host, program, condition):
        seen = []

        def holds():
            seen[:] = [json.loads(stat(host, "--json"))]
            return seen[0]["processes"] and condition(seen[0]["processes"][0])

        program.wait_until(holds, "the awaited figures")
        return seen[0]

    return wait


@pytest.fixture
def starved(fabric, metaroce):
    program = fabric.hosts[0].start([metaroce, "run", "--", "/usr/bin/python3", "-c", STARVED])
    program.wait_for_output("posted")
    return program


def test_figures_add_up_and_single_out_a_lossy_plane(make_fabric, start_pair, stat, stat_until, metaroce):
    fabric = make_fabric(planes=2, rate_mbps=200)
    fabric.plane(1).set(loss=0.2)
    host = fabric.hosts[1]
    _, client = start_pair(fabric, STREAM, env={"METAROCE_PLANES": fabric.prefixes()})
    figures = stat_until(host, client, lambda p: p["qps"] and p["counters"]["resent_by_sack"] > 200)

    (process,) = figures["processes"]
    (qp,) = process["qps"]
    assert (process["program"], qp["type"], qp["state"], qp["mtu"]) == ("ib_write_bw", "RC", "RTS", 4096)
    assert qp["rtt_ns"] > 0 and qp["window"] > 0
    for ways in qp["planes"], qp["flows"]:
        assert sum(way["counters"]["sent"] for way in ways) == process["counters"]["data_sent"]
    clean, lossy = (plane["counters"]["lost"] / plane["counters"]["sent"] for plane in qp["planes"])
    assert lossy > clean
    assert any("plane 10.1.1.1 -> 10.1.0.1" in finding["text"] for finding in figures["findings"])

    view = stat(host, "--flows", "-i", "0.2")
    assert all(word in view for word in ["ib_write_bw", "SEND Gb/s", "10.1.0.1", "QWND", "FWND"])

    text = stat(host, "--prometheus", "--flows")
    samples = [line for line in text.splitlines() if not line.startswith("#")]
    sample = re.compile(r'metaroce_\w+\{\w+="[^"]*"(,\w+="[^"]*")*\} [-+.e\d]+')
    assert all(map(sample.fullmatch, samples))
    assert len({line.split()[0] for line in samples}) == len(samples)
    assert re.search(r'^metaroce_plane_lost_total\{.*remote="10.1.0.1"\} [1-9]', text, re.M)

    port = "/sys/class/infiniband/metaroce_eth0/ports/1"
    files = [f"{port}/counters/port_xmit_data", f"{port}/hw_counters/resent"]
    words, resent = map(int, host.run([metaroce, "run", "--", "cat", *files]).stdout.split())
    assert words * 4 >= process["counters"]["bytes_sent"] and resent >= process["counters"]["resent"]


def test_a_receiver_without_buffers_is_named(fabric, starved, stat, stat_until, metaroce):
    host = fabric.hosts[0]
    stat_until(host, starved, lambda process: process["counters"]["brnr_bits_received"] > 1)
    starved.wait_until(lambda: "no receive buffer posted" in stat(host, "-i", "0.2"), "the finding")
    doctor = host.start([metaroce, "doctor"]).wait(check=False)
    assert doctor.returncode == 1 and "must post receives" in doctor.stdout


@pytest.mark.slow
def test_a_stopped_process_is_named(fabric, starved, stat):
    host = fabric.hosts[0]
    (process,) = json.loads(stat(host, "--json"))["processes"]
    os.kill(process["pid"], signal.SIGSTOP)
    starved.wait_until(lambda: json.loads(stat(host, "--json"))["silent"] == [process["pid"]], "silence")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_another_user_sees_nothing(fabric, starved, metaroce):
    host = fabric.hosts[0]
    other = switch_user(12345)
    figures = json.loads(host.run([*other, metaroce, "stat", "--json"], privileged=True).stdout)
    assert figures["processes"] == []
    knock = (
        "import re, socket\n"
        "name = re.search('@(metaroce/report/.*)', open('/proc/net/unix').read())[1]\n"
        "reader = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)\n"
        "reader.connect('\\0' + name)\n"
        "try:\n"
        "    reader.send(b'r')\n"
        "    assert not reader.recv(1)\n"
        "except ConnectionError:\n"
        "    pass\n"
    )
    host.run([*other, "/usr/bin/python3", "-c", knock], privileged=True)


def test_processes_may_share_a_report_and_a_log(fabric, run_pair, scratch, stat):
    for name in "report", "log":
        (scratch / name).write_text("left by an earlier run\n")
        (scratch / name).chmod(0o666)
    run_pair(fabric, TRANSFER, env={"METAROCE_REPORT": "report", "METAROCE_LOG": "log"})

    reports = [json.loads(line) for line in (scratch / "report").read_text().splitlines()]
    receiver, sender = sorted(reports, key=lambda report: report["counters"]["bytes_sent"])
    assert sender["counters"]["bytes_sent"] == receiver["counters"]["bytes_received"] == COUNT * SIZE
    assert sender["link"]["tx_packets"] >= COUNT * SIZE // 4096
    assert sender["qps"][0]["peer"] == receiver["qps"][0]["number"]
    assert stat(fabric.hosts[0], "report").count("ib_write_bw") >= 2

    log = (scratch / "log").read_text()
    assert "earlier run" not in log
    assert re.search(rf"Z metaroce\[{sender['pid']}\]: QP {sender['qps'][0]['number']:#x}: RTR -> RTS", log)


@pytest.mark.slow
def test_the_log_follows_a_plane_and_a_failure(make_fabric, start_pair):
    fabric = make_fabric(planes=2, rate_mbps=100)
    env = {"METAROCE_PLANES": fabric.prefixes(), "METAROCE_LOG": "stderr"}
    server, client = start_pair(fabric, STREAM, env=env)
    client.wait_for_output("RTR -> RTS")
    fabric.plane(1).down()
    client.wait_for_output("eth1 is down")
    client.wait_for_output("10.1.1.1 -> 10.1.0.1 is out of use")
    fabric.plane(1).heal()
    client.wait_for_output("10.1.1.1 -> 10.1.0.1 is in use")
    server.kill()
    client.wait(check=False)
    assert "retry" in client.stderr and "RTS -> ERR" in client.stderr


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_capture_holds_what_the_peer_saw(fabric, run_pair, scratch, ipv6):
    gid = ["-x", "1", "--ipv6"] if ipv6 else []
    run_pair(fabric, TRANSFER + gid, env={"METAROCE_CAPTURE": "%p.pcapng"})
    captures = []
    for path in scratch.glob("*.pcapng"):
        with path.open("rb") as file:
            frames = [dpkt.ethernet.Ethernet(frame).data for _, frame in dpkt.pcapng.Reader(file)]
        assert {(ip.v, ip.data.dport) for ip in frames} == {(6 if ipv6 else 4, 2766)}
        captures.append({(ip.src, ip.dst, ip.data.sport, ip.data.data) for ip in frames})
    assert len(captures) == 2
    writes = [packet for *_, packet in captures[0] & captures[1] if packet[0] == 0xC6]
    flows_and_fsns = {(packet[2:4], packet[12:14]) for packet in writes}
    assert len(flows_and_fsns) == COUNT * SIZE // 4096

    faulty = "_ws.expert.severity == error || !(udp.checksum.status == 1)"
    fields = ["-oip.check_checksum:TRUE", "-oudp.check_checksum:TRUE", "-Y", faulty]
    assert subprocess.run(["tshark", "-r", path, *fields], capture_output=True, check=True).stdout == b""


@pytest.mark.parametrize("setting", ["capture", "log", "report"])
def test_a_file_that_cannot_be_written(fabric, run_pair, metaroce, setting):
    variable = f"METAROCE_{setting.upper()}"
    program = fabric.hosts[0].start([metaroce, "run", "--", "ibv_devinfo"], {variable: "/no/such/file"})
    program.wait(check=False)
    assert f"cannot write /no/such/file, which the setting `{setting}` names" in program.stderr
    run_pair(fabric, TRANSFER, env={variable: "/dev/full"})


@pytest.mark.parametrize(
    "text, words",
    [(None, "cannot read"), ("", "is empty"), ('{"pid": 1, "p', "not whole JSON"), ("{}", "not found")],
)
def test_a_bad_report_gets_one_line(metaroce, tmp_path, text, words):
    if text is not None:
        (tmp_path / "report").write_text(text)
    result = subprocess.run([metaroce, "stat", tmp_path / "report"], capture_output=True, text=True)
    assert result.returncode == 1 and words in result.stderr and result.stderr.count("\n") == 1
