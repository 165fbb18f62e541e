"""The target when none is given: our own device, on one of two hosts of a lab."""

import contextlib
import socket
import subprocess
import sys
from collections.abc import Iterator

from metaroce import Error, installation
from metaroce.lab import Fabric
from metaroce.lab.host import Host, address

from .bench.setup import Options
from .bench.wire import SOCKETS_PER_PATH, Path, Wire
from .packet import UDP_PORT
from .runner import Target

PORTS = 3  # Addresses on each interface, which a QP takes for ports.

# A socket stays in the network namespace where it was made, so the peer need not run there.
MAKE_SOCKETS = """
import socket, sys
made = [socket.socket(int(family), socket.SOCK_DGRAM) for family in sys.argv[1:]]
socket.send_fds(socket.socket(fileno=0), [b"."], [each.fileno() for each in made])
"""


@contextlib.contextmanager
def own_device(options: Options, udp_port: int = UDP_PORT, user: int | None = None) -> Iterator[Target]:
    with Fabric(user=user) as fabric:
        peer, device = fabric.hosts
        for host in fabric.hosts:
            host.directory = "/"
            host.node.batch("ip", [f"address add {address(host.index, last=last)}/16 dev eth0"
                                   for last in range(2, PORTS + 1)])
        paths = [Path(address(0, last=last), address(1, last=last)) for last in range(1, PORTS + 1)]
        if fabric.ipv6:
            paths.append(Path(peer.address(ipv6=True), device.address(ipv6=True)))
        sockets = _sockets_of(peer, [path.family for path in paths] * SOCKETS_PER_PATH * 2)  # And for MRC.

        def take(family: socket.AddressFamily) -> socket.socket:
            return sockets.pop([each.family for each in sockets].index(family))

        agent = device.command([installation.command(), "run", "--", installation.helper("check-agent")])
        with contextlib.closing(Wire(paths, udp_port, take)) as wire:
            yield Target(agent, wire, True, options)


def _sockets_of(host: Host, families: list[socket.AddressFamily]) -> list[socket.socket]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        maker = subprocess.run(host.command([sys.executable, "-I", "-c", MAKE_SOCKETS, *map(int, families)]),
                               stdin=theirs.fileno(), stderr=subprocess.PIPE, text=True)
        if maker.returncode:
            raise Error(f"could not make sockets in the lab: {maker.stderr.strip()}")
        return [socket.socket(fileno=fd) for fd in socket.recv_fds(ours, 1, len(families))[1]]
