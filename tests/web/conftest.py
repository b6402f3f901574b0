import csv

import pytest

from tests.commands.conftest import home, trained  # noqa: F401
from tests.web.studies import make_study


@pytest.fixture
def study(tmp_path):
    """Four lists of six test trials, with one for practice and two catch trials, none of which may be missed."""
    make_study(tmp_path / "study", items=12, trials=6, practice=1, catch=2, catch_misses=0)
    return tmp_path / "study"


@pytest.fixture(scope="session")
def read_csv():
    def read(path):
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return read
