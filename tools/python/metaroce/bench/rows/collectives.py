"""Collectives of 16 MiB on 4 ranks, on links slow enough that the cores are not the limit."""

from functools import partial

from metaroce.bench.collectives import Library, gloo, measure, open_mpi
from metaroce.bench.row import GOODPUT, OURS, RESENT, Figure, Row, Trial, at_least
from metaroce.lab import Fabric

CLEAN, LOSSY, PLANES = "no loss", "5% loss", "4 planes"
TCP = {"TCP cubic": "cubic", "TCP BBR": "bbr"}
star = partial(Fabric, hosts=4, rate_mbps=100)


def row(name: str, title: str, library: Library, operation: str) -> Row:
    trials = [
        Trial(case, who, partial(measure, library, operation, tcp), fabric)
        for case, fabric in {CLEAN: star, LOSSY: partial(star, loss=0.05)}.items()
        for who, tcp in [(OURS, None), *TCP.items()]
    ]
    trials.append(Trial(PLANES, OURS, partial(measure, library, operation, None), partial(star, planes=4)))
    # Each must hold against both, and so against the faster. TCP has one plane.
    targets = [
        at_least(Figure(case), bound, Figure(peer_case, who))
        for case, bound, peer_case in [(CLEAN, 0.95, CLEAN), (LOSSY, 1.2, LOSSY), (PLANES, 3, CLEAN)]
        for who in TCP
    ]
    return Row(name, f"{title} of 16 MiB on 4 ranks, 100 Mbit/s", [GOODPUT, RESENT], trials, targets)


ROWS = [
    row("allreduce", "Open MPI's all-reduce", open_mpi, "allreduce"),
    row("alltoall", "Open MPI's all-to-all", open_mpi, "alltoall"),
    row("gloo", "Gloo's ring all-reduce", gloo, "allreduce"),
]
