"""Reading and writing tensors without running any code that a file names."""

import io
import pickle
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pragdiv.errors import UserError
from pragdiv.storage.files import write_bytes
from pragdiv.storage.results import VERSIONS, check_version


def read_tensors(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path.")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail in any way
        named = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
        if named:
            raise UserError(
                f"{path} names {named[1]}, which loading would call, so it is refused. "
                "Save it again with only tensors, numbers and text in it."
            ) from error
        raise UserError(f"{path} is damaged or not a PyTorch file. Copy or make it again.") from error


def read_weights(path: Path) -> dict[str, Tensor]:
    weights = read_tensors(path)
    if isinstance(weights, dict):
        weights = weights.get("state_dict", weights)
    if not isinstance(weights, dict) or not all(isinstance(value, Tensor) for value in weights.values()):
        raise UserError(f"{path} is not a state dict. Save model.state_dict() with torch.save.")
    return {key.removeprefix("module."): value for key, value in weights.items()}


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    # Through memory, since torch.save reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save({"format_version": VERSIONS["checkpoint"], **content}, buffer)
    write_bytes(path, buffer.getbuffer())


def read_checkpoint(path: Path, model: str | None = None) -> dict[str, Any]:
    content = read_tensors(path)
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
    return content
