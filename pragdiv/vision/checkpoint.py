"""Files of weights. Reading one runs no code that it names, and a damaged one is neither read nor written."""

import io
import pickle
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pragdiv.errors import UserError
from pragdiv.games import Task
from pragdiv.storage.files import write_bytes
from pragdiv.storage.results import VERSIONS, check_version
from pragdiv.vision.backbone import Backbone
from pragdiv.vocabulary import SPECIAL_TOKENS

Network = TypeVar("Network", bound=nn.Module)


@dataclass
class Checkpoint:
    """A trained model. It needs no data set: it holds its own vocabulary, backbone and preprocessing."""

    model: str  # adaptive, vse or mcn
    task: Task
    sizes: dict[str, Any]
    weights: dict[str, Tensor]
    vocabulary: list[str]  # without the special tokens
    backbone: Backbone
    training_images: list[str]
    training: dict[str, Any]  # how it came about: dataset, data_root, seed, items, score, config, …
    hyperparameters: dict[str, Any] = field(default_factory=dict, init=False)  # if a Trainer saved it
    path: Path | None = field(default=None, init=False)  # where it was read from

    @property
    def model_config(self) -> dict[str, Any]:
        """Its node of conf/models, if train.py made it."""
        return self.training.get("config", {}).get("models", {}).get(self.model, {})

    def content(self) -> dict[str, Any]:
        """A Trainer saves these beside its own entries. The tensors that both hold are stored once."""
        version = {"format_version": VERSIONS["checkpoint"]}
        return version | _arguments(self) | {"backbone": _arguments(self.backbone)}

    def save(self, path: Path) -> None:
        write_checkpoint(path, self.content())

    @classmethod
    def load(cls, path: Path, model: str | None = None) -> "Checkpoint":
        content = read_checkpoint(path, model)
        try:
            if "state_dict" in content:  # the entry that weight averaging and other tools change
                content["weights"] = _within(content["state_dict"], "network.")
                if tuned := _within(content["state_dict"], "backbone.body."):
                    content["backbone"]["weights"] = tuned
            content["backbone"] = Backbone(**content["backbone"])
            checkpoint = cls(**{own.name: content[own.name] for own in fields(cls) if own.init})
            if len(SPECIAL_TOKENS) + len(checkpoint.vocabulary) != checkpoint.sizes["vocabulary"]:
                raise _damaged(path, "its vocabulary does not fit its weights")
        except (KeyError, TypeError) as error:
            raise UserError(
                f"{path} is not a finished model: it lacks {error}. Give a run's folder or its .ckpt file."
            ) from error
        checkpoint.path, checkpoint.hyperparameters = path, content.get("hyper_parameters", {})
        return checkpoint

    def network(self, kind: type[Network], sizes: type, **options: Any) -> Network:
        """A `kind(sizes(...))` with these weights, in evaluation mode."""
        try:
            network = kind(sizes(**self.sizes), **options)
            network.load_state_dict(self.weights)
        except (RuntimeError, TypeError) as error:
            cause = str(error).splitlines()[-1].strip()
            raise _damaged(self.path, f"its weights do not fit its sizes ({cause})") from error
        return network.eval()


def read_weights(path: Path) -> dict[str, Tensor]:
    weights = _read(path)
    if isinstance(weights, dict):
        weights = weights.get("state_dict", weights)
    if not isinstance(weights, dict) or not all(isinstance(value, Tensor) for value in weights.values()):
        raise UserError(f"{path} is not a state dict. Save model.state_dict() with torch.save.")
    if name := _not_finite(weights):
        raise _damaged(path, f"{name} is not finite")
    return {key.removeprefix("module."): value for key, value in weights.items()}


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    if name := _not_finite(content):
        raise UserError(f"{name} is not finite, so {path} is not written. Lower the learning rate.")
    # Through memory, since torch.save reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getbuffer())


def read_checkpoint(path: Path, model: str | None = None) -> dict[str, Any]:
    content = _read(path)
    if not isinstance(content, dict) or "format_version" not in content:
        raise UserError(
            f"{path} is not a pragdiv checkpoint. For the papers' weights, run: pragdiv import-weights"
        )
    check_version(content, "checkpoint", path)
    if model is not None and content.get("model") != model:
        raise UserError(
            f"{path} holds a model of kind '{content.get('model')}', where '{model}' is needed. "
            f"Give the run's folder, or its {model}.ckpt."
        )
    if name := _not_finite(content):
        raise _damaged(path, f"{name} is not finite")
    return content


def _read(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path.")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        if zipfile.is_zipfile(path):  # torch.load ignores the checksums
            with zipfile.ZipFile(path) as archive:
                if any(entry.CRC for entry in archive.infolist()) and archive.testzip():  # they are optional
                    raise zipfile.BadZipFile
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail in any way
        named = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
        if named:
            raise UserError(
                f"{path} names {named[1]}, which loading would call, so it is refused. "
                "Save it again with only tensors, numbers and text in it."
            ) from error
        raise UserError(f"{path} is damaged or not a PyTorch file. Copy or make it again.") from error


def _not_finite(content: Mapping[Any, Any]) -> str | None:
    """The name of the first tensor that holds NaN or infinity."""
    for key, value in content.items():
        if key == "callbacks":  # their best score begins at infinity
            continue
        if isinstance(value, Tensor) and not value.isfinite().all():
            return str(key)
        if isinstance(value, Mapping) and (name := _not_finite(value)):
            return f"{key}.{name}"
    return None


def _within(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def _damaged(path: Path | None, cause: str) -> UserError:
    return UserError(f"{path} is damaged: {cause}. Copy or make it again.")


def _arguments(instance: Any) -> dict[str, Any]:
    return {own.name: getattr(instance, own.name) for own in fields(instance) if own.init}
