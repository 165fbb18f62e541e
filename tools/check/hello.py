"""The hello that two ends running metaroce exchange (docs/handshake.md). It is no part of MetaRoCE 1.0."""

from struct import Struct
from typing import NamedTuple

from .packet import ECHO, HELLO_REPLY, Control

LAYOUT = Struct(">8sQQIHH")
MARK = b"metaroce"
READY = 0x8000


class Hello(NamedTuple):
    nonce: int
    echo: int = 0
    life: int = 0
    mtu: int = 1024
    flags: int = READY

    def __bytes__(self) -> bytes:
        return LAYOUT.pack(MARK, *self)


def hello_in(p: Control) -> Hello | None:
    """The sender's own. An echo response only returns the other end's."""
    if p.type not in (ECHO, HELLO_REPLY) or len(p.payload) < LAYOUT.size or not p.payload.startswith(MARK):
        return None
    return Hello(*LAYOUT.unpack_from(p.payload)[1:])


def source_in_life(number: int, life: int) -> int:
    """The source QP of the data and acks that a QP sends in that life."""
    if life == 0:
        return number
    turns, top = divmod(life - 1, 127)
    return top + 1 << 24 | number & 0xFF0000 | number + turns & 0xFFFF
