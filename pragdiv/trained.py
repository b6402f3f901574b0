"""A trained model as its checkpoint holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor, nn

from pragdiv.errors import UserError
from pragdiv.games import Task
from pragdiv.storage.checkpoints import damaged, read_checkpoint, write_checkpoint
from pragdiv.storage.migrations import VERSIONS
from pragdiv.vision.backbone import Backbone
from pragdiv.vocabulary import SPECIAL_TOKENS

Network = TypeVar("Network", bound=nn.Module)


@dataclass
class Checkpoint:
    """A trained model. It needs no data set: it holds its own vocabulary, backbone and preprocessing."""

    model: str  # its kind: a name in conf/models and, for a speaker, in conf/trained_speakers
    task: Task
    sizes: dict[str, Any]
    weights: dict[str, Tensor]
    vocabulary: list[str]  # without the special tokens; empty if `sizes` holds a tokeniser
    backbone: Backbone
    training_images: list[str]
    training: dict[str, Any]  # how it came about: dataset, data_root, seed, items, score, config, …
    hyperparameters: dict[str, Any] = field(default_factory=dict, init=False)  # if a Trainer saved it
    path: Path | None = field(default=None, init=False)  # where it was read from

    @property
    def model_config(self) -> dict[str, Any]:
        """The settings from conf/models that train.py used, or none for another Trainer's file."""
        return self.training.get("config", {}).get("models", {}).get(self.model, {})

    def content(self) -> dict[str, Any]:
        """Return the file's entries. A Trainer adds its own, and tensors that both hold are stored once."""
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
            checkpoint = cls(**{entry.name: content[entry.name] for entry in fields(cls) if entry.init})
            tokens = len(SPECIAL_TOKENS) + len(checkpoint.vocabulary)
            if checkpoint.vocabulary and tokens != checkpoint.sizes["vocabulary"]:
                raise damaged(path, "its vocabulary does not fit its weights")
        except (KeyError, TypeError) as error:
            raise UserError(
                f"{path} is not a finished model: it lacks {error}. Give a run's folder or its .ckpt file."
            ) from error
        checkpoint.path, checkpoint.hyperparameters = path, content.get("hyper_parameters", {})
        return checkpoint

    def network(self, kind: type[Network], sizes: type, **options: Any) -> Network:
        """Return a `kind(sizes(...))` with these weights, in evaluation mode."""
        try:
            network = kind(sizes(**self.sizes), **options)
            network.load_state_dict(self.weights)
        except (RuntimeError, TypeError) as error:
            cause = str(error).splitlines()[-1].strip()
            raise damaged(self.path, f"its weights do not fit its sizes ({cause})") from error
        return network.eval()


def _within(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def _arguments(instance: Any) -> dict[str, Any]:
    return {entry.name: getattr(instance, entry.name) for entry in fields(instance) if entry.init}
