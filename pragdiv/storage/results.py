"""The files of one evaluated cell and of a sweep. Evaluation writes them, and reports need nothing else."""

import hashlib
import json
import math
import string
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NotRequired, TypedDict

from pragdiv.errors import UserError
from pragdiv.games import Id
from pragdiv.storage.files import fingerprint, write_json, write_text

Record = dict[str, Any]
Format = Literal["checkpoint", "predictions", "results", "study"]
# Raising one needs a tested migration from the last.
VERSIONS: dict[Format, int] = {"checkpoint": 1, "predictions": 1, "results": 1, "study": 1}
LINE_FILES = ("predictions.jsonl", "items.jsonl")

# What release 0.1.0 recorded in place of an identity.
_OLD_GAMES = ("dataset", "task", "split", "distractors", "distractor_source", "items", "data_sha256")
_OLD_SPEAKER = (
    *("speaker", "backbone", "backbone_tuned", "training_items", "sentinel_reset", "prompt", "reg_prompt"),
    *("region", "processor", "training_seed", "checkpoint_sha256", "training_sha256"),
    "speaker_settings_sha256",
)
_OLD_ARGUMENTS = {"lam": "lambda", "width": "beam_width", "share": "min_p", "weight": "guide_weight"}
_OLD_AVERAGES = {
    "overlap.Overlap": ("cider", "cider"),
    "informativity.Informativity": ("accuracy", "correct"),
}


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
    other_listeners: dict[str, Record] = field(default_factory=dict)  # after the first, by name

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
        path = f"{prefix}{key}"
        flat |= flattened(value, f"{path}.") if isinstance(value, Mapping) else {path: value}
    return flat


def games_digest(predictions: Iterable[Record]) -> str:
    return fingerprint([(said["id"], sorted(said["distractors"], key=str)) for said in predictions])


def group_column(key: str) -> str:
    """Of items.jsonl, for the property that `by=` names."""
    return f"by_{key}"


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
    """Refuses files that are damaged, or that do not belong together."""
    details = _read(
        folder / "details.json", "results", parameters=list, scores=list, gallery=list, config=dict
    )
    metrics = _read(folder / "metrics.json", "results", dataset=str, split=str, decoder=str, items=int)
    predictions = _read(folder / "predictions.jsonl", "predictions", id=Id, text=str, distractors=list)
    items = _read(folder / "items.jsonl", "results", id=Id, image_id=Id)
    own = {key: details[key] for key in ("parameters", "scores", "gallery", "config")}
    try:
        identity = Identity(**details["identity"]) if details.get("identity") else None
        cell = Cell(metrics, predictions=predictions, items=items, folder=folder, identity=identity, **own)
        cell.averages = details.get("averages") or ({} if identity else _old_averages(cell))
        fault = _fault(cell, details) or (None if identity else _old_fault(cell))
        if fault is None:
            return identified(cell)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        fault = f"details.json, metrics.json or items.jsonl lacks a value or has a wrong one ({error!r})"
    raise UserError(f"The results in {folder} are damaged: {fault}. Run their evaluation again.")


def is_mean(value: float, of: float) -> bool:
    """Allows for a metric that sums in single precision."""
    return math.isclose(value, of, rel_tol=1e-5, abs_tol=1e-9)


def identified(cell: Cell) -> Cell:
    """Gives a cell of release 0.1.0 its identity and key, and its parameters the values really used."""
    if cell.identity:
        return cell
    metrics, parameters, config = dict(cell.metrics), list(cell.parameters), cell.config
    for key in (key for key in cell.parameters if key.startswith("decoder.")):
        argument = key.rpartition(".")[2]
        if (name := _OLD_ARGUMENTS.get(argument, argument)) in parameters:
            metrics[name] = metrics[key]
            parameters.remove(key)

    def recorded(*keys: str) -> Record:
        return flattened({key: metrics[key] for key in keys if metrics.get(key) is not None})

    written = config.get("decoder") if metrics["decoder"] != "predictions" else None
    node = flattened(written) if written else recorded(*parameters)
    node = {key: value for key, value in node.items() if key.rpartition(".")[2] != "seed"}
    arguments = {key.rpartition("search.")[2].removeprefix("proposer."): own for key, own in node.items()}
    search = {"max_length": 20, "allow_unknown": False}
    search |= {"beam_width": arguments.get("width", 5)} if "Beam" in str(node.get("search._target_")) else {}
    search |= {key: arguments[key] for key in ("beam_width", *search) if key in arguments}
    if model := (config.get("listener") or {}).get("model"):
        metrics["listener_model"] = model if metrics.get("listener") else None
    tools = recorded("tokeniser", "tagger")
    scoring = {
        name: {key: tools.get(key, value) for key, value in flattened(own).items() if key != "download"}
        for name, own in (config.get("metrics") or {}).items()
    }
    decoded = metrics["decoder"] not in ("human", "predictions")
    identity = Identity(
        games=recorded(*_OLD_GAMES) | {"games_sha256": games_digest(cell.predictions)},
        speaker=recorded(*_OLD_SPEAKER) if decoded else {},
        decoder=node | recorded("decoder", "guide_sha256", "predictions", "predictions_sha256"),
        search=search if decoded else {},
        listener=recorded("listener", "listener_model", "listener_sha256"),
        metrics=scoring or {key: {key: value} for key, value in tools.items()},
        computation=recorded("precision", "device", "count_restval")
        | {"code_sha256": str(metrics.get("code_version")).rpartition(".s")[2]},
        seed=metrics.get("seed", 0),
    )
    return replace(cell, metrics={"cell": identity.key} | metrics, parameters=parameters, identity=identity)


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
        parts: list[Any] = [(item, GalleryItem), *((own, GalleryReferent) for own in item["referents"])]
        parts += [(step, TraceStep) for step in item.get("trace", [])]
        if any(kind.__required_keys__ - part.keys() for part, kind in parts):
            return "the gallery in details.json lacks a key"
        if [own["id"] for own in item["referents"][1:]] != distractors.get(item["id"]):
            return "details.json shows other games than predictions.jsonl has"
    for score, column in cell.averages.items():
        if metrics[score] is not None:
            mean = fmean(item[column] for item in cell.items if item[column] is not None)
            if not any(is_mean(metrics[score], factor * mean) for factor in (1, 100)):
                return f"{column} in items.jsonl does not average to {score} in metrics.json"
    return None


def _old_averages(cell: Cell) -> dict[str, str]:
    return dict(pair for name, pair in _OLD_AVERAGES.items() if _was_scored_by(cell, name))


def _old_fault(cell: Cell) -> str | None:
    """These files carry no key, so only what they say twice can show that they were mixed."""
    metrics, texts = cell.metrics, {said["id"]: said["text"] for said in cell.predictions}
    shared = [key for key in ("seed", *cell.parameters) if key in cell.config and key != "predictions"]
    if any(cell.config[key] != metrics[key] for key in shared):
        return "details.json and metrics.json are of different cells"
    for item in cell.gallery if metrics.get("speaker") == "adaptive" else ():
        traced = " ".join(step["token"] for step in item.get("trace", []))
        if cell.config and traced and "<" not in traced and traced != texts[item["id"]]:
            return "predictions.jsonl has other texts than details.json traces"
    whole = " ".join(texts.values()).translate(str.maketrans("", "", string.punctuation))
    counted = _was_scored_by(cell, "diversity.Diversity")
    if counted and not is_mean(metrics["length"], len(whole.split()) / len(texts)):
        return "the texts in predictions.jsonl do not have the length that metrics.json gives"
    return None


def _was_scored_by(cell: Cell, metric: str) -> bool:
    nodes = (cell.config.get("metrics") or {}).values()
    return any(node["_target_"] == f"pragdiv.metrics.{metric}" for node in nodes)


def _write_lines(path: Path, records: Iterable[Record]) -> None:
    # ASCII escapes keep U+2028 and its like from looking like line ends to other programs.
    write_text(path, "".join(json.dumps(record, allow_nan=False) + "\n" for record in records))


def _lines_digest(path: Path) -> str:
    """The same when a copy to another system has changed the line ends."""
    return hashlib.sha256(b"\n".join(path.read_bytes().splitlines())).hexdigest()


def _read(path: Path, kind: Format, **types: Any) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"it holds {constant}, which is no number")

    try:
        content, lines = path.read_bytes(), path.suffix == ".jsonl"
        value = json.loads(
            b"[" + b",".join(content.splitlines()) + b"]" if lines else content, parse_constant=refuse
        )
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
