"""Captures of stock programs over our device satisfy §9.2."""

import pytest

from metaroce.check.capture.audit import audit
from metaroce.check.rules.referee import Referee

HOSTILE = {"loss": 0.03, "delay_ms": 0.2, "reorder": 0.05}


@pytest.mark.parametrize(
    "program, conditions",
    [
        ("ib_write_bw -s 70001 -n 40 -b", {}),  # A direct link keeps the batches whole.
        ("ib_write_bw -s 70001 -n 40 -q 2", {"loss": 0.05}),
        ("ib_send_bw -s 9001 -n 200 -r 16", HOSTILE),
        ("ib_read_bw -s 30002 -n 60", HOSTILE),
        ("ib_atomic_bw -n 400", {"loss": 0.05}),
    ],
)
def test_both_ends_of_a_transfer(make_fabric, run_pair, scratch, program, conditions):
    """One host is captured on its interface and the other on `any`, which has Linux cooked headers."""
    fabric = make_fabric(**conditions)
    captures = [
        host.start(["sh", "-c", f"exec dumpcap -q -B 32 -i {interface} -w - > {host.name}"], privileged=True)
        for host, interface in zip(fabric.hosts, ("eth0", "any"))
    ]
    for capture in captures:
        capture.wait_for_output("File:")
    env, client_env = ({"METAROCE_CAPTURE": name} for name in ("server", "client"))
    run_pair(fabric, [*program.split(), "-F"], env=env, client_env=client_env)
    for host, other, capture in zip(fabric.hosts, fabric.hosts[::-1], captures):
        host.run(["bash", "-c", f"echo the last packet > /dev/udp/{other.address()}/9"])
        capture.wait_until(lambda: b"the last packet" in (scratch / host.name).read_bytes(), "saving all")
        capture.popen.terminate()
        capture.wait()

    for name in "h0", "h1", "server", "client":
        result = audit(str(scratch / name), 2766, Referee())
        assert result.exit_status == 0 and result.packets > 300, f"{name}: {result}"
