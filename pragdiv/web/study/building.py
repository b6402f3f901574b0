"""A study's folder, which holds all that serving and analysing need."""

import secrets
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

from pragdiv.attributes import parse_slots
from pragdiv.data.module import GameDataModule
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent
from pragdiv.pictures import open_image
from pragdiv.progress import progress
from pragdiv.storage.cells import Cell
from pragdiv.storage.files import fingerprint, write_text
from pragdiv.storage.results import write_cell
from pragdiv.text import readable
from pragdiv.web.study.catch import drawn_item, written_item
from pragdiv.web.study.design import Card, Condition, Design, Item, Option, write_design
from pragdiv.web.study.lists import Plan
from pragdiv.web.study.wording import default_texts

LONGEST_SIDE = 900


def build_study(folder: Path, cells: Mapping[str, Cell], plan: Plan, data: GameDataModule) -> Design:
    """Write the study's folder, which appears whole or not at all."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is in use, and may hold answers. Choose another folder for the study.")
    tested, spare, wishes = plan.tested, plan.practice, plan.wishes
    data.fetch_images([referent for game in (*tested, *spare) for referent in game.referents])
    texts = [{said["id"]: said["text"] for said in cell.predictions} for cell in cells.values()]
    pictures, first = _Pictures(), tested[0]

    def item(game: Game, said: Sequence[str]) -> Item:
        options = [pictures.option(each) if each.text is None else _card(each) for each in game.referents]
        return Item(game.id, game.target.image_id, options, [readable(text) for text in said])

    def plain(kind: str, number: int) -> list[Item]:
        names = [f"{kind}-{n + 1}" for n in range(number)]
        if first.task == "text":
            return [written_item(name, wishes.seed, bool(_card(first.target).slots)) for name in names]
        return [drawn_item(name, wishes.seed, first.task == "reg", pictures.keep) for name in names]

    design = Design(
        [Condition(cell.metrics["cell"], label, cell.metrics["decoder"]) for label, cell in cells.items()],
        items=[item(game, [of_cell[game.id] for of_cell in texts]) for game in tested],
        practice=[item(game, game.references[:1]) for game in spare]
        + plain("practice", wishes.practice - len(spare)),
        catch=plain("catch", wishes.catch),
        trials=plan.trials,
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
        for name, text in default_texts(first.task, wishes.ask_truth).items():
            write_text(draft / name, text)
        write_design(draft, design)
        draft.replace(folder)
    return design


def _card(referent: Referent) -> Card:
    slots = parse_slots(text := str(referent.text))
    return Card(referent.id, text, [list(slot) for slot in slots] if slots else None)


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
