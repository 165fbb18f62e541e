"""The scripted end of an MRC connection. It counts PSNs from the first, so a script never sees them wrap."""

import time
from dataclasses import dataclass

from .. import mrc
from ..mrc import Fields, Op
from ..outcome import Absent, Failure, equal
from ..packet import ECT0, Envelope
from .trace import Trace
from .verbs import Queue
from .wire import Route, Wire

ABSOLUTE = ("psn", "cack", "nack_psn")
QUIET = 0.1  # Seconds in which an answer would have come.


@dataclass
class Seen:
    """A packet of the device's."""

    fields: Fields
    payload: bytes
    via: Envelope

    def __getitem__(self, name: str) -> int:
        return self.fields[name]

    def __str__(self) -> str:
        return _spell(self.fields, self.payload)

    def has(self, **fields: int) -> "Seen":
        for name, value in fields.items():
            equal(f"{Op(self['op']).name} with {name}", self[name], value)
        return self

    def sacked(self) -> set[int]:
        """The PSNs beyond the cumulative one that the bitmap shows."""
        base = self["cack"] + (self["sack_offset"] ^ 0x8000) - 0x8000
        return {base + bit for bit in range(64) if self["bitmap"] >> bit & 1 and base + bit > self["cack"]}


def _spell(fields: Fields, payload: bytes) -> str:
    words = [f"{name}={value}" for name, value in fields.items() if name != "op" and (value or name == "psn")]
    return " ".join([Op(fields["op"]).name, *words, f"({len(payload)} bytes)"])


class MrcPeer:
    MTU = 1024

    def __init__(
        self, wire: Wire, path: int, trace: Trace, patience: float, qp: Queue, number: int, psn: int
    ) -> None:
        self.qp, self.number = qp, number
        self._wire, self._path, self._trace, self._patience, self._first = wire, path, trace, patience, psn
        self._unread: list[Seen] = []

    def source_port(self, port: int = 0) -> int:
        return self._wire.source_port(Route(self._path, port))

    def send(self, op: Op, payload: bytes = b"", port: int = 0, tclass: int = ECT0, damage: int | None = None,
             cut: int | None = None, flow_label: int = 0, **fields: int) -> None:
        """`damage` is a byte to change after sealing. `cut` keeps so many bytes, as a switch that trims."""
        fields = {"op": op, "pkey": 0xFFFF, "qp": self.qp.number, **fields}
        self._trace.note("peer", _spell(fields, payload))
        fields |= {name: fields[name] + self._first for name in ABSOLUTE if name in fields}
        packet = mrc.encode(fields, payload)
        ends = zip(self._wire.paths[self._path], (self.source_port(port), self._wire.udp_port))
        sealed = bytearray(packet + mrc.icrc(packet, next(ends), next(ends)))
        if damage is not None:
            sealed[damage] ^= 1
        self._wire.send(bytes(sealed[:cut]), Route(self._path, port, tclass, False, flow_label))

    def write(
        self, psn: int, data: bytes = b"data", offset: int = 0, op: Op = Op.ONLY, **fields: int
    ) -> None:
        memory = self.qp.memory
        reth = {"va": memory.address + offset, "rkey": memory.rkey, "dmalen": len(data)}
        self.send(op, data, **{"psn": psn, "msn": psn + 1, "ar": 1, **reth, **fields})

    def ack(self, psn: int, syndrome: int = 0x1F) -> None:
        self.send(Op.ACK, psn=psn, syndrome=syndrome)

    def sack(self, cack: int, trigger: int, *others: int, **fields: int) -> None:
        bitmap = 1 | sum(1 << psn - cack for psn in {trigger, *others} if psn > cack)
        fields = {"psn": cack, "cack": cack, "ack_offset": trigger - cack, "bitmap": bitmap, **fields}
        self.send(Op.SACK, b"", **fields)

    def nack(self, psn: int, reason: int, **fields: int) -> None:
        self.send(Op.NACK, b"", **{"psn": psn, "nack_psn": psn, "reason": reason, "cc_type": 2, **fields})

    def take(self, *ops: Op, **fields: int) -> Seen:
        """The oldest packet with one of these opcodes and with these fields."""
        if seen := self._wait(ops, fields, self._patience):
            return seen
        raise Absent(f"{' or '.join(op.name for op in ops)} {fields or ''}", self._patience)

    def writes(self, count: int) -> list[Seen]:
        """The next packets that are sent for the first time, by their PSNs."""
        return sorted((self.take(*mrc.WRITES, rtx=0) for _ in range(count)), key=lambda seen: seen["psn"])

    def none(self, why: str, *ops: Op, **fields: int) -> None:
        if seen := self._wait(ops or tuple(Op), fields, QUIET):
            raise Failure(f"no such packet {why}", seen)

    def poll(self, *ops: Op) -> Seen | None:
        return self._wait(ops, {}, QUIET)

    def _wait(self, ops: tuple[Op, ...], fields: Fields, seconds: float) -> Seen | None:
        deadline = time.monotonic() + seconds
        while True:
            for seen in self._unread:
                if seen["op"] in ops and all(seen[name] == value for name, value in fields.items()):
                    self._unread.remove(seen)
                    return seen
            if (left := deadline - time.monotonic()) <= 0:
                return None
            with self._trace.prompt(left):
                arrived = self._wire.receive(left)
            for datagram, via in arrived:
                self._read(datagram, via)

    def _read(self, datagram: bytes, via: Envelope) -> None:
        packet = datagram[:-4]
        fields, payload = mrc.decode(packet)
        if fields["qp"] != self.number and fields["op"] != Op.RESPONSE:
            return  # Of an earlier case.
        for name in ABSOLUTE if fields["op"] != Op.RESPONSE else ():
            if name in fields:
                fields[name] = (fields[name] - self._first + (1 << 23)) % (1 << 24) - (1 << 23)
        seen = Seen(fields, payload, via)
        self._trace.note("device", seen, via.time)
        ends = (via.source, via.source_port), (via.destination, self._wire.udp_port)
        equal("the iCRC", datagram[-4:], mrc.icrc(packet, *ends))
        self._unread.append(seen.has(tver=0))
