"""Sanitizers, valgrind, and `metaroce run --debug`."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

CORRECT = Path(__file__).parents[1] / "kernel-abi/correct.c"

# librdmacm's own list of devices, which valgrind doubts with any NIC.
LIBRDMACM_LIST = "{\nlist\nMemcheck:Leak\nmatch-leak-kinds: possible\nfun:?alloc\nobj:*/librdmacm.so*\n}\n"

# Connects two QPs of one process, and then makes the mistake that is its argument.
MISTAKE = """
import sys
import pyverbs.enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

context = Context(name="metaroce_eth0")
pd, cq = PD(context), CQ(context, 16)
ours, theirs, fresh = (QP(pd, QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap())) for _ in range(3))
for qp, peer in (ours, theirs), (theirs, ours):
    attr = QPAttr()
    attr.ah_attr = AHAttr(is_global=1, gr=GlobalRoute(dgid=context.query_gid(1, 0)))
    attr.dest_qp_num, attr.qp_access_flags, attr.path_mtu = peer.qp_num, e.IBV_ACCESS_REMOTE_WRITE, 3
    qp.to_rts(attr)
local = MR(pd, 64, e.IBV_ACCESS_LOCAL_WRITE)
remote = MR(pd, 64, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE)

def post(target=remote, offset=0, lkey=local.lkey, opcode=e.IBV_WR_RDMA_WRITE, qp=ours):
    request = SendWR(wr_id=7, opcode=opcode, num_sge=1, sg=[SGE(local.buf, 64, lkey)])
    request.set_wr_rdma(target.rkey, target.buf + offset)
    qp.post_send(request)
    while cq.poll()[0] == 0:
        pass

try:
    exec(sys.argv[1])
except PyverbsError:
    pass
"""
REFUSED_WRITE = r"wr_id 0x7, a Write of 64 bytes at 0x\w+ with rkey 0x\w+, ends with IBV_WC_REM_ACCESS_ERR"


@pytest.fixture
def host(make_fabric):
    return make_fabric(hosts=1).hosts[0]


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang-19", marks=pytest.mark.slow)])
@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_a_sanitized_program_runs_clean(host, metaroce, scratch, compiler, sanitizers):
    program = scratch / "correct"
    flags = [f"-fsanitize={sanitizers}", "-lrdmacm", "-libverbs"]
    subprocess.run([compiler, CORRECT, "-o", program, *flags], check=True)
    done = host.run([metaroce, "run", program, host.address()])
    assert (done.stdout, done.stderr) == ("done\n", "")


@pytest.mark.slow
@pytest.mark.parametrize("same_host", ["memory", "link"])
def test_a_correct_program_is_clean_under_valgrind(host, metaroce, build, scratch, same_host):
    valgrind = ["valgrind", "--quiet", "--leak-check=full", "--suppressions=librdmacm.supp"]
    (scratch / "librdmacm.supp").write_text(LIBRDMACM_LIST)
    argv = [metaroce, "run", *valgrind, build / "tests/bin/correct", host.address()]
    done = host.run(argv, {"METAROCE_SAME_HOST": same_host})
    assert (done.stdout, done.stderr) == ("done\n", "")


@pytest.mark.parametrize("mistake, lines", [
    ("post()", []),
    ("post(offset=1)", [r"remote write of 64 bytes at \w+ with key \w+: .* only 64 bytes", REFUSED_WRITE]),
    ("post(target=local)", ["the key lacks IBV_ACCESS_REMOTE_WRITE", REFUSED_WRITE]),
    ("post(opcode=e.IBV_WR_RDMA_READ)", ["qp_access_flags lack IBV_ACCESS_REMOTE_READ", "a Read of 64"]),
    ("post(lkey=5)", ["LOC_PROT_ERR: reading of 64 bytes at .* with key 0x5: no region or window has"]),
    ("post(qp=fresh)", ["ibv_post_send fails with EINVAL: QP .* is in RESET"]),
    ("MR(pd, 8, e.IBV_ACCESS_REMOTE_WRITE)", ["ibv_reg_mr fails with EINVAL: .* IBV_ACCESS_LOCAL_WRITE"]),
    ("fresh.modify(QPAttr(), e.IBV_QP_STATE | e.IBV_QP_PORT)",
     [r"from RESET to INIT also needs IBV_QP_ACCESS_FLAGS \| IBV_QP_PKEY_INDEX$"]),
    ("fresh.query_ece()", ["ibv_query_ece fails with EOPNOTSUPP"]),
])
def test_debug_gives_the_cause_of_each_failure(host, metaroce, mistake, lines):
    program = [sys.executable, "-c", MISTAKE, mistake]
    printed = host.run([metaroce, "run", "--debug", *program]).stderr.splitlines()
    assert len(printed) == len(lines), printed
    assert all(re.match("metaroce: .*" + wanted, line) for wanted, line in zip(lines, printed)), printed
    assert host.run([metaroce, "run", *program]).stderr == ""


@pytest.mark.slow
def test_debug_outlasts_a_pause_of_either_end(fabric, start_pair):
    """Without it, these QPs would give up after 160 ms."""
    argv = "ib_write_bw --bidirectional --iters 5000 --qp-timeout 8".split()
    server, client = start_pair(fabric, argv, env={"METAROCE_DEBUG": "true"})
    client.wait_until(lambda: fabric.plane().bytes() > 1 << 20, "sending")
    for each in server, client:
        each.popen.send_signal(signal.SIGSTOP)
        time.sleep(1)
        assert server.returncode is None and client.returncode is None
        each.popen.send_signal(signal.SIGCONT)
    assert re.search(r"^ 65536 +5000 ", client.wait().stdout, re.MULTILINE)
    server.wait()
