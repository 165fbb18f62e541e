"""What can be seen of PSP packets without their keys."""

import zlib
from collections.abc import Iterator
from struct import Struct

from ..codec import BASE, is_sealed
from ..packet import Envelope
from .single import Breach

HEADER = Struct("!BBBBIQ")
NEXT_HEADER, ICV_BYTES = 253, 16


def is_psp(wire: bytes) -> bool:
    return len(wire) >= HEADER.size and wire[0] == NEXT_HEADER and wire[1] in (1, 2)


class Associations:
    def __init__(self) -> None:
        self._sums: dict[tuple[str, int, int], int] = {}  # Of each packet, by its receiver, SPI and IV.

    def judge(self, wire: bytes, via: Envelope) -> Iterator[Breach]:
        _, length, _, flags, spi, iv = HEADER.unpack_from(wire)
        if len(wire) < 8 + 8 * length + BASE.size + ICV_BYTES:
            yield Breach("psp-short", "4.1", "there is no room for a base header and an ICV")
        if not flags & 1 or flags >> 2 & 15 > 3 or length != 1 + (flags >> 1 & 1) or not spi & 0x7FFFFFFF:
            yield Breach("psp-header", "4.1", "the PSP header has a wrong version, length, fixed bit or SPI")
        if is_sealed(wire):
            yield Breach("psp-mcrc", "9.2", "a PSP packet has an mCRC")
        if self._sums.setdefault((via.destination, spi, iv), zlib.crc32(wire)) != zlib.crc32(wire):
            yield Breach("psp-iv", "4.1", "another packet has had this SPI and IV")
