"""Sorts packets into connections and holds each to every rule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..codec import CRC_BYTES, Malformed, decode, is_sealed
from ..hello import hello_in
from ..packet import ECHO, ECHO_RESPONSE, MTUS, RESPONSES, Ack, Control, Data, Envelope, Packet, Status
from . import single
from .flow import Flow
from .handshakes import Handshakes
from .messages import Messages
from .psp import Associations, is_psp
from .single import Breach

# Source and destination address, then source and destination QP. QP numbers alone repeat between hosts.
Key = tuple[str, str, int, int]

FASTEST_LINK_GBPS = 6400
ECHOES_REMEMBERED = 4096


class Direction:
    """What one QP sends along one pair of addresses."""

    def __init__(self, mtus: set[int]) -> None:
        self.mtus = mtus
        self.flows: dict[int, Flow] = defaultdict(Flow)
        self.messages = Messages(mtus)
        self.strays: dict[int, int] = defaultdict(int)  # Acks on flows that have had no packet.
        self.after_hrnr = False  # From then on R and T mean nothing (§4.6).


class Referee:
    def __init__(self, mtus: Iterable[int] = MTUS, link_gbps: int = FASTEST_LINK_GBPS) -> None:
        self._mtus = tuple(mtus)
        self._link_gbps = link_gbps
        self._directions: dict[Key, Direction] = {}
        self._echoes: dict[tuple[str, str, int], Control] = {}
        self._handshakes = Handshakes()
        self._associations = Associations()

    def judge(self, wire: bytes, via: Envelope) -> tuple[Packet | None, list[Breach]]:
        """The packet in `wire`, if it has one, and the rules that it breaks."""
        if is_psp(wire):
            return None, list(self._associations.judge(wire, via))
        if via.framing != "ethernet":
            if not is_sealed(wire):
                return None, [Breach("mcrc", "4.1", "the mCRC is wrong")]
            wire = wire[:-CRC_BYTES]
        try:
            p = decode(wire)
        except Malformed as fault:
            return None, [Breach("short", "8.1.5", str(fault))]
        if p.reserved and self._handshakes.has_receiver_said_hello(p):
            p = decode(wire, after_hello=True)
        p.via = via
        breaches = list(single.judge(p, len(wire), self._link_gbps))
        if not p.version:
            breaches += self._in_context(p, (via.source, via.destination, *self._handshakes.numbers(p)))
        return p, breaches

    def _in_context(self, p: Packet, key: Key) -> Iterator[Breach]:
        if isinstance(p, Control):
            yield from self._control(p)
        elif isinstance(p, Ack):
            # An HRNR belongs to no life of the QP that sends it.
            if p.kind == Status.HRNR or not self._handshakes.is_of_an_earlier_life(p):
                yield from self._ack(p, key)
        elif isinstance(p, Data) and not self._handshakes.is_of_an_earlier_life(p):
            yield from self._data(p, key)

    def _direction(self, key: Key) -> Direction:
        if key not in self._directions:
            back = self._directions.get(_reverse(key))
            self._directions[key] = Direction(back.mtus if back else set(self._mtus))
        return self._directions[key]

    def _data(self, p: Data, key: Key) -> Iterator[Breach]:
        plain = key[0], key[1], key[2] & 0xFFFFFF, key[3] & 0xFFFFFF
        if p.tag and p.tag in (key[2] >> 24, key[3] >> 24) and plain in self._directions:
            yield Breach("tag-in-qp", "8.1.4", "a QP field holds the tag in its top byte")
        if self._direction(key).flows[p.flow].restarts(p):
            del self._directions[key]
            self._directions.pop(_reverse(key), None)
        direction = self._direction(key)
        yield from direction.flows[p.flow].data(p, direction.after_hrnr)
        if p.opcode in RESPONSES:
            yield from self._direction(_reverse(key)).messages.response(p)
        else:
            yield from direction.messages.request(p)

    def _ack(self, p: Ack, key: Key) -> Iterator[Breach]:
        if _reverse(key) not in self._directions:
            unswapped = self._directions.get((key[1], key[0], key[2], key[3]))
            if unswapped and p.flow in unswapped.flows and unswapped.flows[p.flow].has_sent(p.echo):
                yield Breach(
                    "qp-swap", "8.1.4", "the ack does not swap the QP fields of the packet it answers"
                )
                return
        direction = self._direction(_reverse(key))
        direction.after_hrnr |= p.kind == Status.HRNR
        flows = direction.flows
        if p.flow in flows:
            yield from flows[p.flow].ack(p)
        elif all(flow.whole for flow in flows.values()) and any(f.has_sent(p.echo) for f in flows.values()):
            # Flows may share a timestamp, so once or twice it could be a packet that the capture missed.
            direction.strays[p.flow] += 1
            if direction.strays[p.flow] == 3:
                yield Breach("ack-flow", "8.5", "the acks of this flow answer packets of another")

    def _control(self, p: Control) -> Iterator[Breach]:
        if (hello := hello_in(p)) and self._handshakes.hear(p, hello):
            pair = {p.source_qp, p.dest_qp}
            self._directions = {key: each for key, each in self._directions.items() if set(key[2:]) != pair}
        if p.type == ECHO:
            self._echoes[p.via.source, p.via.destination, p.timestamp] = p
            if len(self._echoes) > ECHOES_REMEMBERED:
                del self._echoes[next(iter(self._echoes))]
        if p.type != ECHO_RESPONSE:
            return
        # Either of the timestamp and the ID finds the request, so that the other can be judged. A sender that
        # does not use IDs leaves them zero.
        asked = [
            q
            for q in self._echoes.values()
            if (q.via.source, q.via.destination) == (p.via.destination, p.via.source)
            and (q.timestamp == p.timestamp or p.id and (q.id, q.source_qp) == (p.id, p.dest_qp))
        ]
        faults = [_differences(q, p) for q in asked]
        if faults and all(faults):
            yield Breach(
                "echo-response", "8.7.1", f"the response differs from its request in {min(faults, key=len)}"
            )


def _reverse(key: Key) -> Key:
    return key[1], key[0], key[3], key[2]


def _differences(request: Control, response: Control) -> str:
    names = [
        name
        for name in ("id", "timestamp", "flow", "tag", "payload")
        if getattr(request, name) != getattr(response, name)
    ]
    if (request.source_qp, request.dest_qp) != (response.dest_qp, response.source_qp):
        names.append("QP fields")
    return ", ".join(names)
