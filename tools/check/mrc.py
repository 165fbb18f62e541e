"""MRC 1.0's packets, from the field tables of its specification. Section numbers here are MRC's."""

import ipaddress
import struct
import zlib
from enum import IntEnum

from .outcome import Failure

UDP_PORT = 4791
Fields = dict[str, int]


class Op(IntEnum):
    SEND_ONLY = 0xC4  # What RC has there, and MRC has not.
    FIRST, MIDDLE, LAST, LAST_IMM, ONLY, ONLY_IMM = range(0xC6, 0xCC)
    ACK, REQUEST, RESPONSE, SACK, NACK, PROBE = 0xD1, 0xD8, 0xD9, 0xDC, 0xDD, 0xDE


WRITES = tuple(op for op in Op if Op.FIRST <= op <= Op.ONLY_IMM)

# Each field is NAME:BITS, and one with no name is reserved.
BTH = "op:8 se:1 :1 pad:2 tver:4 pkey:16 variant:8 qp:24 ar:1 :1 rtx:1 tsh:1 :4 psn:24"
METH = "rqmsn:16 msn:16"
TSETH = "timestamp:16 tsr:1 :11 ftype:4"
RETH = "va:64 rkey:32 dmalen:32"
BODIES = {
    Op.SEND_ONLY: METH,
    Op.ACK: "syndrome:8 msn:24",
    Op.SACK: ":9 m:2 :3 pr:1 :1 ack_offset:16 entropy:32 spdcid:16 dpdcid:16 :8 cack:24 cc_type:4 :4 mpr:8 "
    "sack_offset:16 bitmap:64 timestamp:16 :1 ooo:15 restore:1 penalty:7 rcvd:24",
    Op.NACK: ":16 reason:8 vendor:8 entropy:32 spdcid:16 dpdcid:16 :8 nack_psn:24 cc_type:4 :12 timestamp:16",
    Op.PROBE: f":24 vendor:8 probe_id:16 :16 spdcid:16 dpdcid:16 {TSETH}",
    Op.REQUEST: f":14 operation:2 :8 vendor:8 ports:32 :32 {TSETH}",
    Op.RESPONSE: ":12 operation:2 :210 timestamp:16 :48",
}


def _layout(fields: Fields) -> str:
    op = Op(fields["op"])
    if op not in WRITES:
        return f"{BTH} {BODIES[op]}"
    immediate = "imm:32" if op in (Op.LAST_IMM, Op.ONLY_IMM) else ""
    return f"{BTH} {METH} {TSETH if fields.get('tsh') else ''} {RETH} {immediate}"


def _widths(layout: str) -> list[tuple[str, int]]:
    return [(name, int(bits)) for name, bits in (field.split(":") for field in layout.split())]


def encode(fields: Fields, payload: bytes = b"") -> bytes:
    """Without the iCRC. Fields that are not given are 0."""
    fields = {"pad": -len(payload) % 4, **fields}
    value = size = 0
    for name, bits in _widths(_layout(fields)):
        value, size = value << bits | fields.get(name, 0) % (1 << bits), size + bits
    return value.to_bytes(size // 8, "big") + payload + bytes(fields["pad"])


def _read(layout: str, packet: bytes) -> tuple[Fields, bytes]:
    widths = _widths(layout)
    left = sum(bits for _, bits in widths)
    if len(packet) < left // 8:
        raise Failure("a packet with all its headers", packet.hex())
    value, rest, fields = int.from_bytes(packet[:left // 8], "big"), packet[left // 8:], {}
    for name, bits in widths:
        left -= bits
        fields[name] = value >> left & (1 << bits) - 1
        if not name and fields.pop(name):
            raise Failure("zeros in every reserved field", packet[:64].hex())
    return fields, rest


def decode(packet: bytes) -> tuple[Fields, bytes]:
    """The fields and the payload of a packet without its iCRC."""
    bth, _ = _read(BTH, packet)
    if bth["op"] not in set(Op) - {Op.SEND_ONLY}:
        raise Failure("an opcode of table 6-2", hex(bth["op"]))
    fields, rest = _read(_layout(bth), packet)
    return fields, rest[:len(rest) - fields["pad"]]


def icrc(
    packet: bytes, source: tuple[str, int], destination: tuple[str, int], ip_id: int = 0, udp_length: int = 0
) -> bytes:
    """RoCEv2's. Each end is an address and a port. IPv4 packets are taken to have DF set. `udp_length` is
    for a UDP header that claims more than there is."""
    length = 8 + len(packet) + 4
    addresses = b"".join(ipaddress.ip_address(end[0]).packed for end in (source, destination))
    if len(addresses) == 8:
        ip = struct.pack("!BBHHHBBH", 0x45, 0xFF, 20 + length, ip_id, 0x4000, 0xFF, 17, 0xFFFF)
    else:
        ip = struct.pack("!IHBB", 0x6FFFFFFF, length, 17, 0xFF)
    udp = struct.pack("!HHHH", source[1], destination[1], udp_length or length, 0xFFFF)
    covered = b"\xff" * 8 + ip + addresses + udp + packet[:4] + b"\xff" + packet[5:]
    return zlib.crc32(covered).to_bytes(4, "little")
