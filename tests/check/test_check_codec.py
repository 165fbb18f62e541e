from dataclasses import replace

import pytest
from samples import REFERENCE_ACK, ack, data

from metaroce.check.codec import Malformed, decode, encode, is_sealed, seal
from metaroce.check.packet import Ack, Cancel, Control, Data, Op, Packet, Status, vector

METH = {"fsn": 1, "una": 2, "tag": 3, "posn": 4, "csn": 5, "msn": 6, "rate": 7, "timestamp": 8}
METH_HEX = "00000000 00000000 0001 0002 03 80 0004 0005 0006 00000007 00000008"

# Written out from the figures of chapter 8.
LAYOUTS = [
    (Packet(opcode=0xC5, version=1, flow=0x234, dest_qp=5, source_qp=6), "c5 00 1234 00000005 00000006"),
    (Data(opcode=Op.SEND_IMM, **METH, word=9), f"c1000000 {METH_HEX} 00000009"),
    (
        Data(opcode=Op.WRITE_IMM_LAST, **METH, address=9, rkey=10, length=11, word=12, payload=b"abcd"),
        f"c2000000 {METH_HEX} 0000000000000009 0000000a 0000000b 0000000c 61626364",
    ),
    (
        Data(opcode=Op.COMPARE_SWAP, **METH, address=9, rkey=10, operand=11, compare=12),
        f"d5000000 {METH_HEX} 0000000000000009 0000000a 000000000000000b 000000000000000c",
    ),
    (Data(opcode=Op.ATOMIC_RESPONSE, **METH, operand=9), f"d2000000 {METH_HEX} 0000000000000009"),
    (
        Data(opcode=Op.SEND, fsn=0, a=False, r=True, t=True, pad=3, payload=b"a"),
        "c0000000 00000000 00000000 00000000 00 63 0000 00000000 00000000 00000000 61000000",
    ),
    (
        Ack(ce=1, tag=2, cumulative=3, max_fsn=4, status=0x62, cdmsn=5, ports=6, rate=7, echo=8),
        "d1000000 00000000 00000000 01 02 0003 0004 62 00 0005 0006 0000 0007 00000008",
    ),
    (Cancel(flows=1, tag=2, posted_csn=3, rate=4), "d0000000 00000000 00000000 01 02 0003 0000 0004"),
    (
        Control(type=1, id=2, timestamp=3, tag=4, error=5, flows=6, ports=7, payload=b"ping"),
        "df000000 00000000 00000000 0001 0002 00000003 04 05 0006 0000 0007 70696e67",
    ),
]


@pytest.mark.parametrize("packet, layout", LAYOUTS, ids=lambda value: f"{getattr(value, 'opcode', 0):x}")
def test_layout(packet, layout):
    body = bytes.fromhex(layout)
    assert encode(packet) == body
    assert decode(body) == packet
    assert decode(encode(replace(packet, reserved=True))) == replace(packet, reserved=True)
    for size in range(len(body) - len(packet.payload)):
        with pytest.raises(Malformed):
            decode(body[:size])


def test_a_packet_of_the_reference_implementation():
    assert is_sealed(REFERENCE_ACK) and not is_sealed(REFERENCE_ACK[:-1] + b"\0")
    expected = Ack(flow=4, dest_qp=160, source_qp=160, cumulative=3, max_fsn=3, cdmsn=5, echo=1765504997)
    assert decode(REFERENCE_ACK[:-4]) == expected
    assert seal(encode(expected)) == REFERENCE_ACK


def test_bit_vectors_count_from_the_low_bit_of_big_endian_words_across_the_wrap():
    bits = vector(65534, [65535, 8, 31])
    assert bits == bytes.fromhex("00000201 00000001") + bytes(24)
    brnr = ack(65534, status=Status.BRNR | 3, payload=bits + vector(65534, [0]))
    assert (brnr.sacked, brnr.refused) == ([65535, 8, 31], [0])
    assert [brnr.covers(fsn) for fsn in (65000, 65535, 0, 8, 9)] == [True, True, False, True, False]


def test_padding_cannot_exceed_what_follows_the_headers():
    with pytest.raises(Malformed, match="Padding"):
        decode(encode(data(0, pad=8))[:-8])
