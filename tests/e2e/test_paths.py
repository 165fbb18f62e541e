"""One QP of stock ib_write_bw over several paths and planes, through faults.

Each test waits for traffic where it must appear. ib_write_bw ends at the first failed completion, and keeps
only 1 MiB in flight, so traffic beyond that also shows that Writes complete.
"""

import pytest

from metaroce.lab import Link

IN_ALL = 4 << 20
ON_EACH = 256 << 10


def data_carried(link):
    """Acks and probes are small, and add nothing."""
    return link.bytes() - 256 * link.packets()


@pytest.fixture
def stream(start_pair):
    """Starts an endless ib_write_bw. Returns a function that waits until each of some links carries it."""

    def start(fabric, env=None):
        # The QP outlasts the stalls of a loaded machine.
        argv = "ib_write_bw --duration 3600 --tx-depth 16 --qp-timeout 18".split()
        _, client = start_pair(fabric, argv, env=env)

        def flows_over(links):
            before = [data_carried(link) for link in links]

            def is_enough():
                carried = [data_carried(link) - start for link, start in zip(links, before)]
                return min(carried) > ON_EACH and sum(carried) > IN_ALL

            client.wait_until(is_enough, "using every link")

        return flows_over

    return start


def test_one_qp_sprays_over_equal_cost_paths_and_leaves_a_dead_one(make_fabric, stream):
    fabric = make_fabric(paths=4, rate_mbps=100)
    paths = [fabric.path(path) for path in range(4)]
    flows_over = stream(fabric)
    flows_over(paths)
    paths[2].kill()
    flows_over(paths[:2] + paths[3:])


@pytest.mark.parametrize("victim", [0, 2], ids=["first plane", "another plane"])
@pytest.mark.parametrize("fault", [Link.kill, Link.down], ids=["silent death", "link down"])
def test_one_qp_outlives_a_plane_and_takes_it_back(make_fabric, stream, fault, victim):
    fabric = make_fabric(planes=4, rate_mbps=100)
    planes = [fabric.plane(plane) for plane in range(4)]
    flows_over = stream(fabric, {"METAROCE_PLANES": fabric.prefixes()})
    flows_over(planes)
    fault(planes[victim])
    flows_over(planes[:victim] + planes[victim + 1:])
    planes[victim].heal()
    flows_over(planes)


@pytest.mark.slow
def test_a_qp_outlives_its_only_link_flapping(fabric, stream):
    link = fabric.plane()
    flows_over = stream(fabric)
    flows_over([link])
    for _ in range(3):
        link.down()
        link.heal()
        flows_over([link])


def set_mtu(link, mtu):
    for port in link.ports:
        port.node.configure("ip", "link", "set", port.name, "mtu", str(mtu))


@pytest.mark.parametrize("router", [False, True], ids=["at the host", "at a router"])
def test_a_qp_leaves_a_plane_whose_mtu_shrinks_and_takes_it_back(make_fabric, stream, router):
    fabric = make_fabric(planes=2, router=router)
    planes = [fabric.plane(0), fabric.plane(1)]
    flows_over = stream(fabric, {"METAROCE_PLANES": fabric.prefixes()})
    flows_over(planes)
    set_mtu(planes[0], 1500)
    flows_over(planes[1:])
    set_mtu(planes[0], 9000)
    flows_over(planes)


def test_a_path_that_passes_only_small_packets_ends_in_an_error(make_fabric, start_pair):
    fabric = make_fabric(router=True)
    set_mtu(fabric.plane(), 1500)
    _, client = start_pair(fabric, "ib_write_bw --qp-timeout 12".split())
    assert client.wait(check=False).returncode != 0
    assert "Failed status 12" in client.stdout + client.stderr  # IBV_WC_RETRY_EXC_ERR


def test_a_qp_survives_its_round_trip_jumping_to_20_ms(make_fabric, stream):
    fabric = make_fabric(router=True)
    flows_over = stream(fabric)
    flows_over([fabric.plane()])
    fabric.plane().set(delay_ms=10)
    flows_over([fabric.plane()])
    fabric.plane().set(delay_ms=0)
    flows_over([fabric.plane()])
