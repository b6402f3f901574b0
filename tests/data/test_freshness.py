"""A warm cache gives what an empty one gives."""

from pathlib import Path

import pytest

from pragdiv.data.corpus import Corpus, Item, read_training_text
from pragdiv.data.custom import CustomDataModule
from pragdiv.data.distractors import build_games
from pragdiv.data.karpathy import KarpathyDataModule
from pragdiv.data.shapes import ShapesDataModule, ShapesRegDataModule
from pragdiv.games import Referent


def test_a_digest_that_a_user_never_changes_makes_nothing_stale(cache):
    def derived(*texts):
        items = [Item(Referent(n, f"{n}.jpg", n), (text,)) for n, text in enumerate(texts)]
        corpus = Corpus("captioning", {"train": items}, "mine")
        nearest = build_games(corpus, cache, "train", 1)[0].distractors[0].id
        return read_training_text(corpus, 2, True, cache).vocabulary, nearest

    assert derived("dog", "dog", "cat") == (["dog"], 1)
    assert derived("cat", "dog", "cat") == (["cat"], 2)


@pytest.mark.parametrize(
    ("kind", "digest"),
    [(ShapesDataModule, "de40331326bf"), (ShapesRegDataModule, "c8de638c6e50")],
    ids=["captions", "reg"],
)
def test_damaged_drawings_are_rebuilt(cache, kind, digest):
    """The digests are those that the first release recorded as data_sha256."""
    alive = kind("shapes", cache, train=2, val=1, test=1)
    referents = [item.referent for item in alive.corpus.items("train")]
    alive.fetch_images([*referents, Referent("mine", "elsewhere/mine.png", "mine")])
    whole = {path: path.read_bytes() for path in alive.drawings.folder.rglob("*.*")}
    for path, content in whole.items():
        path.write_bytes(content[: len(content) // 2])
    alive.fetch_images(referents)
    assert Path(referents[0].image).read_bytes() == whole[Path(referents[0].image)]
    assert kind("shapes", cache, train=2, val=1, test=1).corpus.digest.startswith(digest)
    assert {path: path.read_bytes() for path in whole} == whole


def test_sources_are_what_the_corpus_depends_on(cache, write, tmp_path):
    annotations = write("a.json", "{}")
    assert KarpathyDataModule("coco", cache, annotations).sources() == [annotations]
    assert [path.name for path in ShapesDataModule("shapes", cache, 1, 1, 1).sources()] == [
        "dataset_shapes.json"
    ]
    assert CustomDataModule("custom", cache, annotations).sources() is None  # its pictures count too
