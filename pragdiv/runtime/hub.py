"""Pretrained models by name or folder: their files on this machine, and the digest of those files."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import constants, errors, hf_hub_download, model_info, snapshot_download

from pragdiv.errors import UserError
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

log = logging.getLogger(__name__)

ANSWER_SECONDS = 5
CONFIG = "config.json"
# Configs, tokenisers, processors and chat templates. A model's code is run only if the user trusts it.
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.py"]
ADAPTER_CONFIG = "adapter_config.json"


class Files(NamedTuple):
    """What a model or an adapter consists of."""

    config: str
    weights: list[
        str
    ]  # in order of preference; the second kind is read with `weights_only`, which runs no code
    remedy: str


MODEL = Files(
    CONFIG,
    ["model*.safetensors", "pytorch_model*.bin"],
    "Name a model in transformers' format, or a folder that save_pretrained wrote.",
)
ADAPTER = Files(
    ADAPTER_CONFIG,
    ["adapter_model.safetensors", "adapter_model.bin"],
    "Name an adapter in PEFT's format, or a folder that its save_pretrained wrote.",
)


def model_folder(
    model: str, download: bool = True, revision: str | None = None, files: Files = MODEL
) -> Path:
    """Return the model's folder, or its copy in the Hugging Face cache, which is fetched only if absent."""
    if (folder := _local_folder(model, revision, files)) is None and not download:
        raise not_downloaded(model)
    folder = folder or _download(model, revision, SMALL_FILES, files.weights)
    if not _is_whole(folder, files):
        needed = f"{files.config} and {' or '.join(files.weights).replace('*', '')}"
        raise UserError(f"{model} holds no model: {folder} needs {needed}. {files.remedy}")
    return folder


def folder_without_weights(model: str, download: bool = True, revision: str | None = None) -> Path:
    """Return a folder with the model's configs, tokeniser and processor, and fetch no weights for it."""
    if (folder := _local_folder(model, revision)) is None and not download:
        raise not_downloaded(model)
    return folder or _download(model, revision, SMALL_FILES)


def model_config(model: str, download: bool = True, revision: str | None = None) -> dict[str, Any]:
    """Return the content of a model's or an adapter's config, without fetching the weights."""
    names = CONFIG, ADAPTER_CONFIG
    if not (folder := Path(model).expanduser()).is_dir():
        cached = None
        for name in names:
            with suppress(OSError, ValueError):
                cached = cached or hf_hub_download(model, name, revision=revision, local_files_only=True)
        if not cached and not download:
            raise not_downloaded(model)
        folder = Path(cached).parent if cached else _download(model, revision, list(names))
    path = next((folder / name for name in reversed(names) if (folder / name).is_file()), folder / CONFIG)
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise UserError(
            f"{model} holds no model: {folder} needs a whole {path.name}. {MODEL.remedy}"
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


def is_cached(model: str, revision: str | None = None) -> bool:
    """Return whether the model can be used without a network."""
    folder = _local_folder(model, revision)
    return folder is not None and _is_whole(folder, MODEL)


def model_digest(folder: Path, cache: Cache, files: Files = MODEL) -> str:
    """Return the SHA-256 of the weights and of the files that configure them, wherever the folder is."""
    present = [path.name for path in folder.iterdir() if path.is_file()]
    # A trainer also leaves its changing state beside an adapter.
    names = _needed(present, SMALL_FILES if files is MODEL else [files.config], files.weights)
    digests = cache.digests(str(folder / name) for name in names)
    return fingerprint({name: digests[str(folder / name)] for name in names})


def _needed(names: list[str], small: list[str], weights: Sequence[str]) -> list[str]:
    visible = [name for name in names if "/" not in name and not name.startswith(".")]
    patterns = small + [kind for kind in weights if any(fnmatch(name, kind) for name in visible)][:1]
    return [name for name in visible if any(fnmatch(name, pattern) for pattern in patterns)]


def _is_whole(folder: Path, files: Files) -> bool:
    return (folder / files.config).is_file() and any(any(folder.glob(weights)) for weights in files.weights)


def _local_folder(model: str, revision: str | None, files: Files = MODEL) -> Path | None:
    if (folder := Path(model).expanduser()).is_dir():
        if revision:
            raise UserError(f"{model} is a folder, which has no revision {revision}. Remove the revision.")
        return folder.absolute()
    look_up = partial(
        snapshot_download, model, revision=revision, local_files_only=True, ignore_patterns="*/*"
    )
    with suppress(OSError, ValueError):  # as it raises if an interrupted download left some files out
        for weights in files.weights:
            found = Path(look_up(allow_patterns=[*SMALL_FILES, weights]))
            if any(found.glob(weights)) and _is_whole(found, files):
                return found
    return None


def _download(model: str, revision: str | None, small: list[str], weights: Sequence[str] = ()) -> Path:
    elsewhere = f"Or run `hf download {model} --local-dir FOLDER` on another machine, and name that folder."
    try:
        # Asked first because it fails at once, where a download would wait and retry.
        listed = model_info(model, revision=revision, timeout=ANSWER_SECONDS).siblings or []
        if weights:
            log.info("Downloading %s to the Hugging Face cache", model)
        names = _needed([file.rfilename for file in listed], small, weights)
        return Path(snapshot_download(model, revision=revision, allow_patterns=names or small))
    except errors.RevisionNotFoundError as error:
        raise UserError(
            f"{model} has no revision {revision}. Give a commit, a tag or a branch of it."
        ) from error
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
