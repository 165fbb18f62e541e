"""The DPDK link on emulated PCI devices, with the `udp` link at the cable's other end."""

import json

import pytest

from metaroce.lab.guest import Guest

pytestmark = pytest.mark.long

SET_UP = """
modprobe -a uio_pci_generic virtio_net
echo 128 >/proc/sys/vm/nr_hugepages
echo uio_pci_generic >/sys/bus/pci/devices/0000:00:10.0/driver_override
echo 0000:00:10.0 | tee /sys/bus/pci/devices/0000:00:10.0/driver/unbind || true
echo 0000:00:10.0 >/sys/bus/pci/drivers_probe
ip link set $(ls /sys/bus/pci/devices/0000:00:11.0/virtio*/net) name cable
ip netns add near; ip netns add far
ip link set cable netns far
ip -n near link add nic up type bridge
ip -n near address add 10.1.0.1/24 dev nic
ip -n far address add 10.1.0.2/24 dev cable
ip -n far link set cable up
ip link add meet netns near type veth peer meet netns far
ip -n near address add 10.2.0.1/24 dev meet; ip -n near link set meet up
ip -n far address add 10.2.0.2/24 dev meet; ip -n far link set meet up
"""

PAIR = """
export METAROCE_QP_TIMEOUT=60s
METAROCE_LINK=dpdk METAROCE_DPDK_PORTS=nic=0000:00:10.0 METAROCE_REPORT=near.json \\
  timeout 300 ip netns exec near metaroce run --dev nic -- {program} &
until ip netns exec near ss -Hltn | grep -q .; do kill -0 $!; sleep 0.2; done
METAROCE_REPORT=far.json timeout 300 ip netns exec far metaroce run --dev cable -- {program} 10.2.0.1
wait $!
"""


@pytest.mark.parametrize("model", ["virtio-net-pci", "e1000"])
def test_stock_programs_over_a_pci_device(build, model):
    if not (build / "lib/metaroce/libmetaroce-dpdk.so").exists():
        pytest.skip("the DPDK link is not built: install libdpdk-dev")
    options = []
    for slot, device in (10, model), (11, "virtio-net-pci"):
        options += ["-netdev", f"hubport,id=n{slot},hubid=0"]
        options += ["-device", f"{device},netdev=n{slot},addr={slot},romfile="]
    with Guest(options=options) as guest:
        guest.run(SET_UP)
        for program in "ibv_rc_pingpong -g 0 -c -n 20 -s 20001", "ib_read_bw -F -b -n 20 -t 4 -s 20001":
            assert "invalid data" not in guest.run(PAIR.format(program=program))
            for side in "near", "far":
                report = json.loads((guest.shared / f"{side}.json").read_text())
                assert report["counters"]["bytes_received"] >= 20 * 20001
                assert report["link"]["rx_bad_frames"] == report["counters"]["drop_bad_mcrc"] == 0
