"""What a link does to the packets that cross it."""

import dataclasses
import json
import math
import os
from dataclasses import dataclass

from metaroce import Error, installation
from metaroce.lab.namespaces import Coprocess, Node, Unavailable


@dataclass(frozen=True)
class Conditions:
    """Those of one direction."""

    rate_mbps: float = 0  # 0: as fast as the machine.
    queue_ms: float = 5  # A shaped link holds this much beyond its burst, and drops the rest.
    ecn_ms: float = 0  # A packet that would queue for longer is marked CE. 0: none is.
    loss: float = 0  # The probability for each packet.
    delay_ms: float = 0
    reorder: float = 0  # The probability that a packet is held for `reorder_ms` more.
    reorder_ms: float = 1
    trim_ms: float = 0  # A trimmable packet that would queue for longer is cut to its headers. 0: none is.
    burst_kib: float = 256  # Lets a shaped link make up for a late timer.

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not math.isfinite(value) or value < 0:
                raise Error(f"{name} must be 0 or more, not {value}")
        if self.loss > 1 or self.reorder > 1:
            raise Error("loss and reorder are probabilities, at most 1")
        if self.ecn_ms and not self.rate_mbps:
            raise Error("ECN needs a rate: only a queue marks packets")
        if self.trim_ms and not self.rate_mbps:
            raise Error("trimming needs a rate: only a queue trims packets")

    @property
    def bucket(self) -> tuple[float, float, float]:
        return self.rate_mbps, self.burst_kib * 1024, self.queue_ms

    @property
    def need_relay(self) -> bool:
        return bool(self.ecn_ms or self.trim_ms or self.delay_ms or self.reorder)


class Port:
    """One direction of a link: the interface that its packets leave by."""

    def __init__(self, node: Node, name: str, forwards: bool) -> None:
        self.node, self.name = node, name
        self.conditions = Conditions()
        self.dead = False
        self._forwards = forwards
        self._relay: Coprocess | None = None

    def set(self, conditions: Conditions, dead: bool) -> None:
        if not self._forwards and (dead or conditions != Conditions()):
            raise Error("two hosts joined directly have no faults but link down: ask for a router")
        old = self.conditions
        if (1 if dead else conditions.loss) != (1 if self.dead else old.loss):
            self._drop(1 if dead else conditions.loss)
        if conditions.need_relay:
            self._set_relay(conditions)
        if commands := self._shaping(old, conditions):
            self.node.batch("tc", commands)
        self.conditions, self.dead = conditions, dead

    def close(self) -> None:
        if self._relay:
            self._relay.close()

    def _drop(self, loss: float) -> None:
        table = f"table inet {self.name}"
        chance = "" if loss == 1 else f"numgen random mod 1000000 < {min(round(loss * 1e6), 999999)}"
        chain = f'chain loss {{ type filter hook forward priority 0; oifname "{self.name}" {chance} drop; }}'
        script = f"add {table}\ndelete {table}\n" + (f"{table} {{\n{chain}\n}}\n" if loss else "")
        self.node.configure("nft", "-f", "-", script=script)

    def _shaping(self, old: Conditions, new: Conditions) -> list[str]:
        device = f"dev {self.name}"
        commands = []
        if new.rate_mbps and new.bucket != old.bucket:
            latency = max(new.queue_ms * 1e3, 1)  # tbf takes 0 for none given.
            rate = f"rate {new.rate_mbps * 1e6:.0f}bit burst {new.burst_kib}k latency {latency:.0f}us"
            commands.append(f"qdisc replace {device} root tbf {rate}")
        if old.rate_mbps and not new.rate_mbps:
            commands.append(f"qdisc delete {device} root")
        if new.need_relay and not old.need_relay:
            redirect = f"action mirred egress redirect dev {self.name}tap"
            commands.append(f"qdisc add {device} clsact")
            commands.append(f"filter add {device} egress protocol all u32 match u32 0 0 {redirect}")
        if old.need_relay and not new.need_relay:
            commands.append(f"qdisc delete {device} clsact")
        return commands

    def _set_relay(self, conditions: Conditions) -> None:
        """netem is missing from many kernels, so packets take a detour through tools/lab/relay.cpp."""
        tap = f"{self.name}tap"
        program = str(installation.helper("lab-relay"))
        relay = self._relay or Coprocess([*self.node.enter, program, tap, self.name])
        answer = relay.ask(
            f"{' '.join(map(str, conditions.bucket))} {conditions.ecn_ms} "
            f"{conditions.delay_ms} {conditions.reorder} {conditions.reorder_ms} {conditions.trim_ms}"
        )
        if answer != "ok":
            relay.close()
            self._relay = None
            raise Unavailable(f"no delay, reordering or ECN here: {answer.removeprefix('error ')}")
        if not self._relay:
            self._relay = relay
            # Without addresses, the tap sends nothing of its own.
            quiet = [f"link set {tap} addrgenmode none"] if os.path.exists("/proc/sys/net/ipv6") else []
            self.node.batch("ip", [*quiet, f"link set {tap} mtu 65000 txqlen 16384 up"])


class Link:
    """Ports that change together, also while programs run: a plane, a path, or the way to one host."""

    def __init__(self, ports: list[Port]) -> None:
        self.ports = ports

    def set(self, **conditions: float) -> None:
        """Changes the named fields of `Conditions`, and keeps the rest."""
        for port in self.ports:
            port.set(dataclasses.replace(port.conditions, **conditions), port.dead)

    def kill(self) -> None:
        """Drops everything, and tells nobody."""
        for port in self.ports:
            port.set(port.conditions, dead=True)

    def down(self) -> None:
        """Takes the carrier away, which both ends see."""
        for port in self.ports:
            port.node.configure("ip", "link", "set", port.name, "down")

    def heal(self) -> None:
        """Undoes `kill` and `down`."""
        for port in self.ports:
            port.set(port.conditions, dead=False)
            port.node.configure("ip", "link", "set", port.name, "up")

    def bytes(self) -> int:
        """Those delivered so far, with their Ethernet headers."""
        return self._sent("bytes")

    def packets(self) -> int:
        return self._sent("packets")

    def _sent(self, unit: str) -> int:
        total = 0
        for node in {port.node.name: port.node for port in self.ports}.values():
            names = {port.name for port in self.ports if port.node is node}
            interfaces = json.loads(node.configure("ip", "-json", "-stats", "link", "show"))
            total += sum(each["stats64"]["tx"][unit] for each in interfaces if each["ifname"] in names)
        return total
