"""rdma-core's example programs, and programs of our own that check each byte."""

import re

import pytest

# A loaded machine can stall a process for longer than these programs' own limit of half a second.
PATIENT = {"METAROCE_QP_TIMEOUT": "4s"}
SHAPES = pytest.mark.parametrize("shape", [{}, {"mtu": 1500}, {"hosts": 1}], ids=["9000", "1500", "one host"])


@SHAPES
def test_devinfo_describes_the_interface(make_fabric, metaroce, shape):
    fabric = make_fabric(**shape)
    host = fabric.hosts[0]
    done = host.run([metaroce, "run", "--", "ibv_devinfo", "-v"])
    assert re.findall(r"hca_id:\s+(\S+)", done.stdout) == ["metaroce_eth0"]
    assert "PORT_ACTIVE" in done.stdout
    assert re.search(rf"active_mtu:\s+{1024 if fabric.mtu == 1500 else 4096} ", done.stdout)
    assert f"::ffff:{host.address()}, RoCE v2" in done.stdout
    assert done.stderr == ""


@SHAPES
def test_rc_pingpong(make_fabric, run_pair, shape):
    for side in run_pair(make_fabric(**shape), ["ibv_rc_pingpong", "-g", "0", "-c", "-e"], env=PATIENT):
        assert "1000 iters in" in side.stdout
        assert "invalid data" not in side.stdout


@pytest.mark.parametrize("command", [
    "ibv_rc_pingpong --new_send --ts",
    "ibv_srq_pingpong",
    "ibv_srq_pingpong -e",
    "ibv_ud_pingpong",
    "ibv_ud_pingpong -e",
])
def test_other_pingpongs(fabric, run_pair, command):
    for side in run_pair(fabric, [*command.split(), "-g", "0", "-c"], env=PATIENT):
        assert "1000 iters in" in side.stdout
        assert "invalid data" not in side.stdout


@SHAPES
def test_a_program_that_loads_libibverbs_itself(make_fabric, metaroce, build, shape):
    done = make_fabric(**shape).hosts[0].run([metaroce, "run", "--", build / "tests/bin/dlopen-client"])
    assert done.stdout == "over MetaRoCE\n"


def test_every_byte_crosses_a_router_that_drops_5_percent(make_fabric, metaroce, build):
    fabric = make_fabric(loss=0.05)
    near, far = fabric.hosts
    program = [metaroce, "run", "--", build / "tests/bin/patterned-write"]
    source = near.start([*program, "source", near.address(), far.address(), 256])
    target = far.start([*program, "target", far.address(), near.address(), 256])
    for process in (source, target):
        process.wait_for_output("\n")
    for process, line in [(target, source.stdout), (source, target.stdout)]:
        process.popen.stdin.write(line.encode())
        process.popen.stdin.flush()
    source.wait_for_output("written")
    assert f"{256 << 20} bytes are right" in target.wait().stdout
    source.wait()
    assert fabric.towards(near).packets() > 0 and fabric.towards(far).bytes() > 256 << 20
