"""rdma-core's own tests, as Debian ships them, without those for a vendor's hardware."""

import gzip
import re
import sys
from pathlib import Path

import pytest

SHIPPED = Path("/usr/share/doc/rdma-core/tests")
VENDORS = re.compile("mlx5|efa|cuda|irdma|mana")

# The only tests that may be skipped, by their names. docs/compatibility.md gives the reasons.
MAY_SKIP = re.compile(
    "odp|dmabuf|DMTest|DeviceMemory|xrc|raw_qp|test_flow|rss|uc_qp|multicast|parent_domain|shared_pd"
    "|tag_matching|atomic_write"
)


def test_rdma_core_suite(fabric, metaroce, scratch):
    if not SHIPPED.is_dir():
        pytest.skip(f"{SHIPPED} is missing: this system does not install documentation")
    (scratch / "tests").mkdir()
    for file in SHIPPED.iterdir():
        if not (file.name.startswith("test_") and VENDORS.search(file.name)):
            text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            (scratch / "tests" / file.name.removesuffix(".gz")).write_bytes(text)

    suite = [sys.executable, "tests/run_tests.py", "--dev", "metaroce_eth0", "-v"]
    done = fabric.hosts[0].run([metaroce, "run", "--", *suite], timeout=600, check=False)
    print(done.stderr)  # Shown if the test fails.
    assert done.returncode == 0
    # A line of description may come between a test's name and its result.
    results = re.findall(r"(?m)^(test_\w+ \(\S+\))(?:\n.*)? \.\.\. (ok|skipped)", done.stderr)
    assert f"Ran {len(results)} tests" in done.stderr
    assert [name for name, result in results if result == "skipped" and not MAY_SKIP.search(name)] == []
    assert sum(result == "ok" for _, result in results) >= 90
