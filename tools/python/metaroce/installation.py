"""Where the programs are that were built or installed with this package."""

import os
from pathlib import Path

from metaroce import Error


def command() -> Path:
    """The `metaroce` command, which leaves its own path in the environment."""
    path = os.environ.get("METAROCE_COMMAND")
    if not path:
        raise Error("METAROCE_COMMAND is not set: run this through the metaroce command")
    return Path(path)


def helper(name: str) -> Path:
    path = command().parent.parent / "libexec" / "metaroce" / name
    if not path.is_file():
        raise Error(f"{path} is missing: build or install metaroce again")
    return path
