"""The Wireshark dissector, through tshark."""

import random
import subprocess
from pathlib import Path

import pytest
from samples import REFERENCE_ACK, ack, data, ethernet, frames, ip, piece, save, wire

from metaroce.check.codec import encode, seal
from metaroce.check.hello import Hello
from metaroce.check.packet import HELLO_REPLY, Ack, Cancel, Control, Op, Status, vector

DISSECTOR = Path(__file__).resolve().parents[2] / "tools" / "wireshark" / "metaroce.lua"
DATAGRAM = bytes.fromhex("80010000 00000009 c000 0003") + b"abc\0"


def damaged(datagram, offset):
    return datagram[:offset] + bytes([datagram[offset] ^ 1]) + datagram[offset + 1:]


# Each is a packet, a datagram or a frame, and what its fields must read.
SAMPLES = {
    "write": (
        data(
            7, flow=9, una=5, tag=3, r=True, posn=2, csn=4, rate=8, address=0x1122334455667788, rkey=10, pad=4
        ),
        "opcode=198 version=0 flow=9 dest_qp=0x00000002 source_qp=0x00000001 fsn=7 una=5 tag=3 ack_request=1 "
        "retransmission=1 timeout=0 pad=4 posn=2 csn=4 msn=7 desired_rate=8 timestamp=1007 rkey=0x0000000a "
        "address=0x1122334455667788 length=4 payload=64617461 payload_length=4 mcrc.status=1",
    ),
    "write with immediate": (
        data(0, opcode=Op.WRITE_IMM_LAST, word=5),
        "immediate=0x00000005 payload=64617461",
    ),
    "send with immediate": (
        data(0, opcode=Op.SEND_IMM, word=5),
        "immediate=0x00000005 rkey= payload_length=4",
    ),
    "send with invalidate": (data(0, opcode=Op.SEND_INVALIDATE, word=5), "invalidate=0x00000005"),
    "read with immediate": (
        data(0, opcode=Op.READ_IMM, word=5, payload=b""),
        "length=4 immediate=0x00000005",
    ),
    "atomic": (
        data(0, opcode=Op.COMPARE_SWAP, operand=1 << 60, compare=6, payload=b""),
        f"atomic.operand={1 << 60} atomic.compare=6",
    ),
    "atomic ack": (data(0, opcode=Op.ATOMIC_RESPONSE, operand=5, payload=b""), "atomic.original=5"),
    "reference ack": (
        ethernet(ip(REFERENCE_ACK)),
        "flow=4 ack.cumulative=3 ack.max=3 ack.cdmsn=5 ack.timestamp=1765504997 "
        "mcrc=0x68888146 mcrc.status=1",
    ),
    "sack": (
        ack(
            65533,
            status=Status.SACK,
            max_fsn=3,
            ce=2,
            ports=5,
            rate=400,
            payload=vector(65533, [65535, 0, 3])[:4],
        ),
        "ack.ce=2 ports=0x00000005 rate=400 ack.sacked=65535,0,3 ack.missing=65534,1,2",
    ),
    "brnr": (
        ack(0, status=Status.BRNR | 10, max_fsn=2, payload=vector(0, [2]) + vector(0, [1, 40])),
        "ack.backoff=5120 ack.sacked=2 ack.refused=1,40 ack.missing=",
    ),
    "nak": (ack(4, status=Status.ACCESS_ERROR, payload=vector(4, [6])), "ack.status=98 ack.sacked="),
    "cancel": (Cancel(flows=8, tag=1, posted_csn=77, rate=10), "flows=8 tag=1 cancel.posted_csn=77 rate=10"),
    "echo": (
        Control(type=1, id=6, timestamp=7, tag=2, error=3, flows=64, payload=b"ping"),
        "control.type=1 control.id=6 control.timestamp=7 tag=2 echo.error=3 flows=64 payload=70696e67",
    ),
    "hello": (
        Control(payload=bytes(Hello(nonce=5, life=2, mtu=4096, flags=0xD000))),
        "control.type=0 hello.nonce=0x0000000000000005 hello.life=2 hello.mtu=4096 hello.ready=1 "
        "hello.orders=1 hello.send_last=0 hello.all_planes=1 payload_length=0",
    ),
    "hello reply": (
        Control(type=HELLO_REPLY, payload=bytes(Hello(nonce=0, echo=6, flags=0))),
        "control.type=32770 hello.echo=0x0000000000000006 hello.ready=0 echo.error=",
    ),
    "long message": (data(0, posn=0x30002), "posn_high=3 posn=2"),
    "psp": (
        ethernet(ip(b"".join(bytes.fromhex(f"fd010001 00020003 {iv:016x}") + bytes(60) for iv in (7, 8)))),
        "psp.next_header=253,253 psp.spi=0x00020003,0x00020003 psp.iv=0x0000000000000007,0x0000000000000008",
    ),
    "arrival time": (Ack(arrival=0x50006), "ack.arrival_high=5 ack.arrival=6"),
    "reliable control": (
        data(3, opcode=Op.RELIABLE_CONTROL, payload=b"\0\x09" + bytes(6)),
        "fsn=3 control.type=9",
    ),
    "datagram": (
        Control(type=0x8000, payload=DATAGRAM),
        "datagram.qkey=0x80010000 immediate=0x00000009 datagram.has_immediate=1 payload=616263",
    ),
    "ipv6": (ethernet(ip(wire(data(4)), ipv6=True), vlans=1), "fsn=4 mcrc.status=1"),
    "batch": (
        ethernet(ip(damaged(wire(piece(0), piece(1), piece(2, 88)), 400))),
        "posn=0,1,2 payload_length=256,256,88 mcrc.status=1,0,1",
    ),
    "bad mcrc": (ethernet(ip(damaged(wire(data(4)), 50))), "fsn=4 mcrc.status=0 mcrc.bad=1"),
    "short": (ethernet(ip(seal(encode(data(4))[:36]))), "fsn=4 short=1"),
    "unknown": (data(4, opcode=0xC5), "opcode=197 fsn= unknown=1"),
    "ethernet": (ethernet(encode(data(4, opcode=Op.SEND, pad=10)), 0x88B6), "fsn=4 payload_length=4 mcrc="),
    "esun": (
        ethernet(bytes.fromhex("b7123498") + wire(data(4)), 0xFC0E),
        "esun.revision=2 esun.label_valid=1 esun.cos=5 esun.ecn=3 esun.label=4660 esun.ttl=9 "
        "esun.user=2 fsn=4 mcrc.status=1",
    ),
}


def tshark(path, *options):
    command = ["tshark", "-n", "-X", f"lua_script:{DISSECTOR}", "-r", path, *options]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert "Lua" not in result.stderr + result.stdout
    return result.stdout


def expectations(name):
    return dict(word.split("=") for word in SAMPLES[name][1].split())


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    contents = [each if isinstance(each, bytes) else frames(each)[0] for each, _ in SAMPLES.values()]
    return save(tmp_path_factory.mktemp("dissector") / "c", contents)


@pytest.fixture(scope="module")
def dissected(capture):
    fields = sorted({field for name in SAMPLES for field in expectations(name)})
    rows = tshark(capture, "-T", "fields", *(f"-emetaroce.{field}" for field in fields)).splitlines()
    return {name: dict(zip(fields, row.split("\t"))) for name, row in zip(SAMPLES, rows, strict=True)}


@pytest.mark.parametrize("name", SAMPLES)
def test_fields(dissected, name):
    expected = expectations(name)
    assert {field: dissected[name][field] for field in expected} == expected


def test_a_filter_finds_a_missing_fsn_and_the_vector_is_spelt_out(capture):
    text = tshark(capture, "-Y", "metaroce.ack.missing == 65534", "-P", "-O", "metaroce")
    assert text.count("Base header") == 1
    assert "sacked=65535-0,3 missing=65534,1-2" in text and "Missing: 65534, 1-2" in text


def test_the_summary_shows_a_hello_and_a_long_posn(capture):
    text = tshark(capture)
    assert all(each in text for each in ("hello life=2 mtu=4096", "Hello reply", "posn=196610"))


def test_preferences(tmp_path):
    path = save(tmp_path / "c", frames(data(4), port=4000))
    options = "-ometaroce.udp_port:4000", "-ometaroce.verify:FALSE"
    assert tshark(path, *options, "-Tfields", "-emetaroce.fsn", "-emetaroce.mcrc.status").split() == [
        "4",
        "2",
    ]


def test_cut_and_damaged_packets_raise_no_lua_error(tmp_path):
    chance, contents = random.Random(1), []
    bodies = [encode(each) for each, _ in SAMPLES.values() if not isinstance(each, bytes)]
    for body in bodies:
        contents += [ip(seal(body[:size])) for size in range(0, len(body), 3)] + [
            ip(body[: chance.randrange(5)])
        ]
        contents += [ip(seal(bytes([opcode]) + body[1:])) for opcode in chance.sample(range(0xC0, 0xE0), 8)]
    contents = [ethernet(each) for each in contents] + [
        ethernet(b"\0", 0xFC0E)[:size] for size in range(14, 24)
    ]
    whole = save(tmp_path / "whole", contents)
    subprocess.run(["editcap", "-s", "78", whole, tmp_path / "cut"], check=True)
    subprocess.run(["mergecap", "-a", "-w", tmp_path / "both", whole, tmp_path / "cut"], check=True)
    text = tshark(tmp_path / "both", "-V")
    assert "Too short" in text and "Cut by the snap length" in text
