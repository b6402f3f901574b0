"""The files of one evaluated cell and of a sweep. Evaluation writes them, and reports need nothing else."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from pragdiv.errors import UserError
from pragdiv.games import Id
from pragdiv.storage.files import fingerprint, write_json, write_text

Record = dict[str, Any]
Format = Literal["checkpoint", "predictions", "results"]
# Raising one needs a tested migration from the last.
VERSIONS: dict[Format, int] = {"checkpoint": 1, "predictions": 1, "results": 1}


@dataclass(frozen=True)
class Identity:
    """Everything that can change a cell's result. Each record is flat, and a key that is absent fits any."""

    games: Record
    speaker: Record  # empty for people and for a file of predictions
    decoder: Record  # its name, and its whole config by dotted path
    search: Record  # what a cell shares with the beam search that it is tested against
    listener: Record  # empty without one
    metrics: dict[str, Record]
    computation: Record
    seed: int

    @property
    def key(self) -> str:
        return fingerprint(canonical(asdict(self)))[:12]


class GalleryReferent(TypedDict):
    id: Id
    image: str
    box: list[float] | None
    size: list[int] | None


class TraceStep(TypedDict):
    token: str
    probability: float  # the literal speaker's, for this token
    belief: float  # in the target, after this token, for a listener that starts uniform
    preferred: str  # the literal speaker's first choice here
    sentinel: float | None
    attention: list[int] | None  # a square grid over the target, row by row, scaled so that its peak is 255


class GalleryItem(TypedDict):
    id: Id
    referents: list[GalleryReferent]  # the target first
    references: list[str]
    trace: NotRequired[list[TraceStep]]


@dataclass
class Cell:
    """One decoder setting on one set of games."""

    metrics: Record  # flat: the cell's key and label, settings, provenance and scores
    parameters: list[str]  # the keys of `metrics` that are the decoder's own parameters
    scores: list[str]  # the keys of `metrics` that are scores
    predictions: list[Record]  # id, text, distractors; in order of id
    items: list[Record]  # id, image_id and per-item scores (cider, correct, choice, box); in the same order
    gallery: list[GalleryItem] = field(default_factory=list)
    config: Record = field(default_factory=dict)  # the resolved config
    folder: Path | None = None
    identity: Identity | None = None  # a cell that was read always has one
    averages: dict[str, str] = field(default_factory=dict)  # the column of `items` that a score averages


class PlannedCell(TypedDict):
    folder: str  # relative to the sweep's
    settings: Record  # what is known before the cell runs: key, label, decoder, its parameters, …
    baseline: bool  # computed only for the report to compare with


def canonical(value: Any) -> Any:
    """The same for 1 and 1.0, which the command line gives alike."""
    if isinstance(value, Mapping):
        return {key: canonical(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [canonical(own) for own in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def flattened(node: Mapping[str, Any], prefix: str = "") -> Record:
    flat: Record = {}
    for key, value in node.items():
        flat |= (
            flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        )
    return flat


def games_digest(predictions: Iterable[Record]) -> str:
    return fingerprint([(said["id"], sorted(said["distractors"], key=str)) for said in predictions])


def check_version(record: Mapping[str, Any], kind: Format, path: Path) -> None:
    version = record.get("format_version")
    if not isinstance(version, int):
        raise UserError(f"{path} is not in pragdiv's {kind} format: it has no whole-number format_version.")
    if version > VERSIONS[kind]:
        raise UserError(
            f"{path} has {kind} format {version}, and this pragdiv reads up to {VERSIONS[kind]}. "
            "Upgrade pragdiv to open it."
        )


def write_cell(folder: Path, cell: Cell) -> None:
    """`metrics.json` comes last: a folder that has it is finished."""
    names = {key: cell.metrics[key] for key in ("cell", "label") if key in cell.metrics}
    stamp = names | {"format_version": VERSIONS["results"]}
    (folder / "metrics.json").unlink(missing_ok=True)
    write_predictions(folder, (prediction | names for prediction in cell.predictions))
    _write_lines(folder / "items.jsonl", (item | stamp for item in cell.items))
    details = {
        "parameters": cell.parameters,
        "scores": cell.scores,
        "averages": cell.averages,
        "identity": cell.identity and asdict(cell.identity),
        "config": cell.config,
        "gallery": cell.gallery,
    }
    write_json(folder / "details.json", stamp | details, indent=None)
    write_json(folder / "metrics.json", cell.metrics | stamp)
    (folder / "error.txt").unlink(missing_ok=True)


def write_predictions(folder: Path, predictions: Iterable[Record]) -> None:
    version = {"format_version": VERSIONS["predictions"]}
    _write_lines(folder / "predictions.jsonl", (prediction | version for prediction in predictions))


def read_cell(folder: Path) -> Cell:
    details = _read(folder / "details.json", "results")
    return Cell(
        metrics=_read(folder / "metrics.json", "results"),
        parameters=details["parameters"],
        scores=details["scores"],
        predictions=_read(folder / "predictions.jsonl", "predictions"),
        items=_read(folder / "items.jsonl", "results"),
        gallery=details["gallery"],
        config=details["config"],
        folder=folder,
        identity=Identity(**details["identity"]) if details.get("identity") else None,
        averages=details.get("averages", {}),
    )


def is_finished(folder: Path) -> bool:
    return (folder / "metrics.json").exists()


def write_failure(folder: Path, message: str) -> None:
    write_text(folder / "error.txt", message + "\n")


def read_failure(folder: Path) -> str | None:
    path = folder / "error.txt"
    return path.read_text(encoding="utf-8").strip() if path.exists() else None


def write_plan(sweep_folder: Path, cells: list[PlannedCell]) -> None:
    write_json(sweep_folder / "sweep.json", {"format_version": VERSIONS["results"], "cells": cells})


def read_plan(sweep_folder: Path) -> list[PlannedCell]:
    return _read(sweep_folder / "sweep.json", "results")["cells"]


def _write_lines(path: Path, records: Iterable[Record]) -> None:
    # ASCII escapes keep U+2028 and its like from looking like line ends to other programs.
    write_text(path, "".join(json.dumps(record, allow_nan=False) + "\n" for record in records))


def _read(path: Path, kind: Format) -> Any:
    try:
        content = path.read_bytes()
        lines = path.suffix == ".jsonl"
        value = json.loads(b"[" + b",".join(content.splitlines()) + b"]" if lines else content)
        for record in value[:1] if lines else [value]:
            check_version(record, kind, path)
    except (OSError, ValueError, AttributeError) as error:
        raise UserError(f"Cannot read {path} ({error}). Run its evaluation again.") from error
    return value
