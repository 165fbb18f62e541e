"""The programs of examples/."""


def test_write_puts_a_line_into_the_servers_memory(build, fabric, run_pair):
    server, _ = run_pair(fabric, [build / "lib/examples/write"])
    assert server.stdout == "Hello from the client's memory\n"


def test_tags_overtakes_a_stalled_message_over_both_planes(build, make_fabric, run_pair):
    fabric = make_fabric(planes=2, router=True)
    program = build / "lib/examples/tags"
    first, last = ([host.address(plane) for plane in range(2)] for host in fabric.hosts)
    server, _ = run_pair(fabric, [program, "-", *first], client=[program, first[0], *last])
    assert server.stdout == "tag 1 received message 2\ntag 0 received message 1\n"
    assert all(fabric.plane(plane).bytes() > 4096 for plane in range(2))
