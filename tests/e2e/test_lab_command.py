"""`metaroce lab`, as an ordinary user runs it."""

import os
import shlex
import signal
import subprocess
import time

import pytest

from metaroce.lab import Process


@pytest.fixture
def start_lab(metaroce, as_user, scratch):
    if subprocess.run([*as_user, "unshare", "--map-root-user", "--net", "true"]).returncode != 0:
        if os.geteuid() != 0:
            pytest.skip("this machine allows no user namespaces")
        as_user = []
    started = []

    def start(*arguments):
        argv = [*as_user, "env", f"--chdir={scratch}", "--default-signal", metaroce, "lab", *arguments]
        started.append(Process(argv, "metaroce lab"))
        return started[-1]

    yield start
    for process in started:
        process.close()


@pytest.fixture
def lab(start_lab, fabric):
    """`fabric` skips the test where the kernel allows no namespaces at all."""
    return lambda *arguments, check=True: start_lab(*arguments).wait(check=check)


def test_a_program_runs_on_every_host(lab):
    output = lab("--hosts", "3", "--", "uname", "-n").stdout
    assert sorted(output.splitlines()) == ["h0: h0", "h1: h1", "h2: h2"]


def test_a_client_reaches_its_server_by_name(lab):
    done = lab("--paths", "2", "--delay", "1", "--server", "iperf3 -s -1", "--", "sh", "-c",
               "until iperf3 -n 1M -c h0; do sleep 0.1; done")
    assert "h0: Accepted connection from 10.0.1.1" in done.stdout
    assert sum(int(line.split()[2]) for line in done.stderr.splitlines() if " carried " in line) > 10_000


def test_commands_get_the_planes_and_keep_their_two_outputs(lab):
    done = lab("--planes", "2", "--on", "h1", "printf %s $METAROCE_PLANES; echo oh >&2")
    assert done.stdout == "h1: 10.0.0.0/16,10.1.0.0/16\n"
    assert "h1: oh\n" in done.stderr


def test_changes_come_in_their_order(lab):
    carrier = "ip link show eth1 | grep -q LOWER_UP"
    lab("--planes", "2", "--at", "0.2", "plane1", "heal", "--at", "0", "plane1", "down",
        "--at", "0.3", "plane0", "down", "--on", "h0",
        f"while ip link show eth0 | grep -q LOWER_UP; do sleep 0.05; done; {carrier}")


def test_the_first_failure_ends_the_lab_with_its_status(lab):
    assert lab("--on", "h0", "sleep 600", "--on", "h1", "exit 7", check=False).returncode == 7
    assert lab("--server", "exit 5", "--", "sleep", "600", check=False).returncode == 5
    assert lab("--on", "h0", "kill -9 $$", check=False).returncode == 137


@pytest.mark.parametrize("arguments, words", [
    ("--hosts 0", "hosts must be from 1 to 128"),
    ("--loss 5", "at most 1"),
    ("--rate fast", "--rate"),
    ("--on h9 true", "no host 'h9', only h0, h1"),
    ("--at 1 plane7 kill", "no link 'plane7'"),
    ("--at soon all kill", "cannot read"),
    ("--at 1 all colour=3", "cannot read"),
    ("--at 99 all loss=3", "at most 1"),
    ("--server true --on h1 true -- true", "no host is left"),
])
def test_bad_input_is_named(lab, arguments, words):
    done = lab(*arguments.split(), check=False)
    assert done.returncode != 0 and words in done.stderr and "Traceback" not in done.stderr


def test_a_held_lab_can_be_entered(start_lab, fabric):
    held = start_lab()
    held.wait_for_output("h1 10.0.1.1: ")
    enter = shlex.split(held.stdout.splitlines()[1].partition(": ")[2])
    owner = os.stat(f"/proc/{held.pid}")
    user = {"user": owner.st_uid, "group": owner.st_gid} if os.geteuid() == 0 else {}
    assert subprocess.check_output(enter, input="uname -n", text=True, **user) == "h1\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_nothing_outlives_the_command(start_lab, fabric, number):
    running = start_lab("--delay", "1", "--on", "h0", "setsid sleep 600 & echo daemon $!; sleep 600")
    running.wait_for_output("daemon")
    children = subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(running.pid)], text=True).split()
    assert len(children) >= 4  # The namespace holder, a relay each way and the shell.
    running.popen.send_signal(number)
    running.wait(check=False)
    deadline = time.monotonic() + 60
    for pid in [running.stdout.split()[-1], *children]:
        while os.path.exists(f"/proc/{pid}/ns/net"):
            assert time.monotonic() < deadline
            time.sleep(0.02)
    assert running.stderr == ""


def test_hosts_stay_in_the_callers_chroot(metaroce, fabric, scratch):
    if os.geteuid() != 0:
        pytest.skip("a user namespace cannot be made in a chroot")
    script = """mount --rbind / /mnt && mount -t tmpfs tmpfs "/mnt$PWD" && touch "/mnt$PWD/inside" &&
                chroot /mnt env --chdir="$PWD" "$0" lab --on h1 ls"""
    argv = ["unshare", "--mount", "sh", "-c", script, metaroce]
    assert subprocess.check_output(argv, cwd=scratch, text=True) == "h1: inside\n"


def test_mpirun_and_ssh_reach_the_other_hosts(lab):
    script = "mpirun --host h0,h1,h2 ls /sys/class/infiniband && ssh -x h2 'uname -n; exit 3'"
    done = lab("--hosts", "3", "--interfaces", "enp1s0f0", "--on", "h0", script, check=False)
    assert (done.returncode, done.stdout) == (3, "h0: mroce_enp1s0f0\n" * 3 + "h0: h2\n"), done.stderr
