"""Packets and capture files for the tests of `metaroce check --capture` and of the dissector."""

import socket
import struct
from dataclasses import replace

import dpkt

from metaroce.check.codec import encode, seal
from metaroce.check.packet import Ack, Data, Op

A, B = "10.0.0.1", "10.0.1.1"
A6, B6 = "fd00::1", "fd00::2"
MTU = 256
ETHERNET, RAW, COOKED, COOKED2 = 1, 101, 113, 276

# From the tests of Meta's libsoftmetaroce (Apache-2.0), where it is described as a captured packet.
REFERENCE_ACK = bytes.fromhex("d1000004000000a0000000a000000003000300000005000000000000693b77e546818868")


def data(fsn, **fields):
    """A packet from QP 1 to QP 2; unless `fields` say otherwise, a whole write of 4 bytes."""
    model = Data(opcode=Op.WRITE, source_qp=1, dest_qp=2, fsn=fsn, msn=fsn, length=4, payload=b"data")
    return replace(model, **{"timestamp": 1000 + fsn, **fields})


def piece(posn, size=MTU, **fields):
    """A packet of the write with MSN 0, which has 600 bytes."""
    return data(posn, **{"msn": 0, "posn": posn, "length": 600, "payload": bytes(size), **fields})


def ack(fsn, **fields):
    return replace(Ack(source_qp=2, dest_qp=1, cumulative=fsn, max_fsn=fsn, echo=1000 + fsn), **fields)


def wire(*packets):
    return b"".join(seal(encode(p)) for p in packets)


def ip(payload, ipv6=False, back=False, port=2766, checksum=0, **fields):
    """dpkt works out a checksum of 0."""
    udp = dpkt.udp.UDP(sport=50000, dport=port, ulen=8 + len(payload), sum=checksum, data=payload)
    family, ends = (socket.AF_INET6, [A6, B6]) if ipv6 else (socket.AF_INET, [A, B])
    source, destination = (socket.inet_pton(family, end) for end in (ends[::-1] if back else ends))
    if ipv6:
        return bytes(
            dpkt.ip6.IP6(src=source, dst=destination, nxt=17, hlim=64, plen=len(udp), data=udp, **fields)
        )
    return bytes(dpkt.ip.IP(src=source, dst=destination, p=17, data=udp, **fields))


def ethernet(packet, ethertype=None, vlans=0):
    ethertype = ethertype or (0x86DD if packet[0] >> 4 == 6 else 0x0800)
    tags = b"\x88\xa8\x00\x07" * (vlans > 1) + b"\x81\x00\x00\x05" * (vlans > 0)
    return (b"\x02" * 6 + b"\x04" * 6 + tags + struct.pack(">H", ethertype) + packet).ljust(60, b"\0")


def frames(*packets, **options):
    return [ethernet(ip(wire(p), back=p.source_qp == 2, **options)) for p in packets]


def save(path, contents, link=ETHERNET, pcapng=False):
    with open(path, "wb") as file:
        writer = (dpkt.pcapng.Writer if pcapng else dpkt.pcap.Writer)(file, snaplen=262144, linktype=link)
        for number, frame in enumerate(contents):
            writer.writepkt(frame, ts=1 + number / 1000)
    return str(path)
