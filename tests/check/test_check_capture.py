"""`metaroce check --capture` on the files that capture tools save."""

import json
import random
import struct
import subprocess

import pytest
import samples
from samples import ack, data, ethernet, frames, ip, piece, save, wire

from metaroce.check.cli import main
from metaroce.check.codec import encode, seal

GOOD = [data(0), ack(0), data(1), ack(1)]
BAD = data(2, una=3)


@pytest.fixture
def check(capsys):
    def run(path, *options):
        status = main(["--capture", str(path), "--json", *options])
        result = json.loads(capsys.readouterr().out)
        found = [(each["frame"], each["segment"], each["rule"]) for each in result["findings"]]
        return status, result["packets"], found, " ".join(result["incomplete"])

    return run


def kind(packet):
    return b"\x86\xdd" if packet[0] >> 4 == 6 else b"\x08\x00"


LINKS = {
    "ethernet": (samples.ETHERNET, ethernet),
    "vlan": (samples.ETHERNET, lambda p: ethernet(p, vlans=1)),
    "two vlans": (samples.ETHERNET, lambda p: ethernet(p, vlans=2)),
    "with fcs": (samples.ETHERNET, lambda p: ethernet(p) + b"\xde\xad\xbe\xef"),
    "cooked": (samples.COOKED, lambda p: bytes(14) + kind(p) + p),
    "cooked v2": (samples.COOKED2, lambda p: kind(p) + bytes(18) + p),
    "raw": (samples.RAW, bytes),
}


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("ipv6", [False, True])
@pytest.mark.parametrize("pcapng", [False, True])
def test_every_framing(check, tmp_path, link, ipv6, pcapng):
    link_type, wrap = LINKS[link]
    packets = [ip(b"not ours", ipv6, port=53)] + [ip(wire(p), ipv6, p.source_qp == 2) for p in [*GOOD, BAD]]
    path = save(tmp_path / "c", map(wrap, packets), link_type, pcapng)
    assert check(path) == (1, 5, [(6, None, "una")], "")


def test_text_names_the_packet_and_the_rule(tmp_path, capsys):
    assert main(["--capture", save(tmp_path / "c", frames(*GOOD))]) == 0
    assert capsys.readouterr().out == "4 packets in 4 frames; breaches of §9.2: 0\n"
    assert main(["--capture", save(tmp_path / "c", frames(*GOOD, BAD))]) == 1
    assert "frame 5: §4.9 una: " in (text := capsys.readouterr().out) and "fsn=2 una=3" in text


def test_without_ip(check, tmp_path):
    direct = ethernet(encode(data(0, opcode=0xC4, payload=b"a", pad=13)), 0x88B6)
    esun = ethernet(bytes(4) + wire(data(0, una=1, source_qp=5)), 0xFC0E)
    assert check(save(tmp_path / "c", [direct, esun])) == (1, 2, [(2, None, "una")], "")


def test_ipv6_extension_headers(check, tmp_path):
    packet = bytearray(ip(wire(BAD), ipv6=True))
    packet[6], packet[40:40] = 60, bytes([17, 0, 1, 4, 0, 0, 0, 0])
    assert check(save(tmp_path / "c", [packet], samples.RAW))[2] == [(1, None, "una")]


def test_batches(check, tmp_path):
    batch = wire(piece(0), piece(1, una=2), piece(2, 88))
    mixed = wire(data(0, dest_qp=7), data(0, dest_qp=8), data(0, dest_qp=9, version=1))
    first, second = (bytearray(wire(*(data(n, dest_qp=qp) for n in range(3)))) for qp in (5, 6))
    first[50] ^= 1
    second[len(second) // 3 + 50] ^= 1
    path = save(tmp_path / "c", [ethernet(ip(bytes(each))) for each in (batch, mixed, first, second)])
    assert check(path) == (1, 12, [(1, 2, "una"), (2, 3, "version"), (3, 1, "mcrc"), (4, 2, "mcrc")], "")


def test_udp_checksum(check, tmp_path):
    good = ip(wire(data(0)))
    pseudo = (sum(struct.unpack(">4H", good[12:20])) + 17 + len(good) - 20).to_bytes(2, "big")
    packets = [good[:26] + checksum + good[28:] for checksum in (good[26:28], b"\0\0", pseudo, b"\x12\x34")]
    assert check(save(tmp_path / "c", packets, samples.RAW))[2] == [(4, None, "udp-checksum")]


def test_short_snap_length(check, tmp_path):
    whole = save(tmp_path / "whole", frames(piece(0), ack(0), piece(1)))
    subprocess.run(["editcap", "-s", "96", whole, tmp_path / "c"], check=True)
    status, packets, found, incomplete = check(tmp_path / "c")
    assert (status, packets, found) == (2, 1, [])
    assert "2 frames, from frame 1 on, were cut by the snap length" in incomplete


@pytest.mark.parametrize("pcapng", [False, True])
def test_cut_file(check, tmp_path, pcapng):
    path = tmp_path / "c"
    save(path, frames(*GOOD), pcapng=pcapng)
    path.write_bytes(path.read_bytes()[:-10])
    assert check(path) == (2, 3, [], f"{path}: the file is cut short after frame 3")


def test_fragments(check, tmp_path):
    status, _, _, incomplete = check(save(tmp_path / "c", frames(data(0), mf=1)))
    assert status == 2 and "IP fragments" in incomplete


def test_nothing_to_judge_is_not_a_pass(check, tmp_path):
    other_port = save(tmp_path / "c", frames(*GOOD, port=4791))
    assert check(other_port, "--udp-port", "4791") == (0, 4, [], "")
    (tmp_path / "text").write_text("This is not a capture, but it is long enough for one.")
    wifi = save(tmp_path / "wifi", frames(*GOOD), link=105)
    for path, reason in [
        (other_port, "no MetaRoCE packet"),
        (tmp_path / "text", "unknown file format"),
        (tmp_path / "absent", "No such file"),
        (wifi, "link type 105"),
    ]:
        status, _, _, incomplete = check(path)
        assert status == 2 and reason in incomplete


def test_random_damage_is_only_ever_reported(check, tmp_path):
    """The mCRC is put right after the damage, so that it reaches the rules."""
    chance, contents = random.Random(1), []
    for _ in range(3000):
        body = bytearray(encode(chance.choice([*GOOD, piece(1), ack(0, status=0x41, payload=bytes(64))])))
        body[0] = chance.choice([body[0], chance.randrange(0xC0, 0xE0)])
        body[chance.randrange(len(body))] = chance.randrange(256)
        sealed = samples.seal(bytes(body[:chance.choice([None, chance.randrange(60)])]))
        frame = bytearray(ethernet(ip(sealed, chance.random() < 0.5, chance.random() < 0.5)))
        if chance.random() < 0.2:
            frame[chance.randrange(12, 60)] = chance.randrange(256)
            del frame[chance.randrange(1, 200):]
        contents.append(bytes(frame))
    status, packets, _, _ = check(save(tmp_path / "c", contents))
    assert status == 1 and packets > 2000


def psp(iv, header="fd010001 00020003", body=bytes(40)):
    return bytes.fromhex(f"{header} {iv:016x}") + body


@pytest.mark.parametrize("datagram, rules", [
    (psp(2) + psp(3) + psp(1), []),
    (psp(1, body=b"x" * 40), ["psp-iv"]),
    (psp(2, "fd010000 00020003"), ["psp-header"]),
    (psp(2, "fd010001 80000000"), ["psp-header"]),
    (psp(2, body=bytes(27)), ["psp-short"]),
    (seal(psp(2)), ["psp-mcrc"]),
])
def test_psp(check, tmp_path, datagram, rules):
    _, _, found, _ = check(save(tmp_path / "c", [ethernet(ip(each)) for each in (psp(1), datagram)]))
    assert [rule for _, _, rule in found] == rules
