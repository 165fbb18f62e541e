"""A fabric in the guest that the kernel's Soft-RoCE can use as well as MetaRoCE.

Soft-RoCE works only in the first network namespace, so both ends are there, and rules send their packets out
through two routers. A qdisc on Soft-RoCE's own interface can panic the kernel, so only the routers have any.

    e0, rxe0, 10.0.0.1 -- r0 == paths == r1 -- 10.0.1.1, rxe1, e1
"""

from metaroce.lab.guest import Guest

ADDRESSES = ["10.0.0.1", "10.0.1.1"]
MOST_PATHS = 4

RAISE = f"""
modprobe -a rdma_rxe rdma_ucm ib_uverbs sch_netem
ip netns add r0; ip netns add r1
ip rule add pref 100 lookup local; ip rule del pref 0
sysctl -qw net.ipv4.conf.all.accept_local=1
for path in $(seq {MOST_PATHS}); do
  ip link add p$path mtu 9000 netns r0 type veth peer p$path mtu 9000 netns r1
done
for end in 0 1; do
  ip -batch - <<END
link add e$end mtu 9000 type veth peer edge mtu 9000 netns r$end
link set e$end addrgenmode none
address add 10.0.$end.1/24 dev e$end
link set e$end up
rule add pref 1$end iif lo to 10.0.$((1 - end)).1 lookup 1$end
# The kernel's rdma_cm looks for the way back by the interface alone.
rule add pref 2$end oif e$end to 10.0.$((1 - end)).1 lookup 1$end
route add default via 10.0.$end.2 dev e$end src 10.0.$end.1 table 1$end
END
  {{
    echo address add 10.0.$end.2/24 dev edge; echo link set edge up
    for path in $(seq {MOST_PATHS}); do
      echo address add 10.9.$path.$((1 + end))/24 dev p$path; echo link set p$path up
    done
  }} | ip -n r$end -batch -
  ip netns exec r$end sysctl -qw net.ipv4.ip_forward=1 net.ipv4.fib_multipath_hash_{{fields=0x37,policy=3}}
  # netem would drop a whole batch as one packet.
  ethtool -K e$end tx-udp-segmentation off tso off gso off >/dev/null
  rdma link add rxe$end type rxe netdev e$end
done
"""


def raise_fabric(guest: Guest) -> None:
    guest.run(RAISE)
    shape(guest)


def shape(guest: Guest, rate_mbps: int = 0, paths: int = 1, netem: str = "") -> None:
    """Each path gets the rate. `netem` has that qdisc's options, which apply once in each direction."""
    limit = f"tbf rate {rate_mbps}mbit burst 10k limit 1m" if rate_mbps else "pfifo"
    script = ""
    for end in 0, 1:
        hops = " ".join(f"nexthop via 10.9.{path + 1}.{2 - end}" for path in range(paths))
        qdiscs = {"edge": f"netem {netem}"} | {f"p{path + 1}": limit for path in range(paths)}
        # netem would keep the options that are not given again.
        lines = [f"qdisc replace dev {dev} root {each}" for dev in qdiscs for each in ("pfifo", qdiscs[dev])]
        script += f"ip -n r{end} route replace default {hops}\n"
        script += "\n".join([f"tc -n r{end} -batch - <<END", *lines, "END\n"])
    guest.run(script)
