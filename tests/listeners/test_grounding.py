import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

from pragdiv.errors import UserError
from pragdiv.games import Game, Referent
from pragdiv.listeners.base import Verdict, iou
from pragdiv.listeners.grounding import Grounding
from pragdiv.pictures import open_image
from pragdiv.runtime.hub import model_folder
from pragdiv.runtime.pretrained import Pretrained
from tests import tiny_models

TEXTS = ["the left dog", "Red man", "the man " * 30, "dog"]
DETECTORS = {
    "owlvit": (tiny_models.owl, "OwlViT"),
    "owlv2": (tiny_models.owl, "Owlv2"),
    "dino": (tiny_models.grounding_dino,),
}


@pytest.fixture
def games(tmp_path):
    """Two images in turn, whose files are half their annotated size."""
    images = [replace(r, size=(2 * r.size[0], 2 * r.size[1])) for r in tiny_models.pictures(tmp_path)[:2]]
    return [Game(replace(images[at % 2], id=at, box=(at, 0, 40, 40))) for at in range(len(TEXTS))]


@pytest.fixture
def folder(tmp_path):
    return tiny_models.saved(tmp_path / "model", *DETECTORS["owlvit"])[0]


@torch.no_grad()
def own_box(network, processor, target, text):
    inputs = processor(
        images=open_image(target.image), text=[[text]], truncation=True, max_length=16, return_tensors="pt"
    )
    (found,) = processor.post_process_grounded_object_detection(
        network(**inputs), threshold=0, target_sizes=[target.size[::-1]]
    )
    left, top, right, bottom = found["boxes"][found["scores"].argmax()].tolist()
    return pytest.approx((left, top, right - left, bottom - top), abs=0.05)


@pytest.mark.parametrize("kind", DETECTORS)
def test_boxes_equal_the_processors_best_in_annotated_pixels(kind, tmp_path, runtime, games):
    folder, network, processor = tiny_models.saved(tmp_path / "model", *DETECTORS[kind])
    boxes = [verdict.box for verdict in Grounding(kind, folder, runtime).judge(games, TEXTS)]
    assert boxes == [
        own_box(network, processor, g.target, text) for g, text in zip(games, TEXTS, strict=True)
    ]
    assert len(set(boxes)) > 1


@pytest.mark.parametrize("kind", DETECTORS)
def test_bf16_gives_boxes(kind, tmp_path, runtime, games):
    folder = tiny_models.saved(tmp_path / "model", *DETECTORS[kind])[0]
    for verdict in Grounding(kind, folder, replace(runtime, precision="bf16")).judge(games, TEXTS):
        assert 0 < min(verdict.box[2:]) <= max(verdict.box[2:]) <= 180


def test_a_box_on_the_target_is_right_and_an_empty_text_is_wrong(folder, runtime, games):
    listener = Grounding("tiny", folder, runtime)
    box = listener.judge(games[:1], ["dog"])[0].box
    on, beside = (Game(replace(games[0].target, box=(box[0] + shift, *box[1:]))) for shift in (0, box[2] / 2))
    assert iou(beside.target.box, box) == pytest.approx(1 / 3)
    verdicts = listener.judge([on, beside, on], ["dog", "dog", "..."])
    assert verdicts == [Verdict(True, box=box), Verdict(False, box=box), Verdict(False)]
    assert listener.judge([on], [""]) == [Verdict(False)]


def test_images_are_seen_once_and_answers_are_kept(folder, runtime, games, calls_of):
    first = Grounding("tiny", folder, runtime).judge(games, TEXTS)
    with calls_of(Grounding._encode_images) as encodings:
        assert all(
            verdict.box for verdict in Grounding("tiny", folder, runtime).judge(games, ["new words"] * 4)
        )
    with calls_of(Pretrained.network.func) as loadings:
        assert Grounding("tiny", folder, runtime).judge(games, TEXTS) == first
    assert not encodings and not loadings


def test_captions_and_other_models_are_refused(folder, runtime, games):
    with pytest.raises(UserError, match="cannot judge captions"):
        Grounding("tiny", folder, runtime).judge([Game(replace(games[0].target, box=None))], ["a dog"])
    Path(folder, "config.json").write_text(json.dumps({"model_type": "detr"}))
    with pytest.raises(UserError, match="detr model"):
        Grounding("tiny", folder, runtime)


@pytest.mark.external
def test_owlvit_equals_its_own_post_processing(sample_root, runtime):
    folder = model_folder("google/owlvit-base-patch32")
    network = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    path = min((sample_root / "coco" / "train2014").iterdir())
    target = Referent(0, str(path), 0, (0, 0, 9, 9), open_image(path).size)
    texts = ["the person on the left", "a table " * 20]
    verdicts = Grounding("grounding", str(folder), runtime).judge([Game(target)] * 2, texts)
    assert [verdict.box for verdict in verdicts] == [
        own_box(network, processor, target, text) for text in texts
    ]
