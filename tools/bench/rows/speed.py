"""Two hosts joined directly, where the cores are the limit."""

from dataclasses import replace
from functools import partial

from metaroce import installation
from metaroce.bench import peers, perftest
from metaroce.bench.peers import CEILING
from metaroce.bench.perftest import Bandwidth
from metaroce.bench.row import GOODPUT, MEDIAN, MESSAGES, OURS, P99
from metaroce.bench.row import Figure, Row, Sample, Trial, at_least, at_most
from metaroce.lab import Fabric

MIB = 1 << 20
ROUND_TRIPS_A_SECOND = 30_000


def ucx(case: str, test: str, size: int, pace: int) -> Trial:
    """ucx_perftest counts iterations, of which it does about `pace` a second."""
    return Trial(case, f"UCX {test}", lambda fabric, seconds: peers.ucx(fabric, test, size, pace * seconds))


def latency(case: str, program: str) -> Trial:
    def measure(fabric: Fabric, seconds: int) -> Sample:
        return perftest.latency(fabric, program, 8, ROUND_TRIPS_A_SECOND * seconds)

    return Trial(case, OURS, measure)


def with_stock_buffers(fabric: Fabric, seconds: int) -> Sample:
    # LD_PRELOAD cannot take a folder whose name has a space.
    library = installation.helper("stock-buffers.so")
    settings = {"LD_PRELOAD": library.name, "LD_LIBRARY_PATH": str(library.parent)}
    return Bandwidth(size=MIB, settings=settings).run(fabric, seconds)


STOCK = "MetaRoCE, stock socket buffers"
WRITE = Trial("Write", OURS, Bandwidth(size=MIB).run)
SMALL_MTU = partial(Fabric, mtu=1500)
ONE_HOST = partial(Fabric, hosts=1)

ROWS = [
    Row(
        "write",
        "ib_write_bw, 1 MiB",
        [GOODPUT],
        [
            WRITE,
            Trial("Write", CEILING, peers.udp_ceiling),
            ucx("Write", "tag_bw", MIB, 2000),
            ucx("Write", "ucp_put_bw", MIB, 300),
            Trial("Write", "TCP cubic", partial(peers.tcp, congestion_control="cubic")),
        ],
        [
            at_least(Figure("Write"), 1.25, Figure("Write", "UCX tag_bw")),
            at_least(Figure("Write"), 1.5, Figure("Write", "UCX ucp_put_bw")),
            at_least(Figure("Write"), 0.8, Figure("Write", CEILING)),
        ],
    ),
    Row(
        "read-send",
        "ib_read_bw and ib_send_bw, 1 MiB",
        [GOODPUT],
        [
            WRITE,
            Trial("Read", OURS, Bandwidth("ib_read_bw", MIB).run),
            Trial("Send", OURS, Bandwidth("ib_send_bw", MIB).run),
        ],
        [at_least(Figure(case), 0.9, Figure("Write")) for case in ("Read", "Send")],
    ),
    Row(
        "mtu-1500",
        "ib_write_bw, 1 MiB, link MTU 1500",
        [GOODPUT],
        [
            Trial("Write", OURS, WRITE.measure, SMALL_MTU),
            Trial("Write", CEILING, peers.udp_ceiling, SMALL_MTU),
        ],
        [at_least(Figure("Write"), 0.7, Figure("Write", CEILING))],
    ),
    Row(
        "stock-buffers",
        "ib_write_bw, 1 MiB, with the socket buffers of an ordinary user on a stock host",
        [GOODPUT],
        [
            Trial(f"MTU {mtu}", who, measure, partial(Fabric, mtu=mtu))
            for mtu in (9000, 1500)
            for who, measure in ((STOCK, with_stock_buffers), (OURS, WRITE.measure))
        ],
        [at_least(Figure(case, STOCK), 0.8, Figure(case)) for case in ("MTU 9000", "MTU 1500")],
    ),
    Row(
        "latency",
        "ib_send_lat and ib_write_lat, 8 bytes, half a round trip",
        [MEDIAN, P99],
        [
            latency("Send", "ib_send_lat"),
            ucx("Send", "tag_lat", 8, ROUND_TRIPS_A_SECOND),
            latency("Write", "ib_write_lat"),
            ucx("Write", "ucp_put_lat", 8, ROUND_TRIPS_A_SECOND),
        ],
        [
            at_most(Figure("Send", OURS, MEDIAN), 1, Figure("Send", "UCX tag_lat", MEDIAN)),
            at_most(Figure("Write", OURS, MEDIAN), 0.6, Figure("Write", "UCX ucp_put_lat", MEDIAN)),
        ],
    ),
    Row(
        "message-rate",
        "ib_write_bw, 8 bytes",
        [MESSAGES],
        [Trial("Write", OURS, Bandwidth(size=8).run), ucx("Write", "ucp_put_bw", 8, 100_000)],
        [at_least(Figure("Write", OURS, MESSAGES), 10, Figure("Write", "UCX ucp_put_bw", MESSAGES))],
    ),
    Row(
        "same-host",
        "Two processes on one host, beside UCX over shared memory",
        [GOODPUT, MEDIAN],
        [
            replace(trial, fabric=ONE_HOST)
            for trial in (
                WRITE,
                ucx("Write", "tag_bw", MIB, 8000),
                latency("Send", "ib_send_lat"),
                ucx("Send", "tag_lat", 8, 1_000_000),
            )
        ],
        [
            at_least(Figure("Write"), 0.75, Figure("Write", "UCX tag_bw")),
            at_most(Figure("Send", OURS, MEDIAN), 8, Figure("Send", "UCX tag_lat", MEDIAN)),
        ],
    ),
]
