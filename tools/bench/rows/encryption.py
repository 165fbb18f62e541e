"""What PSP costs."""

import subprocess
import tempfile

from metaroce import installation
from metaroce.bench import peers, perftest
from metaroce.bench.row import GOODPUT, MEDIAN, OURS, Figure, Measure, Row, Sample, Trial, at_least
from metaroce.bench.rows.speed import MIB, ROUND_TRIPS_A_SECOND
from metaroce.lab import Fabric

PSP, TLS = "MetaRoCE with PSP", "TLS 1.3 over TCP"


def measure(case: str, has_key: bool) -> Measure:
    def run(fabric: Fabric, seconds: int) -> Sample:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.check_output([installation.command(), "keygen", f"{folder}/key"])
            settings = {"METAROCE_KEY_FILE": f"{folder}/key"} if has_key else {}
            if case == "Write":
                return perftest.Bandwidth(size=MIB, settings=settings).run(fabric, seconds)
            return perftest.latency(fabric, "ib_send_lat", 8, ROUND_TRIPS_A_SECOND * seconds, settings)

    return run


ROWS = [
    Row(
        "psp",
        "With a key: Writes of 1 MiB, and Sends of 8 bytes",
        [GOODPUT, MEDIAN],
        [
            *(Trial(case, PSP, measure(case, True)) for case in ("Write", "Send")),
            *(Trial(case, OURS, measure(case, False)) for case in ("Write", "Send")),
            Trial("Write", TLS, peers.tls),
        ],
        [
            at_least(Figure("Write", PSP), 0.4, Figure("Write")),
            at_least(Figure("Write", PSP), 1.1, Figure("Write", TLS)),
        ],
    )
]
