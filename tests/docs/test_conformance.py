"""docs/conformance.md must name only tests that exist, and one for everything that it claims."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def rows():
    cells = (line.strip("|").split("|") for line in (ROOT / "docs/conformance.md").read_text().splitlines())
    found = [[cell.strip() for cell in row] for row in cells if len(row) == 2]
    return [row for row in found if row[0] not in ("Features", "---")]


def test_every_named_test_exists():
    known = set()
    for path in (ROOT / "tests").rglob("*_test.cpp"):
        known.update(re.findall(r'TEST_CASE\(\s*"([^"]+)"', path.read_text()))
    for path in (ROOT / "tests").rglob("test_*.py"):
        known.update(re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE))
    named = {name for *_, tests in rows() for name in re.findall("`([^`]+)`", tests)}
    assert len(named) > 100
    assert named - known == set()


def test_what_is_met_has_a_test():
    assert [features for features, tests in rows() if "`" not in tests] == []
