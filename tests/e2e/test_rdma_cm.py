"""Stock librdmacm, and the programs that use it."""

import re
import signal
import time

import pytest

RPING = ["rping", "-V", "-v", "-S", "3000", "-p", "7174"]
FAULTS = {f"METAROCE_INJECT_{fault}": "0.1" for fault in ("LOSS", "REORDER", "DUPLICATE")}


def listeners(host):
    return host.run(["cat", "/proc/net/unix"]).stdout.count("@metaroce/cm/listening/")


@pytest.fixture
def start_server(metaroce):
    def start(host, argv):
        before = listeners(host)
        server = host.start([metaroce, "run", "--", *argv])
        server.wait_until(lambda: listeners(host) > before, "listening")
        return server

    return start


@pytest.fixture
def run_both(metaroce, start_server):
    def run(fabric, server_argv, client_argv):
        server = start_server(fabric.hosts[0], server_argv)
        client = fabric.hosts[1].run([metaroce, "run", "--", *client_argv])
        return server.wait(), client

    return run


@pytest.fixture
def network(make_fabric, loss):
    return make_fabric(loss=loss) if loss else make_fabric()


@pytest.mark.parametrize("faults", [{}, pytest.param(FAULTS, marks=pytest.mark.slow)], ids=["clean", "lossy"])
def test_the_library(make_fabric, metaroce, build, faults):
    make_fabric(planes=2).hosts[0].run([metaroce, "run", build / "tests/bin/rdma_cm_test"], faults)


def test_a_program_closes_every_descriptor(make_fabric, metaroce, build):
    case = "connect again after closing every descriptor"
    done = make_fabric(hosts=1).hosts[0].run([metaroce, "run", build / "tests/bin/rdma_cm_test", case])
    assert "1 test case" in done.stdout


@pytest.mark.parametrize("loss, options, ipv6", [(0, [], True), (0, ["-q"], False), (0.1, [], False)])
def test_rping(network, metaroce, start_server, wait_for_rping, options, ipv6):
    address = network.hosts[0].address(ipv6=ipv6)
    rping = [*RPING, *options, "-C", "20", "-a", address]
    server = start_server(network.hosts[0], [*rping, "-s"])
    client = network.hosts[1].start([metaroce, "run", "--", *rping, "-c"])
    wait_for_rping(client, pings=20)
    wait_for_rping(server, pings=20)


@pytest.mark.parametrize("loss", [0.1])
def test_ucmatose(network, run_both):
    ucmatose = ["ucmatose", "-c", "20", "-m"]
    for result in run_both(network, ucmatose, [*ucmatose, "-s", network.hosts[0].address()]):
        assert "data transfers complete" in result.stdout and "return status 0" in result.stdout


def test_udaddy(fabric, run_both):
    udaddy = ["udaddy", "-c", "4"]
    for result in run_both(fabric, udaddy, [*udaddy, "-s", fabric.hosts[0].address()]):
        assert "data transfers complete" in result.stdout and "return status 0" in result.stdout


@pytest.mark.parametrize("loss", [0.1])
def test_synchronous_ids(network, run_both):
    for result in run_both(network, ["rdma_server"], ["rdma_client", "-s", network.hosts[0].address()]):
        assert "end 0" in result.stdout


@pytest.mark.parametrize("loss, program", [(0, "ib_read_lat"), (0, "ib_send_bw -q 4"), (0.1, "ib_write_bw")])
def test_perftest(network, run_both, program):
    argv = [*program.split(), "-R", "-F", "-s", "8192", "-n", "50"]
    _, client = run_both(network, argv, [*argv, network.hosts[0].address()])
    assert re.search(r"^ 8192 +\d+ ", client.stdout, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [0.05])
def test_qperf(network, start_pair):
    options = "-cm1 -t 1 -to 60 -m 4096 rc_lat rc_rdma_write_bw"
    client = ["qperf", network.hosts[0].address(), *options.split()]
    output = start_pair(network, ["qperf"], client, port=19765)[1].wait().stdout
    assert re.search(r"latency += +[\d.]*[1-9]", output) and re.search(r"bw += +[\d.]*[1-9]", output)


@pytest.mark.parametrize("loss, endpoint", [(0, "rdm"), (0.05, "msg")])
def test_libfabric(network, run_pair, endpoint):
    argv = ["fi_pingpong", "-p", "verbs", "-e", endpoint, "-c", "-S", "4096", "-I", "20"]
    _, client = run_pair(network, argv, port=47592)
    assert re.search(r"^4k +20 +=20 ", client.stdout, re.MULTILINE)


def test_processes_share_the_port_space(make_fabric, metaroce, start_server, wait_for_rping):
    server, client = make_fabric(planes=2).hosts
    rping = [*RPING, "-C", "1", "-a"]
    first = start_server(server, [*rping, server.address(0), "-s"])
    assert "in use" in server.run([metaroce, "run", *rping, "0.0.0.0", "-s"], check=False).stderr
    refused = client.run([metaroce, "run", *rping, server.address(1), "-c"], check=False)
    assert "RDMA_CM_EVENT_REJECTED, error 8" in refused.stderr

    second = start_server(server, [*rping, server.address(1), "-s"])
    wait_for_rping(client.start([metaroce, "run", *rping, server.address(1), "-c"]), pings=1)
    wait_for_rping(second, pings=1)
    first.kill()
    start_server(server, [*rping, "0.0.0.0", "-s"])
    wait_for_rping(client.start([metaroce, "run", *rping, server.address(0), "-c"]), pings=1)


@pytest.fixture
def connected(fabric, metaroce, build, start_server):
    """A program that succeeds once it is disconnected, and its peer, which never disconnects."""
    program = build / "tests/bin/rdma_cm_test"
    survivor = start_server(fabric.hosts[0], [program, "survive a peer"])
    peer = fabric.hosts[1].start([metaroce, "run", program, "connect until input ends"])
    survivor.wait_for_output("established")
    return survivor, peer


def test_a_peer_that_exits_is_disconnected(connected):
    survivor, peer = connected
    peer.wait()
    assert "disconnected" in survivor.wait().stdout


@pytest.mark.parametrize("has_neighbour", [False, True], ids=["by ICMP", "by another process"])
def test_the_host_of_a_killed_peer_says_so(connected, fabric, metaroce, has_neighbour):
    survivor, peer = connected
    if has_neighbour:
        fabric.hosts[1].start([metaroce, "run", "ib_write_bw"]).wait_for_port(18515)
    peer.kill()
    assert "disconnected" in survivor.wait(timeout=10).stdout  # Silence would take 16 s.


@pytest.mark.slow
def test_a_stopped_peer_is_not_taken_for_dead(connected):
    survivor, peer = connected
    peer.popen.send_signal(signal.SIGSTOP)
    time.sleep(3)
    assert survivor.returncode is None


@pytest.mark.slow
def test_a_killed_peer_and_a_silent_host_are_given_up(connected, fabric, metaroce):
    """Both at once, since each takes ten seconds."""
    survivor, peer = connected
    chain = "add table ip own; add chain ip own out { type filter hook output priority 0; };"
    fabric.hosts[1].node.configure("nft", chain + "add rule ip own out ip protocol icmp drop")
    peer.kill()
    rping = [metaroce, "run", *RPING, "-c", "-a", fabric.hosts[1].address()]
    assert "RDMA_CM_EVENT_UNREACHABLE, error -110" in fabric.hosts[0].run(rping, check=False).stderr
    assert "disconnected" in survivor.wait().stdout
