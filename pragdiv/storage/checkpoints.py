"""Files of weights. Reading one runs no code that it names, and a damaged one is neither read nor written."""

import io
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from pragdiv.errors import UserError
from pragdiv.storage.files import write_bytes
from pragdiv.storage.migrations import check_version, upgraded_checkpoint


def read_weights(path: Path) -> dict[str, Tensor]:
    weights = _read(path)
    if isinstance(weights, dict):
        weights = weights.get("state_dict", weights)
    if not isinstance(weights, dict) or not all(isinstance(value, Tensor) for value in weights.values()):
        raise UserError(f"{path} is not a state dict. Save model.state_dict() with torch.save.")
    if name := _not_finite(weights):
        raise damaged(path, f"{name} is not finite")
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
        raise damaged(path, f"{name} is not finite")
    return upgraded_checkpoint(content)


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
    """Return the name of the first tensor that holds NaN or infinity."""
    for key, value in content.items():
        if key == "callbacks":  # their best score begins at infinity
            continue
        if isinstance(value, Tensor) and not value.isfinite().all():
            return str(key)
        if isinstance(value, Mapping) and (name := _not_finite(value)):
            return f"{key}.{name}"
    return None


def damaged(path: Path | None, cause: str) -> UserError:
    return UserError(f"{path} is damaged: {cause}. Copy or make it again.")
