"""The table of layers in docs/architecture.md is the rule for what may include what."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
SYSTEM = re.compile(r"sys/|linux/|netinet/|infiniband/|(thread|mutex|pthread\.h|unistd\.h|time\.h|ctime)$")


def layers():
    """For each folder, the folders and files that it may include."""
    table = (ROOT / "docs/architecture.md").read_text().partition("| May include |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| `([^`]+)` \|.*\|(.*)\|$", table, re.MULTILINE)
    return {Path(folder): [Path(each) for each in re.findall("`([^`]+)`", rest)] for folder, rest in rows}


def includes(folder):
    for file in (ROOT / folder).rglob("*"):
        if file.suffix in (".c", ".h", ".cpp", ".hpp"):
            yield from ((file.relative_to(ROOT), name) for name in INCLUDE.findall(file.read_text()))


def test_no_include_goes_against_the_layers():
    rules = layers()
    assert all((ROOT / path).exists() for folder in rules for path in [folder, *rules[folder]])
    checked, broken = 0, []
    for top in {folder.parts[0] for folder in rules}:
        for file, name in includes(top):
            layer = next((folder for folder in file.parents if folder in rules), None)
            assert layer, f"{file} is in no layer"
            allowed = [ROOT / each for each in [layer, *rules[layer]]]
            for found in (ROOT / name, ROOT / file.parent / name):
                if found.is_file():
                    checked += 1
                    if not any(found.resolve().is_relative_to(each) for each in allowed):
                        broken.append(f"{file} includes {name}")
    assert checked > 300
    assert broken == []


def test_the_engine_and_the_protocol_have_no_socket_thread_clock_or_verbs():
    folders = ("transport/core", "transport/engine", "transport/metaroce", "transport/mrc")
    assert [(file, name) for each in folders for file, name in includes(each) if SYSTEM.match(name)] == []
