"""What worked with release 0.1 still works, and what it stored still opens."""

import json
import re
import subprocess
from pathlib import Path

import pytest

RELEASED = "2182d4c"
ROOT = Path(__file__).resolve().parents[2]
FIXTURES = Path(__file__).parent / "fixtures"
PROGRAMS = [
    (["ibv_rc_pingpong", "-g", "0", "-c", "-n", "200", "-s", "20000"], 18515),
    (["ibv_ud_pingpong", "-g", "0", "-c", "-n", "200"], 18515),
    (["ib_write_bw", "-F", "-n", "200", "-b"], 18515),
    (["ib_read_bw", "-F", "-n", "200"], 18515),
    (["ib_atomic_bw", "-F", "-n", "200"], 18515),
]


def output(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def keys_in(value, path=""):
    if isinstance(value, list):
        return {key for each in value for key in keys_in(each, path)}
    if isinstance(value, dict):
        return {key for name, each in value.items() for key in keys_in(each, f"{path}.{name}")} | {path}
    return {path}


def test_a_settings_file_of_the_release_gives_the_same_values(metaroce):
    stored = (FIXTURES / "config.toml").read_text()
    shown = output(metaroce, "config", env={"METAROCE_CONFIG": FIXTURES / "config.toml"})

    def assignments(text):
        return {line.partition(" #")[0].strip() for line in text.splitlines() if re.match(r"\w+ = ", line)}

    assert len(assignments(stored)) > 50 and assignments(stored) <= assignments(shown)


def test_a_report_of_the_release_opens_whole(metaroce):
    stored = json.loads((FIXTURES / "report.json").read_text())
    (shown,) = json.loads(output(metaroce, "stat", "--json", FIXTURES / "report.json"))["processes"]
    assert keys_in(stored) <= keys_in(shown)
    assert stored["counters"].items() <= shown["counters"].items()


@pytest.fixture(scope="module")
def source():
    """The released commit, built."""
    folder = ROOT / "build/released"
    if not (folder / "CMakeLists.txt").exists():
        folder.mkdir(exist_ok=True)
        archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        output("cmake", "--preset", "default", "-DMETAROCE_TESTS=OFF", "-DMETAROCE_DPDK=OFF", cwd=folder)
    if not (folder / "build/bin/metaroce").exists():
        output("cmake", "--build", folder / "build")
    return folder


@pytest.fixture
def released(source, scratch):
    """Its command, where the ordinary user can run it."""
    output("cp", "-a", *(source / "build" / part for part in ("bin", "lib", "libexec", "share")), scratch)
    return str(scratch / "bin/metaroce")


@pytest.mark.long
@pytest.mark.parametrize("order", [1, -1], ids=["old server", "old client"])
def test_the_wire(make_fabric, metaroce, released, wait_for_rping, order):
    server, client = make_fabric().hosts
    serve, call = ([command, "run", "--"] for command in (released, metaroce)[::order])
    for argv, port in PROGRAMS:
        process = server.start([*serve, *argv])
        process.wait_for_port(port)
        client.run([*call, *argv, server.address()])
        process.wait()
    rping = ["rping", "-v", "-V", "-C", "10", "-a", server.address()]
    server.start([*serve, "stdbuf", "-oL", *rping, "-s", "-d"]).wait_for_output("created cm_id")
    server.run(["sleep", "2"])
    wait_for_rping(client.start([*call, *rping, "-c"]), 10)


@pytest.mark.long
def test_every_flag_and_setting_is_still_there(metaroce, released):
    both = released, metaroce
    for name in re.findall(r"^  ([a-z-]+) ", output(released, "--help"), re.MULTILINE):
        old, new = (set(re.findall(r"--[a-z][\w-]+", output(each, name, "--help"))) for each in both)
        assert old <= new, name
    for argv in (["config", "--json"], ["doctor", "--json"], ["stat", "--json", FIXTURES / "report.json"]):
        old, new = (subprocess.run([each, *argv], stdout=subprocess.PIPE).stdout for each in both)
        assert keys_in(json.loads(old)) <= keys_in(json.loads(new))


@pytest.mark.long
def test_a_controller_and_a_back_end_built_against_its_headers(fabric, metaroce, run_pair, source, scratch):
    headers = [f"-I{source / folder}" for folder in ("provider/shim", "transport/core")]
    for name in ("hybla", "loopback_backend"):
        output("cc", "-shared", "-fPIC", *headers, source / f"examples/{name}.c", "-o", scratch / name)
    run_pair(fabric, ["ib_write_bw", "-F", "-n", "2000"], env={"METAROCE_CONTROLLER": str(scratch / "hybla")})
    backend = {"METAROCE_BACKENDS": str(scratch / "loopback_backend")}
    assert " 0 failed" in fabric.hosts[0].run([metaroce, "check-backend"], backend).stdout
