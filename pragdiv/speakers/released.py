"""The papers' released weights and vocabulary as a pragdiv checkpoint. No pickled code runs."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pragdiv.errors import UserError
from pragdiv.games import Task
from pragdiv.speakers.adaptive_network import AdaptiveNetwork, Sizes
from pragdiv.storage.checkpoints import read_weights
from pragdiv.storage.files import file_digest
from pragdiv.storage.migrations import UNKNOWN_IMAGES
from pragdiv.trained import Checkpoint
from pragdiv.vision.backbone import Backbone
from pragdiv.vision.backbone_sources import backbone_from_weights
from pragdiv.vision.images import LOCATION_FEATURES
from pragdiv.vocabulary import SPECIAL_TOKENS

RESNET = "encoder.resnet_conv."
RESNET_PARTS = {"0": "conv1", "1": "bn1", "4": "layer1", "5": "layer2", "6": "layer3", "7": "layer4"}
LAYERS = {
    "encoder.affine_a": "to_values",
    "encoder.affine_b": "to_summary",
    "decoder.embed": "embedding",
    "decoder.LSTM": "lstm",
    "decoder.adaptive.sentinel.affine_x": "sentinel_input",
    "decoder.adaptive.sentinel.affine_h": "sentinel_hidden",
    "decoder.adaptive.atten.affine_v": "value_key",
    "decoder.adaptive.atten.affine_g": "query",
    "decoder.adaptive.atten.affine_s": "sentinel_key",
    "decoder.adaptive.atten.affine_h": "attention_weight",
    "decoder.adaptive.mlp": "to_logits",
}


def import_released(weights_file: Path, vocabulary_file: Path, dataset: str) -> Checkpoint:
    words, released = read_vocabulary(vocabulary_file), read_weights(weights_file)
    weights, backbone = _renamed(released, weights_file), _backbone(released, weights_file)
    size, embedding = weights["embedding.weight"].shape
    hidden, channels = weights["to_values.weight"].shape
    if size != (listed := len(SPECIAL_TOKENS) + len(words)):
        raise UserError(
            f"{weights_file} has {size:,} words, and {vocabulary_file} has {listed:,}. "
            "Give the vocabulary that the weights were trained with."
        )
    location = LOCATION_FEATURES * (weights["to_summary.weight"].shape[1] > channels)
    sizes = Sizes(size, *backbone.shape, location, embedding, hidden, len(weights["query.weight"]))
    network = AdaptiveNetwork(sizes)
    try:
        network.load_state_dict(dict(network.named_buffers()) | weights)
    except RuntimeError as error:
        raise UserError(
            f"{weights_file} is not the papers' speaker: {str(error).splitlines()[1].strip()}"
        ) from error
    training = {"dataset": dataset, "imported_sha256": file_digest(weights_file)}
    task: Task = "reg" if location else "captioning"
    weights = dict(network.state_dict())
    return Checkpoint("adaptive", task, vars(sizes), weights, words, backbone, [UNKNOWN_IMAGES], training)


def read_vocabulary(path: Path) -> list[str]:
    """Return the words after the four special tokens, in the order of their ids."""
    try:
        with path.open("rb") as file:
            stored = _VocabularyUnpickler(file, encoding="utf-8").load()
        tokens = [stored.idx2word[index] for index in range(len(stored.idx2word))]
    except UserError as error:
        raise UserError(f"{path} {error}") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except Exception as error:  # a damaged pickle can fail in any way
        raise UserError(
            f"{path} is not the authors' pickled Vocabulary, with idx2word. Check the path."
        ) from error
    if not all(isinstance(token, str) for token in tokens):
        raise UserError(f"{path} has words that are not text. Give the authors' pickled Vocabulary.")
    return tokens[len(SPECIAL_TOKENS) :]


class _Attributes:
    """Stands in for the authors' class."""


class _VocabularyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "Vocabulary" or (module in ("__builtin__", "builtins") and name == "object"):
            return _Attributes
        if module in ("copy_reg", "copyreg") and name == "_reconstructor":  # how Python 2 pickles an object
            return lambda *_: _Attributes()
        raise UserError(f"names {module}.{name}, which loading would call, so it is refused.")


def _renamed(released: dict[str, Tensor], path: Path) -> dict[str, Tensor]:
    weights = {}
    for key, tensor in released.items():
        layer, _, parameter = key.rpartition(".")
        if key.startswith(RESNET):
            continue
        if layer not in LAYERS:
            raise UserError(f"{path} is not the papers' speaker, which has no {key}. Check the path.")
        weights[f"{LAYERS[layer]}.{parameter.removesuffix('_l0')}"] = tensor.to(torch.float32)
    for theirs, ours in LAYERS.items():
        if f"{ours}.weight" not in weights and f"{ours}.weight_ih" not in weights:
            raise UserError(f"{path} is not the papers' speaker: it lacks {theirs}. Check the path.")
    return weights


def _backbone(released: dict[str, Tensor], path: Path) -> Backbone:
    parts = [(k.removeprefix(RESNET).partition("."), v) for k, v in released.items() if k.startswith(RESNET)]
    weights = {f"{RESNET_PARTS.get(index, index)}.{rest}": value for (index, _, rest), value in parts}
    backbone = backbone_from_weights(weights, path)
    backbone.name, backbone.tuned = str(backbone.architecture), True  # as in the papers' recipe
    return backbone
