"""The example of a programmable controller, loaded into a stock program."""

import json


def test_the_example_controller_runs_under_ib_write_bw(build, fabric, run_pair, scratch):
    settings = {
        "METAROCE_CONTROLLER": str(build / "lib/examples/hybla.so"),
        "METAROCE_REPORT": str(scratch / "report-%p.json"),
    }
    server, client = run_pair(fabric, "ib_write_bw --iters 200 --qp-timeout 18".split(), env=settings)
    assert (server.returncode, client.returncode) == (0, 0)
    reports = [json.loads(path.read_text()) for path in scratch.glob("report-*.json")]
    # It counts its evaluations in the first counter.
    assert max(report["controller_counters"][0] for report in reports) > 0
