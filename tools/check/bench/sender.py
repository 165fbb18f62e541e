"""The peer's sending half: it builds messages, and a case decides which packets go, and when."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from ..outcome import Failure, Unsupported, require
from ..packet import READS, TAKES_RECEIVE, Ack, Data, Op, Status
from ..serial import distance, wrap
from .exchange import Connection, Exchange, first
from .verbs import Memory
from .wire import Route

SPARE_FLOW = 3  # Cases leave this flow to `prod`.


class Sender(Exchange):
    def __init__(self, connection: Connection, memory: Memory, psns: dict[int, int]) -> None:
        """`psns` are what the device expects, by tag (§10.3)."""
        super().__init__(connection)
        self.memory = memory
        self.next_msn = defaultdict(int, {tag: psn & 0xFFFF for tag, psn in psns.items()})
        self.next_csn = defaultdict(int, {tag: psn >> 16 for tag, psn in psns.items()})
        self.next_fsn: dict[int, int] = defaultdict(int)
        self.una: dict[int, int] = defaultdict(int)

    def send(self, data: bytes, last: int = Op.SEND, tag: int = 0, word: int = 0) -> list[Data]:
        return self._message(Data(opcode=Op.SEND, tag=tag, word=word), data, last)

    def write(self, data: bytes, offset: int = 0, imm: int | None = None, tag: int = 0) -> list[Data]:
        opcode, last = (Op.WRITE, Op.WRITE) if imm is None else (Op.WRITE_IMM, Op.WRITE_IMM_LAST)
        return self._message(self._aimed(opcode, offset, len(data), tag, imm), data, last)

    def read(self, length: int, offset: int = 0, imm: int | None = None) -> Data:
        return self._message(self._aimed(Op.READ if imm is None else Op.READ_IMM, offset, length, 0, imm))[0]

    def atomic(self, opcode: int, operand: int, compare: int = 0, offset: int = 0) -> Data:
        return self._message(
            replace(self._aimed(opcode, offset, 0, 0, None), operand=operand, compare=compare)
        )[0]

    def small(self, offset: int = 0, data: bytes = b"\xAA" * 4, tag: int = 0) -> Data:
        """A write of one packet."""
        return self.write(data, offset, tag=tag)[0]

    def response(self, request: Data, data: bytes = b"", original: int = 0) -> list[Data]:
        opcode = Op.READ_RESPONSE if request.opcode in READS else Op.ATOMIC_RESPONSE
        return self._cut(
            Data(opcode=opcode, tag=request.tag, msn=request.msn, operand=original), data, opcode
        )

    def _aimed(self, opcode: int, offset: int, length: int, tag: int, imm: int | None) -> Data:
        return Data(
            opcode=opcode,
            tag=tag,
            address=self.memory.address + offset,
            rkey=self.memory.rkey,
            length=length,
            word=imm or 0,
        )

    def _message(self, model: Data, data: bytes = b"", last: int | None = None) -> list[Data]:
        model.msn, model.csn = self.next_msn[model.tag], self.next_csn[model.tag]
        self.next_msn[model.tag] = wrap(model.msn + 1)
        self.next_csn[model.tag] = wrap(model.csn + (model.opcode in TAKES_RECEIVE))
        return self._cut(model, data, last or model.opcode)

    def _cut(self, model: Data, data: bytes, last: int) -> list[Data]:
        pieces = [data[at:at + self.mtu] for at in range(0, len(data) or 1, self.mtu)]
        packets = [
            replace(model, posn=posn, payload=piece, pad=-len(piece) % 4) for posn, piece in enumerate(pieces)
        ]
        packets[-1].opcode = last
        return packets

    def number(self, *packets: Data, flow: int = 0) -> None:
        """Gives the next FSNs of a flow to those that have none."""
        for p in packets:
            if p.fsn < 0:
                p.flow, p.fsn, p.una = flow, self.next_fsn[flow], self.una[flow]
                self.next_fsn[flow] = wrap(p.fsn + 1)

    def transmit(self, *packets: Data, flow: int = 0, route: Route | None = None) -> None:
        self.number(*packets, flow=flow)
        for p in packets:
            self.put(p, route)

    def answer(self, p: Data, flow: int = 0, route: Route | None = None) -> Ack:
        """Sends one packet, and returns the ack or NAK that echoes it."""
        start = len(self.acks)
        self.transmit(p, flow=flow, route=route)
        with self.trace.prompt():
            return self.ack_that(
                f"an answer that echoes the timestamp of {p}",
                start,
                lambda ack: (ack.flow == p.flow and (ack.echo == p.timestamp or not ack.is_cumulative)),
            )

    def restated(self, p: Data) -> Ack:
        """Sends a packet that the device drops, and returns the next ack, whatever that echoes (§5.5)."""
        self.pump()
        start = len(self.acks)
        self.put(p)
        return self.ack_that(f"an ack in answer to {p}", start, lambda ack: ack.flow == p.flow)

    def ack_that(self, expected: str, start: int, fits: Callable[[Ack], bool]) -> Ack:
        return self.wait(expected, lambda: first(filter(fits, self.acks[start:])))

    def deliver(self, *packets: Data, flow: int = 0, route: Route | None = None, optional: str = "") -> Ack:
        """Sends each packet until it is acknowledged, and returns the last ack. With `optional`, Invalid
        Request means that the device lacks that feature."""
        self.number(*packets, flow=flow)
        for p in packets:
            ack = self.wait(f"{p} to get past HRNR", lambda: self._unless_held(self.answer(p, route=route)))
            if optional and ack.status == Status.INVALID_REQUEST:
                raise Unsupported(optional)
            require(ack.covers(p.fsn), f"an ack of {p}", ack)
        return ack

    def _unless_held(self, ack: Ack) -> Ack | None:
        return None if ack.kind == Status.HRNR else ack

    def refusal(self, p: Data, *statuses: Status, flow: int = 0) -> Ack:
        """Sends a packet that must be refused in one of these ways. An ack may come before the NAK."""
        start, names = len(self.acks), " or ".join(status.name for status in statuses)
        self.transmit(p, flow=flow)
        ack = self.ack_that(
            f"{names} for {p}",
            start,
            lambda ack: ack.flow == p.flow and (not ack.is_cumulative or p.fsn in ack.refused),
        )
        require(ack.kind in statuses, f"{names} for {p}", ack)
        if ack.is_cumulative:
            require(
                not any(each.flow == p.flow and each.covers(p.fsn) for each in self.acks[start:]),
                f"no ack of the refused FSN {p.fsn}",
                ack,
            )
        elif ack.kind != Status.HRNR or ack.cumulative != wrap(p.una - 1):  # §8.5.3
            require(
                (ack.cumulative, ack.tag, ack.cdmsn) == (p.fsn, p.tag, p.msn),
                f"a NAK that names FSN {p.fsn}, tag {p.tag} and MSN {p.msn}",
                ack,
            )
        return ack

    def again(self, p: Data) -> Data:
        """A packet that a BRNR refused, under a new FSN and with a UNA that steps over the old one
        (§4.10)."""
        self.una[p.flow] = self.next_fsn[p.flow]
        return replace(p, fsn=-1)

    def ignored(self, p: Data, why: str) -> None:
        """Checks that the device has neither acknowledged nor refused a packet that was sent."""
        self.prod()
        for ack in self.acks:
            if ack.flow == p.flow and (not ack.is_cumulative or ack.covers(p.fsn)):
                raise Failure(f"no answer to {why}", ack)

    def reports(self, p: Data) -> None:
        """Repeats the last packet of a delivered message until an ack has its MSN as CDMSN (§4.2.5)."""

        def reported() -> bool:
            if any(ack.is_cumulative and (ack.tag, ack.cdmsn) == (p.tag, p.msn) for ack in self.acks):
                return True
            self.restated(replace(p, r=True))
            return False

        self.wait(f"an ack with tag {p.tag} and CDMSN {p.msn}", reported)

    def prod(self) -> Ack:
        """One round trip, after which the device has dealt with everything that was sent before."""
        return self.deliver(self.small(self.memory.size - 4), flow=SPARE_FLOW)

    def _on_ack(self, p: Ack) -> None:
        if p.kind == Status.HRNR:  # A device may say so at any time.
            self.trace.upset()
        if p.is_cumulative and distance(p.cumulative + 1, self.una[p.flow]) > 0:
            self.una[p.flow] = wrap(p.cumulative + 1)
