"""The verbs transport of a released libnccl.so.2, with no GPU. nccl_driver.cpp checks every byte."""

import re
import subprocess
from pathlib import Path

import pytest

from metaroce.bench.collectives import results_of

MIB = 1 << 20
HOST_MEMORY, GPU_MEMORY = 1, 2
TOOLKIT = Path("/usr/local/cuda/lib64/libnccl.so.2")
TABLE_SIZE = 0xB0  # That of versions 11 and 12 of the plugin interface, from NCCL 2.28 on.
# NCCL flushes only if it sees this module. The mount is the host's own.
PRETEND_PEERMEM = """
mount -t tmpfs none /sys/module && mkdir /sys/module/nvidia_peermem && : > /sys/module/nvidia_peermem/version
"""


def find_table(library):
    symbols = subprocess.run(["nm", "--print-size", library], capture_output=True, text=True).stdout
    found = re.search(r"^(\w+) (\w+) d ncclNetIb$", symbols, re.MULTILINE)
    return found[1] if found and int(found[2], 16) == TABLE_SIZE else None


@pytest.fixture(scope="module", params=["toolkit", pytest.param("conda", marks=pytest.mark.conda)])
def nccl(request, conda):
    """The library, and the place in it of the transport's table."""
    if request.param == "toolkit":
        if not (offset := find_table(TOOLKIT)):
            pytest.skip("no CUDA toolkit with an unstripped NCCL 2.28 or later")
        return TOOLKIT, offset
    # NCCL loads the libibverbs of its own environment.
    library = conda("nccl=2.32", "rdma-core=65") / "lib/libnccl.so.2"
    offset = find_table(library)
    assert offset, "the library has no table that we know"
    return library, offset


@pytest.fixture
def drive(nccl, metaroce, build, make_folder, reports):
    """Runs a rank on each host, and returns their lines."""

    def run(fabric, arguments, env={}):
        argv = [metaroce, "run", "--", build / "tests/bin/nccl-driver", *nccl, make_folder("meeting")]
        # A program from NCCL's own environment would take its C++ library from there.
        env = {"LD_LIBRARY_PATH": nccl[0].parent, "NCCL_DEBUG": "WARN", **reports.env, **env}
        ranks = [host.start([*argv, host.index, len(fabric.hosts), *arguments], env) for host in fabric.hosts]
        try:
            return [result for rank in ranks for result in results_of(rank.wait(300))]
        finally:
            print(*(rank.stdout + rank.stderr for rank in ranks), sep="\n")  # Shown if the test fails.

    return run


@pytest.fixture
def transfer(drive, reports):
    def run(fabric, largest, env={}):
        results = drive(fabric, ["transfers", largest], env)
        assert len(results) == 2 and all(each["bytes"] > largest for each in results)
        assert reports.total("bytes_received") >= sum(each["bytes"] for each in results)
        return results[0]

    return run


def test_transfers_and_host_buffers_only(fabric, transfer):
    result = transfer(fabric, 64 * MIB)
    assert result["device"] == "metaroce_eth0" and result["mbps"] >= 10_000
    if not Path("/sys/module/nvidia_peermem").exists():
        assert result["memory_kinds"] == HOST_MEMORY


def test_it_sees_the_nics_pci_function(fabric, transfer, pretend_pci):
    (function,) = {pretend_pci(host) for host in fabric.hosts}
    assert transfer(fabric, MIB)["pci"] == function


def test_several_qps_inline_data_and_flushes(fabric, transfer):
    for host in fabric.hosts:
        host.run(["sh", "-c", PRETEND_PEERMEM], privileged=True)
    env = {"NCCL_IB_QPS_PER_CONNECTION": "4", "NCCL_IB_SPLIT_DATA_ON_QPS": "1", "NCCL_IB_USE_INLINE": "1"}
    result = transfer(fabric, 4 * MIB, env)
    assert result["memory_kinds"] == HOST_MEMORY | GPU_MEMORY and result["flushes"] > 300


@pytest.fixture
def largest(request):
    return 64 * MIB if request.config.getoption("--slow") else 4 * MIB


def test_transfers_with_loss(make_fabric, transfer, reports, largest):
    # Adaptive routing makes it send the data and then an empty write with the immediate.
    env = {"NCCL_IB_QPS_PER_CONNECTION": "2", "NCCL_IB_ADAPTIVE_ROUTING": "1"}
    transfer(make_fabric(loss=0.05), largest, env)
    assert reports.total("resent") > 0


def test_transfers_by_mrc_with_loss(make_fabric, transfer, reports):
    env = {"METAROCE_TRANSPORT": "mrc", "NCCL_IB_QPS_PER_CONNECTION": "2", "NCCL_IB_ADAPTIVE_ROUTING": "1"}
    transfer(make_fabric(loss=0.02), 4 * MIB, env)
    assert reports.total("mrc_data_received") > 1000 and reports.total("resent") > 0


def test_transfers_over_four_planes(make_fabric, transfer, largest):
    fabric = make_fabric(planes=4)
    transfer(fabric, largest, {"METAROCE_PLANES": fabric.prefixes()})
    assert all(fabric.plane(plane).bytes() > MIB / 2 for plane in range(4))


def test_a_ring_of_eight_gives_the_exact_sums(make_fabric, drive, reports):
    results = drive(make_fabric(hosts=8), ["allreduce:4", "allreduce:20004", f"allreduce:{4 * MIB}"])
    assert [(each["ranks"], each["bytes"]) for each in results] == [(8, 4), (8, 20004), (8, 4 * MIB)]
    assert min(reports.of_each("bytes_received")) >= 7 * MIB


def test_the_gpu_script_says_when_there_is_no_gpu(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho No devices were found\nexit 6\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    script = Path(__file__).parents[2] / "scripts/nccl-on-gpu"
    done = subprocess.run([script], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, capture_output=True, text=True)
    assert done.returncode == 77 and "no NVIDIA GPU, so nothing was run" in done.stderr
