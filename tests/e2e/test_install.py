"""`cmake --install`, and what it installs beside the programs."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
COMPLETE = """
source /usr/share/bash-completion/bash_completion
source "$0/share/bash-completion/completions/metaroce"
COMP_LINE=$1 COMP_POINT=${#1}
read -ra COMP_WORDS <<<"$1"
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
PATH=$0/bin:$PATH _metaroce metaroce 2>/dev/null
echo "${COMPREPLY[@]}"
"""


def output_of(*argv, **variables):
    return subprocess.check_output(argv, text=True, env={**os.environ, **variables})


@pytest.fixture(scope="module")
def prefix():
    """Installed in one place, and moved to another."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        parent = Path(name)
        parent.chmod(0o755)
        built = os.environ.get("METAROCE_BUILD", ROOT / "build")
        output_of("cmake", "--install", built, "--prefix", parent / "first place")
        yield (parent / "first place").rename(parent / "second place")


@pytest.fixture
def metaroce(prefix):
    return str(prefix / "bin/metaroce")


def manual(prefix, name):
    return output_of("man", "--manpath", prefix / "share/man", name, MANWIDTH="1000", LC_ALL="C")


def test_a_moved_tree_runs_perftest_and_the_tools(fabric, run_pair, metaroce):
    _, client = run_pair(fabric, "ib_write_bw --iters 100 --qp-timeout 18".split())
    assert "metaroce_eth0" in client.stdout
    assert "responder/" in output_of(metaroce, "check", "--list")


def test_a_moved_tree_finds_its_back_ends(fabric, metaroce):
    argv = [metaroce, "check-backend", "--only", "sends fill"]
    assert "1 passed" in fabric.hosts[0].run(argv, {"METAROCE_BACKENDS": "verbs:software"}).stdout


def test_the_examples_build_against_a_moved_tree(prefix, metaroce, fabric, run_pair, scratch):
    examples = prefix / "share/doc/metaroce/examples"
    lib = prefix / "lib"
    flags = output_of("pkg-config", "--cflags", "--libs", "libmetaroce", PKG_CONFIG_PATH=lib / "pkgconfig")
    output_of("cc", examples / "tags.c", "-o", scratch / "tags", *shlex.split(flags), f"-Wl,-rpath,{lib}")
    first, last = (host.address() for host in fabric.hosts)
    server, _ = run_pair(fabric, ["./tags", "-", first], client=["./tags", first, last])
    assert "tag 0 received message 1" in server.stdout


def test_a_plain_environment_file_gives_the_devices(fabric, metaroce):
    host = fabric.hosts[0]
    lines = host.run([metaroce, "env", "--plain"]).stdout.splitlines()
    assert "metaroce_eth0" in host.run(["env", "-i", *lines, shutil.which("ibv_devices")]).stdout
    refused = host.run([metaroce, "env", "--plain"], {"METAROCE_LOG": "a\nb"}, check=False)
    assert (refused.returncode, refused.stdout) == (2, "") and "METAROCE_LOG" in refused.stderr


def test_the_commands_page_has_every_option(prefix, metaroce):
    page = manual(prefix, "metaroce")
    for subcommand in re.findall(r"^  ([\w-]+)", output_of(metaroce, "--help"), re.MULTILINE):
        assert f"metaroce {subcommand} " in page
        options = re.findall(r"--[a-z][\w-]*", output_of(metaroce, subcommand, "--help", COLUMNS="1000"))
        assert [option for option in options if option not in page and option != "--help"] == []


def test_each_call_has_a_page(prefix):
    calls = set(re.findall(r"(metarocedv_\w+)\(", (prefix / "include/metarocedv.h").read_text()))
    assert calls
    for call in calls:
        assert f"{call}(" in manual(prefix, call)


def test_the_settings_file_and_its_page_have_every_key_at_its_default(prefix, metaroce, tmp_path):
    shipped = prefix / "share/metaroce/config.toml"
    defaults = output_of(metaroce, "config", "--defaults")
    assert output_of(metaroce, "config", METAROCE_CONFIG=shipped).endswith(defaults)

    (tmp_path / "all.toml").write_text(re.sub(r"^#(?=\w)", "", shipped.read_text(), flags=re.MULTILINE))
    listing = output_of(metaroce, "config", METAROCE_CONFIG=tmp_path / "all.toml")
    assert "# default" not in listing
    values = re.compile(r"^(\w+) = (.*?) +#", re.MULTILINE)
    assert values.findall(listing) == values.findall(defaults)
    page = manual(prefix, "metaroce.toml").split()
    assert [key for key, _ in values.findall(defaults) if key not in page] == []


@pytest.mark.parametrize(
    "line, word",
    [
        ("metaroce do", "doctor"),
        ("metaroce stat --pro", "--prometheus"),
        ("metaroce lab --pl", "--planes"),
        ("metaroce run -- ib_write_b", "ib_write_bw"),
    ],
)
def test_bash_completes(prefix, line, word):
    assert set(output_of("bash", "-c", COMPLETE, prefix, line).split()) == {word}
