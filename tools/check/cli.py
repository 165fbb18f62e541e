"""The command line of `metaroce check`."""

import argparse
import contextlib
import fnmatch
import ipaddress
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator

from metaroce import Error

from . import report
from .bench.agent import Settings
from .bench.setup import Options
from .bench.wire import Path, Wire
from .capture.audit import audit
from .case import Case, all_cases, spell, standard_settings
from .local import own_device
from .packet import UDP_PORT
from .rules.referee import FASTEST_LINK_GBPS, Referee
from .runner import Result, Runner, Target


def main(arguments: list[str]) -> int:
    parser = _parser()
    args = parser.parse_args(arguments)
    if args.capture and (args.agent or args.path or args.cases or args.skip or args.junit or args.list):
        parser.error("--capture runs no cases: it takes only --json, --udp-port and --link-gbps")
    if bool(args.agent) != bool(args.path):
        parser.error("a target needs both --agent and --path")
    try:
        return _capture(args) if args.capture else _suite(args)
    except (Error, OSError) as error:
        print(f"metaroce check: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="metaroce check",
        description="Tests a MetaRoCE device, or a capture, against the specification. "
        "With no target it raises a lab and tests metaroce's own device.",
        epilog="Exit status: 0 if all is well, 1 if a rule is broken, 2 if something could not be judged.",
    )
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help="a case, a group such as responder/rnr, or a glob"
    )
    parser.add_argument("--skip", action="append", default=[], metavar="CASE", help="leave these cases out")
    parser.add_argument(
        "--list", action="store_true", help="describe the cases and their settings, and run none"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    parser.add_argument("--junit", metavar="FILE", help="also write the results as JUnit XML")
    parser.add_argument(
        "--patience",
        type=_number(float, 0.1, 600),
        default=Options.patience,
        metavar="SECONDS",
        help="how long to wait for what must happen (default %(default)g)",
    )
    target = parser.add_argument_group("another device")
    target.add_argument(
        "--agent",
        type=_command,
        metavar="COMMAND",
        help="starts check-agent on the device's host, as in 'ssh HOST check-agent'",
    )
    target.add_argument(
        "--path",
        type=_path,
        action="append",
        metavar="PEER,DEVICE",
        help="an address of this host and one of the device; repeat for IPv6 and for more ports",
    )
    target.add_argument(
        "--configurable",
        action="store_true",
        help="COMMAND applies the METAROCE_KEY=VALUE arguments that it is given",
    )
    target.add_argument(
        "--clock-ghz",
        type=_number(float, 0.001, 10),
        default=Options.clock_ghz,
        metavar="GHZ",
        help="the rate of the device's timestamps (default %(default)g)",
    )
    target.add_argument(
        "--rto",
        type=_number(float, 0.05, 1),
        default=Options.rto,
        metavar="SECONDS",
        help="the fixed retransmission timeout that the device is set to (default %(default)g)",
    )
    target.add_argument(
        "--udp-port",
        type=_number(int, 1, 65535),
        default=UDP_PORT,
        metavar="PORT",
        help="of the device or in the capture (default %(default)s)",
    )
    capture = parser.add_argument_group("a capture")
    capture.add_argument("--capture", metavar="FILE", help="hold a pcap or pcapng file to the rules of §9.2")
    capture.add_argument(
        "--link-gbps",
        type=_number(int, 1, 1 << 32),
        default=FASTEST_LINK_GBPS,
        metavar="GBPS",
        help="the highest desired rate that a sender may state (default %(default)s)",
    )
    return parser


def _number(kind: type[int] | type[float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from {least} to {most}")
        return kind(text)

    return number


def _command(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _path(text: str) -> Path:
    with contextlib.suppress(ValueError):
        peer, device = map(ipaddress.ip_address, text.split(","))
        if peer.version == device.version:
            return Path(str(peer), str(device))
    raise argparse.ArgumentTypeError(f"{text!r} is not two IP addresses of one family with a comma between")


def _capture(args: argparse.Namespace) -> int:
    result = audit(args.capture, args.udp_port, Referee(link_gbps=args.link_gbps))
    print(json.dumps(result.as_json(), indent=1) if args.json else result)
    return result.exit_status


def _suite(args: argparse.Namespace) -> int:
    # Another device is held to MRC only if that is asked for.
    skipped = _matching(args.skip + (["mrc"] if args.agent and not args.cases else []))
    cases = [case for case in _matching(args.cases or ["*"]) if case not in skipped]
    if args.list:
        _list(cases, standard_settings(args.rto), args.json)
        return 0
    results: list[Result] = []
    # The file is opened first, so that a bad name does not cost a whole run.
    with open(args.junit or os.devnull, "wb") as junit, _target(args) as target:
        for result in Runner(target).run(cases):
            results.append(result)
            if not args.json:
                print(report.text(result), flush=True)
        junit.write(report.junit(results))
    print(json.dumps(report.as_json(results), indent=1) if args.json else report.summary(results))
    return report.exit_status(results)


def _matching(patterns: list[str]) -> list[Case]:
    def matches(case: Case, pattern: str) -> bool:
        return fnmatch.fnmatch(case.name, pattern) or case.name.startswith(pattern.rstrip("/") + "/")

    cases = all_cases()
    for pattern in patterns:
        if not any(matches(case, pattern) for case in cases):
            raise Error(f"no case is named {pattern}: see --list")
    return [case for case in cases if any(matches(case, pattern) for pattern in patterns)]


def _list(cases: list[Case], standard: Settings, as_json: bool) -> None:
    if as_json:
        described = [{**report.describe(case), "settings": case.settings} for case in cases]
        print(json.dumps({"settings": standard, "cases": described}, indent=1))
        return
    print(f"Settings: {spell(standard)}")
    for case in cases:
        print(f"{case.name}  {report.citation(case)}\n    {case.claim}")
        if case.settings:
            print(f"    With {spell(case.settings)}")


@contextlib.contextmanager
def _target(args: argparse.Namespace) -> Iterator[Target]:
    options = Options(args.patience, args.clock_ghz, args.rto)
    if not args.agent:
        with own_device(options, args.udp_port) as target:
            yield target
        return
    with contextlib.closing(Wire(args.path, args.udp_port)) as wire:
        yield Target(args.agent, wire, args.configurable, options)
