"""A cell's games.json: every game's referents and references, which a report reads when it needs them."""

import json
from collections.abc import Sequence
from pathlib import Path

from pragdiv.errors import UserError
from pragdiv.storage.cells import Cell, GalleryItem, Id
from pragdiv.storage.files import write_json
from pragdiv.storage.migrations import VERSIONS

FILE = "games.json"


def write_games(folder: Path, cell: Cell, games: Sequence[GalleryItem]) -> None:
    """Write each referent once, and each game with the places of its referents in that list."""
    places: dict[str, int] = {}
    lines = [
        game | {"referents": [places.setdefault(json.dumps(r), len(places)) for r in game["referents"]]}
        for game in games
    ]
    stamp = {key: cell.metrics[key] for key in ("cell", "label")} | {"format_version": VERSIONS["results"]}
    content = {"referents": list(map(json.loads, places)), "games": lines}
    write_json(folder / FILE, stamp | content, indent=None)


def read_games(cells: Sequence[Cell]) -> dict[Id, GalleryItem]:
    """Return the games that some cells share, by id. If none has the file, return those of the gallery."""
    for cell in cells:
        if cell.folder and (cell.folder / FILE).exists():
            return _read(cell.folder / FILE, cell)
    return {game["id"]: game for cell in cells for game in cell.gallery}


def _read(path: Path, cell: Cell) -> dict[Id, GalleryItem]:
    try:
        content = json.loads(path.read_bytes())
        games = [
            GalleryItem(
                id=game["id"],
                referents=[content["referents"][at] for at in game["referents"]],
                references=game["references"],
            )
            for game in content["games"]
        ]
        stored = [(game["id"], [other["id"] for other in game["referents"][1:]]) for game in games]
        if stored != [(said["id"], said["distractors"]) for said in cell.predictions]:
            raise ValueError("it has other games than predictions.jsonl")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(f"Cannot read {path} ({error}). Run its evaluation again.") from error
    return {game["id"]: game for game in games}
