"""`metaroce serve`: several users on one host."""

import errno
import json
import os
import re
import signal
from pathlib import Path

import pytest

from metaroce.lab import Failed
from metaroce.lab.namespaces import switch_user

ALICE, BOB = 12345, 12346
SERVICE = 1 << 31 | 7
PERFTEST = ["ib_write_bw", "-u", "20", "-s", "65536", "-t", "16", "-F"]
HOLDER = Path(__file__).with_name("slot_holder.py").read_text()


def start_as(user, host, argv, env=None):
    return host.start([*switch_user(user), *argv], env, privileged=True)


@pytest.fixture
def serve(metaroce):
    if os.geteuid() != 0:
        pytest.skip("only root can serve, or be two users")

    def start(host, *options):
        service = host.start([metaroce, "serve", *options], privileged=True)
        try:
            service.wait_for_output("Serving")
        except Failed:
            if re.search("make an eBPF map|needs sch_ingress", service.stderr):
                pytest.skip(service.stderr)
            raise
        return service

    return start


@pytest.fixture
def job(metaroce):
    """Starts perftest as one user on the first host and another on the last."""

    def start(fabric, users, port, *options, env=None):
        argv = [metaroce, "run", "--", *PERFTEST, "-p", port, *options]
        server = start_as(users[0], fabric.hosts[0], argv, env)
        if "-R" in options:
            listening = f"@metaroce/cm/listening/.*/{port}$"
            sockets = Path(f"/proc/{server.pid}/net/unix")
            server.wait_until(lambda: re.search(listening, sockets.read_text(), re.M), "listening")
        else:
            server.wait_for_port(port)
        return server, start_as(users[1], fabric.hosts[-1], [*argv, fabric.hosts[0].address()], env)

    return start


@pytest.fixture
def processes(metaroce):
    stat = [metaroce, "stat", "--json"]
    return lambda host: json.loads(host.run(stat, privileged=True).stdout)["processes"]


@pytest.fixture
def wait_for_traffic(processes):
    """Until `count` processes of the host have each received another 4 MiB."""

    def wait(host, program, count):
        def received():
            return {each["pid"]: each["counters"]["bytes_received"] for each in processes(host)}

        def has_grown():
            return sum(now > before.get(pid, 0) + (4 << 20) for pid, now in received().items()) == count

        before = received()
        program.wait_until(has_grown, "more traffic")

    return wait


class Holder:
    def __init__(self, user, host):
        self.process = start_as(user, host, ["/usr/bin/python3", "-c", HOLDER])

    def __call__(self, expression):
        process, answers = self.process, self.process.stdout.count("\n")
        process.send_line(expression)
        process.wait_until(lambda: process.stdout.count("\n") > answers, expression)
        return json.loads(process.stdout.splitlines()[-1])


def finish(*programs):
    for program in programs:
        program.wait()


def test_without_the_service_the_second_user_is_told_to_start_it(fabric, serve, metaroce):
    host = fabric.hosts[0]
    serve(host).kill()  # What it leaves in the kernel must be no hindrance.
    argv = [metaroce, "run", "--", *PERFTEST, "-n", 20]
    first = start_as(ALICE, host, argv)
    first.wait_for_port(18515)
    second = start_as(BOB, host, [metaroce, "run", "--", "ibv_devinfo"]).wait(check=False)
    assert "have root start `metaroce serve`" in second.stderr
    service = host.run([metaroce, "serve"], privileged=True, check=False)
    assert service.returncode == 1 and "began without the service" in service.stderr
    finish(fabric.hosts[1].start([*argv, host.address()]), first)


@pytest.mark.slow
def test_jobs_of_two_users_outlast_the_service(make_fabric, serve, job, wait_for_traffic, metaroce):
    fabric = make_fabric(rate_mbps=400)
    host = fabric.hosts[0]
    services = [serve(each) for each in fabric.hosts]
    jobs = [*job(fabric, (ALICE, BOB), 18515, "-D", 600), *job(fabric, (BOB, ALICE), 18516, "-D", 600, "-R")]
    wait_for_traffic(host, jobs[1], 2)

    view = host.run([metaroce, "stat", "-i", "0.05"], privileged=True).stdout
    assert re.search(rf"USER.*\n *{jobs[0].pid} +{ALICE} +ib_write_bw.*\n *{jobs[2].pid} +{BOB} ", view)
    metrics = host.run([metaroce, "stat", "--prometheus"], privileged=True).stdout
    assert f'{{pid="{jobs[2].pid}",program="ib_write_bw",user="{BOB}"}}' in metrics
    for user, expected in (0, [str(ALICE), str(BOB)]), (BOB, [None]):
        figures = json.loads(start_as(user, host, [metaroce, "stat", "--json"]).wait().stdout)
        assert [each.get("user") for each in figures["processes"]] == expected

    services[0].kill()
    services[1].popen.terminate()
    services[1].wait()
    wait_for_traffic(host, jobs[1], 2)
    newcomer = start_as(ALICE, host, [metaroce, "run", "--", "ibv_devinfo"])
    for each in fabric.hosts:
        assert "slots taken: 0" not in serve(each).stderr
    newcomer.wait()
    finish(*job(fabric, (ALICE, ALICE), 18517, "-n", 20))
    wait_for_traffic(host, jobs[1], 2)


@pytest.mark.parametrize("users", [(ALICE, ALICE), (ALICE, BOB)])
def test_only_processes_of_one_user_share_memory(make_fabric, serve, job, scratch, users):
    fabric = make_fabric(hosts=1)
    serve(fabric.hosts[0])
    finish(*job(fabric, users, 18515, "-n", 500, env={"METAROCE_REPORT": "%p.json"}))
    by_memory = [json.loads(path.read_text())["link"]["tx_by_memory"] for path in scratch.glob("*.json")]
    assert len(by_memory) == 2 and any(by_memory) == (users[0] == users[1])


@pytest.mark.slow
def test_with_a_key_and_for_nobody(fabric, serve, job, metaroce):
    host, peer = fabric.hosts
    for each in fabric.hosts:
        serve(each)
    start_as(ALICE, host, [metaroce, "keygen", "key"]).wait()
    env = {"METAROCE_KEY_FILE": "key"}
    finish(*job(fabric, (ALICE, ALICE), 18515, "-n", 20, "-R", env=env))
    start_as(ALICE, host, [metaroce, "run", "--", *PERFTEST], env).wait_for_port(18515)
    start_as(ALICE, peer, [metaroce, "ping", "-c", 2, host.address()], env).wait()
    refused = start_as(ALICE, peer, [metaroce, "run", "--", "rping", "-c", "-a", host.address()], env)
    assert "REJECTED" in refused.wait(check=False).stderr


def test_two_users_share_mrcs_port(fabric, serve, job, metaroce):
    for each in fabric.hosts:
        serve(each, "--port", 2766, "--port", 4791)
    env = {"METAROCE_TRANSPORT": "mrc"}
    start_as(ALICE, fabric.hosts[0], [metaroce, "run", "--", *PERFTEST], env).wait_for_port(18515)
    finish(*job(fabric, (BOB, BOB), 18516, "-n", 20, env=env))


def test_a_container_that_shares_the_network_is_served(fabric, serve, metaroce):
    host = fabric.hosts[0]
    serve(host)
    start_as(ALICE, host, [metaroce, "run", "--", *PERFTEST]).wait_for_port(18515)
    container = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child"]
    if start_as(BOB, host, [*container, "true"]).wait(check=False).returncode != 0:
        pytest.skip("users may not make namespaces")
    argv = [metaroce, "run", "--", *PERFTEST, "-n", 20, "-p", 18516]
    server = start_as(BOB, host, [*container, *argv])
    server.wait_for_port(18516)
    finish(fabric.hosts[1].start([*argv, host.address()]), server)


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_batch_for_two_users_is_split(fabric, serve, ipv6):
    host = fabric.hosts[0]
    service = serve(host)
    alice, bob, peer = Holder(ALICE, host), Holder(BOB, host), Holder(BOB, fabric.hosts[1])
    assert [alice("ask(CLAIM)"), bob("ask(CLAIM)"), alice("ask(CLAIM)")] == [0, 1, 2]
    assert alice(f"ask(BIND, 0, {SERVICE})") == 0
    a, b, sibling, nobody = 0x000005, 0x010005, 0x020005, 0x090005

    def send(*packets):
        peer(f"send('{host.address(ipv6=ipv6)}', *{packets})")

    send((b, "b"), (a, "a"), (b, "c"), (SERVICE, "s"), (nobody, "n"))
    assert (alice("read(0, 'S')"), bob("read(1, 'C')")) == ("AS", "BC")
    send(*[(b, "d")] * 63, (a, "e"))
    assert (alice("read(0, 'E')"), bob("''.join(read(1, 'D') for _ in range(63))")) == ("E", "D" * 63)

    # All else passes the service by.
    service.kill()
    send((b, "b"), (a, "a"))
    send((a, "f"), (sibling, "g"), (SERVICE, "h"))
    send((b, "i"))
    assert (alice("read(0, 'h')"), bob("read(1, 'i')")) == ("fgh", "i")


def test_a_slots_socket_gives_no_hold_on_another(fabric, serve):
    host, far = fabric.hosts
    service = serve(host)
    alice, bob, peer = Holder(ALICE, host), Holder(BOB, host), Holder(BOB, far)
    assert [bob("ask(CLAIM)"), alice("ask(CLAIM)"), bob("ask(CLAIM)")] == [0, 1, 2]
    assert alice(f"ask(BIND, 1, {SERVICE})") == 0
    assert bob(f"[ask(BIND, 0, {SERVICE}), ask(BIND, 1, 8), ask(UNBIND, 1, {SERVICE})]") == [
        -errno.EADDRINUSE, -errno.EPERM, 0
    ]
    assert bob(f"[can_bind('0.0.0.0'), can_bind('{host.address()}')]") == [False, False]
    bob(f"meddle(0, '{far.address()}'), sockets.pop(2).close()")

    def check():
        packets = [(0x10005, "a"), (SERVICE, "s")] * 16 + [(5, "b")]
        peer(f"[send('{host.address()}', each) for each in {packets}]")
        assert alice("''.join(read(1, 's') for _ in range(16))") == "as" * 16
        assert bob("read(0, 'b')") == "b"

    check()
    # Not even the port itself does, once it is free.
    service.kill()
    bob("take_port()")
    check()
    peer(f"send('{host.address()}', (0x90005, 'n'), (0x10005, 'a'))")
    peer(f"send('{host.address()}', (0x90005, 'z'))")
    assert bob("read('port', 'z')") == "z"


def test_a_users_share_is_limited_across_restarts(fabric, serve, metaroce):
    host = fabric.hosts[0]
    service = serve(host, "--share", 2)
    alice, bob = Holder(ALICE, host), Holder(BOB, host)
    assert alice("[ask(CLAIM) for _ in range(3)]") == [0, 1, -errno.EDQUOT]
    assert alice("[ask(BIND, 0, name) for name in range(33)]") == [0] * 32 + [-errno.EDQUOT]
    service.kill()
    service = serve(host, "--share", 2)
    assert "slots taken: 2" in service.stderr
    refused = start_as(ALICE, host, [metaroce, "run", "--", "ibv_devinfo"]).wait(check=False)
    assert "all 2 slots that a user may have" in refused.stderr
    assert bob("[ask(CLAIM), ask(BIND, 2, 0)]") == [2, -errno.EADDRINUSE]
    alice.process.kill()
    assert bob("[ask(BIND, 2, 0), ask(CLAIM, 2, limit=3), ask(CLAIM, 9, limit=10)]") == [0, -errno.EBUSY, 9]
    start_as(ALICE, host, [metaroce, "run", "--", "ibv_devinfo"]).wait()

    bob.process.kill()
    service.popen.send_signal(signal.SIGTERM)
    service.wait()
    for interface in "lo", "eth0":
        assert host.node.configure("tc", "filter", "show", "dev", interface, "ingress") == ""


def test_a_new_interface_is_steered(fabric, serve):
    host, far = fabric.hosts
    serve(host)
    alice = Holder(ALICE, host)
    assert alice("ask(CLAIM)") == 0
    host.node.batch("ip", [
        f"link add late type veth peer name late netns {far.node.network}",
        "address add 10.9.0.1/24 dev late",
        "link set late up",
    ])
    far.node.batch("ip", ["address add 10.9.0.2/24 dev late", "link set late up"])
    peer = Holder(BOB, far)

    def is_direct():
        peer("send('10.9.0.1', (5, 'a'), (5, 'z'))")
        return alice("read(0, 'z', patience=0.2)").endswith("az")

    peer.process.wait_until(is_direct, "a batch that passes the service by")


def test_packets_that_the_host_forwards_are_left_alone(make_fabric, serve):
    sender, router, receiver = make_fabric(hosts=3).hosts
    router.node.sysctl({"ipv4/ip_forward": 1})
    router.node.batch("ip", [
        f"link add inner type veth peer name inner netns {receiver.node.network}",
        "address add 10.9.0.1/24 dev inner",
        "link set inner up",
        f"link add outer type veth peer name outer netns {sender.node.network}",
        "address add 10.8.0.1/24 dev outer",
        "link set outer up",
    ])
    receiver.node.batch("ip", ["address add 10.9.0.2/24 dev inner", "link set inner up"])
    sender.node.batch("ip", [
        "address add 10.8.0.2/24 dev outer", "link set outer up", "route add 10.9.0.0/24 via 10.8.0.1"
    ])
    serve(router)
    assert Holder(ALICE, router)("ask(CLAIM)") == 0
    bob, peer = Holder(BOB, receiver), Holder(BOB, sender)
    bob("take_port()")
    peer.process.wait_until(
        lambda: peer("send('10.9.0.2', (5, 'a'))") or bob("read('port', 'a', patience=0.2)"), "a packet"
    )


def test_bad_requests_and_idle_clients_do_no_harm(fabric, serve, metaroce):
    host = fabric.hosts[0]
    serve(host)
    bob = Holder(BOB, host)
    bob("sockets.update(idle=[connect() for _ in range(300)])")
    bob("[connect().send(b'x' * n) for n in (0, 1, 999)]")
    assert bob("[ask(CLAIM, version=9), ask(9)]") == [-errno.EPROTO] * 2
    assert bob("ask(BIND, 2**32 - 1)") == -errno.EPERM
    start_as(ALICE, host, [metaroce, "run", "--", "ibv_devinfo"]).wait()
    again = host.run([metaroce, "serve"], privileged=True, check=False)
    assert again.returncode == 1 and "served already" in again.stderr


@pytest.mark.parametrize(
    "options, status, words",
    [([], 1, "only root"), (["--share", "0"], 2, "1 to 255"), (["--port", "65536"], 2, "1 to 65535")],
)
def test_mistakes_get_one_line(fabric, metaroce, options, status, words):
    result = fabric.hosts[0].run([metaroce, "serve", *options], check=False)
    assert result.returncode == status and words in result.stderr
