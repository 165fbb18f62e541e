"""MRC through Linux's own SRv6 routers.

    h0 - a0 - (b0, b1, b2) - a1 - h1

Each router's name is its micro-segment. Ordinary routes go through b0, and the paths through b1 and b2.
"""

import json

import pytest

pytestmark = pytest.mark.long

FABRIC = r"""
for node in h0 h1 a0 a1 b0 b1 b2; do
  ip netns add $node
  ip netns exec $node sysctl -qw net.ipv6.conf.{all,default}.{seg6_enabled=1,accept_dad=0}
  [[ $node = h* ]] || ip netns exec $node sysctl -qw net.ipv6.conf.all.forwarding=1
  ip -n $node link set lo up
done
cable() {  # NODE INTERFACE NODE INTERFACE PREFIX
  ip -n $1 link add name $2 mtu 9000 type veth peer name $4 mtu 9000 netns $3
  printf 'address add %s::1/64 dev %s\nlink set dev %s up\n' $5 $2 $2 | ip -n $1 -batch -
  printf 'address add %s::2/64 dev %s\nlink set dev %s up\n' $5 $4 $4 | ip -n $3 -batch -
}
segment() { ip -n $1 route add fc00:0:$1::/48 encap seg6local action End flavors next-csid dev $2; }

# For perftest's own connection.
ip -n h0 link add side up type veth peer name side netns h1
ip -n h1 link set side up
for i in 0 1; do
  ip -n h$i address add 10.0.0.$((1 + i))/24 dev side
  cable h$i eth0 a$i to-host fd00:$i
  ip -n h$i route add default via fd00:$i::2
  segment a$i to-host
  # The segment dN strips the outer header, and eN is the host itself.
  ip -n a$i route add fc00:0:d$i::/48 encap seg6local action End.DX6 nh6 fd00:$i::1 dev to-host
  ip -n a$i route add fc00:0:e$i::/48 via fd00:$i::1
  ip -n h$i address add fc00:0:e$i::/128 dev lo
  for b in b0 b1 b2; do
    cable a$i to-$b $b to-a$i fd01:$i:$b
    ip -n a$i route add fc00:0:$b::/48 via fd01:$i:$b::2
    ip -n $b route add fc00:0:a$i::/48 via fd01:$i:$b::1
  done
  ip -n a$i route add default via fd01:$i:b0::2
  ip -n b0 route add fd00:$i::/64 via fd01:$i:b0::1
done
for b in b1 b2; do segment $b to-a0; done
sleep 2
"""

WRITE = """
export METAROCE_TRANSPORT=mrc METAROCE_MRC_PATHS=paths METAROCE_REPORT=report.json
write='metaroce run --dev eth0 -- ib_write_bw -F -x 0 -n 40 --qp-timeout 22'
carried() { for b in b0 b1 b2; do ip netns exec $b cat /sys/class/net/to-a0/statistics/tx_bytes; done; }
carried >before
METAROCE_REPORT= ip netns exec h0 $write &
until ip netns exec h0 ss -Hltn | grep -q 18515; do sleep 0.5; done
ip netns exec h1 $write 10.0.0.1
wait $!
carried >after
"""

ENDINGS = {
    "stripped": "fc00:0:a{near}:{b}:a{far}:d{far}::",
    "intact": "fc00:0:a{near}:{b}:a{far}:e{far}::",
    "stripped, with an SRH": "fc00:0:a{near}:{b}:: fc00:0:a{far}:d{far}::",
    "intact, with an SRH": "fc00:0:a{near}:{b}:: fc00:0:a{far}:e{far}::",
}


@pytest.fixture(scope="module")
def routers(guest):
    guest.run(FABRIC)
    return guest


def write_through(guest, containers):
    """Returns which of the middle routers carried data, and the sender's counters."""
    (guest.shared / "paths").write_text("".join(
        f"fd00:{far}::1 {containers.format(near=1 - far, b=b, far=far)}\n"
        for far in (0, 1) for b in ("b1", "b2")
    ))
    guest.run(WRITE)
    before, after = (map(int, (guest.shared / name).read_text().split()) for name in ("before", "after"))
    counters = json.loads((guest.shared / "report.json").read_text())["counters"]
    assert counters["bytes_sent"] == 40 * 65536 and counters["mrc_data_sent"] >= 40 * 16
    return [end - start > 200_000 for start, end in zip(before, after)], counters


@pytest.mark.parametrize("ending", ENDINGS)
def test_writes_take_the_micro_segments_of_their_paths(routers, ending):
    used, _ = write_through(routers, ENDINGS[ending])
    assert used == [False, True, True]


def test_a_dead_path_is_retired(routers):
    routers.run("ip -n b1 route replace blackhole fc00:0:b1::/48")
    used, counters = write_through(routers, ENDINGS["stripped"])
    assert used == [False, False, True] and counters["mrc_entropies_retired"] > 0
