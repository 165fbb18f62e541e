"""What the tests of the collective libraries share."""

import json

import pytest


class Reports:
    """The counters that processes leave when they end."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {"METAROCE_REPORT": f"{folder}/%p.json"}

    def of_each(self, counter):
        return [json.loads(path.read_text())["counters"][counter] for path in self.folder.iterdir()]

    def total(self, counter):
        return sum(self.of_each(counter))


@pytest.fixture
def make_folder(scratch):
    def make(name):
        (scratch / name).mkdir()
        (scratch / name).chmod(0o777)
        return scratch / name

    return make


@pytest.fixture
def reports(make_folder):
    return Reports(make_folder("reports"))
