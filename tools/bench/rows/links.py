"""The other links beside UDP, on two hosts joined directly."""

from functools import partial

from metaroce.bench import perftest
from metaroce.bench.perftest import Bandwidth, Settings
from metaroce.bench.row import GOODPUT, MEDIAN, OURS, Row, Sample, Trial
from metaroce.bench.rows.speed import MIB, ROUND_TRIPS_A_SECOND
from metaroce.lab import Fabric


def latency(settings: Settings, fabric: Fabric, seconds: int) -> Sample:
    return perftest.latency(fabric, "ib_send_lat", 8, ROUND_TRIPS_A_SECOND * seconds, settings)


def trials(link: str) -> list[Trial]:
    who, settings = f"{OURS} over {link}", {"METAROCE_LINK": link}
    return [
        Trial("Write", who, Bandwidth(size=MIB, settings=settings).run),
        Trial("Read", who, Bandwidth("ib_read_bw", MIB, settings=settings).run),
        Trial("Send", who, partial(latency, settings)),
    ]


ROWS = [
    Row(link, f"Over {link}: 1 MiB, and 8-byte sends", [GOODPUT, MEDIAN], trials(link) + trials("udp"), [])
    for link in ("ethernet", "esun", "dpdk")
]
