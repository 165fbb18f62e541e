"""Each rule of §9.2 names the packet that breaks it, and none objects to what a network or a capture does."""

from dataclasses import replace

import pytest
from samples import A, B, MTU, ack, data, piece, wire

from metaroce.check.hello import Hello
from metaroce.check.packet import HELLO_REPLY, Control, Envelope, Op, Status, vector
from metaroce.check.rules.referee import Referee

ECHO = Control(source_qp=1, dest_qp=2, id=7, timestamp=99, payload=b"ping")
REPLY = replace(ECHO, source_qp=2, dest_qp=1, type=1)
READ = data(0, opcode=Op.READ, length=600, payload=b"")
NOTHING = bytes(32)
FAR = data(0, posn=65536, length=65536 * MTU + 4)


def send(posn, size=MTU, opcode=Op.SEND):
    return data(posn, opcode=opcode, msn=0, posn=posn, payload=bytes(size))


def response(posn, size, **fields):
    return piece(posn, size, opcode=Op.READ_RESPONSE, source_qp=2, dest_qp=1, **fields)


def sack(cumulative, *fsns, **fields):
    fields = {"max_fsn": fsns[-1], "echo": 1000 + fsns[-1], "payload": vector(cumulative, fsns), **fields}
    return ack(cumulative, **{"status": Status.SACK, **fields})


def hello(source, life=0, **fields):
    payload = bytes(Hello(nonce=100 + life, life=life))
    return Control(source_qp=source, dest_qp=3 - source, payload=payload, **fields)


def in_life_1(p):
    return replace(p, source_qp=1 << 24 | p.source_qp)


def over_ipv6(p, hop_limit, port):
    return replace(p, via=Envelope(hop_limit=hop_limit, source_port=port))


def broken(packets):
    referee, found = Referee(link_gbps=800), []
    for index, p in enumerate(packets):
        source, destination = (B, A) if p.source_qp & 0xFF == 2 or p.opcode == Op.ACK else (A, B)
        _, breaches = referee.judge(wire(p), replace(p.via, source=source, destination=destination))
        found += [(index, breach.rule) for breach in breaches]
    return found


RETURNED_HELLO = replace(hello(1), source_qp=2, dest_qp=1, type=1)
BREACHES = [
    ("reserved", [data(0, reserved=True)]),
    ("reserved", [ack(0, reserved=True)]),
    ("reserved", [hello(1), RETURNED_HELLO, replace(FAR, length=4)]),
    ("message-length", [hello(2), replace(FAR, length=4)]),
    ("resend-bits", [hello(1, 1), *map(in_life_1, [data(0), data(1), data(1, timestamp=2000)])]),
    ("length", [data(0, length=3, payload=b"odd")]),
    ("version", [data(0, version=1)]),
    ("opcode", [data(0, opcode=0xC5)]),
    ("tag-in-qp", [data(0), data(1, tag=3, dest_qp=3 << 24 | 2)]),
    ("qp-swap", [data(0), ack(0, source_qp=1, dest_qp=2)]),
    ("last-packet", [send(0, opcode=Op.SEND_LAST), send(1)]),
    ("last-packet", [send(1), send(0, opcode=Op.SEND_IMM)]),
    ("packet-size", [send(0, 100), send(1)]),
    ("packet-size", [piece(0), replace(send(1, 2 * MTU), msn=1)]),
    ("una", [data(5, una=6)]),
    ("resend-bits", [data(0, t=True)]),
    ("resend-bits", [data(0), data(1), data(1, timestamp=2000)]),
    ("resend-identity", [data(0), data(1), data(1, msn=2, r=True, timestamp=2000)]),
    ("resend-timestamp", [data(0), data(0, r=True)]),
    ("response-msn", [data(0), response(0, 4)]),
    ("empty-write", [data(0, length=0, payload=b"")]),
    ("desired-rate", [data(0, rate=801)]),
    ("reth", [piece(0), piece(1, address=MTU)]),
    ("message-length", [piece(0), piece(1), piece(2, 92)]),
    ("message-length", [piece(0), piece(2, 84)]),
    ("message-length", [piece(0), piece(3)]),
    ("message-length", [piece(1, length=MTU)]),
    ("message-length", [piece(0), piece(2, 87, pad=1)]),
    ("message-length", [READ, response(0, MTU), response(2, 80)]),
    ("opcode-mix", [piece(0), piece(2, 88, opcode=Op.WRITE_IMM_LAST)]),
    ("immediate", [piece(0, opcode=Op.WRITE_IMM_LAST)]),
    ("immediate", [piece(2, 88, opcode=Op.WRITE_IMM)]),
    ("single-packet", [data(0, opcode=Op.COMPARE_SWAP, posn=1, payload=b"")]),
    ("fetch-add", [data(0, opcode=Op.FETCH_ADD, compare=1, payload=b"")]),
    ("ack-flow", [p for fsn in range(3) for p in (data(fsn), ack(fsn, flow=1))]),
    ("cnp", [data(0), ack(0, ce=1), ack(0, ce=1), ack(0, ce=1)]),
    ("cumulative", [data(0), data(1), ack(1), data(2), ack(0, echo=1002)]),
    ("cdmsn", [data(0), ack(0, cdmsn=5), data(1), ack(1, cdmsn=4)]),
    ("max-fsn", [ack(5, max_fsn=4)]),
    ("nak-fields", [ack(5, max_fsn=6, status=Status.ACCESS_ERROR)]),
    ("nak-fields", [data(0), data(1), ack(1, status=Status.ACCESS_ERROR, cdmsn=0)]),
    ("nak-rate", [ack(0, status=Status.HRNR, rate=100)]),
    ("flow-count", [ack(0, status=Status.FLOW_UNSUPPORTED, flow=9, rate=100)]),
    ("backoff", [ack(0, status=Status.HRNR | 16)]),
    ("status", [ack(0, status=0x64)]),
    ("echo-timestamp", [p for fsn in range(3) for p in (data(fsn), ack(fsn, echo=fsn))]),
    ("echo-timestamp", [p for fsn in range(4) for p in (data(fsn), ack(fsn, echo=1000))]),
    ("vector", [ack(0, status=Status.HRNR, payload=NOTHING)]),
    ("vector", [sack(0, 2, payload=b"")]),
    ("vector", [sack(0, 40, payload=bytes(4))]),
    ("vector", [sack(0, 2, status=Status.BRNR)]),
    ("both-vectors", [sack(0, 2, status=Status.BRNR, payload=2 * vector(0, [2]))]),
    ("bit-order", [sack(0, 2, payload=vector(0, [2])[3::-1])]),
    ("bit-order", [sack(0, 3, payload=vector(0, [2]))]),
    ("echo-error", [replace(ECHO, error=1)]),
    ("echo-error", [replace(REPLY, error=2)]),
    *(("echo-response", [ECHO, replace(REPLY, **{name: 1})]) for name in ("id", "timestamp", "flow", "tag")),
    ("echo-response", [ECHO, replace(REPLY, payload=b"pong")]),
    ("hop-limit", [over_ipv6(data(0), 64, 1), over_ipv6(data(0, r=True, timestamp=2000), 192, 2)]),
]


@pytest.mark.parametrize("rule, packets", BREACHES, ids=[rule for rule, _ in BREACHES])
def test_the_last_packet_breaks_the_rule(rule, packets):
    assert broken(packets) == [(len(packets) - 1, rule)]


LAWFUL = {
    "a write backwards": [piece(2, 88), piece(1), piece(0), ack(2)],
    "undisclosed padding": [data(0, length=1)],
    "an empty write with immediate": [data(0, opcode=Op.WRITE_IMM_LAST, length=0, payload=b"")],
    "a read": [READ, response(2, 88), response(0, MTU), response(1, MTU)],
    "copies made by the network": [data(0), data(0), ack(0), data(0), ack(0)],
    "a resend overtakes the original": [data(0, r=True, timestamp=2000), data(0)],
    "acks reordered": [data(0), data(1), ack(1, cdmsn=1), ack(0, cdmsn=0)],
    "data and acks reordered": [data(0), data(1), data(2), ack(2, echo=1001), sack(0, 2)],
    "an abbreviated vector": [sack(0, 2, payload=vector(0, [2])[:4])],
    "vectors of zeros": [ack(0, payload=2 * NOTHING)],
    "Max FSN beyond the vector": [ack(0, status=Status.SACK, max_fsn=300, payload=NOTHING)],
    "a start in mid-stream": [ack(7000, ce=9), response(1, MTU, msn=9), data(7003), ack(7002, ce=9)],
    "packets that the capture missed": [data(0), ack(1), data(2), ack(2, echo=1001)],
    "no R after an HRNR": [data(0), ack(0, status=Status.HRNR), data(0, timestamp=2000)],
    "an HRNR without state": [data(0), ack(65535, status=Status.HRNR, echo=1000)],
    "the same QP numbers again": [piece(0), piece(1), ack(1), data(0, timestamp=5000), ack(0, echo=5000)],
    "a marked hop limit": [over_ipv6(data(0), 64, 1), over_ipv6(data(0, r=True, timestamp=2000), 192, 1)],
    "a resend that the capture missed": [data(0), ack(0, echo=2000)],
    "a POSN of 24 bits after a hello": [hello(1), hello(2, type=HELLO_REPLY), FAR],
    "a later life, and a late packet of the first": [
        *(data(0), data(1), ack(1), hello(1, 1), hello(2, 1)),
        *(in_life_1(data(0, tag=1)), in_life_1(data(1, msn=7)), data(1), in_life_1(ack(1))),
    ],
    "an echo": [ECHO, REPLY],
    "an echo that the capture missed": [replace(ECHO, id=0), replace(REPLY, id=0, timestamp=100)],
    "a flow's first packet missed": [data(0), ack(0, flow=1)],
    "FSNs and MSNs that wrap": [
        data(n % 65536, una=n % 65536, address=n, timestamp=n) for n in range(0, 140000, 64)
    ],
}


@pytest.mark.parametrize("packets", LAWFUL.values(), ids=LAWFUL)
def test_lawful_packets_break_nothing(packets):
    assert broken(packets) == []
