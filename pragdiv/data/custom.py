"""A user's own images with captions, or boxes with expressions."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from PIL import ExifTags, Image

from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.entries import Entry, read_entries
from pragdiv.data.locations import DataFile, absolute, missing_images
from pragdiv.data.module import GameDataModule
from pragdiv.data.tables import as_id
from pragdiv.errors import UserError
from pragdiv.games import Id, Referent, id_order, seed_of
from pragdiv.progress import examples, say_once
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

log = logging.getLogger(__name__)

USUAL_SPLITS = ("train", "restval", "val", "test", "testA", "testB")
HELD_OUT = 0.1  # of the images, for validation and again for testing
SMALLEST_SPLIT = 3  # a target and two distractors
BOX_OVERHANG = 0.02  # of the image's side: annotators draw a little past the edge


class CustomDataModule(GameDataModule):
    def __init__(
        self,
        name: str,
        cache: Cache,
        file: Path | str | None = None,
        images: Path | str | None = None,
        min_count: int = 1,
        count_restval: bool = True,
    ) -> None:
        super().__init__(name, cache, min_count, count_restval)
        self.file = absolute(file) if file else None
        self.images = absolute(images) if images else None

    def files(self) -> list[DataFile]:
        if self.file is None:
            return []
        return [DataFile("file", self.file), DataFile("images", self.images or self.file.parent)]

    def sources(self) -> list[Path]:
        """With the images that boxes take their size from."""
        file = self._checked_file()
        measured = self.cache.get("measured", [_without_size, file], lambda: _without_size(file))
        images = [(self.images or file.parent) / name for name in measured]
        return [file, *(image for image in images if image.is_file())]

    def read(self) -> Corpus:
        return read_custom(self._checked_file(), self.images)

    def fetch_images(self, referents: Sequence[Referent]) -> None:
        if missing := missing_images(referents):
            raise UserError(
                f"{len(missing):,} images that {self.file} names are missing ({examples(missing)}). "
                "Set dataset.images= to the folder that their names start from."
            )

    def _checked_file(self) -> Path:
        if self.file is None:
            raise UserError("dataset=custom needs dataset.file=, a JSON Lines, CSV or COCO caption file.")
        if not self.file.exists():
            raise UserError(f"There is no file {self.file}. Correct dataset.file=.")
        if self.images and not self.images.is_dir():
            raise UserError(f"There is no folder {self.images}. Correct dataset.images=.")
        return self.file


def read_custom(file: Path | str, images: Path | str | None = None) -> Corpus:
    path = absolute(file)
    folder = absolute(images) if images else path.parent
    entries = sorted(read_entries(path), key=lambda entry: id_order(entry.id))
    described = [entry for entry in entries if entry.texts]
    if not described:
        raise UserError(f"No row of {path} has a text. Fill in the captions or expressions.")
    if entries[0].box:
        _place_boxes(entries, folder)
    else:
        _refuse_repeated_images(entries)
    _resolve_distractors(entries)
    _assign_splits(path, described)
    if undescribed := [entry.id for entry in entries if not entry.texts]:
        count = f"{len(undescribed):,} items of {path} ({examples(undescribed)})"
        say_once(log, f"{count} have no text, so they are not targets.", logging.WARNING)
    return _corpus(entries, folder)


def _corpus(entries: list[Entry], folder: Path) -> Corpus:
    # Of the entries and not of the file, because sizes may have come from the images.
    content = [[e.id, e.image, e.texts, e.box, e.size, e.split, e.category, e.distractors] for e in entries]
    corpus = Corpus("reg" if entries[0].box else "captioning", {}, fingerprint("custom", content))
    for entry in entries:
        image_id = entry.image if entry.box else entry.id
        referent = Referent(
            entry.id, str(folder / entry.image), image_id, entry.box, entry.size, entry.category
        )
        if entry.texts:
            item = Item(referent, tuple(entry.texts), tuple(entry.distractors or ()) or None)
            corpus.splits.setdefault(str(entry.split), []).append(item)
        else:
            corpus.unreferred.setdefault(image_id, []).append(referent)
    return corpus


def _refuse_repeated_images(entries: list[Entry]) -> None:
    firsts: dict[str, Entry] = {}
    for entry in entries:
        if (first := firsts.setdefault(entry.image, entry)) is not entry:
            raise entry.row.error(
                f"{entry.image} has the id {entry.id} here, and {first.id} in {first.row.place}, so it would "
                "be its own distractor. Give an image one id, or delete the id column."
            )


def _without_size(file: Path) -> list[str]:
    entries = read_entries(file)
    return sorted({e.image for e in entries if e.box} - {e.image for e in entries if e.size})


def _place_boxes(entries: list[Entry], folder: Path) -> None:
    sizes = {entry.image: entry.size for entry in entries if entry.size}
    measure = cache(_upright_size)
    for entry in entries:
        assert entry.box is not None
        size = sizes.get(entry.image) or measure(folder / entry.image)
        if entry.size not in (None, size):
            raise entry.row.error(f"{entry.image} has the size {entry.size} here, and {size} in another row.")
        entry.size, (x, y, width, height) = size, entry.box
        for start, end, side in ((x, x + width, size[0]), (y, y + height, size[1])):
            if start < -BOX_OVERHANG * side or end > (1 + BOX_OVERHANG) * side or start >= side or end <= 0:
                raise entry.row.error(
                    f"the box {entry.box} reaches outside the {size[0]}×{size[1]} image. A box is x, y, "
                    "width and height in pixels; for corners, name the columns x1, y1, x2 and y2. "
                    "If the images were resized, give the annotated image_width and image_height."
                )


def _upright_size(path: Path) -> tuple[int, int]:
    try:
        with Image.open(path) as image:
            on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (image.height, image.width) if on_its_side else image.size
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"Cannot read the size of {path} ({error}). Set dataset.images= to the images' folder, "
            "or give each row an image_width and image_height."
        ) from error


def _resolve_distractors(entries: list[Entry]) -> None:
    known = {as_id(entry.image): entry.id for entry in entries if not entry.box}
    known |= {entry.id: entry.id for entry in entries}
    for entry in entries:
        names: list[Id] = []
        for name in entry.distractors or []:
            names += [name] if name in known else map(as_id, str(name).split())
        if unknown := [name for name in names if name not in known]:
            raise entry.row.error(
                f"the distractor {unknown[0]} is not in this file. Give it a row of its own."
            )
        entry.distractors = list(dict.fromkeys(known[name] for name in names))
        if entry.id in entry.distractors:
            raise entry.row.error(f"item {entry.id} is its own distractor. Take it out of the list.")


def _assign_splits(path: Path, entries: list[Entry]) -> None:
    unassigned = [entry for entry in entries if entry.split is None]
    if 0 < len(unassigned) < len(entries):
        raise unassigned[0].row.error("the split is empty. Give every item a split, or none.")
    names = {entry.split for entry in entries}
    if unassigned:
        _divide(entries, ["test", "val"], f"{path} gives no splits, so its images were")
    elif "train" in names and "val" not in names:
        training = [entry for entry in entries if entry.split == "train"]
        _divide(training, ["val"], f"{path} has no val split, so its training images were")
    if unusual := sorted(map(str, names - {None, *USUAL_SPLITS})):
        problem = f"splits that are used only if split= names them: {examples(unusual, 10)}"
        say_once(log, f"{path} has {problem}.", logging.WARNING)
    trained_on = {entry.image for entry in entries if entry.split == "train"}
    if shared := sorted(trained_on & {entry.image for entry in entries if entry.split != "train"}):
        count = f"{len(shared):,} images of {path} ({examples(shared)})"
        say_once(log, f"{count} have objects both in train and in another split.", logging.WARNING)


def _divide(entries: list[Entry], held_out: list[str], reason: str) -> None:
    images = sorted({entry.image for entry in entries}, key=lambda image: seed_of("split", as_id(image)))
    size = max(round(len(images) * HELD_OUT), min(SMALLEST_SPLIT, len(images) // 3))
    if not size and "test" in held_out:  # too few to train on
        size = len(images)
    labels = [name for name in held_out for _ in range(size)] + ["train"] * len(images)
    split_of = dict(zip(images, labels, strict=False))
    for entry in entries:
        entry.split = split_of[entry.image]
    counts = ", ".join(f"{count:,} {name}" for name, count in Counter(split_of.values()).most_common())
    say_once(log, f"{reason} divided by a fixed rule: {counts}. To choose, fill in a split column.")
