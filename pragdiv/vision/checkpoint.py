"""A trained model's file. It needs no data set: it holds its own vocabulary, backbone and preprocessing."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from torch import Tensor

from pragdiv.errors import UserError
from pragdiv.games import Task
from pragdiv.vision.backbone import Backbone
from pragdiv.vision.weights import read_checkpoint, write_checkpoint


@dataclass
class Checkpoint:
    model: str  # adaptive, vse or mcn
    task: Task
    sizes: dict[str, Any]
    weights: dict[str, Tensor]
    vocabulary: list[str]  # without the special tokens
    backbone: Backbone
    training_images: list[str]
    training: dict[str, Any]  # how it came about: dataset, data_root, seed, items, score, config, …

    def save(self, path: Path) -> None:
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        backbone = {field.name: getattr(self.backbone, field.name) for field in fields(self.backbone)}
        write_checkpoint(path, content | {"backbone": backbone})

    @classmethod
    def load(cls, path: Path, model: str | None = None) -> "Checkpoint":
        content = read_checkpoint(path, model)
        try:
            content["backbone"] = Backbone(**content["backbone"])
            return cls(**{field.name: content[field.name] for field in fields(cls)})
        except (KeyError, TypeError) as error:
            raise UserError(
                f"{path} is not a finished model: it lacks {error}. Give a run's folder or its .ckpt file."
            ) from error
