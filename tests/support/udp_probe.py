"""Run on a lab's hosts: `echo` answers datagrams, and `send` reports as JSON what came back."""

import json
import socket
import struct
import sys
import time

PORT = 7000
ECT0, CE = 2, 3


def echo():
    """Answers with the packet's number and its ECN bits."""
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as server:
        server.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
        server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVTCLASS, 1)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        server.bind(("::", PORT))
        print("ready", flush=True)
        while True:
            data, ancillary, _, peer = server.recvmsg(65536, 64)
            server.sendto(data[:4] + bytes([ancillary[0][2][0] & 3]), peer)


def send(address, count, size, ports, patience):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    order, marked, start = [], 0, time.monotonic()
    for first in range(0, count, count // ports):
        with socket.socket(family, socket.SOCK_DGRAM) as client:
            client.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, ECT0)
            if family == socket.AF_INET6:
                client.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, ECT0)
            client.settimeout(patience)
            for number in range(first, first + count // ports):
                client.sendto(struct.pack("I", number).ljust(size), (address, PORT))
            try:
                for _ in range(count // ports):
                    number, ecn = struct.unpack("IB", client.recv(5))
                    order.append(number)
                    marked += ecn == CE
            except TimeoutError:
                pass
    print(json.dumps({"order": order, "marked": marked, "seconds": time.monotonic() - start}))


if __name__ == "__main__":
    if sys.argv[1] == "echo":
        echo()
    send(sys.argv[2], *map(int, sys.argv[3:6]), float(sys.argv[6]))
