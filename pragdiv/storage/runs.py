"""Finding finished models. Each `NAME.ckpt` has a small card beside it, so that a search opens no weights."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from more_itertools import always_iterable

from pragdiv.errors import UserError
from pragdiv.storage.files import fingerprint, write_json
from pragdiv.storage.migrations import VERSIONS

Kinds = str | Sequence[str]  # one kind of model, or several that would do

CARD_SUFFIX = ".model.json"
WITHOUT_MODELS = ("cache", "wandb", "unfinished", ".hydra", ".submitit")


@dataclass(frozen=True)
class FinishedModel:
    path: Path
    dataset: str
    finished: float


def announce(path: Path, model: str, dataset: str, output_root: Path) -> None:
    card = {"format_version": VERSIONS["checkpoint"], "model": model, "dataset": dataset}
    card |= {"finished": time.time(), "file": path.name}
    write_json(path.with_suffix(CARD_SUFFIX), card)
    if not path.resolve().is_relative_to(output_root.resolve()):
        elsewhere = output_root / "train" / f"{fingerprint(str(path.resolve()))[:16]}{CARD_SUFFIX}"
        write_json(elsewhere, card | {"file": str(path.resolve())})


def newest_model(output_root: Path, kinds: Kinds, dataset: str | None = None) -> FinishedModel | None:
    found = [
        FinishedModel((folder / card["file"]).absolute(), card["dataset"], card["finished"])
        for folder, card in _cards(output_root)
        if card["model"] in always_iterable(kinds)
        and dataset in (None, card["dataset"])
        and (folder / card["file"]).is_file()
    ]
    return max(found, key=lambda candidate: candidate.finished, default=None)


def model_file(given: str | Path, kinds: Kinds, key: str) -> Path:
    """Return the file that `checkpoint=` or its like means: itself, or the one in a run's folder."""
    path = Path(given).expanduser().absolute()
    files = [path / f"{kind}.ckpt" for kind in always_iterable(kinds)] if path.is_dir() else [path]
    file = next(filter(Path.is_file, files), files[0])
    if not file.is_file():
        raise UserError(
            f"{key}={given}: there is no file {file}. Give a finished run's folder or its .ckpt file."
        )
    return file


def state_file(model: Path) -> Path:
    """Beside a finished model, which is the best epoch's, lies the state after the last epoch."""
    return model.with_suffix(".last.ckpt")


def _cards(root: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in WITHOUT_MODELS]
        for path in (Path(folder, name) for name in files if name.endswith(CARD_SUFFIX)):
            try:
                card = json.loads(path.read_bytes())
                yield path.parent, {key: card[key] for key in ("model", "dataset", "finished", "file")}
            except (ValueError, KeyError, TypeError) as error:
                # Passing it over could silently pick an older model.
                raise UserError(
                    f"{path} is damaged. Delete it, and name that run with checkpoint=."
                ) from error
