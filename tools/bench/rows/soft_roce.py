"""Stock perftest over the kernel's Soft-RoCE and over us, in one guest.

Emulation distorts what the processor costs, so the links are slow, and only the protocols are compared.
"""

import atexit
import contextlib
import functools
from collections.abc import Iterator

from metaroce.bench.perftest import FIRST_PORT, result_in
from metaroce.bench.row import OURS, Figure, Row, Sample, Trial, at_least
from metaroce.lab import soft_roce
from metaroce.lab.guest import Guest

GOODPUT = "goodput, Mbit/s"
ROCE = "Soft-RoCE"
RATE_MBPS = 20
PROGRAMS = {
    OURS: "env METAROCE_SAME_HOST=link metaroce run --dev e{end} -- ib_write_bw",
    ROCE: "ib_write_bw -d rxe{end} -x 1",
}
# For each case: paths, netem's options, and our target as a multiple of Soft-RoCE's goodput.
CASES = {
    "clean": (1, "", 0.97),
    "1% loss": (1, "loss 1%", 1.15),
    "10% loss": (1, "loss 10%", 3.5),
    "reordering": (1, "delay 2ms reorder 10%", 2),
    "4 ECMP paths": (4, "", 3),
}


@functools.cache
def booted() -> Guest:
    guest = Guest()
    atexit.register(guest.close)
    soft_roce.raise_fabric(guest)
    return guest


@contextlib.contextmanager
def shaped(paths: int, netem: str) -> Iterator[Guest]:
    soft_roce.shape(booted(), RATE_MBPS, paths, netem)
    yield booted()


def writes(guest: Guest, seconds: int, who: str) -> Sample:
    options = f"-F -m 4096 -s 65536 -t 2 -D {seconds + 2} -f 1"
    server, client = (f"timeout {seconds + 30} {PROGRAMS[who].format(end=end)} {options}" for end in (0, 1))
    # The two meet over the loopback, since TCP would not get through the loss.
    output = guest.run(f"""
        {server} >/dev/null &
        until ss -Hltn sport = {FIRST_PORT} | grep -q .; do kill -0 $!; sleep 0.1; done
        {client} 127.0.0.1
        wait
    """)
    return {GOODPUT: result_in(output, 5, f"ib_write_bw over {who}")[3] * 2**20 * 8e-6}


ROWS = [
    Row(
        "soft-roce",
        f"64 KiB Writes beside Soft-RoCE, {RATE_MBPS} Mbit/s a path, in a guest",
        [GOODPUT],
        [
            Trial(case, who, functools.partial(writes, who=who), functools.partial(shaped, paths, netem))
            for case, (paths, netem, _) in CASES.items()
            for who in PROGRAMS
        ],
        [
            at_least(Figure(case, OURS, GOODPUT), times, Figure(case, ROCE, GOODPUT))
            for case, (_, _, times) in CASES.items()
        ],
    )
]
