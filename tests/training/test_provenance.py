"""What a checkpoint knows of the pictures and texts that its model was trained on."""

import random
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image
from pytorch_lightning import Trainer

from pragdiv.api import L0Module, Lab, SpeakerModule
from pragdiv.data.corpus import Corpus, Item, read_training_text
from pragdiv.data.learnt_text import as_training_text, joined, learnt_text
from pragdiv.games import Referent
from pragdiv.listeners.reasoning import Bayes
from pragdiv.speakers.base import Speaker
from pragdiv.trained import Checkpoint
from pragdiv.vision.images import image_identities, images_seen

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")
SPLITS = ["train"] * 8 + ["val"] * 3 + ["test"] * 3


def data_set(folder, noun, first=0):
    """Each picture has a text of its own. The nouns of two data sets differ."""
    folder.mkdir()
    rows = ["image,text,split"]
    for number, split in enumerate(SPLITS, first):
        name = f"COCO_val2014_{number:012}.png"
        Image.frombytes("RGB", (16, 16), random.Random(number).randbytes(768)).save(folder / name)
        rows.append(f"{name},{noun} n{number},{split}")
    (folder / "d.csv").write_text("\n".join(rows))
    return {"dataset": "custom", "dataset.file": folder / "d.csv", "output_root": folder.parent / "out"}


def fitted(module, options, path, **data):
    quiet = ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing")
    trainer = Trainer(accelerator="cpu", max_steps=1, num_sanity_val_steps=0, **dict.fromkeys(quiet, False))
    trainer.fit(module, Lab(**options).datamodule(module.name, backbone="tiny", **data))
    trainer.save_checkpoint(path)
    return path


def as_format_1(path):
    content = torch.load(path)
    names = [mark for mark in content["training_images"] if mark.startswith("COCO_")]
    del content["training"]["text"]
    torch.save(content | {"format_version": 1, "training_images": names}, old := path.with_name("old.ckpt"))
    return old


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A speaker that learnt 5 of the 8 training texts about dogs, and another data set about cats."""
    folder = tmp_path_factory.mktemp("provenance")
    dogs, cats = data_set(folder / "dogs", "dog"), data_set(folder / "cats", "cat", first=100)
    path = fitted(SpeakerModule(embedding=4, hidden=4), dogs, folder / "dogs.ckpt", limit=5)
    return path, dogs, cats


def known_texts(path, options):
    """Return those of both data sets' texts that count as the speaker's, or None."""
    lab = Lab(checkpoint=path, metrics=["diversity"], **options)
    games = lab.games(limit=1)
    [said] = lab.decode(games, "greedy")
    texts = [f"{noun} n{first + n}" for noun, first in (("dog", 0), ("cat", 100)) for n in range(len(SPLITS))]
    repeated = [replace(games[0], id=text) for text in texts]
    items = lab.items(repeated, [replace(said, id=text, text=text, tokens=None) for text in texts])
    return (
        {text for text, novel in zip(texts, items["novel"], strict=True) if not novel}
        if "novel" in items
        else None
    )


def test_novel_refers_to_what_the_speaker_learnt_on_any_data_set(world):
    path, dogs, cats = world
    learnt = {item.references[0] for item in Lab(**dogs).datamodule(limit=5).items}
    assert len(learnt) == 5 and known_texts(path, dogs) == known_texts(path, cats) == learnt
    old = as_format_1(path)
    assert known_texts(old, dogs) == learnt and known_texts(old, cats) is None


def test_a_fine_tuned_speaker_knows_both_texts_unless_the_first_is_unknown(world, tmp_path):
    path, dogs, cats = world
    tuned = fitted(SpeakerModule.load_from_checkpoint(path), cats, tmp_path / "tuned.ckpt")
    assert known_texts(tuned, cats) == known_texts(path, dogs) | {f"cat n{100 + n}" for n in range(8)}
    tuned = fitted(SpeakerModule.load_from_checkpoint(as_format_1(path)), cats, tmp_path / "tuned.ckpt")
    assert known_texts(tuned, cats) is None


@pytest.mark.parametrize("count_restval", [False, True])
def test_the_stored_text_is_the_data_sets(cache, count_restval):
    rng = random.Random(0)
    texts = [
        " ".join(rng.choices(["A", "dog,", "red", "cat", "Fox"], k=rng.randint(1, 3))) for _ in range(30)
    ]
    items = [Item(Referent(number), (text,)) for number, text in enumerate(texts)]
    corpus = Corpus("captioning", {"train": items[:12], "restval": items[12:]}, "")
    expected, whole = read_training_text(corpus, 5, count_restval, cache), learnt_text(corpus, items)
    stored = as_training_text(joined(whole, learnt_text(corpus, items[:9])), 5, count_restval)
    assert (stored.ranked_words, stored.vocabulary) == (expected.ranked_words, expected.vocabulary)
    assert all(text in stored.utterances for text in expected.utterances) and "owl" not in stored.utterances


def test_a_picture_is_seen_by_its_bytes_or_its_coco_name(world, tmp_path, cache):
    path, dogs, _ = world
    trained = Lab(**dogs).datamodule(limit=5).items[0].referent.image
    name = trained.rpartition("/")[2]
    copies = [tmp_path / file for file in ("renamed.png", name, name.rpartition("_")[2], "other.png")]
    shutil.copy(trained, copies[0])
    for copy in copies[1:3]:
        Image.open(trained).resize((8, 8)).save(copy)
    Image.new("RGB", (8, 8)).save(copies[3])
    referents = [Referent(number, str(copy)) for number, copy in enumerate(copies)]

    def seen(file):
        return images_seen(frozenset(Checkpoint.load(file).training_images), referents, cache)

    assert seen(path) == [True, True, None, False]
    assert seen(as_format_1(path)) == [None, True, None, None]


def test_a_model_with_an_unknown_part_has_never_surely_missed_an_input(runtime):
    referents = [Referent(number, text=text) for number, text in enumerate(["a pub", "a pub", "a bar"])]
    known = frozenset(image_identities(referents[:1], runtime.cache)[0])
    speaker = Speaker()
    speaker.digest = "pretrained"
    unknown = Bayes("bayes", speaker, runtime).training_images
    assert images_seen(known, referents, runtime.cache) == [True, True, False]
    assert images_seen(known | unknown, referents, runtime.cache) == [True, True, None]


def test_l0_trains_on_a_users_pictures(world, tmp_path):
    speaker, dogs, _ = world
    path = fitted(L0Module(embedding=4, hidden=4), dogs, tmp_path / "l0.ckpt")
    lab = Lab(checkpoint=speaker, listener="l0", listener_checkpoint=path, metrics=["informativity"], **dogs)
    scores = lab.score(games := lab.games(), [game.references[0] for game in games], human=True)
    assert scores["accuracy"] is not None and scores["listener_saw_split"] is False
