"""Reads pcap and pcapng files through libpcap."""

import ctypes
import os
from collections.abc import Iterator
from typing import NamedTuple

NANOSECONDS = 1  # PCAP_TSTAMP_PRECISION_NANO
END_OF_FILE = -2  # PCAP_ERROR_BREAK


class Unreadable(Exception):
    pass


class Frame(NamedTuple):
    number: int  # From 1, as in Wireshark.
    time: int  # Nanoseconds.
    link_type: int  # A DLT_ value.
    data: bytes
    length: int  # On the wire.


class _Header(ctypes.Structure):
    _fields_ = [
        ("seconds", ctypes.c_long),
        ("fraction", ctypes.c_long),
        ("saved", ctypes.c_uint32),
        ("length", ctypes.c_uint32),
    ]


def _library() -> ctypes.CDLL:
    for name in "libpcap.so.0.8", "libpcap.so.1":  # Debian's name, and everyone else's.
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        library.pcap_open_offline_with_tstamp_precision.restype = ctypes.c_void_p
        library.pcap_geterr.restype = ctypes.c_char_p
        return library
    raise Unreadable("libpcap is not installed (Debian's package is libpcap0.8)")


def frames(path: str) -> Iterator[Frame]:
    """Raises Unreadable where the file stops making sense, after the frames before that place."""
    pcap = _library()
    message = ctypes.create_string_buffer(256)
    handle = ctypes.c_void_p(
        pcap.pcap_open_offline_with_tstamp_precision(os.fsencode(path), NANOSECONDS, message)
    )
    if not handle:
        raise _unreadable(message.value.removeprefix(os.fsencode(path) + b": "), 0)
    try:
        link_type = pcap.pcap_datalink(handle)
        header, data, number = ctypes.POINTER(_Header)(), ctypes.c_void_p(), 0
        while (result := pcap.pcap_next_ex(handle, ctypes.byref(header), ctypes.byref(data))) == 1:
            number += 1
            h = header.contents
            yield Frame(
                number, h.seconds * 10**9 + h.fraction, link_type, ctypes.string_at(data, h.saved), h.length
            )
        if result != END_OF_FILE:
            raise _unreadable(pcap.pcap_geterr(handle), number)
    finally:
        pcap.pcap_close(handle)


def _unreadable(message: bytes, frames_read: int) -> Unreadable:
    text = message.decode(errors="replace")
    if "truncated" in text:
        return Unreadable(f"the file is cut short after frame {frames_read}")
    if "different from the" in text:
        return Unreadable(
            f"{text}; save one interface at a time, with `tshark -r FILE -Y frame.interface_id==N "
            "-F pcap -w OUT`"
        )
    return Unreadable(f"after frame {frames_read}: {text}" if frames_read else text)
