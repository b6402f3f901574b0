"""The files of one evaluated cell and of a sweep. Evaluation writes them, and reports need nothing else."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from pragdiv.errors import UserError
from pragdiv.games import Id
from pragdiv.storage.files import write_json, write_text
from pragdiv.storage.formats import VERSIONS, Format, check_version

Record = dict[str, Any]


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

    metrics: Record  # flat: settings, provenance and scores
    parameters: list[str]  # the keys of `metrics` that are the decoder's own parameters
    scores: list[str]  # the keys of `metrics` that are scores
    predictions: list[Record]  # id, text, distractors; in order of id
    items: list[Record]  # id, image_id and per-item scores (cider, correct, choice, box); in the same order
    gallery: list[GalleryItem] = field(default_factory=list)
    config: Record = field(default_factory=dict)  # the resolved config
    folder: Path | None = None


class PlannedCell(TypedDict):
    folder: str  # relative to the sweep's
    settings: Record  # what is known before the cell runs: decoder, its parameters, distractors, …
    baseline: bool  # computed only for the report to compare with


def write_cell(folder: Path, cell: Cell) -> None:
    """`metrics.json` comes last: a folder that has it is finished."""
    version = {"format_version": VERSIONS["results"]}
    (folder / "metrics.json").unlink(missing_ok=True)
    write_predictions(folder, cell.predictions)
    _write_lines(folder / "items.jsonl", (item | version for item in cell.items))
    details = {"parameters": cell.parameters, "scores": cell.scores, "config": cell.config}
    write_json(folder / "details.json", version | details | {"gallery": cell.gallery}, indent=None)
    write_json(folder / "metrics.json", cell.metrics | version)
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
