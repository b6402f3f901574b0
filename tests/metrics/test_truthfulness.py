import json
import random

import numpy as np
import pytest
import torch

from pragdiv.data import scenes
from pragdiv.data.distractors import build_games
from pragdiv.data.karpathy import KarpathyDataModule
from pragdiv.data.shapes import ShapesDataModule, ShapesRegDataModule
from pragdiv.data.truth import mentioned_classes
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent
from pragdiv.listeners.base import Listener, Verdict
from pragdiv.metrics.base import Submission
from pragdiv.metrics.truthfulness import Fit, Truthfulness
from pragdiv.vision.images import referent_image
from tests import tiny_models


class Agreeable(Listener):
    def judge(self, games, texts):
        return [Verdict("wrong" not in text) for text in texts]


def score(games, texts, truth, **options):
    return Truthfulness().score(Submission(games, texts, None, None, truth=truth, **options))


@pytest.fixture
def coco(tmp_path, cache):
    (folder := tmp_path / "coco/annotations").mkdir(parents=True)
    content = {
        "images": [{"id": 1}, {"id": 2}],
        "categories": [{"id": 18, "name": "dog"}],
        "annotations": [{"image_id": 1, "category_id": 18, "segmentation": [[0, 1]]}],
    }
    (folder / "instances_val2014.json").write_text(json.dumps(content))
    return KarpathyDataModule("coco", cache, root=tmp_path, download=False)


def photograph(number, *references):
    target = Referent(number, f"val2014/COCO_val2014_{number:012d}.jpg", number)
    return Game(target, (Referent("other", "other.jpg", "other"),), references)


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("Two women, three ponies and some mice.", ["person", "horse", "mouse"]),
        ("hot dogs for a dog", ["hot dog", "dog"]),
        ("a teddy bear on train tracks", ["teddy bear"]),
        ("a baby elephant and a baby", ["elephant", "person"]),
        ("a seat", ["chair"]),
        ("a toilet with its seat up", ["toilet"]),
        ("buses, benches, knives, calves and wine glasses", ["bus", "bench", "knife", "cow", "wine glass"]),
        ("nobody cares for blue skies or ramen", []),
    ],
)
def test_words_mention_classes(text, classes):
    assert [name for _, name in mentioned_classes(text)] == classes


def test_a_class_is_true_if_it_is_annotated_or_in_a_reference(coco):
    games = [photograph(1, "a man outside"), photograph(1), photograph(2), photograph(2)]
    texts = ["a boy and his puppy", "a dog with two hot dogs", "a wrong sky", "a cat"]
    scores = score(games, texts, coco.truth(), listener=Agreeable())
    assert scores.per_item["invented"] == [[], ["hot dogs"], [], ["cat"]]
    assert scores.values == {"true_accuracy": 25, "chair_s": 50, "chair_i": 40, "mentions": 1.25}


def test_nothing_is_guessed_for_people_a_missing_listener_or_a_foreign_picture(coco, caplog):
    foreign = Game(Referent(1, "mine/1.jpg", 1))
    assert score([photograph(1)], ["a dog"], coco.truth()).values["true_accuracy"] is None
    for games, human in (([photograph(1)], True), ([foreign], False), ([photograph(3)], False)):
        assert set(score(games, ["a cat"], coco.truth(), human=human).values.values()) == {None}
    assert "have no annotations" in caplog.text


def test_missing_annotations_are_fetched_only_when_asked_for(tmp_path, cache):
    archive = {"url": "http://127.0.0.1:1/annotations.zip"}
    data = KarpathyDataModule("coco", cache, root=tmp_path, download=False, objects_archive=archive)
    assert data.truth() is None
    with pytest.raises(UserError, match=r"instances_val2014\.json, from http"):
        data.truth(fetch=True)


@pytest.mark.parametrize("kind", [ShapesDataModule, ShapesRegDataModule])
def test_the_built_in_truth_is_exact(kind, cache):
    data, rng = kind("shapes", cache, train=1, val=1, test=30), random.Random(0)
    games, truth = build_games(data.corpus, cache), data.truth()
    for game in games:
        assert all(said.true for text in game.references for said in truth.mentions(game, text))
        scene = data.drawings.scene(game.target.image_id)
        [figure] = [drawn for drawn in scene.figures if game.target.box in (None, drawn.box)]
        for trait, values in scenes.TRAITS.items():
            word = rng.choice(values)
            assert truth.mentions(game, f"the {word} thing") == [(word, word == getattr(figure, trait))]
    assert truth.mentions(photograph(1), "a red circle") is None


def test_fit_is_clipscore_by_the_models_own_embeddings(tmp_path, runtime):
    folder, network, processor = tiny_models.saved(tmp_path / "model", tiny_models.clip, 32)
    targets = tiny_models.pictures(tmp_path)
    texts = (["a dog", "a horse", "grass"] * len(targets))[: len(targets)]
    prompts = [f"A photo depicts {text}" for text in texts]
    inputs = processor(
        images=list(map(referent_image, targets)), text=prompts, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        output = network(**inputs)
    cosines = torch.cosine_similarity(output.image_embeds, output.text_embeds)
    scores = Fit(folder, runtime).score(Submission(list(map(Game, targets)), texts, None, None))
    np.testing.assert_allclose(scores.per_item["fit"], 2.5 * cosines.clamp(min=0), atol=1e-4)
    assert scores.settings == {"fit_encoder": str(folder)}


def test_texts_in_another_script_do_not_pass_for_true(coco):
    assert set(score([photograph(1)], ["一只猫"], coco.truth()).values.values()) == {None}
