"""Stock UCX, with the settings that `metaroce run` gives it."""

import re

import pytest

PORT = 13337
ITERATIONS = 100


def test_ucx_info_lists_both_transports(fabric, metaroce):
    output = fabric.hosts[0].run([metaroce, "run", "--", "ucx_info", "-d"]).stdout
    found = re.findall(r"Transport: (\w+)\n#\s+Device: metaroce_eth0:1\n(.*?)#\n#\n", output, re.DOTALL)
    assert [name for name, _ in found] == ["rc_verbs", "ud_verbs"]
    for operation in ("put_zcopy", "get_zcopy", "atomic_fadd", "atomic_cswap"):
        assert operation in found[0][1]
    assert "WARN" not in output and "ERROR" not in output


@pytest.fixture
def perftest(run_pair, reports):
    def run(fabric, test, size, *options, env={}):
        client = ["ucx_perftest", "h0", "-t", test, "-s", size, "-n", ITERATIONS, "-w", 1, *options]
        for side in run_pair(fabric, ["ucx_perftest"], client=client, port=PORT, env=reports.env | env):
            assert "ERROR" not in side.stdout + side.stderr

    return run


@pytest.mark.parametrize("test, size", [
    ("tag_lat", 8), ("tag_bw", 1 << 18), ("ucp_put_bw", 1 << 16), ("ucp_get", 1 << 16), ("ucp_fadd", 8),
])
def test_ucx_chooses_rc_by_itself(fabric, perftest, reports, test, size):
    perftest(fabric, test, size)
    assert reports.total("bytes_received") >= ITERATIONS * size


@pytest.mark.parametrize("test", ["tag_bw", "ucp_put_bw", "ucp_get", "ucp_fadd"])
def test_over_ud(fabric, perftest, reports, test):
    perftest(fabric, test, 8, env={"UCX_TLS": "ud_verbs"})
    assert reports.total("datagrams_received") >= ITERATIONS and reports.total("data_sent") == 0


@pytest.mark.parametrize("test", ["tag_bw", "ucp_put_bw"])
def test_over_mrc(fabric, perftest, reports, test):
    perftest(fabric, test, 1 << 16, env={"METAROCE_TRANSPORT": "mrc"})
    assert reports.total("bytes_received") >= ITERATIONS << 16
    assert test == "tag_bw" or reports.total("mrc_data_received") >= ITERATIONS * 16


def test_over_ipv6(fabric, perftest, reports):
    perftest(fabric, "tag_bw", 4096, env={"UCX_IB_GID_INDEX": "1"})
    assert reports.total("bytes_received") >= ITERATIONS * 4096


@pytest.mark.parametrize("test", ["fadd", "cswap"])
def test_atomics_of_the_transport_itself(fabric, perftest, reports, test):
    perftest(fabric, test, 8, "-x", "rc_verbs", "-d", "metaroce_eth0:1")
    assert reports.total("data_received") >= 2 * ITERATIONS
