import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hydra.utils import instantiate
from omegaconf import OmegaConf
from safetensors.torch import load_file, save_file

from pragdiv.config.hydra_internals import CONF
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent
from pragdiv.listeners.dual_encoder import DualEncoder
from pragdiv.runtime.hub import model_folder
from pragdiv.runtime.pretrained import Pretrained
from pragdiv.vision.images import referent_image
from tests import tiny_models

TEXTS = ["a dog", "Two women ride a small horse", "a dog", "", "the grass " * 40]


@pytest.fixture
def referents(tmp_path):
    whole = tiny_models.pictures(tmp_path)
    return [*whole, replace(whole[0], id=8, box=(5, 5, 30, 20)), replace(whole[0], id=9, box=(5, 5, 30, 1))]


@pytest.fixture
def folder(tmp_path):
    return tiny_models.saved(tmp_path / "model", tiny_models.clip)[0]


@torch.no_grad()
def check_logits(listener, network, processor, referents, texts):
    images = [referent_image(referent) for referent in referents]
    length = network.config.text_config.max_position_embeddings
    inputs = processor(
        images=images,
        text=[text.lower() for text in texts] if network.config.model_type == "siglip" else texts,
        padding="max_length",
        truncation=True,
        max_length=length,
        return_tensors="pt",
    )
    expected = network(**inputs).logits_per_image - getattr(network, "logit_bias", 0)
    ours = listener.logit_scale * listener.embed_referents(referents) @ listener.embed_texts(texts).T
    np.testing.assert_allclose(ours, expected, atol=1e-3)
    return expected


@pytest.mark.parametrize("build", [tiny_models.clip, tiny_models.siglip])
def test_scores_equal_the_models_own_logits(build, tmp_path, runtime, referents):
    folder, network, processor = tiny_models.saved(tmp_path / "model", build)
    listener = DualEncoder("tiny", folder, runtime)
    expected = check_logits(listener, network, processor, referents, TEXTS)
    verdicts = listener.judge([Game(referents[0], tuple(referents[1:]))] * 2, TEXTS[:2])
    assert [verdict.choice for verdict in verdicts] == [referents[best].id for best in expected.argmax(0)[:2]]


def test_a_repeated_run_loads_no_model(folder, runtime, referents, calls_of):
    def outputs(listener):
        return listener.embed_referents(referents), listener.embed_texts(TEXTS), listener.logit_scale

    first = outputs(DualEncoder("tiny", folder, runtime))
    with calls_of(Pretrained.network.func, Pretrained.processor.func) as loadings:
        np.testing.assert_equal(outputs(DualEncoder("tiny", folder, runtime)), first)
    assert not loadings


def test_texts_that_are_not_kept_leave_nothing_on_disk(folder, runtime):
    listener = DualEncoder("tiny", folder, runtime)
    passing = listener.embed_texts(TEXTS, keep=False)
    assert not list(runtime.cache.root.rglob("*.npy"))
    np.testing.assert_array_equal(passing, listener.embed_texts(TEXTS))


def test_bf16_gives_close_float32_embeddings_of_its_own(folder, runtime, referents):
    exact = DualEncoder("tiny", folder, runtime).embed_referents(referents)
    rounded = DualEncoder("tiny", folder, replace(runtime, precision="bf16")).embed_referents(referents)
    assert rounded.dtype == np.float32
    assert 0 < np.abs(exact - rounded).max() < 0.02


def test_new_weights_give_new_embeddings(folder, runtime):
    before = DualEncoder("tiny", folder, runtime).embed_texts(TEXTS)
    weights = load_file(f"{folder}/model.safetensors")
    save_file(
        weights | {"text_projection.weight": -weights["text_projection.weight"]},
        f"{folder}/model.safetensors",
    )
    np.testing.assert_allclose(DualEncoder("tiny", folder, runtime).embed_texts(TEXTS), -before, atol=1e-6)


def test_missing_weights_are_not_left_random(folder, runtime):
    weights = load_file(f"{folder}/model.safetensors")
    del weights["text_projection.weight"]
    save_file(weights, f"{folder}/model.safetensors")
    with pytest.raises(UserError, match="text_projection"):
        DualEncoder("tiny", folder, runtime).embed_texts(TEXTS)


def test_pickled_weights_load_but_run_no_code(folder, runtime, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    expected = DualEncoder("tiny", folder, runtime).embed_texts(TEXTS)
    weights = load_file(f"{folder}/model.safetensors")
    torch.save(weights, f"{folder}/pytorch_model.bin")
    Path(folder, "model.safetensors").unlink()
    np.testing.assert_allclose(DualEncoder("tiny", folder, runtime).embed_texts(TEXTS), expected, atol=1e-6)
    torch.save(weights | {"extra": Touch()}, f"{folder}/pytorch_model.bin")
    with pytest.raises(UserError, match="Cannot load"):
        DualEncoder("tiny", folder, runtime).embed_texts(TEXTS)
    assert not (tmp_path / "ran").exists()


def test_a_folder_without_its_tokeniser_is_refused(folder, runtime):
    for path in Path(folder).glob("tokenizer*"):
        path.unlink()
    with pytest.raises(UserError, match="same folder"):
        DualEncoder("tiny", folder, runtime).embed_texts(TEXTS)


def test_a_model_without_two_towers_is_refused_at_once(folder, runtime):
    Path(folder, "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(UserError, match="bert model"):
        DualEncoder("tiny", folder, runtime)


@pytest.mark.external
def test_siglip_equals_its_own_logits(sample_root, runtime):
    config = OmegaConf.load(CONF / "listener/siglip.yaml")
    paths = sorted((sample_root / "coco" / "train2014").iterdir())[:2]
    network = transformers.AutoModel.from_pretrained(model_folder(config.model))
    processor = transformers.AutoProcessor.from_pretrained(model_folder(config.model))
    referents = [Referent(path.name, str(path), path.name) for path in paths]
    listener = instantiate(config, _partial_=True)(runtime=runtime)
    check_logits(listener, network, processor, referents, TEXTS[1:])
