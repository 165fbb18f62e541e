"""Hosts, routers and the links between them."""

import contextlib
import os
import re
import time
from collections.abc import Sequence

from metaroce import Error
from metaroce.lab.host import Host, address
from metaroce.lab.link import Conditions, Link, Port
from metaroce.lab.namespaces import Namespaces, Node
from metaroce.lab.remote_shell import RemoteShell

GATEWAY = 254
LIMITS = {"hosts": (1, 128), "planes": (1, 16), "paths": (1, 16), "mtu": (576, 65000)}


class Fabric:
    """Raised by the constructor, and gone after `close` or a `with` block, or when our process dies.

    Two hosts with nothing else asked for are joined directly, and any other fabric has a router. With
    several `paths` it has two, joined by that many equal-cost links: h0 is on one, the rest on the other.
    `conditions` are fields of `Conditions`, and apply once to each packet: on its path if there are several,
    or else on the link to the host that receives it. Root may name a `user` for the hosts' programs.
    `interfaces` names each host's interface on each plane, in place of eth0, eth1, ...
    """

    def __init__(
        self,
        hosts: int = 2,
        planes: int = 1,
        paths: int = 1,
        mtu: int = 9000,
        router: bool = False,
        user: int | None = None,
        interfaces: Sequence[str] = (),
        **conditions: float,
    ) -> None:
        for name, value in {"hosts": hosts, "planes": planes, "paths": paths, "mtu": mtu}.items():
            least, most = LIMITS[name]
            if not least <= value <= most:
                raise Error(f"{name} must be from {least} to {most}, not {value}")
        if paths > 1 and (planes > 1 or hosts < 2):
            raise Error("several paths need one plane and at least two hosts")
        self.interfaces = list(interfaces) or [f"eth{plane}" for plane in range(planes)]
        valid = {name for name in self.interfaces if re.fullmatch(r"\w[\w.-]{0,14}", name, re.ASCII)}
        if not len(valid) == len(self.interfaces) == planes:
            raise Error(f"give {planes} different interface names, of at most 15 letters and digits each")
        router = router or hosts != 2 or paths > 1 or Conditions(**conditions) != Conditions()

        self.planes, self.paths, self.mtu = planes, paths, mtu
        self.ipv6 = mtu >= 1280 and os.path.exists("/proc/sys/net/ipv6")
        self.hosts: list[Host] = []
        self.routers: list[Node] = []
        self._user = user
        self._families = [False, True] if self.ipv6 else [False]
        self._ports: dict[tuple[int, int], Port] = {}  # By the receiving host and the plane.
        self._paths: list[Link] = []
        with contextlib.ExitStack() as self._cleanup:
            names = "".join(f"{address(index)} h{index}\n" for index in range(hosts))
            self._namespaces = Namespaces(f"127.0.0.1 localhost\n::1 localhost\n{names}", user)
            self._cleanup.callback(self._namespaces.close)
            for index in range(hosts):
                node = self._add_node(f"h{index}")
                self.hosts.append(Host(index, node, self._namespaces.drop_privileges(node)))
                self._cleanup.callback(self.hosts[-1].close)
            if router:
                self._join_by_routers()
            else:
                self._join_directly()
            self._wait_for_carriers()
            for link in self._paths or [self.plane(plane) for plane in range(planes)]:
                link.set(**conditions)
            self._cleanup = self._cleanup.pop_all()

    def __enter__(self) -> "Fabric":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def plane(self, plane: int = 0) -> Link:
        """Every direction of a plane; with one plane, the whole fabric."""
        return Link([self._ports[host.index, plane] for host in self.hosts])

    def path(self, path: int) -> Link:
        """Both directions of an equal-cost path."""
        return self._paths[path]

    def towards(self, host: Host, plane: int = 0) -> Link:
        """The last hop of the packets for one host."""
        return Link([self._ports[host.index, plane]])

    def prefixes(self, ipv6: bool = False) -> str:
        """The planes, as METAROCE_PLANES takes them."""
        return ",".join(_prefix(plane, ipv6) for plane in range(self.planes))

    def start_ssh(self) -> dict[str, str]:
        """The variables that give a program an `ssh` to the other hosts, and suit mpirun to the lab."""
        shell = RemoteShell(self.hosts, self._user)
        self._cleanup.callback(shell.close)
        return shell.environment

    def _add_node(self, name: str, forwards: bool = False) -> Node:
        node = self._namespaces.add(name)
        values = {f"ipv4/conf/{which}/rp_filter": 0 for which in ("all", "default")}
        if self.ipv6:
            values |= {f"ipv6/conf/{which}/accept_dad": 0 for which in ("all", "default")}
            values["ipv6/conf/default/keep_addr_on_down"] = 1
        if forwards:
            values["ipv4/ip_forward"] = 1
            if self.ipv6:
                values["ipv6/conf/all/forwarding"] = 1
        node.sysctl(values)
        node.batch("ip", ["link set lo up"])
        return node

    def _add_port(self, node: Node, name: str, forwards: bool) -> Port:
        port = Port(node, name, forwards)
        self._cleanup.callback(port.close)
        return port

    def _cable(self, near: Node, name: str, far: Node, peer: str) -> None:
        mtu = f"mtu {self.mtu}"
        near.batch("ip", [f"link add name {name} {mtu} type veth peer name {peer} {mtu} netns {far.network}"])

    def _bring_up(self, node: Node, device: str, host: int, plane: int, last: int, routed: bool) -> None:
        commands = [f"link set {device} up"]
        for ipv6 in self._families:
            length = (48 if routed else 32) if ipv6 else (24 if routed else 16)
            commands.append(f"address add {address(host, plane, ipv6, last)}/{length} dev {device}")
        node.batch("ip", commands)
        if routed:
            # A rule would drop a whole batch as one packet, so only single packets may reach a router.
            node.configure("ethtool", "-K", device, "tx-udp-segmentation", "off", "tso", "off")

    def _join_directly(self) -> None:
        for plane in range(self.planes):
            device = self.interfaces[plane]
            self._cable(self.hosts[0].node, device, self.hosts[1].node, device)
            for host in self.hosts:
                self._bring_up(host.node, device, host.index, plane, 1, routed=False)
                self._ports[1 - host.index, plane] = self._add_port(host.node, device, forwards=False)

    def _join_by_routers(self) -> None:
        routers = [self._add_node(f"r{index}", forwards=True) for index in range(2 if self.paths > 1 else 1)]
        self.routers = routers
        for host in self.hosts:
            for plane in range(self.planes):
                self._attach(host, plane, routers[-1 if host.index else 0])
        if self.paths > 1:
            self._join_routers(routers)

    def _attach(self, host: Host, plane: int, router: Node) -> None:
        device, port = self.interfaces[plane], f"h{host.index}p{plane}"
        self._cable(router, port, host.node, device)
        self._bring_up(router, port, host.index, plane, GATEWAY, routed=True)
        self._bring_up(host.node, device, host.index, plane, 1, routed=True)
        host.node.configure("ethtool", "-K", device, "gro", "on")
        host.node.batch("ip", [
            f"route add {_prefix(plane, ipv6)} via {address(host.index, plane, ipv6, GATEWAY)}"
            for ipv6 in self._families
        ])
        self._ports[host.index, plane] = self._add_port(router, port, forwards=True)

    def _join_routers(self, routers: list[Node]) -> None:
        for path in range(self.paths):
            self._cable(routers[0], f"path{path}", routers[1], f"path{path}")
            self._paths.append(Link([self._add_port(node, f"path{path}", forwards=True) for node in routers]))
        for side, node in enumerate(routers):
            # Paths are numbered as if they were hosts of a plane that no fabric has.
            for path in range(self.paths):
                self._bring_up(node, f"path{path}", path, 255, 1 + side, routed=True)
            for ipv6 in self._families:
                # Hash the addresses, protocol and ports of the packet, not a hash left by its socket.
                hashing = f"ipv{6 if ipv6 else 4}/fib_multipath_hash"
                node.sysctl({f"{hashing}_fields": 0x37, f"{hashing}_policy": 3})
                hops = [f"nexthop via {address(path, 255, ipv6, 2 - side)}" for path in range(self.paths)]
                node.batch("ip", [f"route add {_prefix(0, ipv6)} {' '.join(hops)}"])

    def _wait_for_carriers(self) -> None:
        """The kernel reports a carrier a little late, and programs skip an interface without one."""
        deadline = time.monotonic() + 30
        for host in self.hosts:
            while host.node.configure("ip", "-oneline", "link", "show").count("state UP") < self.planes:
                if time.monotonic() > deadline:
                    raise Error(f"the links of {host.name} did not come up")
                time.sleep(0.01)


def _prefix(plane: int, ipv6: bool) -> str:
    return f"fd00:{plane}::/32" if ipv6 else f"10.{plane}.0.0/16"
