"""A study's folder, which holds all that serving and analysing need."""

import secrets
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from pragdiv.data.module import GameDataModule
from pragdiv.errors import UserError, check_count, check_number
from pragdiv.games import Game, Id, Referent
from pragdiv.pictures import open_image
from pragdiv.progress import progress
from pragdiv.stats.power import Expectation, advice
from pragdiv.storage.cells import Cell
from pragdiv.storage.files import fingerprint, write_text
from pragdiv.storage.results import write_cell
from pragdiv.text import readable
from pragdiv.web.study.catch import drawn_item
from pragdiv.web.study.design import Condition, Design, Item, Option, shuffled, write_design
from pragdiv.web.study.wording import default_texts

USUAL_TRIALS, USUAL_ITEMS = 30, 240
MOST_TRIALS, MOST_ITEMS, MOST_EXTRA_TRIALS, MOST_OPTIONS = 500, 10_000, 50, 100
LONGEST_SIDE = 900


@dataclass(frozen=True)
class Wishes:
    """The options of `pragdiv study build`. A size that is None is chosen to fit the sweep."""

    items: int | None = None
    trials: int | None = None
    practice: int = 2
    catch: int = 4
    catch_misses: int = 1
    ask_truth: bool = False
    seed: int = 0
    difference: float = 10
    baseline: float = 70
    item_sd: float = 30

    def __post_init__(self) -> None:
        check_number("--baseline", self.baseline, 0, 99)
        check_number("--difference", self.difference, 0, 100 - self.baseline, above=True)
        check_number("--item-sd", self.item_sd, 0, 100)
        check_count("--practice", self.practice, 0, MOST_EXTRA_TRIALS)
        check_count("--catch", self.catch, 0, MOST_EXTRA_TRIALS)
        check_count("--catch-misses", self.catch_misses, 0, MOST_EXTRA_TRIALS)
        if 0 < self.catch <= self.catch_misses:
            raise UserError(f"--catch-misses {self.catch_misses} lets everyone pass. Set it below --catch.")

    def sizes(self, conditions: int, available: int) -> tuple[int, int]:
        """Return the number of items, and the number of test trials for each participant."""
        if available < conditions:
            raise UserError(
                f"Only {available} images have a target with a distractor, and {conditions} cells need as "
                "many. Sweep with a larger limit=, or with distractors."
            )
        items, trials = self.items, self.trials
        if items is not None:
            check_count("--items", items, conditions, min(available, MOST_ITEMS))
        if trials is None:
            fitting = range(conditions, min(USUAL_TRIALS, items or available) + 1, conditions)
            trials = max((n for n in fitting if items is None or items % n == 0), default=conditions)
        check_count("--trials", trials, conditions, min(items or available, MOST_TRIALS))
        if trials % conditions:
            raise UserError(
                f"--trials {trials} cannot be shared equally among {conditions} cells. "
                f"Give a multiple of {conditions}, such as {trials - trials % conditions}."
            )
        items = items or max(min(available, USUAL_ITEMS) // trials, 1) * trials
        if items % trials:
            raise UserError(
                f"--items {items} cannot be divided into lists of {trials} trials. "
                f"Give a multiple of {trials}, such as {items - items % trials}."
            )
        return items, trials


def candidates(games: Sequence[Game], seed: int) -> list[Game]:
    """Return one game for each image, in random order. An earlier trial in a scene would rule out a box."""
    by_image: dict[Id, Game] = {}
    for game in shuffled([game for game in games if game.distractors], seed, "items"):
        by_image.setdefault(game.target.image_id, game)
    if crowded := [game for game in by_image.values() if len(game.referents) > MOST_OPTIONS]:
        raise UserError(f"Item {crowded[0].id} has over {MOST_OPTIONS} options. Use fewer distractors.")
    return list(by_image.values())


def describe_plan(labels: Sequence[str], games: Sequence[Game], wishes: Wishes) -> str:
    items, trials = wishes.sizes(len(labels), len(candidates(games, wishes.seed)))
    expected = Expectation(wishes.difference, wishes.baseline, wishes.item_sd)
    return (
        f"Cells: {', '.join(labels)}\n{items:,} items make {items // trials * len(labels):,} lists. "
        f"Each has {trials} test trials, {wishes.practice} for practice and {wishes.catch} catch trials.\n"
        + advice(expected, len(labels), items, trials)
    )


def build_study(
    folder: Path, cells: Mapping[str, Cell], games: Sequence[Game], data: GameDataModule, wishes: Wishes
) -> Design:
    """Write the study's folder, which appears whole or not at all."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is in use, and may hold answers. Choose another folder for the study.")
    pool = candidates(games, wishes.seed)
    count, trials = wishes.sizes(len(cells), len(pool))
    tested, spare = pool[:count], [game for game in pool[count:] if game.references][: wishes.practice]
    data.fetch_images([referent for game in (*tested, *spare) for referent in game.referents])
    texts = [{said["id"]: said["text"] for said in cell.predictions} for cell in cells.values()]
    pictures, boxes = _Pictures(), tested[0].target.box is not None

    def item(game: Game, said: Sequence[str]) -> Item:
        options = [pictures.option(referent) for referent in game.referents]
        return Item(game.id, game.target.image_id, options, [readable(text) for text in said])

    def drawn(kind: str, number: int) -> list[Item]:
        return [drawn_item(f"{kind}-{n + 1}", wishes.seed, boxes, pictures.keep) for n in range(number)]

    design = Design(
        [Condition(cell.metrics["cell"], label, cell.metrics["decoder"]) for label, cell in cells.items()],
        items=[item(game, [of_cell[game.id] for of_cell in texts]) for game in tested],
        practice=[item(game, game.references[:1]) for game in spare]
        + drawn("practice", wishes.practice - len(spare)),
        catch=drawn("catch", wishes.catch),
        trials=trials,
        catch_misses=wishes.catch_misses,
        ask_truth=wishes.ask_truth,
    )
    folder = folder.absolute()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as temporary:
        draft = Path(temporary)  # only its owner may read it
        pictures.write(draft / "images")
        for number, cell in enumerate(cells.values()):
            write_cell(draft / "cells" / str(number), cell)
        for name, text in default_texts(boxes, wishes.ask_truth).items():
            write_text(draft / name, text)
        write_design(draft, design)
        draft.replace(folder)
    return design


class _Pictures:
    """Copies pictures so that their names, times and metadata do not give the target away."""

    def __init__(self) -> None:
        self._secret = secrets.token_hex()
        self._sources: dict[str, Referent | Image.Image] = {}

    def option(self, referent: Referent) -> Option:
        name = self._name(referent.image)
        self._sources[name] = referent
        if referent.box is None:
            return Option(referent.id, name)
        sides = (referent.size or open_image(referent.image).size) * 2
        fractions = [round(pixels / side, 5) for pixels, side in zip(referent.box, sides, strict=True)]
        return Option(referent.id, name, fractions)

    def keep(self, image: Image.Image) -> str:
        name = self._name(len(self._sources))
        self._sources[name] = image
        return name

    def write(self, folder: Path) -> None:
        folder.mkdir()
        for name in progress("Copying images", items=sorted(self._sources)):
            source = self._sources[name]
            image = open_image(source.image, source.size) if isinstance(source, Referent) else source
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            image.info.clear()
            image.save(folder / name, quality=92, subsampling=0)

    def _name(self, source: object) -> str:
        return f"{fingerprint(self._secret, source)[:24]}.jpg"
