import pytest

from pragdiv.data.training_text import TrainingText
from pragdiv.games import Game, Referent
from pragdiv.metrics.base import Submission
from pragdiv.storage.cache import Cache

NO_TRAINING = TrainingText([], [], frozenset())


@pytest.fixture(scope="session")
def submit(tmp_path_factory):
    """Makes a submission, with a cache of its own unless it is given one."""

    def submit(texts, references=None, training=NO_TRAINING, cache=None, **options):
        groups = references or [()] * len(texts)
        games = [Game(Referent(n, f"{n}.jpg", n), (), tuple(group)) for n, group in enumerate(groups)]
        cache = cache or Cache(tmp_path_factory.mktemp("cache"))
        return Submission(games, texts, cache, lambda: training, **options)

    return submit
