"""Collectives of 16 MiB on 4 ranks, on links slow enough that the cores are not the limit."""

from functools import partial

from metaroce.bench.collectives import Library, gloo, measure, open_mpi
from metaroce.bench.perftest import Settings
from metaroce.bench.row import GOODPUT, OURS, RESENT, Figure, Row, Trial, at_least
from metaroce.lab import Fabric

CLEAN, LOSSY, PLANES = "no loss", "5% loss", "4 planes"
TCP = {"TCP cubic": "cubic", "TCP BBR": "bbr"}
DEFAULTS: dict[str, Settings] = {OURS: {}}
# Gloo asks for an MTU of 1024, at which headers take 8% of the link.
LARGE_PACKETS = {f"{OURS}, least_mtu 8192": {"METAROCE_LEAST_MTU": "8192"}}
star = partial(Fabric, hosts=4, rate_mbps=100)


def row(name: str, title: str, library: Library, operation: str, ours: dict[str, Settings]) -> Row:
    fabrics = {CLEAN: star, LOSSY: partial(star, loss=0.05), PLANES: partial(star, planes=4)}
    transports: dict[str, str | Settings] = {**ours, **TCP}
    trials = [
        Trial(case, who, partial(measure, library, operation, transport), fabric)
        for case, fabric in fabrics.items()
        for who, transport in transports.items()
        if case != PLANES or who in ours  # TCP has one plane.
    ]
    # Each must hold against both, and so against the faster.
    targets = [
        at_least(Figure(case, who), bound, Figure(peer_case, peer))
        for who in ours
        for case, bound, peer_case in [(CLEAN, 0.95, CLEAN), (LOSSY, 1.2, LOSSY), (PLANES, 3, CLEAN)]
        for peer in TCP
    ]
    return Row(name, f"{title} of 16 MiB on 4 ranks, 100 Mbit/s", [GOODPUT, RESENT], trials, targets)


ROWS = [
    row("allreduce", "Open MPI's all-reduce", open_mpi, "allreduce", DEFAULTS),
    row("alltoall", "Open MPI's all-to-all", open_mpi, "alltoall", DEFAULTS),
    row("gloo", "Gloo's ring all-reduce", gloo, "allreduce", DEFAULTS | LARGE_PACKETS),
]
