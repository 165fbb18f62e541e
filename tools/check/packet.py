"""The packets of §8 as values."""

from dataclasses import dataclass, field
from enum import IntEnum

from .serial import distance, wrap

UDP_PORT = 2766
MTUS = (256, 512, 1024, 2048, 4096, 8192)
VECTOR_BYTES = 32


class Op(IntEnum):
    SEND = 0xC0
    SEND_IMM = 0xC1
    WRITE_IMM_LAST = 0xC2
    SEND_INVALIDATE = 0xC3
    SEND_LAST = 0xC4
    WRITE = 0xC6
    WRITE_IMM = 0xC7
    READ = 0xCC
    READ_IMM = 0xCD
    READ_RESPONSE = 0xCF
    RNR_CANCEL = 0xD0
    ACK = 0xD1
    ATOMIC_RESPONSE = 0xD2
    FETCH_ADD = 0xD4
    COMPARE_SWAP = 0xD5
    RELIABLE_CONTROL = 0xDE
    CONTROL = 0xDF


OPCODES = frozenset(Op)
SEND_ENDS = frozenset({Op.SEND_IMM, Op.SEND_INVALIDATE, Op.SEND_LAST})
SENDS = SEND_ENDS | {Op.SEND}
WRITES = frozenset({Op.WRITE, Op.WRITE_IMM, Op.WRITE_IMM_LAST})
READS = frozenset({Op.READ, Op.READ_IMM})
ATOMICS = frozenset({Op.FETCH_ADD, Op.COMPARE_SWAP, 0xD3, 0xD6, 0xD7})  # The last three are reserved.
RESPONSES = frozenset({Op.READ_RESPONSE, Op.ATOMIC_RESPONSE})
WITH_RETH = WRITES | READS
WITH_WORD = frozenset({Op.SEND_IMM, Op.SEND_INVALIDATE, Op.WRITE_IMM_LAST, Op.READ_IMM})
WITH_METH = SENDS | WITH_RETH | ATOMICS | RESPONSES | {Op.RELIABLE_CONTROL}
TAKES_RECEIVE = SENDS | {Op.WRITE_IMM, Op.WRITE_IMM_LAST, Op.READ_IMM}


class Status(IntEnum):
    """Table 8.3. The low five bits of HRNR and BRNR hold the backoff."""

    IN_ORDER = 0x00
    SACK = 0x01
    HRNR = 0x20
    BRNR = 0x40
    FLOW_UNSUPPORTED = 0x60
    INVALID_REQUEST = 0x61
    ACCESS_ERROR = 0x62
    OPERATIONAL_ERROR = 0x63


STATUSES = frozenset(Status)
ECT0, CE = 2, 3
ECHO, ECHO_RESPONSE = 0, 1
HELLO_REPLY = 0x8002  # metaroce's own (docs/handshake.md).


@dataclass(slots=True)
class Envelope:
    """What the headers outside MetaRoCE's say about a packet."""

    source: str = ""
    destination: str = ""
    source_port: int = 0
    traffic_class: int = ECT0
    hop_limit: int | None = None  # Under IPv6 only.
    framing: str = "udp"  # Or "ethernet", or "esun".
    time: int = 0  # Nanoseconds.


@dataclass(kw_only=True, slots=True)
class Packet:
    """The base header. On its own, a packet whose opcode is not defined."""

    opcode: int
    flow: int = 0
    dest_qp: int = 0
    source_qp: int = 0
    version: int = 0
    reserved: bool = False  # Decoded: some reserved bit is set. To encode: set them all.
    payload: bytes = b""
    via: Envelope = field(default_factory=Envelope, compare=False)

    def __str__(self) -> str:
        name = Op(self.opcode).name if self.opcode in OPCODES else f"opcode {self.opcode:#04x}"
        size = f" +{len(self.payload)} bytes" if self.payload else ""
        version = f" version={self.version}" if self.version else ""
        return (
            f"{name} qp={self.source_qp:#x}>{self.dest_qp:#x} flow={self.flow}{version}{self._fields()}{size}"
        )

    def _fields(self) -> str:
        return ""


@dataclass(kw_only=True, slots=True)
class Data(Packet):
    fsn: int = -1  # Not numbered yet.
    una: int = 0
    tag: int = 0
    a: bool = True
    r: bool = False
    t: bool = False
    pad: int = 0
    posn: int = 0
    csn: int = 0
    msn: int = 0
    rate: int = 0
    timestamp: int = 0
    address: int = 0
    rkey: int = 0
    length: int = 0
    word: int = 0  # The immediate, or the key to invalidate.
    operand: int = 0  # What an atomic adds or swaps in; in its response, the original value.
    compare: int = 0

    @property
    def identity(self) -> tuple[int, int, int, int]:
        """What one (Flow, FSN) stands for (§2.5)."""
        return self.tag, self.opcode, self.msn, self.posn

    def _fields(self) -> str:
        flags = "A" * self.a + "R" * self.r + "T" * self.t
        text = f" fsn={self.fsn} una={self.una} [{flags}] tag={self.tag} msn={self.msn} posn={self.posn}"
        if self.opcode in TAKES_RECEIVE:
            text += f" csn={self.csn}"
        if self.opcode in WITH_RETH or self.opcode in ATOMICS:
            text += f" address={self.address:#x} rkey={self.rkey:#x}"
        if self.opcode in WITH_RETH:
            text += f" length={self.length}"
        if self.opcode in WITH_WORD:
            text += f" word={self.word:#x}"
        if self.opcode in ATOMICS or self.opcode == Op.ATOMIC_RESPONSE:
            text += f" operand={self.operand:#x} compare={self.compare:#x}"
        return text + f" ts={self.timestamp}" + (f" pad={self.pad}" if self.pad else "")


@dataclass(kw_only=True, slots=True)
class Ack(Packet):
    """`payload` holds the bit vectors."""

    opcode: int = Op.ACK
    ce: int = 0
    tag: int = 0
    cumulative: int = 0
    max_fsn: int = 0
    status: int = Status.IN_ORDER
    cdmsn: int = 0
    ports: int = 0
    rate: int = 0
    echo: int = 0
    arrival: int = 0  # Only after a hello.

    @property
    def kind(self) -> int:
        """The status without its backoff."""
        return self.status & 0xE0 if self.status & 0xE0 in (Status.HRNR, Status.BRNR) else self.status

    @property
    def is_cumulative(self) -> bool:
        """Otherwise the sequence fields name one offending packet (table 8.5)."""
        return self.kind in (Status.IN_ORDER, Status.SACK, Status.BRNR)

    @property
    def sacked(self) -> list[int]:
        return self._named(0) if self.kind in (Status.SACK, Status.BRNR) else []

    @property
    def refused(self) -> list[int]:
        return self._named(VECTOR_BYTES) if self.kind == Status.BRNR else []

    def covers(self, fsn: int) -> bool:
        return self.is_cumulative and (distance(fsn, self.cumulative) <= 0 or fsn in self.sacked)

    def _named(self, start: int) -> list[int]:
        vector, fsns = self.payload[start:start + VECTOR_BYTES], []
        for at in range(0, len(vector) - 3, 4):
            if word := int.from_bytes(vector[at:at + 4], "big"):
                fsns += [wrap(self.cumulative + 1 + 8 * at + bit) for bit in range(32) if word >> bit & 1]
        return fsns

    def _fields(self) -> str:
        name = Status(self.kind).name if self.kind in STATUSES else "reserved"
        text = f" {name}({self.status:#04x}) cumulative={self.cumulative} max={self.max_fsn}"
        for label, value in ("sacked", self.sacked), ("refused", self.refused), ("ce", self.ce):
            text += f" {label}={value}" if value else ""
        return text + f" tag={self.tag} cdmsn={self.cdmsn} rate={self.rate} echo={self.echo}"


def vector(cumulative: int, fsns: list[int]) -> bytes:
    """The full bit vector that names `fsns` (§8.5.9)."""
    bits = sum(1 << wrap(fsn - cumulative - 1) for fsn in set(fsns) if wrap(fsn - cumulative - 1) < 256)
    return b"".join((bits >> 32 * word & 0xFFFFFFFF).to_bytes(4, "big") for word in range(8))


@dataclass(kw_only=True, slots=True)
class Cancel(Packet):
    opcode: int = Op.RNR_CANCEL
    flows: int = 0
    tag: int = 0
    posted_csn: int = 0
    rate: int = 0

    def _fields(self) -> str:
        return f" tag={self.tag} posted_csn={self.posted_csn} flows={self.flows} rate={self.rate}"


@dataclass(kw_only=True, slots=True)
class Control(Packet):
    """The fields from `tag` on exist in an echo and its response only."""

    opcode: int = Op.CONTROL
    type: int = ECHO
    id: int = 0
    timestamp: int = 0
    tag: int = 0
    error: int = 0
    flows: int = 0
    ports: int = 0

    def _fields(self) -> str:
        return f" type={self.type:#x} id={self.id} ts={self.timestamp} tag={self.tag} error={self.error}"
