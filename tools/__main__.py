"""`python3 -m metaroce SUBCOMMAND ...`, which is what the `metaroce` command runs."""

import importlib
import signal
import sys

from metaroce import Error

# Each module has `main(arguments: list[str]) -> int`.
SUBCOMMANDS: dict[str, str] = {
    "lab": "metaroce.lab.cli",
    "bench": "metaroce.bench.cli",
    "check": "metaroce.check.cli",
    "soak": "metaroce.soak.cli",
}


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] not in SUBCOMMANDS:
        print(f"usage: metaroce {{{','.join(SUBCOMMANDS)}}} ...", file=sys.stderr)
        return 2
    name, *rest = arguments
    # Unwind, so that whatever was started is stopped before we end.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return int(importlib.import_module(SUBCOMMANDS[name]).main(rest))
    except (Error, OSError) as error:
        print(f"metaroce {name}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
