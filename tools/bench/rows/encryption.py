"""What PSP costs."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial

from metaroce import installation
from metaroce.bench import peers, perftest
from metaroce.bench.perftest import Bandwidth, Settings
from metaroce.bench.probe import Probe
from metaroce.bench.row import GOODPUT, OURS, MEDIAN, Figure, Measure, Row, Sample, Trial, at_least, at_most
from metaroce.bench.rows.speed import MIB, ROUND_TRIPS_A_SECOND, WRITE
from metaroce.lab import Fabric

PSP, TLS = "MetaRoCE with PSP", "TLS 1.3 over TCP"
ADDED, WAIT, WITH_ARP = "latency added, us", "wait, round trips", "with ARP"
ROUND_TRIP = 0.02


def with_key(measure: Callable[[Fabric, int, Settings], Sample]) -> Measure:
    def run(fabric: Fabric, seconds: int) -> Sample:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.check_output([installation.command(), "keygen", f"{folder}/key"])
            return measure(fabric, seconds, {"METAROCE_KEY_FILE": f"{folder}/key"})

    return run


def write(fabric: Fabric, seconds: int, key: Settings) -> Sample:
    return Bandwidth(size=MIB, settings=key).run(fabric, seconds)


def added_latency(fabric: Fabric, seconds: int, key: Settings) -> Sample:
    send = partial(perftest.latency, fabric, "ib_send_lat", 8, ROUND_TRIPS_A_SECOND * seconds)
    return {ADDED: send(key)[MEDIAN] - send({})[MEDIAN]}


def first_wait(fabric: Fabric, seconds: int, key: Settings) -> Sample:
    """How much longer a process's first Write takes than one round trip. The first such process also waits
    for ARP, as it would with no key."""

    def of_new_processes() -> float:
        responder, requester = (Probe(fabric, host, 1, key) for host in fabric.hosts)
        responder.ask(requester.introduction)
        requester.ask(responder.introduction)
        return requester.ask("ping 1 0.005")["longest_gap"] / ROUND_TRIP - 1

    return {WITH_ARP: of_new_processes(), WAIT: of_new_processes()}


ROWS = [
    Row(
        "psp",
        "With a key: Writes of 1 MiB, Sends of 8 bytes, and the first packet to a new peer",
        [GOODPUT, ADDED, WAIT, WITH_ARP],
        [
            Trial("Write", PSP, with_key(write)),
            Trial("Write", OURS, WRITE.measure),
            Trial("Write", TLS, peers.tls),
            Trial("Send", PSP, with_key(added_latency)),
            Trial("First packet", PSP, with_key(first_wait), partial(Fabric, delay_ms=500 * ROUND_TRIP)),
        ],
        [
            at_least(Figure("Write", PSP), 0.4, Figure("Write")),
            at_least(Figure("Write", PSP), 1.1, Figure("Write", TLS)),
            at_most(Figure("Send", PSP, ADDED), 1.5),
            at_most(Figure("First packet", PSP, WAIT), 3),
        ],
    )
]
