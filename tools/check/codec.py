"""Packets to bytes and back (§8), and the mCRC (§4.1)."""

import zlib
from struct import Struct
from struct import error as StructError

from .packet import (ATOMICS, ECHO, ECHO_RESPONSE, WITH_METH, WITH_RETH, WITH_WORD, Ack, Cancel, Control,
                     Data, Op, Packet)

BASE = Struct(">BBHII")
METH = Struct(">HHBBHHHII")
RETH = Struct(">QII")
WORD = Struct(">I")
ATOMIC = Struct(">QIQQ")
ORIGINAL = Struct(">Q")
ACK = Struct(">BBHHBBHHHHI")
CANCEL = Struct(">BBHHH")
CONTROL = Struct(">HHI")
PING = Struct(">BBHHH")

CRC_BYTES = 4
CRC_RESIDUE = 0x2144DF1C


class Malformed(Exception):
    """Too short for its own headers and padding."""


def seal(body: bytes) -> bytes:
    """Appends the mCRC, which like Ethernet's goes least significant byte first."""
    return body + zlib.crc32(body).to_bytes(CRC_BYTES, "little")


def is_sealed(wire: bytes) -> bool:
    return zlib.crc32(wire) == CRC_RESIDUE


def encode(p: Packet) -> bytes:
    """Everything but the mCRC."""
    ones = 0xFFFF if p.reserved else 0
    posn_high = p.posn >> 16 if isinstance(p, Data) else 0
    out = BASE.pack(p.opcode, ones & 0xFF | posn_high, p.version << 12 | p.flow, p.dest_qp, p.source_qp)
    if isinstance(p, Data):
        return out + _data_headers(p) + p.payload + bytes(p.pad)
    if isinstance(p, Ack):
        out += ACK.pack(ones & 0xF0 | p.ce, p.tag, p.cumulative, p.max_fsn, p.status,
                        ones & 0xFF | p.arrival >> 16, p.cdmsn, p.ports, ones | p.arrival & 0xFFFF, p.rate,
                        p.echo)
    elif isinstance(p, Cancel):
        out += CANCEL.pack(p.flows, p.tag, p.posted_csn, ones, p.rate)
    elif isinstance(p, Control):
        out += CONTROL.pack(p.type, p.id, p.timestamp)
        if p.type in (ECHO, ECHO_RESPONSE):
            out += PING.pack(p.tag, p.error, p.flows, ones, p.ports)
    return out + p.payload


def _data_headers(p: Data) -> bytes:
    flags = p.a << 7 | p.r << 6 | p.t << 5 | p.reserved << 4 | p.pad
    out = METH.pack(p.fsn, p.una, p.tag, flags, p.posn & 0xFFFF, p.csn, p.msn, p.rate, p.timestamp)
    if p.opcode in WITH_RETH:
        out += RETH.pack(p.address, p.rkey, p.length)
    if p.opcode in WITH_WORD:
        out += WORD.pack(p.word)
    if p.opcode in ATOMICS:
        out += ATOMIC.pack(p.address, p.rkey, p.operand, p.compare)
    if p.opcode == Op.ATOMIC_RESPONSE:
        out += ORIGINAL.pack(p.operand)
    return out


def decode(body: bytes, after_hello: bool = False) -> Packet:
    """The packet in `body`, which holds no mCRC. `after_hello`: some reserved fields have a use."""
    try:
        opcode, reserved, word, dest_qp, source_qp = BASE.unpack_from(body)
        p = _decode_rest(opcode, body[BASE.size:], after_hello)
    except StructError:
        raise Malformed(f"{len(body)} bytes are too few for the headers of this opcode") from None
    p.version, p.flow, p.dest_qp, p.source_qp = word >> 12, word & 0xFFF, dest_qp, source_qp
    if after_hello and isinstance(p, Data):
        p.posn |= reserved << 16
    else:
        p.reserved |= reserved != 0
    return p


def _decode_rest(opcode: int, rest: bytes, after_hello: bool) -> Packet:
    if opcode in WITH_METH:
        return _decode_data(opcode, rest)
    if opcode == Op.ACK:
        ce, tag, cumulative, max_fsn, status, spare, cdmsn, ports, upper, rate, echo = ACK.unpack_from(rest)
        arrival = spare << 16 | upper
        return Ack(ce=ce & 15, tag=tag, cumulative=cumulative, max_fsn=max_fsn, status=status, cdmsn=cdmsn,
                   ports=ports, rate=rate, echo=echo, arrival=arrival if after_hello else 0,
                   reserved=bool(ce >> 4 or arrival and not after_hello), payload=rest[ACK.size:])
    if opcode == Op.RNR_CANCEL:
        flows, tag, posted_csn, spare, rate = CANCEL.unpack_from(rest)
        return Cancel(flows=flows, tag=tag, posted_csn=posted_csn, rate=rate, reserved=bool(spare),
                      payload=rest[CANCEL.size:])
    if opcode == Op.CONTROL:
        p = Control(payload=rest[CONTROL.size:])
        p.type, p.id, p.timestamp = CONTROL.unpack_from(rest)
        if p.type in (ECHO, ECHO_RESPONSE):
            p.tag, p.error, p.flows, spare, p.ports = PING.unpack_from(p.payload)
            p.reserved, p.payload = bool(spare), p.payload[PING.size:]
        return p
    return Packet(opcode=opcode, payload=rest)


def _decode_data(opcode: int, rest: bytes) -> Data:
    p = Data(opcode=opcode)
    p.fsn, p.una, p.tag, flags, p.posn, p.csn, p.msn, p.rate, p.timestamp = METH.unpack_from(rest)
    p.a, p.r, p.t, p.reserved = flags & 0x80 > 0, flags & 0x40 > 0, flags & 0x20 > 0, flags & 0x10 > 0
    p.pad = flags & 15
    at = METH.size
    if opcode in WITH_RETH:
        p.address, p.rkey, p.length = RETH.unpack_from(rest, at)
        at += RETH.size
    if opcode in WITH_WORD:
        p.word, = WORD.unpack_from(rest, at)
        at += WORD.size
    if opcode in ATOMICS:
        p.address, p.rkey, p.operand, p.compare = ATOMIC.unpack_from(rest, at)
        at += ATOMIC.size
    if opcode == Op.ATOMIC_RESPONSE:
        p.operand, = ORIGINAL.unpack_from(rest, at)
        at += ORIGINAL.size
    if p.pad > len(rest) - at:
        raise Malformed(f"the Padding field counts {p.pad} bytes, but {len(rest) - at} follow the headers")
    p.payload = rest[at:len(rest) - p.pad]
    return p
