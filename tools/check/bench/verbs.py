"""The device's side of a case: memory, work queues and completions, through the agent."""

import itertools
import time
from collections.abc import Callable
from enum import IntEnum, IntFlag
from typing import NamedTuple

from ..outcome import Absent, Failure, equal, require
from .agent import Agent
from .trace import Trace


class Access(IntFlag):
    LOCAL_WRITE, WRITE, READ, ATOMIC, BIND = 1, 2, 4, 8, 16
    ALL = LOCAL_WRITE | WRITE | READ | ATOMIC


class State(IntEnum):
    RESET, INIT, RTR, RTS, SQD, SQE, ERROR = range(7)


class Wr(IntEnum):
    WRITE, WRITE_IMM, SEND, SEND_IMM, READ, COMPARE_SWAP, FETCH_ADD = range(7)
    BIND, SEND_INVALIDATE, READ_IMM = 8, 9, 11


class Wc(IntEnum):
    RECEIVE, WRITE_IMM, READ_IMM = 128, 129, 135


FENCE = 1
SUCCESS, FLUSHED = 0, 5
CQ_ERROR = 0  # Of asynchronous events; the next three are a QP's fatal, request and access errors.
QP_ERRORS = (1, 2, 3)
POLL_INTERVAL = 0.0005


class Completion(NamedTuple):
    id: int
    status: int
    opcode: int | None = None
    length: int | None = None
    imm: int | None = None
    invalidated: int | None = None


class Verbs:
    """The agent, with each call noted in the trace."""

    def __init__(self, agent: Agent, trace: Trace, patience: float) -> None:
        self.agent, self.trace, self._patience = agent, trace, patience
        self.ids = itertools.count(1)

    def call(self, verb: str, **arguments: int | bytes) -> dict[str, int]:
        with self.trace.prompt():
            return self.agent.call(verb, **arguments)

    def wait(self, expected: str, attempt: Callable[[], object]) -> None:
        deadline = time.monotonic() + self._patience
        while True:
            late = time.monotonic() > deadline
            if attempt():
                return
            if late:
                raise Absent(expected, self._patience)
            with self.trace.prompt():
                time.sleep(POLL_INTERVAL)

    def event(self, expected: str, *types: int) -> None:
        self.wait(expected, lambda: self.call("poll_event").get("type") in types)


class Memory:
    """A registered region, all zeros at first."""

    def __init__(self, verbs: Verbs, pd: int, size: int, access: int = Access.ALL) -> None:
        region = verbs.call("reg_mr", pd=pd, size=size, access=access)
        self.id, self.address, self.lkey, self.rkey = (
            region[key] for key in ("id", "address", "lkey", "rkey")
        )
        self.size = size
        self._verbs = verbs

    def store(self, offset: int, data: bytes) -> None:
        self._verbs.call("store", mr=self.id, offset=offset, data=data)

    def load(self, offset: int, size: int) -> bytes:
        with self._verbs.trace.prompt():
            return bytes.fromhex(self._verbs.agent.ask("load", mr=self.id, offset=offset, size=size)["data"])

    def holds(self, offset: int, data: bytes) -> None:
        equal(f"at offset {offset} of memory", self.load(offset, len(data)), data)


class Completions:
    """A completion queue."""

    def __init__(self, verbs: Verbs, name: str, size: int) -> None:
        queue = verbs.call("create_cq", size=size)
        self.id, self.size = queue["id"], queue["size"]
        self._verbs, self._name = verbs, name
        self._polled: list[Completion] = []

    def ready(self) -> bool:
        if not self._polled and (fields := self._verbs.call("poll_cq", cq=self.id)):
            self._polled.append(Completion(**fields))
            self._verbs.trace.note("verbs", f"{self._name} completion {fields}")
        return bool(self._polled)

    def take(self) -> Completion:
        self._verbs.wait(f"a {self._name} completion", self.ready)
        return self._polled.pop()

    def next(self, id: int) -> Completion:
        """The next completion, which must be that of request `id`."""
        completion = self.take()
        equal(f"the completion of {self._name} request", completion.id, id)
        return completion

    def succeed(self, *ids: int, **fields: int | None) -> None:
        for id in ids:
            completion = self.next(id)
            for name, value in ({"status": SUCCESS} | fields).items():
                equal(f"a completion with {name}", getattr(completion, name), value)

    def fail(self, id: int) -> None:
        require(self.next(id).status != SUCCESS, f"request {id} to complete in error", "success")

    def flush(self, *ids: int) -> None:
        self.succeed(*ids, status=FLUSHED)

    def none(self, why: str) -> None:
        if self.ready():
            raise Failure(f"no {self._name} completion {why}", self._polled[0])


class Queue:
    """The work queues of one tag. Its requests use `memory`, and name the peer's REMOTE address."""

    REMOTE, RKEY = 0x1122334455667000, 0x0A0B0C0D

    def __init__(self, verbs: Verbs, pd: int, memory: Memory, cq_size: int, **options: int) -> None:
        self.verbs, self.pd, self.memory = verbs, pd, memory
        self.sends, self.receives = Completions(verbs, "send", 256), Completions(verbs, "receive", cq_size)
        self._shared = {"srq": options["srq"]} if "srq" in options else {}
        qp = verbs.call("create_qp", pd=pd, send_cq=self.sends.id, recv_cq=self.receives.id, **options)
        self.id, self.number = qp["id"], qp["qpn"]
        self.tags = {0: self}

    @property
    def state(self) -> State:
        return State(self.verbs.call("query_qp", qp=self.id)["state"])

    def modify(self, **attributes: int | bytes) -> None:
        self.verbs.call("modify_qp", qp=self.id, **attributes)

    def reaches_error(self) -> None:
        self.verbs.wait("the QP to enter the error state", lambda: self.state == State.ERROR)

    def is_operational(self) -> None:
        equal("the QP in state", self.state.name, State.RTS.name)

    def receive(self, length: int, offset: int = 0, **fields: int) -> int:
        return self._post("post_recv", "receive", length, offset, {**self._shared, **fields})

    def post(self, opcode: Wr, length: int, offset: int = 0, **fields: int) -> int:
        fields = {"opcode": opcode, "remote": self.REMOTE, "rkey": self.RKEY, **fields}
        return self._post("post_send", opcode.name, length, offset, fields)

    def _post(self, verb: str, name: str, length: int, offset: int, fields: dict[str, int]) -> int:
        id = next(self.verbs.ids)
        self.verbs.trace.note("verbs", f"request {id}: {name} of {length} bytes on tag {self.number >> 24}")
        buffer = {"address": self.memory.address + offset, "length": length, "lkey": self.memory.lkey}
        self.verbs.call(verb, **{"qp": self.id, "id": id, **buffer, **fields})
        return id
