"""Connects a QP of the device to the peer."""

import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .. import mrc
from ..outcome import NotRun, Unsupported
from ..packet import MTUS
from .agent import Agent, Refused, gid
from .exchange import Connection
from .mrc_peer import MrcPeer
from .peer import Peer
from .trace import Trace
from .verbs import Access, Memory, Queue, State, Verbs, Wr
from .wire import Wire

FIRST_QP = 0x4D0000
_peer_qps = itertools.count(FIRST_QP)


@dataclass
class Options:
    patience: float = 5.0
    clock_ghz: float = 1.0
    rto: float = 0.3  # Far longer than a step of a script, so that a timeout is one that the case meant.


@dataclass
class Plan:
    """A QP's attributes. The PSNs are by tag, and name the tags to create."""

    mtu: int = 1024
    rq_psn: Mapping[int, int] = field(default_factory=dict)
    sq_psn: Mapping[int, int] = field(default_factory=dict)
    paths: Sequence[int] = (0,)
    timeout: int = 20
    retry_cnt: int = 7
    rnr_retry: int = 7
    max_rd_atomic: int = 16
    memory: int = 1 << 20
    cq_size: int = 256
    srq: bool = False
    ready: bool = True  # Otherwise the QP stays in INIT until `Bench.finish`.


def pattern(size: int, seed: int = 0) -> bytes:
    """Bytes, none of them zero, that differ from those of any other size or seed."""
    return random.Random(size * 1000 + seed).randbytes(size).replace(b"\0", b"\1")


class Bench:
    def __init__(self, agent: Agent, wire: Wire, options: Options) -> None:
        self.trace, self.settings, self.rto = Trace(), agent.settings, options.rto
        self.verbs = Verbs(agent, self.trace, options.patience)
        self._wire, self._options = wire, options

    def has(self, feature: str) -> int:
        """What the device advertises of reads, atomics, srq or windows."""
        return int(self.verbs.agent.device[feature])

    def needs(self, *features: str) -> None:
        for feature in features:
            if not self.has(feature):
                raise Unsupported(f"the device advertises no {feature}")

    def needs_wide_psn(self) -> None:
        """A device may refuse a PSN of more than 24 bits, or drop the others (§10.3)."""
        psn = 0xFFFD0000
        try:
            qp, peer = self.connect(Plan(sq_psn={0: psn}, rq_psn={0: psn}))
        except Refused as refusal:
            raise Unsupported(f"an initial CSN above 255: {refusal}") from None
        qp.post(Wr.SEND, 0)
        if peer.take_one().csn == psn >> 16 & 0xFF:
            raise Unsupported("an initial CSN above 255")

    def ipv6_path(self) -> int:
        for index, path in enumerate(self._wire.paths):
            if ":" in path.peer:
                return index
        raise NotRun("it needs a --path of IPv6 addresses")

    def ports(self, count: int) -> list[int]:
        """Paths for a QP with several ports."""
        paths = self._wire.paths
        alike = [index for index, path in enumerate(paths) if path.family == paths[0].family]
        if len(alike) < count:
            raise Unsupported(f"multi-port needs {count} of --path in one address family")
        return alike[:count]

    def connect(self, plan: Plan | None = None) -> tuple[Queue, Peer]:
        """Replaces the connection that the case had before."""
        plan, verbs = plan or Plan(), self.verbs
        verbs.agent.call("clear")
        pd = verbs.call("alloc_pd")["id"]
        memory = Memory(
            verbs, pd, plan.memory, Access.ALL if self.has("atomics") else Access.ALL & ~Access.ATOMIC
        )
        shared = {"srq": verbs.call("create_srq", pd=pd)["id"]} if plan.srq else {}
        qp = Queue(verbs, pd, memory, plan.cq_size, **shared)
        for tag in sorted({*plan.rq_psn, *plan.sq_psn} - {0}):
            try:
                qp.tags[tag] = Queue(
                    verbs, pd, memory, plan.cq_size, source_qpn=tag << 24 | qp.number, **shared
                )
            except Refused as refusal:
                raise Unsupported(f"tag {tag}: {refusal}") from None
            if qp.tags[tag].number != tag << 24 | qp.number:
                raise Unsupported("the device makes a QP, not a tag, of source_qpn")
        return qp, self.start(qp, plan)

    def connect_mrc(
        self, psn: int = 100, timeout: int = 20, retry_cnt: int = 7, ipv6: bool = True
    ) -> MrcPeer:
        """An RC QP whose PSNs start at `psn` both ways. It takes the other IP version if it must."""
        verbs, wire = self.verbs, self._wire.for_mrc(mrc.UDP_PORT)
        path = min(range(len(wire.paths)), key=lambda index: (":" in wire.paths[index].peer) != ipv6)
        verbs.agent.call("clear")
        pd = verbs.call("alloc_pd")["id"]
        qp = Queue(verbs, pd, Memory(verbs, pd, 1 << 20, Access.LOCAL_WRITE | Access.WRITE), 256, rc=1)
        peer = MrcPeer(wire, path, self.trace, self._options.patience, qp, next(_peer_qps), psn)
        address = self._address(path)
        qp.modify(state=State.INIT, pkey_index=0, port_num=address["port"], access=Access.WRITE)
        qp.modify(state=State.RTR, path_mtu=MTUS.index(peer.MTU) + 1, dest_qpn=peer.number, rq_psn=psn,
                  max_dest_rd_atomic=1, min_rnr_timer=12, **address)
        qp.modify(state=State.RTS, sq_psn=psn, timeout=timeout, retry_cnt=retry_cnt, rnr_retry=7,
                  max_rd_atomic=1)
        return peer

    def start(self, qp: Queue, plan: Plan) -> Peer:
        """Brings up a QP that is in RESET, towards a new peer."""
        number = next(_peer_qps)
        connection = Connection(
            self._wire,
            self.trace,
            self._options.patience,
            self._options.clock_ghz,
            plan.mtu,
            plan.paths[0],
            number,
            qp.number,
            range(FIRST_QP, number),
        )
        peer = Peer(connection, qp.memory, dict(plan.rq_psn), dict(plan.sq_psn))
        qp.modify(
            state=State.INIT,
            pkey_index=0,
            port_num=self._address(plan.paths[0])["port"],
            access=Access.WRITE | Access.READ | Access.ATOMIC,
        )
        if plan.ready:
            self.finish(qp, peer, plan)
        return peer

    def finish(self, qp: Queue, peer: Peer, plan: Plan) -> None:
        """Other tags and addresses come first, and the last call makes the transition (§10.3, §10.8)."""
        others = [(tag, queue) for tag, queue in qp.tags.items() if tag]
        for path in plan.paths[:-1]:
            try:
                qp.modify(**self._address(path))
            except Refused as refusal:
                raise Unsupported(f"a second address pair: {refusal}") from None
        for tag, queue in others:
            queue.modify(rq_psn=plan.rq_psn.get(tag, 0))
        qp.modify(
            state=State.RTR,
            path_mtu=MTUS.index(plan.mtu) + 1,
            dest_qpn=peer.connection.peer_qp,
            rq_psn=plan.rq_psn.get(0, 0),
            max_dest_rd_atomic=min(16, self.has("reads")),
            min_rnr_timer=12,
            **self._address(plan.paths[-1]),
        )
        for tag, queue in others:
            queue.modify(sq_psn=plan.sq_psn.get(tag, 0))
        qp.modify(
            state=State.RTS,
            sq_psn=plan.sq_psn.get(0, 0),
            timeout=plan.timeout,
            retry_cnt=plan.retry_cnt,
            rnr_retry=plan.rnr_retry,
            max_rd_atomic=min(plan.max_rd_atomic, self.has("reads")),
        )

    def _address(self, index: int) -> dict[str, int | bytes]:
        path = self._wire.paths[index]
        try:
            return {**self.verbs.call("find_gid", gid=gid(path.device)), "gid": gid(path.peer)}
        except Refused:
            raise NotRun(f"{self.verbs.agent.device['name']} has no GID for {path.device}") from None
