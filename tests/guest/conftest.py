import os
from pathlib import Path

import pytest

from metaroce.lab import soft_roce
from metaroce.lab.guest import Guest


@pytest.fixture(scope="module")
def guest():
    with Guest() as booted:
        yield booted


@pytest.fixture(scope="module")
def with_soft_roce():
    with Guest() as booted:
        soft_roce.raise_fabric(booted)
        yield booted


@pytest.fixture(scope="session")
def built(request):
    """The build tree itself, where ctest can run."""
    return Path(os.environ.get("METAROCE_BUILD", request.config.rootpath / "build")).resolve()
