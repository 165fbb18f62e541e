"""`metaroce config`."""

import json
import os
import subprocess

import pytest

EXAMPLE = 'beta = 0.25\n\n[profile."far away"]\nprefixes = ["10.8.0.0/16"]\nrto_min = "5000us"\n'


@pytest.fixture
def config(metaroce, tmp_path):
    def run(text, *options, **variables):
        (tmp_path / "my settings.toml").write_text(text)
        env = {**os.environ, "METAROCE_CONFIG": "my settings.toml", **variables}
        command = [metaroce, "config", *options]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


def values(output):
    listing = json.loads(output)
    tables = {"": listing["settings"], **listing["profiles"]}
    return {(name, key): entry["value"] for name, table in tables.items() for key, entry in table.items()}


def test_each_value_comes_with_its_origin(config):
    listing = json.loads(config(EXAMPLE, "--json", METAROCE_PLANES="10.0.0.0/8,::/8").stdout)
    assert listing["file"] == "my settings.toml"
    assert listing["settings"]["beta"] == {"value": 0.25, "origin": "my settings.toml:1"}
    assert listing["settings"]["udp_port"] == {"value": 2766, "origin": "default"}
    assert listing["settings"]["planes"] == {"value": ["10.0.0.0/8", "::/8"], "origin": "METAROCE_PLANES"}
    assert listing["profiles"]["far away"]["rto_min"] == {"value": "5ms", "origin": "my settings.toml:5"}


def test_the_listing_is_itself_a_settings_file(config):
    listing = config(EXAMPLE, METAROCE_LOG='a "b"\\c').stdout
    expected = values(config(EXAMPLE, "--json", METAROCE_LOG='a "b"\\c').stdout)
    assert values(config(listing, "--json").stdout) == expected


def test_a_fault_is_one_line_and_hides_no_default(config):
    result = config("\nbeat = 1\n")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "metaroce: my settings.toml:2: there is no setting beat; did you mean beta?\n"
    assert "udp_port = 2766" in config("beat = 1", "--defaults").stdout
