"""Several flows, and several ports (§7)."""

from collections import defaultdict

from ...bench.exchange import first
from ...bench.pipe import MOST_ROUNDS, Pipe
from ...bench.setup import Bench, Plan
from ...bench.verbs import Wr
from ...case import case
from ...outcome import Failure, equal, require
from ...packet import Data, Status

EIGHT = {"qwnd_min": 1, "tx_flows": 8, "fast_start_window": 32}
GROWING = {**EIGHT, "fast_start_window": 4}
TWO = {"qwnd_min": 1, "tx_flows": 2, "fast_start_window": 8}
BURST = 4
TRIALS = 24  # A fair choice between two ports gives the same one so often once in 16 million runs.


def _spread(pipe: Pipe, flows: int) -> Pipe:
    for _ in range(MOST_ROUNDS):
        if len(pipe.windows) >= flows:
            return pipe
        pipe.round()
    raise Failure(f"{flows} flows in use after {MOST_ROUNDS} round trips", dict(pipe.windows))


@case("7.1 7.3 2.5", EIGHT)
def entropy(bench: Bench) -> None:
    """Each of the configured flows counts its own FSNs, and keeps a source port of its own."""
    pipe = _spread(Pipe(bench), 4)
    packets: dict[int, list[Data]] = defaultdict(list)
    for _ in range(4):
        for p in pipe.flight:
            packets[p.flow].append(p)
        pipe.round()
    for flow, sent in packets.items():
        require(flow < 8, "no more flows than are configured", sent[0])
        equal(f"on flow {flow}, FSNs", [p.fsn - sent[0].fsn for p in sent], list(range(len(sent))))
        equal(f"on flow {flow}, source ports", {p.via.source_port for p in sent}, {sent[0].via.source_port})
    ports = [sent[0].via.source_port for sent in packets.values()]
    require(len(set(ports)) == len(ports), "a different source port for each flow", ports)


@case("7.4.2", GROWING)
def activation(bench: Bench) -> None:
    """Flows that fast start left unused come into use as the window grows."""
    pipe = Pipe(bench)
    _spread(pipe, min(8, len(pipe.windows) + 2))


def _bootstrap(bench: Bench, burst: int) -> None:
    pipe = Pipe(bench)
    old = set(pipe.windows)
    before = _spread(pipe, len(old) + 1).windows
    new = min(set(before) - old)
    for _ in range(4 * burst):
        pipe.round()
        if pipe.windows[new] >= burst:
            return
        for flow in old:
            require(
                pipe.windows[flow] <= max(burst, before[flow]),
                f"the increase to go to flow {new}",
                f"windows {dict(before)} become {dict(pipe.windows)}",
            )
    raise Failure(f"flow {new} to reach a window of {burst}", dict(pipe.windows))


@case("7.4.2 6.1.2", GROWING)
def bootstrap(bench: Bench) -> None:
    """Until a new flow has the fast start burst, no flow that has as much gets any increase."""
    _bootstrap(bench, BURST)


@case("7.4.2 6.1.3", {**EIGHT, "fast_start_burst": 16})
def bootstrap_to_16(bench: Bench) -> None:
    """The fast start burst can be set to 16."""
    _bootstrap(bench, 16)


@case("7.4.1 6.1.2", TWO)
def retired_and_reused(bench: Bench) -> None:
    """Marks on one flow take its window, and not another's, to zero. Back in use, it goes on from its next
    FSN."""
    pipe = _spread(Pipe(bench), 2)
    other, last = pipe.windows[0], pipe.on(1)[-1]
    for _ in range(64):
        if marked := pipe.on(1)[:15]:
            last = pipe.on(1)[-1]
            pipe.ack(marked, ce=len(marked))
    equal("in flight on flow 1:", pipe.windows[1], 0)
    require(pipe.windows[0] >= other, f"flow 0 to keep {other} in flight", pipe.windows[0])
    equal("flow 1 to go on at FSN", _spread(pipe, 2).on(1)[0].fsn, last.fsn + 1)


@case("6.1.2", {**TWO, "epsilon": 4, "skip_high_rtt": "true"})
def slow_flow_skips_increase(bench: Bench) -> None:
    """A flow whose round trip is above the smoothed one leaves the increases to another."""
    pipe = _spread(Pipe(bench), 2)
    pipe.peer.punctual = True
    history = []
    for step in range(8):
        for flow, distance in (0, 0.2 - 0.02 * step), (1, 0.4 + 0.1 * step):
            pipe.peer.distance = distance * bench.rto
            pipe.ack(pipe.on(flow))
        history.append(pipe.windows)
    start, end = history[0], history[-1]
    require(
        end[1] <= max(BURST, start[1]) and end[0] > start[0],
        "only flow 0 to grow",
        f"windows {dict(start)} become {dict(end)}",
    )


@case("8.5.6 5.2.1", EIGHT)
def flow_refused(bench: Bench) -> None:
    """A write completes although a flow is refused as unsupported."""
    qp, peer = bench.connect()
    request = qp.post(Wr.WRITE, qp.memory.size)
    refused: list[Data] = []

    def heard(p: Data) -> bool:
        if p.flow > 0 and not p.r:
            refused.append(p)
            peer.nak(p, Status.FLOW_UNSUPPORTED, rate=1)
        return (
            p.flow == 0 or p.r
        )  # A device that insists on its flow finds that the peer has made room (§7.3).

    peer.serve("the write to complete", qp.sends.ready, heard)
    qp.sends.succeed(request)
    require(refused, "packets on a second flow, to refuse")


@case("7.5.2 7.5.4 8.5.7", EIGHT)
def remote_port_down(bench: Bench) -> None:
    """A port that acks report as down is not used from the next timeout on, and the write completes."""
    ports = bench.ports(2)
    qp, peer = bench.connect(Plan(paths=ports))
    down = peer.connection.wire.paths[ports[1]].peer
    request = qp.post(Wr.WRITE, 200 * peer.mtu)
    peer.wait(
        "a packet for the second port", lambda: first(p for p in peer.fresh if p.via.destination == down)
    )
    peer.ports = 0b01

    def heard(p: Data) -> bool:
        require(not (p.r and p.via.destination == down), "no retransmission to the port that is down", p)
        return p.via.destination != down

    peer.serve("the write to complete", qp.sends.ready, heard)
    qp.sends.succeed(request)


@case("7.5.4 4.8", {**EIGHT, "rto_min": "20ms", "default_rtt": "10ms", "port_migration_limit": 1})
def failover(bench: Bench) -> None:
    """A flow whose port is silent moves to another with its FSNs, and not always to the next one."""
    ports = bench.ports(3)
    for _ in range(TRIALS):
        qp, peer = bench.connect(Plan(paths=ports))
        silent, following = (peer.connection.wire.paths[port].peer for port in ports[:2])
        peer.distance = 0.005
        request = qp.post(Wr.WRITE, 32 * peer.mtu)
        stranded: set[tuple[int, int]] = set()
        moved: list[str] = []

        def heard(p: Data) -> bool:
            if p.via.destination == silent:
                stranded.add((p.flow, p.fsn))
            elif (p.flow, p.fsn) in stranded:
                moved.append(p.via.destination)
            return p.via.destination != silent

        peer.serve("the write to complete", qp.sends.ready, heard)
        qp.sends.succeed(request)
        if set(moved) - {following}:
            return
    raise Failure(f"in {TRIALS} connections, a failover to another port than the next")
