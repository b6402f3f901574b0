"""What is stored of one evaluated cell. Reports need nothing else."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from pragdiv.storage.files import fingerprint

Id = int | str
Record = dict[str, Any]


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
    outcome_sha256: str | None = None  # of the texts and scores, if a user's code had a part in them

    @property
    def key(self) -> str:
        parts = {name: part for name, part in asdict(self).items() if part is not None}
        return fingerprint(canonical(parts))[:12]


class GalleryReferent(TypedDict):
    id: Id
    image: str
    box: list[float] | None
    size: list[int] | None
    text: NotRequired[str]  # in place of a picture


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
    warnings: list[str] = field(default_factory=list)  # all that warned while it ran


class PlannedCell(TypedDict):
    folder: str  # relative to the sweep's
    settings: Record  # what is known before the cell runs: key, label, decoder, its parameters, …
    baseline: bool  # computed only for the report to compare with


def canonical(value: Any) -> Any:
    """Return a value in which 1.0 is 1, since the command line gives both alike."""
    if isinstance(value, Mapping):
        return {key: canonical(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [canonical(member) for member in value]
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
    """Return the column of items.jsonl for the property that `by=` names."""
    return f"by_{key}"


def is_mean(value: float, of: float) -> bool:
    """Return whether two means are equal, allowing for a metric that sums in single precision."""
    return math.isclose(value, of, rel_tol=1e-5, abs_tol=1e-9)
