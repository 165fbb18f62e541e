"""`metaroce run` and `metaroce env`."""

import os
import shutil
import signal
import subprocess

import pytest

LOADER_VARIABLES = ["LD_PRELOAD", "LD_LIBRARY_PATH", "RDMAV_DRIVERS"]
LIST_DEVICES = ["ls", "/sys/class/infiniband"]


def run(*argv, **env):
    return subprocess.run(argv, env={**os.environ, **env}, capture_output=True, text=True, timeout=60)


def variables(output):
    return dict(line.split("=", 1) for line in output.split("\0") if line)


def one_line(result):
    assert result.stdout == "" and result.stderr.count("\n") == 1, result
    return result.stderr


def install(build, prefix):
    for part in ("bin", "lib"):
        shutil.copytree(build / part, prefix / part, symlinks=True)
    return str(prefix / "bin" / "metaroce")


def test_the_status_and_signals_pass_through(metaroce):
    assert run(metaroce, "run", "--", "sh", "-c", "exit 42").returncode == 42
    assert run(metaroce, "run", "--", "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM
    with subprocess.Popen([metaroce, "run", "sh", "-c", "echo $$"], stdout=subprocess.PIPE) as process:
        assert int(process.stdout.read()) == process.pid


@pytest.mark.parametrize("separator", [["--"], []])
def test_arguments_reach_the_program_as_they_are(metaroce, separator):
    words = ["--help", "--dev", "[a,b]", "", "--", "++", "two words"]
    result = run(metaroce, "run", "--dev", "lo", *separator, "printf", "%s\\n", *words)
    assert result.stdout.splitlines() == words


def test_a_program_that_cannot_run_gives_a_shells_status(metaroce, scratch):
    (scratch / "data").touch()
    for program, status in [("no-such-program", 127), (str(scratch / "data"), 126)]:
        result = run(metaroce, "run", "--", program)
        assert result.returncode == status and program in one_line(result)


@pytest.mark.parametrize(
    "argv, env, words",
    [
        (["run", "--dev", "lo", "--dev", "nope0", "--", "true"], {}, ["nope0", "choose among lo"]),
        (["env"], {"METAROCE_DEVICES": "nope0"}, ["nope0", "choose among lo"]),
        (["run", "--", "true"], {"METAROCE_UDP_PORT": "many"}, ["METAROCE_UDP_PORT", "many"]),
        (["run"], {}, ["no program", "--help"]),
        (["run", "--nope", "true"], {}, ["--nope", "--help"]),
        (["env", "extra"], {}, ["extra", "--help"]),
        (["nope"], {}, ["nope", "--help"]),
    ],
)
def test_a_mistake_gets_one_line(metaroce, argv, env, words):
    result = run(metaroce, *argv, **env)
    assert result.returncode == 2
    assert all(word in one_line(result) for word in words), result.stderr


def test_the_users_variables_are_kept_and_nothing_is_added_twice(metaroce):
    own = {"RDMAV_DRIVERS": "mine", "LD_LIBRARY_PATH": "/mine", "METAROCE_SOURCE_PORTS": "8"}
    preload = ["env", "LD_PRELOAD=libm.so.6", "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0"]
    once = variables(run(*preload, metaroce, "run", "env", "-0", **own).stdout)
    twice = variables(run(*preload, metaroce, "run", metaroce, "run", "env", "-0", **own).stdout)
    assert once == twice
    assert once["LD_PRELOAD"].endswith("libmetaroce-preload.so:libm.so.6")
    assert all(value in once[name].split(":") for name, value in own.items())


def test_env_gives_a_shell_what_run_gives(metaroce):
    own = {"METAROCE_LOG": "/tmp/it's $HOME `id`"}
    script = run(metaroce, "env", "--dev", "lo", **own).stdout
    from_shell = variables(run("sh", "-c", script + "exec env -0").stdout)
    from_run = variables(run(metaroce, "run", "--dev", "lo", "env", "-0", **own).stdout)
    for name in [*LOADER_VARIABLES, "METAROCE_LOG", "METAROCE_DEVICES"]:
        assert from_shell.get(name) == from_run.get(name)


@pytest.mark.parametrize("name", ["plain", "with space's"])
def test_it_works_wherever_it_is_moved(build, tmp_path, name):
    link = tmp_path / "link"
    link.symlink_to(install(build, tmp_path / name))
    result = run(link, "run", "--dev", "lo", "--", "ibv_devices")
    assert "metaroce_lo" in result.stdout and result.stderr == ""
    assert str(build) not in run(link, "env").stdout


def test_a_broken_installation_is_explained(build, tmp_path):
    assert "move metaroce" in one_line(run(install(build, tmp_path / "a:b"), "env"))
    command = install(build, tmp_path / "partial")
    (tmp_path / "partial/lib/metaroce/libmetaroce-kernel-abi.so").unlink()
    assert "reinstall" in run(command, "run", *LIST_DEVICES).stderr
    shutil.rmtree(tmp_path / "partial/lib/metaroce")
    assert "is missing" in one_line(run(command, "run", "true"))


def test_a_program_with_no_interest_in_rdma_loads_only_the_preload(metaroce):
    maps = run(metaroce, "run", "cat", "/proc/self/maps").stdout
    assert "libmetaroce-preload" in maps
    assert "kernel-abi" not in maps and "libnl" not in maps
    assert "libstdc++" not in maps or "san.so" in maps


def test_the_python_subcommands_are_reached(metaroce):
    result = run(metaroce, "lab", "--help")
    assert result.returncode == 0 and "metaroce lab" in result.stdout
