import pytest

from tests.commands.conftest import home, trained  # noqa: F401
from tests.reporting.conftest import read_csv  # noqa: F401
from tests.web.studies import make_study


@pytest.fixture
def study(tmp_path):
    """Four lists of six test trials, with one for practice, and two catch trials that must both be right."""
    make_study(tmp_path / "study", items=12, trials=6, practice=1, catch=2, catch_misses=0)
    return tmp_path / "study"
