"""The cells of a sweep that a study compares, and the games that they played."""

from collections.abc import Sequence
from pathlib import Path

from pragdiv.config.building import build
from pragdiv.config.hydra_internals import Catalogue, quoted
from pragdiv.config.job import Config
from pragdiv.data.edited_inputs import EDITS, edited_games
from pragdiv.data.module import GameDataModule
from pragdiv.errors import UserError
from pragdiv.evaluation.data_options import NOT_INHERITED
from pragdiv.games import Game
from pragdiv.reporting.summary import entry_labels, read_entries
from pragdiv.storage.cache import Cache
from pragdiv.storage.cells import Cell, games_digest

SHORTEST_KEY = 6


def choose_cells(folder: Path, names: Sequence[str], distractors: int | None = None) -> dict[str, Cell]:
    """Return the named cells by label. A name is a label, with λ and α spelt out or not, or a key."""
    entries = list({entry.record["cell"]: entry for entry in read_entries(folder) if entry.cell}.values())
    entries = [entry for entry in entries if distractors in (None, entry.record.get("distractors"))]
    if not entries:
        count = "" if distractors is None else f" with {distractors} distractors"
        raise UserError(f"{folder} has no finished cell{count}. Run the sweep to its end, or give another.")
    labelled = zip(entry_labels(entries), entries, strict=True)
    offered = [(label, entry.cell) for label, entry in labelled if entry.cell]
    if len(names) < 2:
        raise UserError(f"Name two or more cells to compare with --cells, from:{_listed(offered)}")
    chosen: dict[str, Cell] = {}
    for name in names:
        fitting = [(label, cell) for label, cell in offered if _is_named(name, label, cell)]
        if not fitting:
            raise UserError(f"{folder} has no finished cell '{name}'. Choose from:{_listed(offered)}")
        if len(fitting) > 1:
            raise UserError(f"'{name}' fits several cells. Give --distractors or a key:{_listed(fitting)}")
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


def read_games(cell: Cell, config_dir: Path | None, root: Path | None) -> tuple[list[Game], GameDataModule]:
    """Return the games that a cell played, in the order of its predictions, and their data set."""
    name, stored = str(cell.metrics["dataset"]), cell.config.get("dataset") or {}
    if name not in (catalogue := Catalogue.with_folder(config_dir)).names("dataset"):
        raise UserError(f"{cell.folder} is of the unknown data set {name}. Add its --config-dir.")
    # A result may say where its data was, but not which code reads it or what to contact.
    config = Config.of(catalogue.compose("evaluate", [f"dataset={quoted(name)}"]))
    node = config.dataset | {
        key: value
        for key, value in stored.items()
        if key in config.dataset and key not in NOT_INHERITED and _names_no_source(value)
    }
    if root and "root" in node:
        node["root"] = str(root)
    cache = Path(str(cell.config.get("cache_root")))
    data = build(node, cache=Cache(cache.absolute() if cache.is_dir() else config.path("cache_root")))
    if data.corpus.digest != cell.metrics.get("data_sha256"):
        raise UserError(
            f"The annotations of {name} are not those that {cell.folder} was evaluated on. Work in the "
            "folder where the sweep ran, or give --data-root, or run the sweep again."
        )
    items = {item.id: item for split in data.corpus.splits.values() for item in split}
    referents = dict(data.corpus.referents())
    if (source := cell.metrics.get("distractor_source")) in EDITS:
        _refuse_telling_edits(cell, source)
        played = [items[said["id"]] for said in cell.predictions]
        edited = edited_games(data.corpus, played, source, "all", cell.metrics["seed"])
        referents |= {referent.id: referent for game in edited for referent in game.distractors}
    games = [items[said["id"]].game(referents[n] for n in said["distractors"]) for said in cell.predictions]
    return games, data


def _refuse_telling_edits(cell: Cell, source: str) -> None:
    """The target would be the longest card, or the one that all others differ from in a single slot."""
    if source == "omitted" or any(len(said["distractors"]) > 1 for said in cell.predictions):
        raise UserError(
            f"With distractor_source={source}, people could tell the target from the cards without reading "
            "its description. Sweep with distractor_source=jaccard, or with changed and distractors=1."
        )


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
