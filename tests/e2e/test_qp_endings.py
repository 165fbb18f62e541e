"""What is in flight when a QP is reset or destroyed."""

import contextlib
import time

import pytest

from metaroce.check.bench.agent import Agent, gid
from metaroce.check.bench.trace import Trace
from metaroce.check.bench.verbs import Access, Memory, Queue, State, Verbs, Wr

PASS_EVERY_FIFTH = """table inet fifth {{
  chain loss {{
    type filter hook forward priority 1; oifname "{}" meta l4proto udp numgen inc mod 5 != 4 drop
  }}
}}
"""


class Ends:
    """An RC QP on each of two hosts. The second writes to the first."""

    def __init__(self, fabric, agents):
        self.fabric, self.qps = fabric, []
        for agent in agents:
            verbs = Verbs(agent, Trace(), 30)
            pd = verbs.call("alloc_pd")["id"]
            self.qps.append(Queue(verbs, pd, Memory(verbs, pd, 4096), 16, rc=1))
        self.responder, self.requester = self.qps
        self.requester.memory.store(0, b"data")
        self.connect()
        self.requester.sends.succeed(self.write(0))

    def connect(self):
        for qp, peer, host, far in zip(self.qps, self.qps[::-1], self.fabric.hosts, self.fabric.hosts[::-1]):
            address = {**qp.verbs.call("find_gid", gid=gid(host.address())), "gid": gid(far.address())}
            qp.modify(state=State.RESET)
            qp.modify(state=State.INIT, pkey_index=0, port_num=1, access=Access.WRITE)
            qp.modify(state=State.RTR, path_mtu=3, dest_qpn=peer.number, rq_psn=0, max_dest_rd_atomic=1,
                      min_rnr_timer=12, **address)
            qp.modify(state=State.RTS, sq_psn=0, timeout=22, retry_cnt=7, rnr_retry=7, max_rd_atomic=1)

    def write(self, offset):
        target = self.responder.memory
        return self.requester.post(Wr.WRITE, 4, remote=target.address + offset, rkey=target.rkey)


@pytest.fixture
def make_ends(make_fabric, metaroce, build):
    command = [metaroce, "run", "--", build / "libexec/metaroce/check-agent"]

    @contextlib.contextmanager
    def make(**settings):
        fabric = make_fabric(router=True)
        with contextlib.ExitStack() as stack:
            agents = (Agent(host.command(command), settings, host.address()) for host in fabric.hosts)
            yield Ends(fabric, [stack.enter_context(contextlib.closing(agent)) for agent in agents])

    return make


def test_an_mrc_write_from_before_a_reset_does_not_land_after_it(make_ends, reports):
    with make_ends(transport="mrc", report=reports.env["METAROCE_REPORT"]) as ends:
        # The PSNs start at 0 again, so the held packet has the very one that the new life expects next.
        slow = ends.fabric.towards(ends.fabric.hosts[0])
        slow.set(delay_ms=2000)
        ends.responder.modify(state=State.RESET)
        ends.write(8)
        ends.requester.modify(state=State.RESET)
        time.sleep(0.5)  # For the relay to take the packet while the delay is still long.
        slow.set(delay_ms=0.01)
        ends.connect()
        ends.requester.sends.succeed(ends.write(16))
        time.sleep(2.1)
        ends.responder.memory.holds(8, bytes(8) + b"data")
    assert reports.total("drop_other_life") >= 1 and reports.total("mrc_data_received") == 2


ENDINGS = {
    "destroy": lambda qp: qp.verbs.call("clear"),
    "reset": lambda qp: qp.modify(state=State.RESET),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("transport", ["metaroce", "mrc"])
def test_a_write_succeeds_though_most_acks_are_lost_when_the_responder_ends(make_ends, transport, ending):
    with make_ends(transport=transport) as ends:
        there, back = (ends.fabric.towards(host) for host in ends.fabric.hosts)
        back.kill()
        request = ends.write(8)
        ends.responder.verbs.wait("the write", lambda: ends.responder.memory.load(8, 4) == b"data")
        there.kill()  # So no resend can earn another ack.
        time.sleep(0.1)
        ends.requester.sends.none("while no ack can come")
        (port,) = back.ports
        port.node.configure("nft", "-f", "-", script=PASS_EVERY_FIFTH.format(port.name))
        back.heal()
        ENDINGS[ending](ends.responder)
        ends.requester.sends.succeed(request)
