"""What QPs cost, busy and idle, and what more threads bring."""

import os
import time
from collections.abc import Callable
from functools import partial

from metaroce.bench import probe
from metaroce.bench.perftest import Bandwidth
from metaroce.bench.row import CORE, DESCRIPTORS, GOODPUT, MEMORY, MESSAGES, OURS, THREADS
from metaroce.bench.row import Figure, Row, Sample, Trial, at_least, at_most
from metaroce.lab import Fabric

MANY = 4096
SOME = 1024  # Enough to have filled every pool that QPs share.
# perftest fills every send queue before it polls, which at its default depth is 32 GiB of Writes.
ON_MANY = Bandwidth(options=f"--qp {MANY} --tx-depth 2")


def footprint(fabric: Fabric, _: int) -> Sample:
    """Of the side on which each is larger."""
    one, some, many = (probe.connected(fabric, qps) for qps in (1, SOME, MANY))

    def growth(fewer: tuple[probe.Probe, ...], measure: Callable[[probe.Probe], int]) -> int:
        return max(measure(large) - measure(small) for small, large in zip(fewer, many))

    return {
        MEMORY: growth(one, probe.Probe.resident_kib) / (MANY - 1),
        DESCRIPTORS: growth(some, lambda side: side.count("fd")),
        THREADS: growth(some, lambda side: side.count("task")),
    }


def idle(fabric: Fabric, seconds: int) -> Sample:
    sides = probe.connected(fabric, MANY)
    time.sleep(1)
    for side in sides:
        side.order(f"idle {seconds}")
    return {CORE: 100 * max(side.answer()["core"] for side in sides)}


def for_each_thread(threads: int, fabric: Fabric, seconds: int) -> Sample:
    requester, _ = probe.connected(fabric, threads=threads)
    large, small = (requester.ask(f"stream {size} {seconds}")["writes"] / threads for size in (65536, 8))
    return {GOODPUT: large * 65536 * 8e-9, MESSAGES: small / 1e6}


ROWS = [
    Row(
        "threads",
        "Writes of 64 KiB and of 8 bytes, for each thread, with a core for it on either host",
        [GOODPUT, MESSAGES],
        [
            Trial(f"threads = {threads}", OURS, partial(for_each_thread, threads))
            for threads in (1, 2, 4, 8, 16)
            if threads == 1 or 2 * threads <= len(os.sched_getaffinity(0))
        ],
        [],
    ),
    Row(
        "qps",
        "ib_write_bw, 64 KiB, on many QPs",
        [GOODPUT],
        [Trial("1 QP", OURS, Bandwidth().run), Trial("4,096 QPs", OURS, ON_MANY.run)],
        [at_least(Figure("4,096 QPs"), 0.7, Figure("1 QP"))],
    ),
    Row(
        "idle",
        "4,096 idle QPs that have each carried a Write",
        [MEMORY, DESCRIPTORS, THREADS, CORE],
        [Trial("footprint", OURS, footprint), Trial("at rest", OURS, idle)],
        [
            at_most(Figure("footprint", OURS, MEMORY), 16),
            at_most(Figure("footprint", OURS, DESCRIPTORS), 0),
            at_most(Figure("footprint", OURS, THREADS), 0),
            at_most(Figure("at rest", OURS, CORE), 0.1),
        ],
    ),
]
