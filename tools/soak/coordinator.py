"""The soak's processes (tools/soak/worker.cpp), and the connection that each has with every other."""

import itertools
import json
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from metaroce import Error, installation
from metaroce.lab import Fabric, Host

PATIENCE = 90.0  # Seconds for any answer: more than a QP takes to give up.
FLAWS = {"none": "resets", "mtu": "unequal MTUs", "unmap": "unmappings"}  # As the summary counts them.
Weight = dict[str, int]


class Worker:
    def __init__(self, fabric: Fabric, host: Host, dice: random.Random) -> None:
        settings = {
            "METAROCE_PLANES": fabric.prefixes(),
            "METAROCE_THREADS": str(dice.choice([1, 1, 2])),
            "METAROCE_INJECT_CORRUPT": str(dice.choice([0.002, 0.02])),
            "METAROCE_INJECT_DUPLICATE": str(dice.choice([0.002, 0.02])),
            "METAROCE_INJECT_REORDER": str(dice.choice([0.01, 0.1])),
        }
        run = [str(installation.command()), "run", "--dev", "eth0", "--"]
        self.host = host
        self.process = host.start([*run, installation.helper("soak-worker")], settings)
        self.weights: list[Weight] = []


@dataclass
class Connection:
    """Both ends get an order, a little apart, and both must answer before the next."""

    ends: list[Worker]
    seed: int
    rounds: int  # Left to play.
    flaw: str = "none"  # What its last reset did wrong on purpose.
    contacts: list[str] = field(default_factory=list)
    order: str = "open"
    unsent: list[tuple[float, Worker, str]] = field(default_factory=list)  # With the time to send each.
    answers: dict[Worker, str] = field(default_factory=dict)
    since: float = field(default_factory=time.monotonic)


class Coordinator:
    """Two processes on each host. The first of them gets killed, and the second lives to show any leak."""

    ANSWERS = dict(open="opened", connect="connected", play="played", reset="reset", close="closed")

    def __init__(self, fabric: Fabric, dice: random.Random, pause: float) -> None:
        self._fabric, self._dice, self._pause = fabric, dice, pause
        self.mortals = [Worker(fabric, host, dice) for host in fabric.hosts]
        self.survivors = [Worker(fabric, host, dice) for host in fabric.hosts]
        self.totals: Counter[str] = Counter()
        self.longest = {"round": 0.0, "failure": 0.0}  # Seconds.
        self.is_ending = False
        self.connections: dict[int, Connection] = {}
        self._ids = itertools.count(1)
        for ends in itertools.combinations(self._workers(), 2):
            self._open(list(ends))

    def step(self) -> None:
        for worker in self._workers():
            if (status := worker.process.returncode) is not None:
                raise Error(f"a process on {worker.host.name} ended with {status}: {worker.process.stderr}")
            for line in worker.process.output.new_lines(whole=False):
                self._hear(worker, *line.split(" ", 2))
        now = time.monotonic()
        for id, connection in self.connections.items():
            while connection.unsent and connection.unsent[0][0] <= now:
                _, worker, line = connection.unsent.pop(0)
                worker.process.send_line(line)
            if now > connection.since + PATIENCE:
                hosts = " and ".join(end.host.name for end in connection.ends)
                raise Error(f"a hang: connection {id} on {hosts} has had '{connection.order}' too long")

    def weigh(self) -> None:
        for worker in self.survivors:
            worker.process.send_line("weigh 0")

    def kill_one(self) -> bool:
        """Waits for a moment when one has work in flight."""
        busy = [
            end for each in self.connections.values() for end in each.ends
            if each.order == "play" and len(each.unsent) < 2 and end in self.mortals
        ]
        if not busy:
            return False
        victim = self._dice.choice(busy)
        for id, connection in self._connections_of(victim):
            self._orphan(id, connection, victim)
        victim.process.close()
        self.mortals.remove(victim)
        heir = Worker(self._fabric, victim.host, self._dice)
        for other in self._workers():
            self._open([heir, other])
        self.mortals.append(heir)
        self.totals["kills"] += 1
        return True

    def dismiss(self) -> None:
        for worker in self._workers():
            worker.process.wait()

    def _workers(self) -> list[Worker]:
        return self.mortals + self.survivors

    def _connections_of(self, worker: Worker) -> Iterator[tuple[int, Connection]]:
        return ((id, each) for id, each in list(self.connections.items()) if worker in each.ends)

    def _open(self, ends: list[Worker]) -> None:
        id, seed = next(self._ids), self._dice.getrandbits(62)
        # One in a thousand lasts until an end is killed.
        (rounds,) = self._dice.choices([1, 10, 100, 10**9], [500, 400, 99, 1])
        self.connections[id] = Connection(ends, seed, rounds)
        self._order(id, "open", [f"{seed} {side}" for side in range(2)])
        self.totals["connections"] += 1

    def _order(self, id: int, order: str, arguments: list[str], delay: float = 0) -> None:
        connection = self.connections[id]
        connection.order, connection.answers, connection.since = order, {}, time.monotonic() + delay
        # An end that is late has posted no receives, so its peer meets a BRNR.
        times = [connection.since, connection.since + self._dice.choice([0, 0, 0.03])]
        lines = [f"{order} {id} {each}" for each in arguments]
        connection.unsent = list(zip(times, connection.ends, lines))

    def _orphan(self, id: int, connection: Connection, victim: Worker) -> None:
        connection.ends.remove(victim)
        connection.answers.pop(victim, None)
        unsent = [(worker, line) for _, worker, line in connection.unsent if worker is not victim]
        if not connection.ends or (connection.order == "close" and connection.answers):
            del self.connections[id]
            return
        for worker, line in unsent:
            worker.process.send_line(line)
        if connection.order != "close":
            connection.ends[0].process.send_line(f"orphan {id}")
        connection.order, connection.answers, connection.unsent = "close", {}, []
        connection.since = time.monotonic()

    def _hear(self, worker: Worker, word: str, id: str, rest: str = "") -> None:
        if word == "weighed":
            worker.weights.append(json.loads(rest))
            return
        if word == "played":
            self.totals.update(dict(zip(["operations", "bytes"], map(int, rest.split()))))
        connection = self.connections[int(id)]
        if word == self.ANSWERS[connection.order]:  # An orphan may still answer the order before.
            connection.answers[worker] = rest
            if len(connection.answers) == len(connection.ends):
                self._advance(int(id), connection)

    def _advance(self, id: int, connection: Connection) -> None:
        is_orphan = len(connection.ends) == 1
        if is_orphan or connection.order == "play":
            kind = "failure" if is_orphan else "round"
            self.longest[kind] = max(self.longest[kind], time.monotonic() - connection.since)
        if connection.order == "connect":
            self._stray(connection)
        if connection.order == "open":
            connection.contacts = [connection.answers[end] for end in connection.ends]
            self._order(id, "connect", connection.contacts[::-1])
        elif connection.order == "close":
            del self.connections[id]
            if not is_orphan and not self.is_ending:
                self._open(connection.ends)
        elif connection.flaw == "mtu" or not connection.rounds or self.is_ending:
            self._order(id, "close", ["" if connection.flaw == "none" else "flawed"] * 2)
        elif connection.order == "play" and connection.flaw == "none" and self._dice.random() < 0.2:
            self._reset(id, connection)
        else:
            connection.rounds -= 1
            # After a reset it plays at once, while packets of the last life are still about.
            pause = 0 if connection.order == "reset" else self._dice.uniform(0, 2 * self._pause)
            self._order(id, "play", ["", ""], delay=pause)

    def _reset(self, id: int, connection: Connection) -> None:
        (connection.flaw,) = self._dice.choices(list(FLAWS), [8, 1, 1])
        self._order(id, "reset", [f"{self._dice.getrandbits(62)} {connection.flaw}"] * 2)
        self.totals[FLAWS[connection.flaw]] += 1

    def _stray(self, connection: Connection) -> None:
        hosts = [end.host for end in connection.ends]
        stranger = self._dice.choice([each for each in self.survivors if each.host not in hosts])
        stranger.process.send_line(f"stray 0 {connection.seed} {' '.join(connection.contacts)}")
