"""rdma_cm where the kernel has devices too. Each interface has one of ours and one of Soft-RoCE."""

import re

import pytest

from metaroce.lab.soft_roce import ADDRESSES

pytestmark = pytest.mark.long

# A kernel's listener shows in `rdma resource`, and ours in `ss`.
SCRIPT = """
export METAROCE_QP_TIMEOUT=60s
received() {{ cat /sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts; }}
timeout 200 {server} >server 2>&1 &
trap "kill $! 2>/dev/null && wait; cat server" EXIT
until {{ rdma resource show cm_id; ss -xa; }} | grep -qE '{listening}'; do kill -0 $!; sleep 0.2; done
while read -r client; do
  before=$(received)
  timeout 200 $client </dev/null
  echo "the kernel got $(($(received) - before)) packets"
done <<END
{clients}
END
"""
KERNEL, OURS = "state LISTEN", "metaroce/cm/listening"


def by_kernel(guest, server, listening, *clients):
    """For each client, whether Soft-RoCE carried its connection."""
    output = guest.run(SCRIPT.format(server=server, listening=listening, clients="\n".join(clients)))
    print(output)  # Shown if the test fails.
    return [count != "0" for count in re.findall(r"the kernel got (\d+) packets", output)]


@pytest.mark.parametrize("device, listening", [("rxe{}", KERNEL), ("metaroce_e{}", OURS)])
def test_perftest_runs_on_the_device_that_it_names(with_soft_roce, device, listening):
    server, client = (f"metaroce run -- ib_write_bw -FR -n 5 -t 2 -d {device.format(end)}" for end in (0, 1))
    assert by_kernel(with_soft_roce, server, listening, f"{client} {ADDRESSES[0]}") == [listening == KERNEL]


def test_a_wildcard_listener_hears_both_and_the_address_decides(with_soft_roce):
    rping = f"rping -c -V -C 3 -a {ADDRESSES[0]}"
    clients = [rping, f"metaroce run -- {rping}", f"metaroce run --dev e0 -- {rping}"]
    assert by_kernel(with_soft_roce, "metaroce run -- rping -s -P", OURS, *clients) == [True, False, True]


@pytest.mark.parametrize("program", ["ucmatose", "udaddy"])
def test_an_address_without_a_device_of_ours_is_the_kernels(with_soft_roce, program):
    server = f"metaroce run --dev e1 -- {program} -b {ADDRESSES[0]}"
    client = f"metaroce run --dev e0 -- {program} -b {ADDRESSES[1]} -s {ADDRESSES[0]}"
    assert by_kernel(with_soft_roce, server, KERNEL, client) == [True]


def test_a_port_that_the_kernel_has_is_refused_to_a_wildcard_listener(with_soft_roce):
    output = with_soft_roce.run("""
        timeout 100 rping -s &
        until rdma resource show cm_id | grep -q LISTEN; do sleep 0.2; done
        timeout 100 metaroce run -- rping -s || true
        kill $!; wait
    """)
    assert "rdma_bind_addr: Address already in use" in output


def test_dev_limits_only_our_devices(with_soft_roce):
    output = with_soft_roce.run("metaroce run --dev e0 -- ibv_devinfo")
    assert sorted(re.findall(r"hca_id:\s+(\S+)", output)) == ["metaroce_e0", "rxe0", "rxe1"]


def test_a_device_that_only_netlink_identifies_stays_visible(with_soft_roce):
    """Such is siw, which Debian's kernel lacks, and so is Soft-RoCE under another name."""
    output = with_soft_roce.run("""
        rdma dev set rxe1 name other; trap 'rdma dev set other name rxe1' EXIT
        metaroce run -- ibv_devinfo -d other
    """)
    assert "PORT_ACTIVE" in output
