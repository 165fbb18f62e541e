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


def helper(name: str, needs: str = "") -> Path:
    """`needs` is a package without which the program is not built."""
    path = command().parent.parent / "libexec" / "metaroce" / name
    if not path.is_file():
        cure = f"install {needs} and build metaroce again" if needs else "build or install metaroce again"
        raise Error(f"{path} is missing: {cure}")
    return path
