"""Fast start (§6.1.3), which is optional."""

from ...bench.peer import outstanding
from ...bench.pipe import Pipe
from ...bench.setup import Bench, Plan
from ...bench.verbs import Wr
from ...case import case
from ...outcome import Unsupported, between, equal, require

SETTINGS = {"qwnd_min": 1, "tx_flows": 8, "fast_start_window": 32}


def _started(bench: Bench, plan: Plan | None = None) -> Pipe:
    pipe = Pipe(bench, plan)
    if pipe.window == 1:
        raise Unsupported("fast start")
    return pipe


@case("6.1.3", SETTINGS)
def ends_at_qwnd_max(bench: Bench) -> None:
    """Without any ack, the device sends the configured initial QWND_max, and stops."""
    equal("packets before the first ack:", _started(bench).window, 32)


@case("4.2.1", SETTINGS)
def first_packet_asks(bench: Bench) -> None:
    """The first packet of fast start asks for an ack."""
    opening = _started(bench).flight[0]
    require(opening.a, "the A bit", opening)


@case("6.1.3", {**SETTINGS, "fast_start_window": 1024, "default_rtt": "2us"})
def ends_after_round_trip(bench: Bench) -> None:
    """Fast start ends after the estimated round trip, here too short for any link to carry the initial
    QWND_max."""
    between("packets before the first ack", Pipe(bench).window, 1, 1023)


@case("6.1.3", SETTINGS)
def holds_each_flow(bench: Bench) -> None:
    """After the first ack the window grows no more by sending, and a flow waits for an ack of its own."""
    pipe = _started(bench)
    before, chosen = pipe.windows, pipe.flight[-1].flow
    between("new packets", pipe.ack(pipe.on(chosen)), before[chosen], before[chosen] + 1)
    for flow in before.keys() - {chosen}:
        equal(f"in flight on flow {flow}:", pipe.windows[flow], before[flow])


@case("6.1.3", SETTINGS)
def ends_at_mark(bench: Bench) -> None:
    """An ack with a CE count ends fast start, although no data is waiting."""
    _started(bench)
    qp, peer = bench.connect()
    _, packets = outstanding(qp, peer, 4)
    peer.ack(packets[0], ce=1)
    peer.prod()
    qp.post(Wr.WRITE, qp.memory.size)
    between("with 3 in flight of a window of 4 at most, new packets", len(peer.take_all()), 0, 1)


@case("6.1.3 7.5.3 10.8", SETTINGS)
def every_port(bench: Bench) -> None:
    """A QP with several address pairs begins a flow on each of them."""
    ports = bench.ports(2)
    pipe = _started(bench, Plan(paths=ports))
    equal("address pairs", {(p.via.destination, p.via.source) for p in pipe.flight},
          {tuple(pipe.peer.connection.wire.paths[port]) for port in ports})
