"""A user's own images with captions, or boxes with expressions."""

import logging
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image
from pillow_heif import register_heif_opener

from pragdiv.data.corpus import Corpus, Item, Trial
from pragdiv.data.locations import DataFile, absolute, files_under, is_picture, missing_images
from pragdiv.data.module import GameDataModule
from pragdiv.data.user_files.columns import Named, reaches_outside
from pragdiv.data.user_files.entries import Entry, read_entries
from pragdiv.data.user_files.ids import as_id, match_names
from pragdiv.errors import UserError
from pragdiv.games import Id, Referent, id_order, seed_of
from pragdiv.progress import examples, say_once
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

log = logging.getLogger(__name__)

USUAL_SPLITS = ("train", "restval", "val", "test", "testA", "testB")
HELD_OUT = 0.1  # of the images, for validation and again for testing
SMALLEST_SPLIT = 3  # a target and two distractors


class CustomDataModule(GameDataModule):
    def __init__(
        self,
        name: str,
        cache: Cache,
        file: Path | str | None = None,
        images: Path | str | None = None,
        min_count: int = 1,
        count_restval: bool = True,
        columns: Named | None = None,
    ) -> None:
        super().__init__(name, cache, min_count, count_restval)
        self.file = absolute(file) if file else None
        self.images = absolute(images) if images else None
        self.columns = {role: name for role, name in (columns or {}).items() if name is not None}

    def files(self) -> list[DataFile]:
        if self.file is None:
            return []
        return [DataFile("file", self.file), DataFile("images", _image_folder(self.file, self.images))]

    def sources(self) -> list[Path]:
        """With the pictures that give a box's size, complete a name, or have their texts beside them."""
        if (file := self._checked_file()).is_dir():
            return files_under(file)
        key, folder = [file, self.columns], _image_folder(file, self.images)
        consulted = self.cache.get("consulted", key, lambda: _pictures_consulted(file, self.columns))
        completed = _completed(consulted, folder)
        pictures = [folder / completed.get(name, name) for name in consulted]
        return [file, *(picture for picture in pictures if picture.is_file())]

    def read(self) -> Corpus:
        return read_custom(self._checked_file(), self.images, self.columns)

    def item_property(self, key: str) -> Mapping[Id, str]:
        """Any column of the file."""
        path = self._checked_file()

        def read() -> list[Any]:
            entries = read_entries(path, self.columns)
            columns = dict.fromkeys(
                name for e in entries for row in (e.row, *e.later_rows) for name in row.cells
            )
            return [
                list(columns),
                [(entry.id, entry.label(key)) for entry in entries] if key in columns else [],
            ]

        columns, values = self.cache.get("properties", [self.sources(), self.columns, key], read)
        if not values and key not in ("split", "category"):
            raise UserError(f"by={key}: {path} has no such column. It has: {examples(columns, 20)}.")
        return dict(values) or super().item_property(key)

    def fetch_images(self, referents: Sequence[Referent]) -> None:
        if missing := missing_images(referents):
            raise UserError(
                f"{len(missing):,} images that {self.file} names are missing ({examples(missing, 20)}). "
                "Set dataset.images= to the folder that their names start from."
            )

    def _checked_file(self) -> Path:
        if self.file is None:
            raise UserError(
                "dataset=custom needs dataset.file=, a JSON, CSV or COCO caption file, or a folder."
            )
        if not self.file.exists():
            raise UserError(f"There is no file {self.file}. Correct dataset.file=.")
        if self.images and not self.images.is_dir():
            raise UserError(f"There is no folder {self.images}. Correct dataset.images=.")
        return self.file


def read_custom(file: Path | str, images: Path | str | None = None, columns: Named | None = None) -> Corpus:
    path = absolute(file)
    folder = _image_folder(path, images)
    entries = sorted(read_entries(path, columns), key=lambda entry: id_order(entry.id))
    completed = _completed({entry.image for entry in entries}, folder)
    for entry in entries:
        entry.file = completed.get(entry.image, "")
    described = [entry for entry in entries if entry.texts]
    if not described:
        raise UserError(f"No row of {path} has a text. Fill in the captions or expressions.")
    undescribed = [entry.id for entry in entries if not entry.texts]
    if entries[0].box:
        _place_boxes(entries, folder)
    else:
        _refuse_repeated_images(entries)
    entries += _resolve_distractors(entries, folder)
    divided = all(entry.split is None for entry in described)
    _assign_splits(path, described)
    if undescribed:
        count = f"{len(undescribed):,} items of {path} ({examples(undescribed)})"
        say_once(log, f"{count} have no text, so they are not targets.", logging.WARNING)
    corpus = _corpus(entries, folder, divided)
    if trials := _trials(path, entries, corpus):
        corpus.trials, corpus.digest = trials, fingerprint(corpus.digest, [own.choices for own in entries])
    return corpus


def _image_folder(file: Path, images: Path | str | None) -> Path:
    return absolute(images) if images else file if file.is_dir() else file.parent


def _completed(names: Iterable[str], folder: Path) -> dict[str, str]:
    """A name without a suffix, or an id, stands for the one picture of its folder that it fits."""
    bare = [name for name in names if not is_picture(name) and not (folder / name).exists()]
    parents = {posixpath.dirname(name) for name in bare}
    files = [posixpath.join(p, file.name) for p in parents for file in (folder / p).glob("[!.]*")]
    found = match_names(map(as_id, bare), [Referent(name, name, name) for name in files if is_picture(name)])
    return {name: str(found[as_id(name)]) for name in bare if as_id(name) in found}


def _corpus(entries: list[Entry], folder: Path, divided: bool) -> Corpus:
    # Of the entries and not of the file, because sizes may have come from the images.
    content = [[e.id, e.image, e.texts, e.box, e.size, e.split, e.category, e.distractors] for e in entries]
    corpus = Corpus(
        "reg" if entries[0].box else "captioning", {}, fingerprint("custom", content), divided=divided
    )
    uses = Counter(entry.image for entry in entries)
    for entry in entries:
        image_id = entry.image if entry.box or uses[entry.image] > 1 else entry.id
        place = str(folder / (entry.file or entry.image))
        referent = Referent(
            entry.id, place, image_id, entry.box, entry.size, entry.category, tuple(entry.aliases)
        )
        if entry.texts:
            item = Item(referent, tuple(entry.texts), tuple(entry.distractors or ()) or None)
            corpus.splits.setdefault(str(entry.split), []).append(item)
        else:
            corpus.unreferred.setdefault(image_id, []).append(referent)
    return corpus


def _trials(path: Path, entries: list[Entry], corpus: Corpus) -> dict[Id, list[Trial]]:
    """None at all unless every choice is one of its game's referents: a part could be a biased one."""
    referents = {r.id: r for own in (corpus.referents(), *corpus.unreferred.values()) for r in own}
    trials: dict[Id, list[Trial]] = {}
    for entry in (entry for entry in entries if entry.choices and entry.distractors):
        shown = [referents[own] for own in (entry.id, *(entry.distractors or ()))]
        for text, choice in entry.choices:
            if (chosen := match_names([choice], shown).get(choice)) is None:
                problem = f"{path}, {entry.row.place}: the choice {choice} is none of the game's referents"
                say_once(log, f"{problem}, so no listener is compared with people.", logging.WARNING)
                return {}
            trials.setdefault(entry.id, []).append(Trial(text, frozenset(r.id for r in shown), chosen))
    return trials


def _refuse_repeated_images(entries: list[Entry]) -> None:
    """Only trials, which each have their own distractors, may share a picture."""
    firsts: dict[str, Entry] = {}
    for entry in entries:
        first = firsts.setdefault(entry.image, entry)
        if first is not entry and not all(own.distractors or not own.texts for own in (first, entry)):
            raise entry.row.error(
                f"{entry.image} has the id {entry.id} here, and {first.id} in {first.row.place}, so it would "
                "be its own distractor. If the ids number the texts, set columns.id= to the images' column. "
                "If the rows are trials, give each its distractors."
            )


def _pictures_consulted(file: Path, columns: Named) -> list[str]:
    entries = read_entries(file, columns)
    unsized = {e.image for e in entries if e.box} - {e.image for e in entries if e.size}
    return sorted(unsized | {entry.image for entry in entries if not is_picture(entry.image)})


def _place_boxes(entries: list[Entry], folder: Path) -> None:
    sizes = {entry.image: entry.size for entry in entries if entry.size}
    sizes |= _upright_sizes({e.image: folder / (e.file or e.image) for e in entries if e.image not in sizes})
    for entry in entries:
        assert entry.box is not None
        if entry.size not in (None, size := sizes[entry.image]):
            raise entry.row.error(f"{entry.image} has the size {entry.size} here, and {size} in another row.")
        entry.size = size
        if reaches_outside(entry.box, size):
            raise entry.row.error(
                f"the box {entry.box} reaches outside the {size[0]}×{size[1]} image. A box is x, y, "
                "width and height in pixels; if it holds corners, set columns.corners= to its column. "
                "If the images were resized, give the annotated image_width and image_height."
            )


def _upright_sizes(paths: dict[str, Path]) -> dict[str, tuple[int, int]]:
    register_heif_opener()
    sizes, unreadable = {}, []
    for name, path in paths.items():
        try:
            with Image.open(path) as image:
                on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                sizes[name] = (image.height, image.width) if on_its_side else image.size
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            unreadable.append(path)
    if unreadable:
        raise UserError(
            f"Cannot read the size of {len(unreadable):,} images ({examples(unreadable, 20)}). Set "
            "dataset.images= to the images' folder, or give each row an image_width and image_height."
        )
    return sizes


def _resolve_distractors(entries: list[Entry], folder: Path) -> list[Entry]:
    """Turn names into ids. Gives new entries for the pictures that have no row, or a row for each trial."""
    by_id, by_image = {entry.id: entry for entry in entries}, defaultdict(list)
    for entry in entries:
        by_image[entry.image].append(entry)
    pictures = [] if entries[0].box else [Referent(image, image, image) for image in by_image]
    known: dict[Id, Entry] = {alias: entry for entry in entries for alias in entry.aliases} | by_id
    written = {name for entry in entries for name in entry.distractors or () if name not in known}
    written |= {as_id(part) for name in written for part in str(name).split()} - known.keys()
    # A number is an id here: read as a stem, a mistyped one would find a picture.
    images = match_names([name for name in written if isinstance(name, str)], pictures, "picture")
    images |= {
        n: n
        for n in written
        if pictures and n not in images and is_picture(n) and (folder / str(n)).is_file()
    }
    added: dict[Id, Entry] = {}
    for name, image in images.items():
        if len(own := by_image[str(image)]) == 1:
            known[name] = own[0]
        else:
            file = own[0].file if own else ""
            blank = Entry(
                entries[0].row, as_id(image), str(image), [], None, None, None, None, None, [], file
            )
            known[name] = by_id.get(blank.id) or added.setdefault(blank.id, blank)
    for entry in entries:
        names: list[Id] = []
        for name in entry.distractors or []:
            names += [name] if name in known else map(as_id, str(name).split())
        if unknown := [name for name in names if name not in known]:
            raise entry.row.error(
                f"the distractor {unknown[0]} is not in this file. Give it a row of its own."
            )
        if any((known[name].image, known[name].box) == (entry.image, entry.box) for name in names):
            raise entry.row.error(f"item {entry.id} is its own distractor. Take it out of the list.")
        entry.distractors = list(dict.fromkeys(known[name].id for name in names))
    return sorted(added.values(), key=lambda entry: id_order(entry.id))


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
        say_once(log, f"{count} are both in train and in another split.", logging.WARNING)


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
    say_once(
        log, f"{reason} divided by a fixed rule: {counts}. A split column chooses, and split=all takes all."
    )
