"""The cells of a sweep that a study compares, and the games that they played."""

from collections.abc import Sequence
from pathlib import Path

from pragdiv.config.building import build
from pragdiv.config.hydra_internals import Catalogue, quoted
from pragdiv.config.job import Config
from pragdiv.data.module import GameDataModule
from pragdiv.errors import UserError
from pragdiv.evaluation.data_session import NOT_INHERITED
from pragdiv.games import Game
from pragdiv.reporting.summary import entry_labels, read_entries
from pragdiv.storage.cache import Cache
from pragdiv.storage.cells import Cell, games_digest

SHORTEST_KEY = 6


def choose_cells(folder: Path, names: Sequence[str], distractors: int | None = None) -> dict[str, Cell]:
    """By label. A name is a label, in which λ and α may be spelt out, or the start of a cell's key."""
    entries = list({own.record["cell"]: own for own in read_entries(folder) if own.cell}.values())
    entries = [own for own in entries if distractors in (None, own.record.get("distractors"))]
    if not entries:
        count = "" if distractors is None else f" with {distractors} distractors"
        raise UserError(f"{folder} has no finished cell{count}. Run the sweep to its end, or give another.")
    offered = [
        (label, own.cell) for label, own in zip(entry_labels(entries), entries, strict=True) if own.cell
    ]
    if len(names) < 2:
        raise UserError(f"Name two or more cells to compare with --cells, from:{_listed(offered)}")
    chosen: dict[str, Cell] = {}
    for name in names:
        fitting = [(label, cell) for label, cell in offered if _is_named(name, label, cell)]
        if not fitting:
            raise UserError(f"{folder} has no finished cell '{name}'. Choose from:{_listed(offered)}")
        if len(fitting) > 1:
            raise UserError(
                f"'{name}' fits several cells. Add --distractors, or give a key:{_listed(fitting)}"
            )
        label, cell = fitting[0]
        if any(cell is other for other in chosen.values()):
            raise UserError(f"--cells names {label} twice. Remove one.")
        if any(_games_key(cell) != _games_key(other) for other in chosen.values()):
            raise UserError(
                f"'{name}' and '{names[0]}' played different games, so they cannot be compared. "
                "Choose cells of one split and one set of distractors."
            )
        chosen[label] = cell
    return chosen


def data_of(cell: Cell, catalogue: Catalogue, data_root: Path | None = None) -> GameDataModule:
    """A result may say where its data was, but not which code reads it or what to contact."""
    name, stored = str(cell.metrics["dataset"]), cell.config.get("dataset") or {}
    if name not in catalogue.names("dataset"):
        raise UserError(
            f"{cell.folder} is of the unknown data set {name}. Give its config with --config-dir."
        )
    config = Config.of(catalogue.compose("evaluate", [f"dataset={quoted(name)}"]))
    node = config.dataset | {
        key: value
        for key, value in stored.items()
        if key in config.dataset and key not in NOT_INHERITED and _names_no_source(value)
    }
    if data_root and "root" in node:
        node["root"] = str(data_root)
    cache = Path(str(cell.config.get("cache_root")))
    data = build(node, cache=Cache(cache.absolute() if cache.is_dir() else config.path("cache_root")))
    if data.corpus.digest != cell.metrics.get("data_sha256"):
        raise UserError(
            f"The annotations of {name} are not those that {cell.folder} was evaluated on. Work in the "
            "folder where the sweep ran, or give --data-root, or run the sweep again."
        )
    return data


def games_of(cell: Cell, data: GameDataModule) -> list[Game]:
    """In the order of the cell's predictions."""
    items = {item.referent.id: item for own in data.corpus.splits.values() for item in own}
    referents = {other.id: other for own in data.corpus.unreferred.values() for other in own}
    referents |= {name: item.referent for name, item in items.items()}
    return [
        Game(
            referents[said["id"]],
            tuple(referents[n] for n in said["distractors"]),
            items[said["id"]].references,
        )
        for said in cell.predictions
    ]


def _names_no_source(value: object) -> bool:
    if not isinstance(value, dict):
        return True
    return not {"_target_", "url"} & value.keys() and all(map(_names_no_source, value.values()))


def _is_named(name: str, label: str, cell: Cell) -> bool:
    by_key = len(name) >= SHORTEST_KEY and cell.metrics["cell"].startswith(name)
    return by_key or _spelt_out(name) in (_spelt_out(label), _spelt_out(cell.metrics["label"]))


def _spelt_out(label: str) -> str:
    return " ".join(label.lower().replace("λ", "lambda").replace("α", "alpha").split())


def _games_key(cell: Cell) -> tuple[object, str]:
    return cell.metrics.get("data_sha256"), games_digest(cell.predictions)


def _listed(cells: Sequence[tuple[str, Cell]]) -> str:
    return "".join(
        f"\n  {cell.metrics['cell']}  distractors={cell.metrics.get('distractors')}  '{_spelt_out(label)}'"
        for label, cell in cells
    )
