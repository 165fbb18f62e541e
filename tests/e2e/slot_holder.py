"""Takes slots from `metaroce serve` as the library does, and does with them what its input says.

Each line is a Python expression, and is answered with a line of JSON.
"""

import json
import select
import socket
import struct
import sys

PORT = 2766
JOIN, CLAIM, BIND, UNBIND = range(4)
SO_DETACH_REUSEPORT_BPF, UDP_SEGMENT = 68, 103
WRAPPER_MARK = b"w\xffr"
sockets = {}


def connect():
    service = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    service.connect(f"\0metaroce/serve/{PORT}")
    return service


def ask(kind, slot=0, name=0, limit=255, version=1):
    """The slot that is granted, or the error as a negative number."""
    with connect() as service:
        service.send(struct.pack("5I", version, kind, slot, name, limit))
        error, slot = struct.unpack_from("iI", service.recv(64))
        if kind == CLAIM and not error:
            sockets[slot] = socket.socket(fileno=socket.recv_fds(service, 1, 1)[1][0])
        return -error or slot


def send(address, *packets):
    """As one batch. A packet is its destination QP and a letter."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 64)
        batch = b"".join(struct.pack(">II", 0, qp) + letter.encode() * 56 for qp, letter in packets)
        sender.sendto(batch, (address, PORT))


def read(slot, last, patience=30):
    """The letters of the packets that come, up to `last`. Those that were handed on are capitals."""
    letters = ""
    while last not in letters and select.select([sockets[slot]], [], [], patience)[0]:
        data = sockets[slot].recv(65536)
        letters += chr(data[-1]).upper() if data[1:4] == WRAPPER_MARK else data[63::64].decode()
    return letters


def meddle(slot, peer):
    """All that would take other slots' packets if they shared an SO_REUSEPORT group."""
    held = sockets[slot]
    for attempt in [
        lambda: held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1),
        lambda: held.setsockopt(socket.SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, 0),
        lambda: held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 0),
        lambda: held.setsockopt(socket.SOL_SOCKET, socket.SO_INCOMING_CPU, 0),
        lambda: held.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0"),
        lambda: held.connect((f"::ffff:{peer}", 0)),
    ]:
        try:
            attempt()
        except OSError:
            pass


def take_port():
    sockets["port"] = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sockets["port"].bind(("", PORT))


def can_bind(address):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as rival:
        rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        try:
            rival.bind((address, PORT))
        except OSError:
            return False
        return True


for line in sys.stdin:
    print(json.dumps(eval(line), default=str), flush=True)
