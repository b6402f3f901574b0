"""Colors in Context (Monroe et al. 2017): a speaker describes one of three patches, and a listener clicks."""

from pathlib import Path
from typing import Any

from more_itertools import map_reduce

from pragdiv.data.corpus import Corpus, Item, Trial
from pragdiv.data.published import PublishedDataModule
from pragdiv.data.user_files.rows import Row
from pragdiv.data.user_files.tables import read_table
from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

FIRST_GAMES = {"2641-2": "val", "5913-4": "test"}  # the published splits follow the file's order
PATCHES = ("click", "alt1", "alt2")
STATUSES = ("target", "distr1", "distr2")
HIGHEST = {"colh": 360, "cols": 100, "coll": 100}
COLUMNS = (
    *("gameid", "roundnum", "condition", "role", "contents"),
    *(patch + field for patch in PATCHES for field in ("status", *HIGHEST)),
)
BETWEEN_MESSAGES = " ~ "


class ColorsDataModule(PublishedDataModule):
    """An item is a round. Its `image_id` is its game, since the rounds of one pair are not independent."""

    default_backbone, default_listener = "fourier", "l0"
    default_cluster = "pair"
    has_photographs = False
    default_grid, default_by, extra_metrics = "colors", "condition", ("constructions",)

    def __init__(
        self, name: str, cache: Cache, annotations: Path | str | None = None, **settings: Any
    ) -> None:
        super().__init__(name, cache, **settings)
        self.annotations = self.annotation_file("annotations", annotations, "filteredCorpus.csv")

    def read(self) -> Corpus:
        self.fetch_annotations()
        rounds = self.cache.get("colour-rounds", self.annotations, lambda: _rounds(self.annotations))
        corpus = Corpus("captioning", {}, fingerprint("colors", rounds), fixed_contexts=True)
        corpus.properties = {"condition": {}, "pair": {}}
        for split, game, number, condition, colours, clicked, text in rounds:
            ids = [f"{game}/{number:02}{suffix}" for suffix in ("", "/a", "/b")]
            target, *others = (Referent(*patch, game) for patch in zip(ids, colours, strict=True))
            corpus.splits.setdefault(split, []).append(Item(target, (text,), tuple(ids[1:])))
            corpus.unreferred.setdefault(game, []).extend(others)
            corpus.trials[target.id] = [Trial(text, frozenset(ids), ids[clicked])]
            corpus.properties["condition"][target.id] = condition
            corpus.properties["pair"][target.id] = game
        return corpus


def _rounds(path: Path) -> list[list[Any]]:
    """Join the rows, one for each message, into rounds. As in the paper, listeners' messages are left out."""
    table = read_table(path, COLUMNS)
    if lacking := [name for name in COLUMNS if name not in table.columns]:
        raise UserError(f"{path} has no column {lacking[0]}. Replace it with the publisher's file.")
    split_of, split = dict[str, str](), "train"
    for game in dict.fromkeys(row.text("gameid") for row in table.rows):
        split_of[game] = split = FIRST_GAMES.get(game, split)
    if list(dict.fromkeys(split_of.values())) != ["train", *FIRST_GAMES.values()]:
        raise UserError(
            f"The splits of {path} begin at the games {' and '.join(FIRST_GAMES)}, which it lacks or has in "
            "another order. Replace it with the publisher's file, whole and unsorted."
        )
    rounds = []
    for (game, number), rows in map_reduce(table.rows, _round_of).items():
        if said := [row.text("contents") for row in rows if row.label("role") == "speaker"]:
            colours, clicked = _patches(rows[0])
            about = [split_of[game], game, number, rows[0].label("condition")]
            rounds.append([*about, colours, clicked, BETWEEN_MESSAGES.join(said)])
    return rounds


def _round_of(row: Row) -> tuple[str, int]:
    row.require(["contents"])
    if row.label("role") not in ("speaker", "listener"):
        raise row.error(f"the role is '{row.text('role')}'. It must be speaker or listener.")
    return row.text("gameid"), round(row.as_number(row.get("roundnum"), "roundNum"))


def _patches(row: Row) -> tuple[list[str], int]:
    """Return the colours with the target first, and the place of the one that was clicked."""
    colours = {row.label(f"{patch}status"): _colour(row, patch) for patch in PATCHES}
    if colours.keys() != set(STATUSES):
        raise row.error(f"the patches must have the statuses {', '.join(STATUSES)}, each once.")
    return [colours[status] for status in STATUSES], STATUSES.index(row.label("clickstatus"))


def _colour(row: Row, patch: str) -> str:
    values = [row.as_number(row.get(patch + field), patch + field) for field in HIGHEST]
    if not all(0 <= value <= highest for value, highest in zip(values, HIGHEST.values(), strict=True)):
        raise row.error(f"{values} is no colour. Hue runs to 360, and saturation and lightness to 100.")
    return "hsl({:g},{:g}%,{:g}%)".format(*values)
