"""Ways to break the specification between the suite and a sound device, so that it looks like a faulty one.

A function under `inward` or `outward` changes a packet on its way to or from the device, and drops it by
returning DROP. One under `verbs` changes the arguments of a verb. Each names the case that must catch it, and
words of that case's complaint.
"""

from dataclasses import dataclass, field, replace

from metaroce.check.codec import Malformed, decode, encode, is_sealed, seal
from metaroce.check.packet import CE, ECT0, SENDS, Ack, Cancel, Data, Op, Status
from metaroce.check.serial import distance

DROP = []
VIOLATIONS = {}


@dataclass
class Violation:
    side: str
    kind: type
    case: str
    complaint: str
    change: object


@dataclass
class Passing:
    """What a violation knows besides the packet."""

    route: object = None
    sealed: bool = True
    to_device: list = field(default_factory=list)  # The connection's packets so far, as they were.
    from_device: list = field(default_factory=list)


class Meddler:
    """Stands in for the peer's wire."""

    def __init__(self, wire, violation):
        self._wire, self._violation, self._connections = wire, violation, {}
        while wire.receive(0):  # What an earlier agent sent as it ended.
            pass

    def __getattr__(self, name):
        return getattr(self._wire, name)

    def send(self, datagram, route):
        try:
            p = decode(datagram[:-4])
        except Malformed:
            return self._wire.send(datagram, route)
        passing = self._connections.setdefault(p.dest_qp, Passing())
        passing.route, passing.sealed = route, is_sealed(datagram)
        for each in self._change("inward", p, passing, passing.to_device):
            self._wire.send(seal(encode(each)) if passing.sealed else datagram, passing.route)

    def receive(self, timeout):
        arrived = []
        for datagram, via in self._wire.receive(timeout):
            p = replace(decode(datagram[:-4]), via=via)
            passing = self._connections.setdefault(p.source_qp, Passing())
            arrived += [
                (seal(encode(q)), q.via) for q in self._change("outward", p, passing, passing.from_device)
            ]
        return arrived

    def _change(self, side, p, passing, history):
        before, result = replace(p), None
        if self._violation.side == side and isinstance(p, self._violation.kind):
            result = self._violation.change(p, passing)
        history.append(before)
        return [p] if result is None else result


def _register(side):
    def describe(kind, case, complaint):
        def add(change):
            VIOLATIONS[change.__name__] = Violation(side, kind, case, complaint, change)

        return add

    return describe


inward, outward, verbs = map(_register, ("inward", "outward", "verbs"))


def _data(packets):
    return [p for p in packets if isinstance(p, Data)]


@inward(Data, "responder/validation/bad-mcrc", "no answer to a packet with a wrong mCRC")
def skips_the_mcrc(p, passing):
    passing.sealed = True


@inward(Data, "responder/validation/version", "no answer to a packet of version 1")
def takes_any_version(p, _):
    p.version = 0


@inward(Data, "responder/validation/source-qp", "no answer to a packet from another QP")
def takes_any_source_qp(p, _):
    p.source_qp &= ~0x100000


@inward(Data, "responder/validation/reserved-fields", "an answer")
def rejects_reserved_bits(p, _):
    return DROP if p.reserved else None


@inward(Data, "responder/validation/zero-checksum", "an answer")
def rejects_a_zero_checksum(_, passing):
    return None if passing.route.checksum else DROP


@inward(Data, "responder/acks/ce-count", "CE counts")
def does_not_count_marks(_, passing):
    passing.route = passing.route._replace(ecn=ECT0)


@inward(Data, "responder/acks/duplicate", "of memory")
def places_duplicates(p, _):
    return [replace(p, flow=5, fsn=p.fsn // 2, msn=p.msn + 10), p] if p.r else None


@inward(Data, "responder/ordering/reordered-sends", "expected")
def fills_receives_as_sends_arrive(p, _):
    if p.opcode in SENDS:
        p.csn = 2 - p.csn


@inward(Data, "responder/ordering/immediate-after-write", "no receive completion")
def lets_an_immediate_overtake(p, _):
    p.msn = {0: 1, 1: 0}.get(p.msn, p.msn)


@inward(Data, "responder/ordering/atomic-after-write", "no new data while the earlier write is missing")
def lets_an_atomic_overtake(p, _):
    p.msn = {0: 1, 1: 0}.get(p.msn, p.msn)


@inward(Data, "responder/operations/write-with-immediate", "imm")
def swaps_the_immediate(p, _):
    p.word = int.from_bytes(p.word.to_bytes(4, "big"), "little")


@outward(Ack, "responder/acks/out-of-order", "bit-order")
def writes_vectors_little_endian(p, _):
    p.payload = p.payload[3::-1] + p.payload[4:]


@outward(Ack, "responder/acks/out-of-order", "an ack of")
def hides_holes(p, _):
    p.status, p.max_fsn, p.payload = Status.IN_ORDER, p.cumulative, b""


@outward(Ack, "responder/acks/when-requested", "echoes the timestamp")
def echoes_its_own_time(p, _):
    p.echo = p.via.time % (1 << 32)


@outward(Ack, "responder/acks/out-of-window", "Max FSN")
def counts_a_dropped_packet(p, passing):
    p.max_fsn = max(
        [p.max_fsn] + [q.fsn for q in _data(passing.to_device) if q.flow == p.flow and q.fsn < 30000]
    )


@outward(Ack, "responder/acks/entropy", "more than one source port")
def acks_from_one_port(p, _):
    p.via.source_port = 50000


@outward(Ack, "responder/acks/rate-hint", "a rate hint")
def gives_no_rate_hint(p, _):
    p.rate = 0


@outward(Ack, "responder/rnr/cumulative-waits-for-una", "BRNR")
def acknowledges_what_it_refused(p, _):
    p.status, p.cumulative, p.payload = Status.IN_ORDER, p.max_fsn, b""


@outward(Ack, "responder/errors/no-such-key", "ACCESS_ERROR")
def names_the_wrong_error(p, _):
    if p.status == Status.ACCESS_ERROR:
        p.status = Status.OPERATIONAL_ERROR


@outward(Cancel, "responder/rnr/cancel", "Posted CSN")
def promises_a_receive_too_many(p, _):
    p.posted_csn += 1


@outward(Data, "responder/operations/atomics", "original value")
def answers_with_the_new_value(p, passing):
    p.operand += _data(passing.to_device)[-1].operand


@outward(Data, "requester/operations/write", "ECT(0)")
def sends_without_ect(p, _):
    p.via.traffic_class &= ~CE


@outward(Data, "requester/operations/write", "reth")
def advances_the_address(p, _):
    p.address += 1024 * p.posn


@outward(Data, "requester/operations/send", "multiple of 4")
def does_not_pad(p, _):
    p.pad = 0


@outward(Data, "requester/operations/write-with-immediate", "opcode-mix")
def begins_as_a_plain_write(p, _):
    if p.opcode == Op.WRITE_IMM:
        p.opcode = Op.WRITE


@outward(Data, "requester/operations/ack-request", "the A bit")
def never_asks_for_an_ack(p, _):
    p.a = False


@outward(Data, "requester/loss/hole", "resend-bits")
def does_not_mark_a_resend(p, _):
    p.r = False


@outward(Data, "requester/loss/hole", "retransmissions of FSNs")
def resends_under_a_new_fsn(p, _):
    p.fsn += 6 * p.r


@outward(Ack, "requester/loss/once-only", "retransmissions of FSNs")
def resends_at_every_sack(p, passing):
    resent = [q for q in _data(passing.from_device) if q.r]
    after_a_sack = isinstance(passing.to_device[-2], Ack)  # The ack that passes is of the peer's next write.
    return [resent[0], p] if resent and after_a_sack else None


@outward(Data, "requester/timeouts/retransmission", "a new source port")
def keeps_its_path(p, _):
    p.via.source_port = 50000


@outward(Data, "requester/rnr/brnr", "UNA")
def leaves_una_behind(p, _):
    p.una = 0


@inward(Ack, "requester/acks/cumulative-not-sent", "no send completion")
def believes_an_ack_of_the_future(p, passing):
    last = _data(passing.from_device)[-1].fsn
    if distance(p.cumulative, last) > 0:
        p.cumulative = p.max_fsn = last


@inward(Ack, "requester/acks/older-than-max-rto", "no send completion")
def believes_an_old_ack(p, passing):
    p.echo = _data(passing.from_device)[-1].timestamp


@inward(Ack, "requester/acks/abbreviated-vector", "a send completion")
def wants_whole_vectors(p, _):
    return DROP if p.status == Status.SACK and len(p.payload) < 32 else None


@inward(Ack, "requester/rnr/hrnr", "no sooner than")
def does_not_back_off(p, _):
    p.status = p.kind


@inward(Cancel, "requester/rnr/cancel-ends-brnr", "the data within")
def ignores_a_cancel(*_):
    return DROP


@inward(Ack, "congestion/baseline/ecn", "after 30 marks")
def ignores_marks(p, _):
    p.ce = 0


@inward(Ack, "congestion/rate-hints/waiting-phase", "packets in flight")
def ignores_rate_hints(p, _):
    p.rate = 800


@verbs("post_send", "requester/ordering/fence", "ahead of the fence")
def ignores_a_fence(arguments):
    arguments.pop("flags", None)


@verbs("modify_qp", "requester/ordering/initial-numbers", "MSN")
def ignores_the_initial_msn(arguments):
    if "sq_psn" in arguments:
        arguments["sq_psn"] = 0
