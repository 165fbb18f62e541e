"""The rules of §9.2 that the packets of one message show together."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ..packet import ATOMICS, READS, RESPONSES, SEND_ENDS, SENDS, WRITES, Data, Op
from ..serial import Counter
from .single import Breach

# Far fewer than 2^16, so that a message is forgotten before its MSN comes round again.
REMEMBERED = 8192


@dataclass(slots=True)
class Message:
    opcode: int
    reth: tuple[int, int, int]
    highest: int = -1  # POSN
    highest_size: int = 0
    ended: bool = False  # The highest packet had a last-packet opcode.


class Messages:
    """The requests that one QP sends, and the responses that it gets."""

    def __init__(self, mtus: set[int]) -> None:
        self._mtus = mtus  # Those that still fit everything seen, shared by both directions (§2.3.1).
        self._msns: dict[int, Counter] = defaultdict(Counter)
        self._messages: dict[tuple[int, int], Message] = {}

    def request(self, p: Data) -> Iterator[Breach]:
        key = p.tag, self._msns[p.tag].advance(p.msn)
        message = self._messages.get(key)
        if message is None:
            message = self._messages[key] = Message(p.opcode, (p.address, p.rkey, p.length))
            if len(self._messages) > 2 * REMEMBERED:
                self._messages = dict(list(self._messages.items())[REMEMBERED:])
        if _operation(p.opcode) != _operation(message.opcode):
            yield Breach(
                "opcode-mix", "8.1.1", f"MSN {p.msn} also has a packet of opcode {message.opcode:#04x}"
            )
        elif p.opcode in SENDS:
            yield from self._send(p, message)
        elif p.opcode in WRITES:
            if (p.address, p.rkey, p.length) != message.reth:
                yield Breach("reth", "8.3", "the RETH differs from that of an earlier packet of the message")
            else:
                yield from self._write(p)

    def response(self, p: Data) -> Iterator[Breach]:
        assert p.opcode in RESPONSES
        request = self._messages.get((p.tag, self._msns[p.tag].place(p.msn)))
        if request is None:
            return
        if request.opcode not in (READS if p.opcode == Op.READ_RESPONSE else ATOMICS):
            yield Breach("response-msn", "2.2", f"MSN {p.msn} is not that of a request for this response")
        elif p.opcode == Op.READ_RESPONSE:
            yield from self._fit(p, request.reth[2])

    def _write(self, p: Data) -> Iterator[Breach]:
        breaches = list(self._fit(p, p.length))
        yield from breaches
        last = {(p.posn + 1) * mtu >= p.length for mtu in self._mtus}
        if not breaches and p.opcode == Op.WRITE_IMM_LAST and last == {False}:
            yield Breach("immediate", "8.4", "the immediate is not in the write's last packet")
        if not breaches and p.opcode == Op.WRITE_IMM and last == {True}:
            yield Breach("immediate", "8.1.1", "a write with immediate ends without its immediate")

    def _fit(self, p: Data, length: int) -> Iterator[Breach]:
        """Every packet is full but the last, which ends at the Message Length."""
        slack = 0 if p.pad or p.via.framing == "ethernet" else 3  # §5.2.5

        def fits(mtu: int) -> bool:
            left = length - p.posn * mtu
            return (left > 0 or p.posn == 0) and 0 <= len(p.payload) - min(left, mtu) <= slack

        if not self._narrow({mtu for mtu in self._mtus if fits(mtu)}):
            yield Breach(
                "message-length",
                "8.3",
                f"{len(p.payload)} bytes at POSN {p.posn} do not fit a message "
                f"of {length} bytes, with {self._mtu_text()}",
            )

    def _send(self, p: Data, message: Message) -> Iterator[Breach]:
        size, ends = len(p.payload), p.opcode in SEND_ENDS
        inner = size if p.posn < message.highest else message.highest_size
        if (ends and p.posn < message.highest) or (message.ended and p.posn > message.highest):
            yield Breach("last-packet", "8.8.3", "the send goes on after a last-packet opcode")
        elif not self._narrow({mtu for mtu in self._mtus if size <= mtu}):
            yield Breach("packet-size", "2.3", f"the payload is too long, with {self._mtu_text()}")
        elif message.highest not in (-1, p.posn) and not self._narrow({inner} & self._mtus):
            yield Breach(
                "packet-size",
                "2.3",
                f"a packet before the send's last has {inner} bytes, " f"with {self._mtu_text()}",
            )
        if p.posn > message.highest:
            message.highest, message.highest_size, message.ended = p.posn, size, ends

    def _narrow(self, mtus: set[int]) -> bool:
        if mtus:
            self._mtus.intersection_update(mtus)
        return bool(mtus)

    def _mtu_text(self) -> str:
        return f"MTU {min(self._mtus)}" if len(self._mtus) == 1 else "any MTU that fits the earlier packets"


def _operation(opcode: int) -> int:
    return Op.SEND if opcode in SENDS else Op.WRITE_IMM if opcode == Op.WRITE_IMM_LAST else opcode
