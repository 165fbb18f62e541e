"""The rules of §9.2 that one packet shows by itself."""

from collections.abc import Iterator
from typing import NamedTuple

from ..packet import (
    ATOMICS,
    ECHO,
    ECHO_RESPONSE,
    OPCODES,
    READS,
    STATUSES,
    VECTOR_BYTES,
    WRITES,
    Ack,
    Control,
    Data,
    Op,
    Packet,
    Status,
)
from ..serial import distance

# The bytes, without any mCRC, of a packet that was padded to Ethernet's smallest frame.
SMALLEST = {"ethernet": 46, "esun": 38}


class Breach(NamedTuple):
    rule: str
    section: str
    text: str


def judge(p: Packet, size: int, link_gbps: int) -> Iterator[Breach]:
    """`size` counts the headers, payload and padding."""
    filled = size <= SMALLEST.get(p.via.framing, -4) + 3
    if size % 4 and not filled:
        yield Breach("length", "8", f"the packet's {size} bytes are not a multiple of 4")
    if p.version:
        yield Breach("version", "8.1.2", f"the version is {p.version}, not 0")
    if p.opcode not in OPCODES:
        yield Breach("opcode", "8.1.1", f"opcode {p.opcode:#04x} is not defined")
    if p.reserved:
        yield Breach("reserved", "8", "a reserved field is not zero")
    if isinstance(p, Data):
        yield from _data(p, link_gbps)
    elif isinstance(p, Ack):
        yield from _vectors(p, filled)
        yield from _ack(p)
    elif isinstance(p, Control):
        if p.type == ECHO and p.error:
            yield Breach("echo-error", "8.7.1", "an echo request has an error state")
        if p.type == ECHO_RESPONSE and p.error not in (0, 1, 3, 4, 5, 6):
            yield Breach("echo-error", "8.7.1", f"error state {p.error} is not defined")


def _data(p: Data, link_gbps: int) -> Iterator[Breach]:
    if distance(p.una, p.fsn) > 0:
        yield Breach("una", "4.9", "UNA is after the packet's own FSN")
    if p.opcode in WRITES and not p.payload and (p.opcode != Op.WRITE_IMM_LAST or p.length):
        yield Breach("empty-write", "8.2.3", "a write carries no payload")
    if p.rate > link_gbps:
        yield Breach(
            "desired-rate", "8.2.1", f"the desired rate is {p.rate} Gbit/s, on a link of {link_gbps}"
        )
    if p.opcode in ATOMICS or p.opcode in READS or p.opcode == Op.ATOMIC_RESPONSE:
        if p.posn:
            yield Breach("single-packet", "8.8.1", "a message of one packet has a POSN other than 0")
        if p.payload:
            yield Breach("single-packet", "8.1.1", "an opcode without a payload carries one")
    if p.opcode == Op.FETCH_ADD and p.compare:
        yield Breach("fetch-add", "8.8.1", "the Compare Data of a FetchAdd is not zero")


def _ack(p: Ack) -> Iterator[Breach]:
    if p.kind not in STATUSES:
        yield Breach("status", "8.5.6", f"ack status {p.status:#04x} is reserved")
    elif p.kind in (Status.HRNR, Status.BRNR) and p.status & 0x10:
        yield Breach("backoff", "8.5.6", f"the RNR backoff is {p.status & 0x1F}, not below 16")
    if p.is_cumulative:
        if distance(p.max_fsn, p.cumulative) < 0:
            yield Breach("max-fsn", "4.2.3", "Max FSN is before the Cumulative FSN")
        return
    if p.max_fsn != p.cumulative:
        yield Breach("nak-fields", "8.5.4", "the two FSN fields of a NAK name different packets")
    if p.status != Status.FLOW_UNSUPPORTED:
        if p.rate:
            yield Breach("nak-rate", "8.5.8", "the rate hint of this NAK is reserved, and not zero")
    elif not 0 < p.rate <= p.flow:
        yield Breach("flow-count", "8.5.6", f"flow {p.flow} is refused, with {p.rate} flows supported")


def _vectors(p: Ack, filled: bool) -> Iterator[Breach]:
    span = distance(p.max_fsn, p.cumulative)
    if p.kind == Status.HRNR:
        if p.payload and not filled:
            yield Breach("vector", "8.5.6", "an HRNR carries a bit vector")
    elif p.kind == Status.BRNR and len(p.payload) <= VECTOR_BYTES:
        yield Breach("vector", "8.5", "a BRNR lacks the full FSN bit vector and an RNR bit vector after it")
    elif p.kind == Status.SACK and 32 * (len(p.payload) // 4) < max(1, min(span, 256)):
        yield Breach("vector", "8.5", "the FSN bit vector is absent, or ends before Max FSN")
    elif p.kind not in (Status.SACK, Status.BRNR):
        if any(p.payload):
            yield Breach("vector", "8.5", "a bit vector that the status does not call for is not zero")
    elif both := sorted(set(p.sacked) & set(p.refused)):
        yield Breach("both-vectors", "8.5.10", f"FSN {both[0]} is in both bit vectors")
    elif span >= 0 and any(distance(fsn, p.max_fsn) > 0 for fsn in p.sacked):
        yield Breach("bit-order", "8.5.9", "the FSN bit vector names a packet after Max FSN")
    elif p.kind == Status.SACK and 0 < span <= 256 and p.max_fsn not in p.sacked:
        yield Breach("bit-order", "8.5.9", "the FSN bit vector does not name Max FSN")
