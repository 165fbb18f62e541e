"""The packages' unit, with all its restrictions, under a systemd that has a PID namespace in the guest."""

import pytest

pytestmark = pytest.mark.long

BOOT = r"""
mount -t cgroup2 none /sys/fs/cgroup
ip link add eth0 type veth peer eth1; ip address add 10.0.0.1/24 dev eth0
ip link set eth0 up; ip link set eth1 up
units=/etc/systemd/system
mkdir -p $units/metaroce.service.d
cp {unit} $units
ln -sf "$(command -v metaroce)" "$(sed -n 's/^ExecStart=\(.*\) serve$/\1/p' {unit})"
# Nothing else of the machine is started, not even the journal.
printf '%s\n' [Unit] DefaultDependencies=no [Service] StandardOutput=append:/run/shared/log \
  >$units/metaroce.service.d/alone.conf
: >log
container=other unshare --pid --fork --mount-proc /lib/systemd/systemd --unit=metaroce.service &>systemd &
"""
START = """
inside() { nsenter --mount --pid --target "$(pgrep -ox systemd)" "$@"; }
await_starts() {
  for _ in $(seq 300); do [ "$(grep -c Serving log)" = $1 ] && return; sleep 0.2; done
  cat systemd log; false
}
as() { user=$1; shift; inside setpriv --reuid=$user --regid=$user --clear-groups metaroce run -- "$@"; }
"""
TWO_USERS = """
as 12345 ibv_rc_pingpong -g 0 -c -n 20 &
until ss -Hltn sport = 18515 | grep -q .; do kill -0 $!; sleep 0.2; done
{meanwhile}
as 12346 ibv_rc_pingpong -g 0 -c -n 20 127.0.0.1
wait $!
"""


@pytest.fixture(scope="module")
def run(guest, built):
    guest.run(START + BOOT.format(unit=built / "tools/serve/metaroce.service") + "await_starts 1")
    return lambda script: guest.run(START + script)


@pytest.mark.parametrize("action", ["kill --signal=KILL", "restart"])
def test_two_users_talk_across_a_restart(run, action):
    restart = f"so_far=$(grep -c Serving log); inside systemctl {action} metaroce; await_starts $((so_far+1))"
    assert run(TWO_USERS.format(meanwhile=restart)).count("20 iters in") == 2


def test_a_stop_takes_the_classifier_away(run):
    assert "bpf" in run("tc filter show dev eth0 ingress")
    assert "Result=success" in run("inside systemctl stop metaroce; inside systemctl show -p Result metaroce")
    assert "bpf" not in run("tc filter show dev eth0 ingress")
