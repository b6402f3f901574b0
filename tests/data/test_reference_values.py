import pytest

from pragdiv.data.distractors import build_games
from tests.data.files import read_predictions

pytestmark = pytest.mark.external


@pytest.fixture
def full(configured, full_root, session_cache):
    return lambda name, **settings: configured(name, full_root, session_cache, **settings)


@pytest.mark.parametrize(
    ("name", "count_restval", "size"),
    [("refcoco", True, 2972), ("refcoco+", True, 3848), ("coco", True, 10092), ("coco", False, 8844)],
)
def test_vocabulary_sizes(full, name, count_restval, size):
    assert len(full(name, count_restval=count_restval).training_text.vocabulary) + 4 == size


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("coco", {"train": 82_783 + 30_504, "val": 5000, "test": 5000}),
        ("refcoco", {"train": 42_404, "val": 3811, "testA": 1975, "testB": 1810}),
        ("refcoco+", {"train": 42_278, "val": 3805, "testA": 1975, "testB": 1798}),
        ("refcocog", {"val": 2573, "test": 5023}),
    ],
)
def test_split_sizes(full, name, sizes):
    corpus = full(name).corpus
    assert {split: len(corpus.items(split)) for split in sizes} == sizes


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("refcoco", {"testA": 1940, "testB": 1751, "test": 3691}),
        ("refcoco+", {"testA": 1940, "testB": 1737}),
        ("refcocog", {"test": 4003}),
    ],
)
def test_objects_with_a_distractor(full, cache, name, counts):
    corpus = full(name).corpus
    assert {split: len(build_games(corpus, cache, split)) for split in counts} == counts


def test_karpathy_test_split(full, cache, reference_data):
    corpus = full("coco").corpus
    assert sum(len(item.references) for items in corpus.splits.values() for item in items) == 616_767
    games = build_games(corpus, cache, distractors=4)
    found = {game.id: [other.id for other in game.distractors] for game in games}
    assert found[42] == [178818, 535080, 278550, 572370]
    assert found[391895] == [168580, 207853, 214369, 43613]
    assert found[581929] == [367579, 196839, 546095, 100661]
    texts = read_predictions(reference_data / "published" / "mun2017_val2014.json.gz", games)
    assert len(texts) == 5000 and all(texts)


def test_the_refcoco_api_s_predictions(full, cache, reference_data):
    games = build_games(full("refcoco").corpus, cache, "testA", keep_single=True)
    assert len(read_predictions(reference_data / "published" / "refer_refcoco_testA.json", games)) == 1975
