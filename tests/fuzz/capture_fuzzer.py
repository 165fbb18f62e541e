"""`metaroce check --capture` only ever reports what is wrong with a file. capture_fuzzer.cpp calls `run`."""

import io
import json
import os
import struct

import samples
from samples import ack, data, piece

from metaroce.check.capture.audit import audit
from metaroce.check.codec import encode, seal
from metaroce.check.rules.referee import Referee

FILE = os.memfd_create("capture")
PACKETS = [
    encode(packet)
    for number in range(3)
    for packet in (data(number), piece(number), ack(number), ack(number, status=0x41, payload=bytes(64)))
]
LINKS = [samples.ETHERNET, samples.RAW, samples.COOKED, samples.COOKED2, 0]
# By IPv6 and by direction. A UDP length of 0 takes in the whole frame.
HEADERS = {
    (ipv6, back): samples.ip(b"", ipv6, back)[:-4] + bytes(4)
    for ipv6 in (False, True)
    for back in (False, True)
}


def byte(source):
    return sum(source.read(1))


def garble(source, content):
    content = bytearray(content)
    for _ in range(byte(source) % 4):
        place = byte(source) % len(content)
        content[place] = (content[place] + byte(source)) % 256
    return bytes(content)


def record(source, link):
    """The mCRC is put right after the damage, so that the damage reaches the rules."""
    ways, model = byte(source), byte(source) % len(PACKETS)
    packets = [seal(garble(source, PACKETS[model])) for _ in range(2 if ways & 1 else 1)]
    frame = HEADERS[bool(ways & 2), model % 4 >= 2] + b"".join(packets)
    if link == samples.ETHERNET:
        frame = samples.ethernet(frame, vlans=ways >> 2 & 1)
    if ways & 8:
        frame = garble(source, frame)
    saved = frame[:byte(source)] if ways >> 4 == 15 else frame
    return struct.pack("<4I", 1, source.tell(), len(saved), len(frame if ways & 4 else saved)) + saved


def capture(given):
    source = io.BytesIO(given)
    way = byte(source)
    if way >= 240:
        return source.read()
    link = LINKS[way % len(LINKS)]
    content = struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 262144, link)
    while source.tell() < len(given):
        content += record(source, link)
    return garble(io.BytesIO(given[::-1]), content) if way >= 200 else content


def run(given):
    os.ftruncate(FILE, 0)
    os.pwrite(FILE, capture(given), 0)
    result = audit(f"/proc/self/fd/{FILE}", 2766, Referee())
    assert result.packets or result.exit_status == 2, "a file without packets has passed"
    json.dumps([str(result), result.as_json()])
