"""Pretrained models by name or folder: their files on this machine, and the digest of those files."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, hf_hub_download, model_info, snapshot_download

from pragdiv.errors import UserError
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

log = logging.getLogger(__name__)

ANSWER_SECONDS = 5
CONFIG = "config.json"
# Configs, tokenisers, processors and chat templates. A model's code is run only if the user trusts it.
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.py"]
# In order of preference. The second kind is read with `weights_only`, which refuses all but tensors.
WEIGHTS = ["model*.safetensors", "pytorch_model*.bin"]


def model_folder(model: str, download: bool = True) -> Path:
    """Return the model's folder, or its copy in the Hugging Face cache, which is fetched only if absent."""
    if (folder := _local_folder(model)) is None and not download:
        raise not_downloaded(model)
    folder = folder or _download(model)
    if not _is_whole(folder):
        raise UserError(
            f"{model} holds no model: {folder} needs config.json and model.safetensors or pytorch_model.bin. "
            "Name a model in transformers' format, or a folder that save_pretrained wrote."
        )
    return folder


def model_config(model: str, download: bool = True) -> dict[str, Any]:
    """Return the content of the model's config.json, without fetching its weights."""
    if not (folder := Path(model).expanduser()).is_dir():
        try:
            folder = Path(hf_hub_download(model, CONFIG, local_files_only=True)).parent
        except (OSError, ValueError):
            if not download:
                raise not_downloaded(model) from None
            folder = _download(model, [CONFIG])
    try:
        return dict(json.loads((folder / CONFIG).read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise UserError(
            f"{model} holds no model: {folder} needs a whole {CONFIG}. "
            "Name a model in transformers' format, or a folder that save_pretrained wrote."
        ) from error


def not_downloaded(model: str) -> UserError:
    return UserError(
        f"{model} is neither a folder nor a cached model, and download=false forbids fetching it. "
        "Set download=true, or name a folder that holds the model."
    )


@contextmanager
def offline() -> Iterator[None]:
    """Keep a library that has no switch of its own from asking the hub."""
    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def is_cached(model: str) -> bool:
    """Return whether the model can be used without a network."""
    folder = _local_folder(model)
    return folder is not None and _is_whole(folder)


def model_digest(folder: Path, cache: Cache) -> str:
    """Return the SHA-256 of the weights and of the files that configure them, wherever the folder is."""
    names = _needed([path.name for path in folder.iterdir() if path.is_file()])
    digests = cache.digests(str(folder / name) for name in names)
    return fingerprint({name: digests[str(folder / name)] for name in names})


def _needed(names: list[str]) -> list[str]:
    visible = [name for name in names if "/" not in name and not name.startswith(".")]
    patterns = SMALL_FILES + [kind for kind in WEIGHTS if any(fnmatch(name, kind) for name in visible)][:1]
    return [name for name in visible if any(fnmatch(name, pattern) for pattern in patterns)]


def _is_whole(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and any(any(folder.glob(weights)) for weights in WEIGHTS)


def _local_folder(model: str) -> Path | None:
    if (folder := Path(model).expanduser()).is_dir():
        return folder.absolute()
    look_up = partial(snapshot_download, model, local_files_only=True, ignore_patterns="*/*")
    with suppress(OSError, ValueError):  # as it raises if an interrupted download left some files out
        for weights in WEIGHTS:
            found = Path(look_up(allow_patterns=[*SMALL_FILES, weights]))
            if any(found.glob(weights)) and _is_whole(found):
                return found
    return None


def _download(model: str, only: list[str] | None = None) -> Path:
    elsewhere = f"Or run `hf download {model} --local-dir FOLDER` on another machine, and name that folder."
    try:
        # Asked first because it fails at once, where a download would wait and retry.
        listed = model_info(model, timeout=ANSWER_SECONDS).siblings or []
        if not only:
            log.info("Downloading %s to the Hugging Face cache", model)
        names = only or _needed([file.rfilename for file in listed])
        return Path(snapshot_download(model, allow_patterns=names))
    except errors.HFValidationError as error:
        raise UserError(
            f"{model} is neither a folder nor a model's name such as owner/model. Check the path."
        ) from error
    except errors.OfflineModeIsEnabled as error:
        raise UserError(
            f"{model} is not a folder and is not cached, and HF_HUB_OFFLINE is set. Unset it. {elsewhere}"
        ) from error
    except Exception as error:  # The hub's HTTP client has no common base with the system's errors.
        raise UserError(f"{model} is not a folder, and {_failure(error)} {elsewhere}") from error


def _failure(error: Exception) -> str:
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if response is None:
        return (
            f"it cannot be downloaded ({type(error).__name__}: {error}). "
            "Check the network and the free disk space, then run the command again."
        )
    refused = "Check the name, and run `hf auth login` if the model is private or gated."
    remedy = refused if response.status_code in (401, 403, 404) else "Try again later."
    return f"the model hub answered {response.status_code} for it. {remedy}"
