"""Debian's perftest programs, unmodified."""

import re

import pytest

# A loaded machine can stall a process for longer than perftest's own limit of half a second.
PATIENT = ["--qp-timeout", "20"]
ALL_SIZES = [2**power for power in range(1, 24)]


def rows(process):
    """The message size and the number of iterations of each row of results."""
    found = re.findall(r"^ *(\d+) +(\d+) +\d+\.\d+", process.stdout, re.MULTILINE)
    return [(int(size), int(iterations)) for size, iterations in found]


@pytest.fixture(params=["MTU 9000", "MTU 1500", "one host"])
def any_fabric(request, make_fabric):
    shapes = {"MTU 9000": {}, "MTU 1500": {"mtu": 1500}, "one host": {"hosts": 1}}
    return make_fabric(**shapes[request.param])


@pytest.mark.slow
def test_writes_of_all_sizes(any_fabric, run_pair):
    _, client = run_pair(any_fabric, ["ib_write_bw", "-a", "-n", "5", *PATIENT])
    assert rows(client) == [(size, 5) for size in ALL_SIZES]
    assert re.search(rf"Mtu +: {1024 if any_fabric.mtu == 1500 else 4096}\b", client.stdout)


def test_reads_sends_and_latency(any_fabric, run_pair):
    for command, size in [("ib_read_bw", 65536), ("ib_send_bw -e", 65536), ("ib_write_lat", 2)]:
        _, client = run_pair(any_fabric, [*command.split(), "-n", "200", *PATIENT])
        assert rows(client) == [(size, 200)]


@pytest.mark.parametrize("command", [
    "ib_write_bw -b",
    "ib_write_bw -q 64 -s 4096",
    "ib_write_bw -l 20 -Q 20 -s 64",
    "ib_write_bw -I 64 -s 64",
    "ib_write_bw --ipv6",
    "ib_write_bw --tclass 96 --mr_per_qp -q 2",
    *(f"ib_write_bw -m {mtu}" for mtu in (256, 512, 1024, 2048, 4096)),
    "ib_write_lat -I 64 -s 64",
    "ib_write_lat -s 65536",
    "ib_read_bw -b -q 8",
    "ib_read_bw -e -o 1",
    "ib_read_bw -l 20 -m 256 -s 4096",
    "ib_read_lat",
    "ib_read_lat -e",
    "ib_send_bw -b -q 8",
    "ib_send_bw --use-srq -q 8",
    "ib_send_bw -l 20 --recv_post_list 20 -s 64",
    "ib_send_bw -c UD -s 1024",
    "ib_send_lat",
    "ib_send_lat -e",
    "ib_send_lat --use-srq",
    "ib_send_lat -c UD",
    "ib_atomic_bw -b -q 8",
    "ib_atomic_bw -e -A CMP_AND_SWAP",
    "ib_atomic_lat",
    "ib_atomic_lat -e -A CMP_AND_SWAP",
])
def test_usual_options(fabric, run_pair, command):
    # With several QPs, perftest can hang unless the count is a multiple of its CQ moderation, 100.
    _, client = run_pair(fabric, [*command.split(), "-n", "200", *PATIENT])
    ((_, iterations),) = rows(client)
    assert iterations > 0 and iterations % 200 == 0


@pytest.mark.slow
@pytest.mark.parametrize("program", ["ib_read_bw", "ib_send_bw"])
def test_all_sizes(fabric, run_pair, program):
    _, client = run_pair(fabric, [program, "-a", "-n", "5", *PATIENT])
    assert rows(client) == [(size, 5) for size in ALL_SIZES]


@pytest.mark.slow
def test_a_duration(fabric, run_pair):
    _, client = run_pair(fabric, ["ib_write_bw", "-D", "2", "-f", "0", *PATIENT])
    ((_, iterations),) = rows(client)
    assert iterations > 0


@pytest.mark.slow
def test_sixteen_pairs_share_one_host(make_fabric, metaroce):
    (host,) = make_fabric(hosts=1).hosts
    commands = {
        port: [metaroce, "run", "--", "ib_write_bw", "-n", "200", "-p", port, *PATIENT]
        for port in range(20000, 20016)
    }
    servers = {port: host.start(command) for port, command in commands.items()}
    for port, server in servers.items():
        server.wait_for_port(port)
    clients = [host.start([*command, host.address()]) for command in commands.values()]
    for process in [*clients, *servers.values()]:
        assert rows(process.wait()) == [(65536, 200)]
