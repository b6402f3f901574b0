"""Each released format, spelt out without the code that writes it. Add new versions; never edit old ones."""

import json

import pytest
import torch

from pragdiv.api import Lab
from pragdiv.errors import UserError
from pragdiv.reporting.report import build_report
from pragdiv.storage.results import read_cell, read_plan

SPEAKER_1 = {
    "average_values": (49, 6),
    "average_summary": (3,),
    "to_values.weight": (6, 512),
    "to_values.bias": (6,),
    "to_summary.weight": (3, 519),
    "to_summary.bias": (3,),
    "embedding.weight": (7, 3),
    "lstm.weight_ih": (24, 6),
    "lstm.weight_hh": (24, 6),
    "lstm.bias_ih": (24,),
    "lstm.bias_hh": (24,),
    "sentinel_input.weight": (6, 6),
    "sentinel_hidden.weight": (6, 6),
    "value_key.weight": (2, 6),
    "query.weight": (2, 6),
    "sentinel_key.weight": (2, 6),
    "attention_weight.weight": (1, 2),
    "to_logits.weight": (7, 6),
    "to_logits.bias": (7,),
}
VSE_1 = {
    "centre": (519,),
    "scale": (519,),
    "embedding.weight": (7, 3),
    "gru.weight_ih_l0": (12, 3),
    "gru.weight_hh_l0": (12, 4),
    "gru.bias_ih_l0": (12,),
    "gru.bias_hh_l0": (12,),
    "to_joint.weight": (4, 519),
    "to_joint.bias": (4,),
}
MCN_BLOCKS_1 = {
    **{f"from_scales.{scale}": (8, 128 * 2**scale, 1, 1) for scale in range(3)},
    "merge.1": (8, 24, 1, 1),
    "merge.2": (8, 8, 3, 3),
    "fuse": (8, 8, 1, 1),
    "spread": (8, 8, 3, 3),
    "refine": (8, 8, 1, 1),
}
MCN_GRU_1 = {"weight_ih": (24, 3), "weight_hh": (24, 8), "bias_ih": (24,), "bias_hh": (24,)}
MCN_1 = {
    "embedding.0.weight": (7, 3),
    **{f"gru.{name}_l0{way}": shape for name, shape in MCN_GRU_1.items() for way in ("", "_reverse")},
    "word_weight.weight": (1, 16),
    "word_weight.bias": (1,),
    "from_text.weight": (32, 16),
    "from_text.bias": (32,),
    "from_place.weight": (8, 4, 1, 1),
    "from_place.bias": (8,),
    **{f"{block}.0.weight": shape for block, shape in MCN_BLOCKS_1.items()},
    **{f"{block}.1.{name}": (8,) for block in MCN_BLOCKS_1 for name in ("weight", "bias")},
    "head.weight": (5, 8, 1, 1),
    "head.bias": (5,),
}
SIZES_1 = {
    "adaptive": {"cells": 49, "channels": 512, "location": 7, "hidden": 6, "attention": 2},
    "vse": {"channels": 512, "location": 7, "joint": 4},
    "mcn": {"channels": (128, 256, 512), "image_size": 64, "width": 8},
}


def write_json(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record | {"format_version": 1}) + "\n" for record in records))


@pytest.fixture
def run_1(tmp_path):
    import timm

    backbone = {
        "name": "resnet18.a1_in1k",
        "architecture": "resnet18",
        "image_size": 224,
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
        "weights": dict(timm.create_model("resnet18", num_classes=0).state_dict()),
        "tuned": False,
    }
    for model, shapes in {"adaptive": SPEAKER_1, "vse": VSE_1, "mcn": MCN_1}.items():
        weights = {name: torch.zeros(shape) for name, shape in shapes.items()}
        if model == "adaptive":
            weights["to_logits.bias"] = torch.tensor([0, 0, 2.0, 0, 0, 1, 0])
        content = {
            "format_version": 1,
            "model": model,
            "task": "reg",
            "sizes": SIZES_1[model] | {"vocabulary": 7, "embedding": 3},
            "weights": weights,
            "vocabulary": ["the", "circle", "red"],
            "backbone": backbone,
            "training_images": ["1"],
            "training": {"dataset": "shapes_reg", "data": {"train": 2, "val": 1, "test": 1}, "seed": 0},
        }
        card = {"model": model, "dataset": "shapes_reg", "finished": 1.5, "file": f"{model}.ckpt"}
        write_json(tmp_path / f"train/run/{model}.model.json", card)
        torch.save(content, tmp_path / f"train/run/{model}.ckpt")
    return tmp_path


def test_version_1_checkpoints_are_found_and_speak_and_listen(run_1):
    lab = Lab(output_root=run_1)
    games = lab.games()
    said = lab.decode(games, "greedy")
    assert {utterance.text for utterance in said} == {"circle"}
    for listener in ("vse", "mcn"):  # with weights of zero, they find nothing
        assert lab.score(games, said, listener=listener, metrics=["informativity"])["accuracy"] == 0


@pytest.fixture
def sweep_1(tmp_path):
    settings = {
        "dataset": "shapes",
        "split": "test",
        "decoder": "es",
        "lambda": 0.5,
        "distractors": 1,
        "seed": 0,
    }
    write_json(tmp_path / "sweep.json", {"cells": [{"folder": "0", "settings": settings, "baseline": False}]})
    scores = {"accuracy": 50.0, "cider": 1.25, "ttr1": None}
    write_json(
        tmp_path / "0/metrics.json", settings | {"task": "captioning", "items": 2, "listener": "vse"} | scores
    )
    write_json(
        tmp_path / "0/predictions.jsonl",
        {"id": 1, "text": "a red circle", "distractors": [2]},
        {"id": 2, "text": "a shape", "distractors": [1]},
    )
    write_json(
        tmp_path / "0/items.jsonl",
        {"id": 1, "image_id": 1, "cider": 2.0, "correct": True, "choice": 1},
        {"id": 2, "image_id": 2, "cider": 0.5, "correct": False, "choice": 1},
    )
    step = {
        "token": "a",
        "probability": 0.5,
        "belief": 0.5,
        "preferred": "a",
        "sentinel": 0.1,
        "attention": [255],
    }
    referents = [{"id": n, "image": f"{n}.png", "box": None, "size": None} for n in (1, 2)]
    gallery = [{"id": 1, "referents": referents, "references": ["a disc"], "trace": [step]}]
    details = {
        "parameters": ["lambda"],
        "scores": list(scores),
        "config": {"lambda": 0.5},
        "gallery": gallery,
    }
    write_json(tmp_path / "0/details.json", details)
    return tmp_path


def test_version_1_results_open_whole_and_give_a_report(sweep_1):
    [planned] = read_plan(sweep_1)
    cell = read_cell(sweep_1 / planned["folder"])
    assert (cell.metrics["cider"], cell.metrics["ttr1"], cell.parameters) == (1.25, None, ["lambda"])
    assert [item["correct"] for item in cell.items] == [True, False]
    page = build_report([sweep_1], sweep_1).read_text()
    assert all(shown in page for shown in ("1.250", "a red circle", "a disc"))


@pytest.mark.parametrize(
    "name", ["sweep.json", "0/metrics.json", "0/details.json", "0/items.jsonl", "0/predictions.jsonl"]
)
def test_a_newer_format_is_refused(sweep_1, name):
    path = sweep_1 / name
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 3'))
    with pytest.raises(UserError, match="Upgrade pragdiv"):
        read_cell(sweep_1 / read_plan(sweep_1)[0]["folder"])
