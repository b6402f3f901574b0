"""Writing and reading the files of a cell and of a sweep."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from pragdiv.errors import UserError
from pragdiv.storage.cells import (
    Cell,
    GalleryItem,
    GalleryReferent,
    Id,
    Identity,
    PlannedCell,
    Record,
    TraceStep,
    is_mean,
)
from pragdiv.storage.files import write_json, write_text
from pragdiv.storage.migrations import (
    VERSIONS,
    Format,
    check_version,
    identified,
    old_averages,
    old_fault,
    upgraded_details,
)

LINE_FILES = ("predictions.jsonl", "items.jsonl")


def write_cell(folder: Path, cell: Cell) -> None:
    """Write a cell's files. `metrics.json` comes last, so a folder that has it is finished."""
    names = {key: cell.metrics[key] for key in ("cell", "label") if key in cell.metrics}
    stamp = names | {"format_version": VERSIONS["results"]}
    (folder / "metrics.json").unlink(missing_ok=True)
    write_predictions(folder, (prediction | names for prediction in cell.predictions))
    _write_lines(folder / "items.jsonl", (item | stamp for item in cell.items))
    details = {
        "parameters": cell.parameters,
        "scores": cell.scores,
        "averages": cell.averages,
        "warnings": cell.warnings,
        "identity": cell.identity and asdict(cell.identity),
        "sha256": {name: _lines_digest(folder / name) for name in LINE_FILES},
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
    """Read a cell, and refuse files that are damaged, or that do not belong together."""
    details = _read(
        folder / "details.json", "results", parameters=list, scores=list, gallery=list, config=dict
    )
    metrics = _read(folder / "metrics.json", "results", dataset=str, split=str, decoder=str, items=int)
    predictions = _read(folder / "predictions.jsonl", "predictions", id=Id, text=str, distractors=list)
    items = _read(folder / "items.jsonl", "results", id=Id, image_id=Id)
    details = upgraded_details(details)
    stored = {key: details[key] for key in ("parameters", "scores", "gallery", "config", "warnings")}
    try:
        identity = Identity(**details["identity"]) if details.get("identity") else None
        cell = Cell(metrics, predictions=predictions, items=items, folder=folder, identity=identity, **stored)
        cell.averages = details.get("averages") or ({} if identity else old_averages(cell))
        fault = _fault(cell, details) or (None if identity else old_fault(cell))
        if fault is None:
            return identified(cell)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        fault = f"details.json, metrics.json or items.jsonl lacks a value or has a wrong one ({error!r})"
    raise UserError(f"The results in {folder} are damaged: {fault}. Run their evaluation again.")


def is_finished(folder: Path) -> bool:
    return (folder / "metrics.json").exists()


def write_failure(folder: Path, message: str) -> None:
    write_text(folder / "error.txt", message + "\n")


def read_failure(folder: Path) -> str | None:
    path = folder / "error.txt"
    return path.read_text(encoding="utf-8", errors="replace").strip() if path.exists() else None


def write_plan(sweep_folder: Path, cells: list[PlannedCell]) -> None:
    write_json(sweep_folder / "sweep.json", {"format_version": VERSIONS["results"], "cells": cells})


def read_plan(sweep_folder: Path) -> list[PlannedCell]:
    path = sweep_folder / "sweep.json"
    cells = _read(path, "results", cells=list)["cells"]
    if not cells or any(
        _lacking(cell, {"folder": str, "settings": dict, "baseline": bool}) for cell in cells
    ):
        raise UserError(f"{path} is damaged: it does not list its cells. Run the sweep again.")
    return cells


def _fault(cell: Cell, details: Record) -> str | None:
    assert cell.folder is not None
    metrics, ids = cell.metrics, [said["id"] for said in cell.predictions]
    if missing := [key for key in (*cell.parameters, *cell.scores) if key not in metrics]:
        return f"metrics.json lacks {missing[0]}, which details.json lists"
    if details.get("cell") != metrics.get("cell"):
        return "details.json and metrics.json are of different cells"
    for name, lines in zip(LINE_FILES, (cell.predictions, cell.items), strict=True):
        if len(lines) != metrics["items"]:
            return f"{name} has {len(lines):,} items, and metrics.json counts {metrics['items']:,}"
        if any(line.get("cell") != metrics.get("cell") for line in lines):
            return f"{name} is of another cell than metrics.json"
        if "sha256" in details and details["sha256"][name] != _lines_digest(cell.folder / name):
            return f"{name} was changed, or is of another run than details.json"
    if len(set(ids)) < len(ids) or ids != [item["id"] for item in cell.items]:
        return "predictions.jsonl and items.jsonl do not have the same ids, each once"
    distractors = {said["id"]: said["distractors"] for said in cell.predictions}
    for item in cell.gallery:
        parts: list[Any] = [(item, GalleryItem)]
        parts += [(referent, GalleryReferent) for referent in item["referents"]]
        parts += [(step, TraceStep) for step in item.get("trace", [])]
        if any(kind.__required_keys__ - part.keys() for part, kind in parts):
            return "the gallery in details.json lacks a key"
        if [referent["id"] for referent in item["referents"][1:]] != distractors.get(item["id"]):
            return "details.json shows other games than predictions.jsonl has"
    for score, column in cell.averages.items():
        if metrics[score] is not None:
            mean = fmean(item[column] for item in cell.items if item[column] is not None)
            if not any(is_mean(metrics[score], factor * mean) for factor in (1, 100)):
                return f"{column} in items.jsonl does not average to {score} in metrics.json"
    return None


def _write_lines(path: Path, records: Iterable[Record]) -> None:
    # ASCII escapes keep U+2028 and its like from looking like line ends to other programs.
    write_text(path, "".join(json.dumps(record, allow_nan=False) + "\n" for record in records))


def _lines_digest(path: Path) -> str:
    """Return a digest that stays the same when a copy to another system has changed the line ends."""
    return hashlib.sha256(b"\n".join(path.read_bytes().splitlines())).hexdigest()


def _read(path: Path, kind: Format, **types: Any) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"it holds {constant}, which is no number")

    try:
        content, lines = path.read_bytes(), path.suffix == ".jsonl"
        whole = b"[" + b",".join(content.splitlines()) + b"]" if lines else content
        value = json.loads(whole, parse_constant=refuse)
        for record in value[:1] if lines else [value]:
            check_version(record, kind, path)
        for record in value if lines else [value]:
            if key := _lacking(record, types):
                raise ValueError(f"{key} is missing, or of the wrong kind")
    except (OSError, ValueError, AttributeError) as error:
        raise UserError(f"Cannot read {path} ({error}). Run its evaluation again.") from error
    return value


def _lacking(record: Any, types: Record) -> str | None:
    fields = record if isinstance(record, dict) else {}
    for key, kind in types.items():
        if not isinstance(fields.get(key), kind):
            return key
    return None
