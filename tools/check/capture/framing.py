"""Finds the MetaRoCE packets in a frame: through its link, IP and UDP headers, and out of a batch."""

import socket
import zlib
from struct import error as StructError
from struct import unpack_from
from typing import NamedTuple

from ..codec import BASE, CRC_RESIDUE, is_sealed
from ..packet import MTUS, Envelope
from ..rules.psp import is_psp
from .pcap import Frame, Unreadable

IPV4, IPV6, ETHERNET, ESUN = 0x0800, 0x86DD, 0x88B6, 0xFC0E
VLANS = (0x8100, 0x88A8, 0x9100)
# By DLT_ value: where the EtherType is, if anywhere, and where the link header ends.
LINKS = {
    0: (None, 4),
    1: (12, 14),
    12: (None, 0),
    108: (None, 4),
    113: (14, 16),
    228: (None, 0),
    229: (None, 0),
    276: (0, 20),
}
HOP_BY_HOP, UDP, ROUTING, FRAGMENT, OPTIONS = 0, 17, 43, 44, 60
LONGEST_PACKET = max(MTUS) + 72


class Unjudged(Exception):
    """The frame holds MetaRoCE, or may, but not all of it."""


SNAPPED = "were cut by the snap length; capture with `-s 0`"
FRAGMENTED = "are IP fragments, so the QP's MTU is too large for the link"


class Contents(NamedTuple):
    via: Envelope
    packets: list[bytes]
    checksum_ok: bool = True


def unwrap(frame: Frame, port: int) -> Contents | None:
    """None if the frame holds something else."""
    if frame.link_type not in LINKS:
        raise Unreadable(f"link type {frame.link_type} is not Ethernet, Linux cooked, loopback or raw IP")
    try:
        return _unwrap(frame, port)
    except (StructError, IndexError):
        if len(frame.data) < frame.length:
            raise Unjudged(SNAPPED) from None
        return None


def _unwrap(frame: Frame, port: int) -> Contents | None:
    data, via = frame.data, Envelope(time=frame.time)
    type_at, at = LINKS[frame.link_type]
    if type_at is None:
        kind = {4: IPV4, 6: IPV6}.get(data[at] >> 4, 0)
    else:
        (kind,) = unpack_from(">H", data, type_at)
    while kind in VLANS:
        (kind,) = unpack_from(">H", data, at + 2)
        at += 4
    if kind in (IPV4, IPV6):
        return _ip(frame, at, kind, via, port)
    if kind not in (ETHERNET, ESUN):
        return None
    if len(data) < frame.length:
        raise Unjudged(SNAPPED)
    if frame.link_type == 1:
        via.destination, via.source = data[:6].hex(":"), data[6:12].hex(":")
    else:  # A cooked header has the source only.
        via.source = data[6:12].hex(":") if frame.link_type == 113 else data[12:18].hex(":")
    via.framing = "esun" if kind == ESUN else "ethernet"
    return Contents(via, [data[at + 4:] if kind == ESUN else data[at:]])


def _ip(frame: Frame, at: int, kind: int, via: Envelope, port: int) -> Contents | None:
    data, routed = frame.data, False
    if kind == IPV4:
        first, via.traffic_class, fragment, protocol, source, destination = unpack_from(
            ">BB4xHxB2x4s4s", data, at
        )
        offset, more = fragment & 0x1FFF, fragment & 0x2000
        at += 4 * (first & 15)
    else:
        first, protocol, via.hop_limit, source, destination = unpack_from(">I2xBB16s16s", data, at)
        via.traffic_class, offset, more = first >> 20 & 0xFF, 0, 0
        at += 40
        while protocol in (HOP_BY_HOP, ROUTING, FRAGMENT, OPTIONS) and not offset:
            following, size, fragment = unpack_from(">BBH", data, at)
            if protocol == FRAGMENT:
                offset, more, size = fragment >> 3, fragment & 1, 0
            routed |= protocol == ROUTING
            protocol, at = following, at + 8 * (size + 1)
    if protocol != UDP or offset:
        return None
    via.source_port, destination_port, length, checksum = unpack_from(">4H", data, at)
    if destination_port != port:
        return None
    if more:
        raise Unjudged(FRAGMENTED)
    # A batch of more than 64 KiB has no length of its own.
    datagram = data[at:at + length] if length else data[at:]
    if len(datagram) < (length or frame.length - at) and len(data) < frame.length:
        raise Unjudged(SNAPPED)
    family = socket.AF_INET if kind == IPV4 else socket.AF_INET6
    via.source, via.destination = socket.inet_ntop(family, source), socket.inet_ntop(family, destination)
    packets = split(datagram[8:])
    # A batch has no checksum yet, and a routing header hides the address that the checksum covers.
    unknown = not checksum or routed or len(packets) > 1
    return Contents(via, packets, unknown or _checksum_ok(source + destination, datagram, checksum))


def _checksum_ok(addresses: bytes, datagram: bytes, checksum: int) -> bool:
    """A sender that leaves the sum to its NIC is captured with that of the pseudo-header alone."""
    pseudo = int.from_bytes(addresses, "big") + UDP + len(datagram)
    whole = int.from_bytes(datagram + bytes(len(datagram) % 2), "big")
    return (pseudo + whole) % 0xFFFF == 0 or (pseudo - checksum) % 0xFFFF == 0


def split(payload: bytes) -> list[bytes]:
    """A capture does not save the segment size of a GSO or GRO batch, but the mCRCs give it away."""
    if is_psp(payload):
        # The packets of a batch begin alike, up to the IV.
        size = max(payload.find(payload[:8], 1), 0) or len(payload)
    else:
        size = len(payload) if is_sealed(payload) else _segment_size(payload)
    return [payload[at:at + size] for at in range(0, len(payload), size)] if size else [payload]


def _segment_size(payload: bytes) -> int:
    # Most often the second packet is of the same QP. It is also found if the first one is damaged.
    size = payload.find(payload[4:BASE.size], BASE.size) - 4
    if size > 0 and (is_sealed(payload[:size]) or is_sealed(payload[size:2 * size])):
        return size
    crc = 0
    for size in range(4, min(len(payload), LONGEST_PACKET), 4):
        crc = zlib.crc32(payload[size - 4:size], crc)
        if crc == CRC_RESIDUE and size > BASE.size:
            return size
    return len(payload)
