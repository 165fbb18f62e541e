"""Judges a whole capture, and says what it found."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from ..rules.referee import Referee
from ..rules.single import Breach
from . import pcap
from .framing import Contents, Unjudged, unwrap

SHOWN_PER_RULE = 10


@dataclass
class Finding:
    frame: int
    segment: int | None  # From 1, within a batch.
    rule: str
    section: str
    text: str
    packet: str

    def __str__(self) -> str:
        place = f"frame {self.frame}" + (f", packet {self.segment} of its batch" if self.segment else "")
        return f"{place}: §{self.section} {self.rule}: {self.text}\n    {self.packet}"


@dataclass
class Audit:
    frames: int = 0
    packets: int = 0
    breaches: Counter[str] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)  # The first few of each rule.
    incomplete: list[str] = field(default_factory=list)  # Why some of the file was not judged.

    @property
    def exit_status(self) -> int:
        return 1 if self.breaches else 2 if self.incomplete else 0

    def as_json(self) -> dict[str, Any]:
        return {
            "frames": self.frames,
            "packets": self.packets,
            "breaches": dict(self.breaches),
            "findings": [asdict(finding) for finding in self.findings],
            "incomplete": self.incomplete,
        }

    def __str__(self) -> str:
        lines = [str(finding) for finding in self.findings]
        lines += [
            f"and {count - SHOWN_PER_RULE} more of {rule}"
            for rule, count in self.breaches.items()
            if count > SHOWN_PER_RULE
        ]
        lines += [f"incomplete: {reason}" for reason in self.incomplete]
        total = f"{self.packets} packets in {self.frames} frames; breaches of §9.2: {self.breaches.total()}"
        return "\n".join(lines + [total])


def audit(path: str, port: int, referee: Referee) -> Audit:
    result = Audit()
    unjudged: dict[str, list[int]] = {}
    try:
        for frame in pcap.frames(path):
            result.frames = frame.number
            try:
                if contents := unwrap(frame, port):
                    _judge(contents, frame.number, referee, result)
            except Unjudged as reason:
                unjudged.setdefault(str(reason), []).append(frame.number)
    except pcap.Unreadable as reason:
        result.incomplete.append(f"{path}: {reason}")
    result.incomplete += [
        f"{len(frames)} frames, from frame {frames[0]} on, {reason}" for reason, frames in unjudged.items()
    ]
    if not result.packets and not result.incomplete:
        result.incomplete.append(f"{path} holds no MetaRoCE packet for UDP port {port}")
    return result


def _judge(contents: Contents, frame: int, referee: Referee, result: Audit) -> None:
    via = contents.via
    for segment, wire in enumerate(contents.packets, 1):
        result.packets += 1
        packet, breaches = referee.judge(wire, via)
        if not contents.checksum_ok:
            breaches.append(Breach("udp-checksum", "4.1", "the UDP checksum is neither zero nor correct"))
        for breach in breaches:
            result.breaches[breach.rule] += 1
            if result.breaches[breach.rule] <= SHOWN_PER_RULE:
                shown = f"{via.source} > {via.destination} {packet or wire[:32].hex(' ', -4)}"
                result.findings.append(
                    Finding(frame, segment if len(contents.packets) > 1 else None, *breach, shown)
                )
