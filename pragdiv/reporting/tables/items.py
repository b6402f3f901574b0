"""items.csv: a line for each item of each cell, with all that an analysis in another tool needs."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from pragdiv.reporting.analysis.sections import Section
from pragdiv.storage.cells import Cell, GalleryItem, Record

CELL_COLUMNS = ("dataset", "split", "distractors", "listener", "seed", "training_seed", "listener_steered")
IF_RECORDED = ("checkpoint", "tuned_on", "history")  # cells that differ in these may share their label
# The columns for the target and for its distractors, by the field of a referent that they show.
OF_REFERENTS = {
    "id": ("target_id", "distractor_ids"),
    "image": ("target_path", "distractor_paths"),
    "box": ("target_box", "distractor_boxes"),
    "text": ("target_input", "distractor_inputs"),
}


def item_lines(sections: Sequence[Section], cells: Sequence[Cell]) -> Iterator[Sequence[Any]]:
    """Yield the header, and then the lines."""
    counted = {result.cell.folder for section in sections for result in section.results}
    games = {section: _games(section) for section in sections}
    games_of = {cell.folder: games[s] for s in sections for result in s.results for cell in result.cells}
    parameters = [key for cell in cells for key in cell.parameters]
    settings = ["label", *CELL_COLUMNS, "listener_model", "speaker", "decoder", *dict.fromkeys(parameters)]
    recorded = {key for cell in cells for key in cell.metrics}.difference(settings)
    settings += sorted(key for key in recorded if key in IF_RECORDED or key.startswith("listener_steered_"))
    frames = {cell.folder: _items(cell) for cell in cells}
    keys = (key for frame in (*frames.values(), *games.values()) for key in frame)
    columns = [
        key for key in dict.fromkeys(["id", "text", *keys]) if key not in ("cell", "label", "format_version")
    ]
    yield ["cell", "folder", "repeat", *settings, *columns]
    for cell in cells:
        head = [cell.metrics["cell"], str(cell.folder), cell.folder not in counted]
        head += map(cell.metrics.get, settings)
        items = frames[cell.folder]
        items = items.join(games_of[cell.folder].drop(columns=items.columns, errors="ignore"))
        table = items.reindex(columns=columns).to_numpy(object, na_value=None)
        yield from (head + line for line in table.tolist())


def _items(cell: Cell) -> pd.DataFrame:
    texts = ({key: said[key] for key in ("text", "texts") if key in said} for said in cell.predictions)
    return pd.DataFrame([item | said for item, said in zip(cell.items, texts, strict=True)], dtype=object)


def _games(section: Section) -> pd.DataFrame:
    """Return what is known of each game. Cells without games.json know only the distractors' ids."""
    lines = [
        {"distractor_ids": said["distractors"]} | _game(section.games.get(said["id"]))
        for said in section.results[0].cell.predictions
    ]
    return pd.DataFrame(lines, dtype=object)


def _game(game: GalleryItem | None) -> Record:
    if game is None:
        return {}
    line: Record = {"references": game["references"]}
    for field, (of_target, of_distractors) in OF_REFERENTS.items():
        target, *others = (referent.get(field) for referent in game["referents"])
        if target not in (None, ""):
            line |= {of_target: target, of_distractors: others}
    return line
