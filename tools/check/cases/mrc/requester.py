"""The device writes, and the peer answers."""

import time

from ...bench.agent import Refused
from ...bench.mrc_peer import MrcPeer, Seen
from ...bench.setup import Bench, pattern
from ...bench.verbs import Wr
from ...case import case
from ...mrc import WRITES, Op
from ...outcome import Failure, between, equal, require
from . import ACCESS_ERROR, INVALID_REQUEST, MRC, OPERATIONAL_ERROR

# Of ibv_wc_status.
REMOTE_INVALID, REMOTE_ACCESS, REMOTE_OPERATION, RETRY_EXCEEDED = 9, 10, 11, 12


@case("6.2.2 6.2.2.2 6.2.2.4 7.5.2", MRC)
def segmentation(bench: Bench) -> None:
    """Over either IP version, each packet has its own address and the whole length, and the last before a
    pause asks for an ack."""
    for ipv6 in True, False:
        peer, data = bench.connect_mrc(psn=0xFFFFFF, ipv6=ipv6), pattern(2 * 1024 + 3)
        qp = peer.qp
        qp.memory.store(0, data)
        qp.post(Wr.WRITE_IMM, len(data), imm=0x01020304)
        packets = peer.writes(3)
        for psn, (packet, op) in enumerate(zip(packets, (Op.FIRST, Op.MIDDLE, Op.LAST_IMM))):
            packet.has(op=op, psn=psn, va=qp.REMOTE + 1024 * psn, rkey=qp.RKEY, dmalen=len(data))
            packet.has(msn=packets[0]["msn"], rqmsn=packets[0]["rqmsn"])
        equal("the payload", b"".join(packet.payload for packet in packets), data)
        packets[2].has(ar=1, pad=1, imm=0x01020304)
        qp.post(Wr.WRITE_IMM, 0)
        following = {name: packets[0][name] + 1 for name in ("msn", "rqmsn")}
        peer.writes(1)[0].has(op=Op.ONLY_IMM, dmalen=0, **following)


@case("6.2.1 7.2.1", MRC)
def completion(bench: Bench) -> None:
    """Only a transport ACK completes a Write, and Writes complete in order."""
    peer = bench.connect_mrc()
    ids = [peer.qp.post(Wr.WRITE, 8) for _ in range(2)]
    peer.writes(2)
    peer.sack(1, 1)
    peer.ack(2)  # Of what was never sent.
    peer.none("for what a SACK has covered", *WRITES)
    peer.qp.sends.none("before a transport ACK")
    peer.ack(1)
    peer.qp.sends.succeed(*ids)


@case("7.4.3 9.3.1", MRC)
def spraying(bench: Bench) -> None:
    """One QP rotates through its entropy values."""
    peer = bench.connect_mrc()
    peer.qp.post(Wr.WRITE, 16 * 1024)
    equal("source ports", len({packet.via.source_port for packet in peer.writes(16)}), 16)


@case("9.3.1", MRC)
def bad_path(bench: Bench) -> None:
    """A value that a SACK calls bad carries no data, and is probed until an answer brings it back."""
    peer = bench.connect_mrc()

    def port_of_a_write() -> int:
        peer.qp.post(Wr.WRITE, 8)
        (packet,) = peer.writes(1)
        peer.ack(packet["psn"])
        peer.qp.sends.take()
        return packet.via.source_port

    peer.qp.post(Wr.WRITE, 8)
    bad = peer.writes(1)[0].via.source_port
    peer.sack(0, 0, m=2)
    equal("a probe from port", peer.take(Op.PROBE).via.source_port, bad)
    require(all(port_of_a_write() != bad for _ in range(40)), "no data from that port", "some")
    peer.qp.post(Wr.WRITE, 8)
    (last,) = peer.writes(1)
    probe: Seen | None = peer.take(Op.PROBE)
    for _ in range(100):
        if probe:
            peer.sack(last["psn"], last["psn"], pr=1, ack_offset=probe["probe_id"])
            probe = peer.poll(Op.PROBE)
    require(any(port_of_a_write() == bad for _ in range(1000)), "data from that port again")


@case("6.2.3 7.4.4 7.4.5", MRC)
def fast_retransmission(bench: Bench) -> None:
    """A hole is resent with the rtx flag long before the timeout, and SACKs cause that only once."""
    peer = bench.connect_mrc(timeout=24)
    id = peer.qp.post(Wr.WRITE, 4 * 1024)
    peer.writes(4)
    peer.sack(0, 3, 2)
    peer.take(*WRITES).has(psn=1, rtx=1)
    peer.qp.post(Wr.WRITE, 8)
    peer.writes(1)
    peer.sack(0, 4, 2, 3)
    time.sleep(2 * bench.rto)
    peer.none("before the timeout", *WRITES)
    peer.ack(4)
    peer.qp.sends.succeed(id)


@case("7.4.4 7.5.3", MRC)
def nacks(bench: Bench) -> None:
    """Each retriable NACK has its packet resent by another entropy value, and UNEXP_EVENT is fatal."""
    peer = bench.connect_mrc(timeout=24)
    for psn, reason in enumerate((0x01, 0x02, 0x06, 0x07, 0x0A, 0x0B)):
        id = peer.qp.post(Wr.WRITE, 8)
        first = peer.writes(1)[0]
        peer.nack(psn, reason)
        again = peer.take(*WRITES).has(psn=psn, rtx=1)
        require(again.via.source_port != first.via.source_port, "another source port", "the same")
        peer.ack(psn)
        peer.qp.sends.succeed(id)
    id = peer.qp.post(Wr.WRITE, 8)
    peer.nack(peer.writes(1)[0]["psn"], 0x19)
    peer.qp.sends.succeed(id, status=REMOTE_OPERATION)


@case("7.4.4", MRC)
def nack_limit(bench: Bench) -> None:
    """NACKs use up the retries."""
    peer = bench.connect_mrc(timeout=24, retry_cnt=1)
    id = peer.qp.post(Wr.WRITE, 8)
    for retry in range(1 + 1 + 2):
        peer.take(*WRITES).has(psn=0, rtx=retry > 0)
        peer.nack(0, 0x0A, rtx=retry > 0)
    peer.qp.sends.succeed(id, status=RETRY_EXCEEDED)


@case("7.4.1 7.4.2", MRC)
def timeouts(bench: Bench) -> None:
    """The timeout is 1.024 us times two to the attribute. It doubles after the linear retries, and then the
    QP fails."""
    peer = bench.connect_mrc(timeout=17, retry_cnt=1)
    id = peer.qp.post(Wr.WRITE, 8)
    times = [peer.take(*WRITES).has(psn=0, rtx=retry > 0).via.time for retry in range(4)]
    for before, after, factor in zip(times, times[1:], (1, 1, 2)):
        if after - before > (134 * factor + 100) * 1e6:
            bench.trace.upset()  # The device's host may have stalled.
        between("a timeout, in ms,", (after - before) / 1e6, 134 * factor - 20, 134 * factor + 100)
    peer.qp.sends.succeed(id, status=RETRY_EXCEEDED)
    peer.none("after the last retry", *WRITES)


@case("6.1 7.4.4", {**MRC, "fast_start_window": 256})
def window(bench: Bench) -> None:
    """No packet goes beyond the responder's window, nor more immediates than it takes."""
    peer = bench.connect_mrc(timeout=24)
    for _ in range(129):
        peer.qp.post(Wr.WRITE, 8)
    peer.writes(128)
    peer.none("beyond the window", *WRITES)
    peer.ack(127)
    peer.writes(1)[0].has(psn=128)
    for _ in range(3):
        peer.qp.post(Wr.WRITE_IMM, 8)
    peer.writes(2)
    peer.none("with a third immediate", *WRITES)
    peer.ack(129)
    peer.writes(1)[0].has(psn=131)


def _penalise(bench: Bench) -> MrcPeer:
    peer = bench.connect_mrc(timeout=24)
    peer.qp.post(Wr.WRITE, 64 * 1024)
    peer.writes(16)
    peer.sack(15, 15, penalty=127)
    return peer


@case("7.5.1", MRC)
def flow_control(bench: Bench) -> None:
    """The greatest penalty takes the window down to one packet."""
    peer = _penalise(bench)
    peer.writes(1)
    peer.none("beyond a window of one", *WRITES)


@case("7.5.1", {**MRC, "mrc_flow_control": "false"})
def no_flow_control(bench: Bench) -> None:
    """Responder flow control can be switched off."""
    _penalise(bench).writes(16)


@case("6.2.4", MRC)
def naks(bench: Bench) -> None:
    """A NAK fails the Write that it names. Those before it succeed, and those after it are flushed."""
    for syndrome, status in (
        (INVALID_REQUEST, REMOTE_INVALID),
        (ACCESS_ERROR, REMOTE_ACCESS),
        (OPERATIONAL_ERROR, REMOTE_OPERATION),
    ):
        peer = bench.connect_mrc()
        before, named, after = (peer.qp.post(Wr.WRITE, 8) for _ in range(3))
        peer.writes(3)
        peer.ack(1, syndrome)
        peer.qp.sends.succeed(before)
        peer.qp.sends.succeed(named, status=status)
        peer.qp.sends.flush(after)


@case("6.2.2", {"transport": "mrc"})
def only_writes(bench: Bench) -> None:
    """Towards a peer that speaks only MRC a Send is refused, and Writes go on."""
    peer = bench.connect_mrc()
    for psn in 0, 1:
        id = peer.qp.post(Wr.WRITE, 8)
        peer.writes(1)
        peer.ack(psn)
        peer.qp.sends.succeed(id)
        time.sleep(1.5 if psn == 0 else 0)  # For any negotiation elsewhere to give up.
    try:
        peer.qp.post(Wr.SEND, 8)
    except Refused:
        return peer.none("for a Send")
    bench.trace.upset()  # A stall would have drawn the negotiation out.
    raise Failure("the Send to be refused", "it posted")
