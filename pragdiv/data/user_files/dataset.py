"""From the entries of a user's data set to its corpus."""

import logging
import posixpath
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from more_itertools import map_reduce
from PIL import ExifTags, Image

from pragdiv.data.corpus import Corpus, Item, Trial
from pragdiv.data.locations import absolute, is_picture
from pragdiv.data.user_files.boxes import check_unit, in_pixels, reaches_outside
from pragdiv.data.user_files.columns import Named
from pragdiv.data.user_files.entries import Entry, read_entries
from pragdiv.data.user_files.ids import as_id, match_names
from pragdiv.data.user_files.splits import assign_splits
from pragdiv.data.user_files.turns import as_dialogues, name_turns
from pragdiv.errors import UserError
from pragdiv.games import Id, Referent, Task, id_order
from pragdiv.pictures import is_colour
from pragdiv.progress import examples, say_once
from pragdiv.storage.files import fingerprint

log = logging.getLogger(__name__)


def read_custom(
    file: Path | str,
    images: Path | str | None = None,
    columns: Named | None = None,
    box_unit: str | None = None,
    keep_dialogues: bool = True,
) -> Corpus:
    path = absolute(file)
    folder = image_folder(path, images)
    entries, roles = read_entries(path, columns)
    if roles.has_turns:
        name_turns(entries, roles)
    entries.sort(key=lambda entry: id_order(entry.id))
    completed = _completed({entry.image for entry in entries if not entry.input}, folder)
    for entry in entries:
        entry.file = completed.get(entry.image, "")
    described = [entry for entry in entries if entry.texts]
    if not described:
        raise UserError(f"No row of {path} has a text. Fill in the captions or expressions.")
    undescribed = [entry.id for entry in entries if not entry.texts]
    if entries[0].box:
        _place_boxes(entries, folder, box_unit)
    elif not (roles.input or roles.has_turns):
        _refuse_repeated_images(entries)
    entries += _resolve_distractors(entries, folder)
    divided = all(entry.split is None for entry in described)
    assign_splits(path, described, roles.dialogue if keep_dialogues or roles.has_turns else None)
    if undescribed:
        count = f"{len(undescribed):,} items of {path} ({examples(undescribed)})"
        say_once(log, f"{count} have no text, so they are not targets.")
    corpus = _corpus(entries, folder, divided)
    if roles.has_turns:
        return as_dialogues(corpus, entries, roles)
    if trials := _trials(path, entries, corpus):
        corpus.trials = trials
        corpus.digest = fingerprint(corpus.digest, [entry.choices for entry in entries])
    for column in filter(None, (roles.dialogue, roles.participant)):
        labels = {entry.id: list(entry.labels(column)) for entry in described}
        # An item that several people described belongs to none of them, and one cluster is no sample.
        if max(map(len, labels.values())) == 1 and len({*map(tuple, labels.values())} - {()}) > 1:
            corpus.properties[column] = {item: "".join(label) for item, label in labels.items()}
    return corpus


def image_folder(file: Path, images: Path | str | None) -> Path:
    return absolute(images) if images else file if file.is_dir() else file.parent


def _completed(names: Iterable[str], folder: Path) -> dict[str, str]:
    """Return the one picture that each name without a suffix, or each id, stands for."""
    bare = [name for name in names if not (is_picture(name) or is_colour(name) or (folder / name).exists())]
    parents = {posixpath.dirname(name) for name in bare}
    files = [posixpath.join(p, file.name) for p in parents for file in (folder / p).glob("[!.]*")]
    found = match_names(map(as_id, bare), [Referent(name, name) for name in files if is_picture(name)])
    return {name: str(found[as_id(name)]) for name in bare if as_id(name) in found}


def _corpus(entries: list[Entry], folder: Path, divided: bool) -> Corpus:
    # Of the entries and not of the file, because sizes may have come from the images.
    content = [[e.id, e.image, e.texts, e.box, e.size, e.split, e.category, e.distractors] for e in entries]
    content += [[entry.input] for entry in entries if entry.input]
    task: Task = "text" if entries[0].input else "reg" if entries[0].box else "captioning"
    corpus = Corpus(task, {}, fingerprint("custom", content), divided=divided)
    uses = Counter(entry.image for entry in entries)
    for entry in entries:
        image_id = entry.image if entry.box or uses[entry.image] > 1 else entry.id
        place = entry.image if is_colour(entry.image) else str(folder / (entry.file or entry.image))
        details = entry.box, entry.size, entry.category, tuple(entry.aliases), entry.input
        referent = Referent(entry.id, "" if entry.input else place, image_id, *details)
        if entry.texts:
            item = Item(referent, tuple(entry.texts), tuple(entry.distractors or ()) or None)
            corpus.splits.setdefault(str(entry.split), []).append(item)
        else:
            corpus.unreferred.setdefault(image_id, []).append(referent)
    return corpus


def _trials(path: Path, entries: list[Entry], corpus: Corpus) -> dict[Id, list[Trial]]:
    """Return people's choices, or none if one is outside its game, since the rest could be biased."""
    referents = corpus.referents()
    trials: dict[Id, list[Trial]] = {}
    for entry in (entry for entry in entries if entry.choices and entry.distractors):
        shown = [referents[name] for name in (entry.id, *(entry.distractors or ()))]
        for text, choice in entry.choices:
            if (chosen := match_names([choice], shown).get(choice)) is None:
                problem = f"{path}, {entry.row.place}: the choice {choice} is none of the game's referents"
                say_once(log, f"{problem}, so no listener is compared with people.", logging.WARNING)
                return {}
            trials.setdefault(entry.id, []).append(Trial(text, frozenset(r.id for r in shown), chosen))
    return trials


def _refuse_repeated_images(entries: list[Entry]) -> None:
    """Refuse items that share a picture, unless they are trials that each list their distractors."""
    firsts: dict[str, Entry] = {}
    for entry in entries:
        first = firsts.setdefault(entry.image, entry)
        if first is not entry and not all(each.distractors or not each.texts for each in (first, entry)):
            raise entry.row.error(
                f"{entry.image} has the id {entry.id} here, and {first.id} in {first.row.place}, so it would "
                "be its own distractor. If the ids number the texts, set columns.id= to the images' column. "
                "If the rows are trials, give each its distractors."
            )


def _place_boxes(entries: list[Entry], folder: Path, unit: str | None) -> None:
    sizes = {entry.image: entry.size for entry in entries if entry.size}
    sizes |= _upright_sizes({e.image: folder / (e.file or e.image) for e in entries if e.image not in sizes})
    boxes = [(entry.box, sizes[entry.image]) for entry in entries if entry.box]
    check_unit(entries[0].row.path, boxes, "dataset.box_unit", unit)
    for entry in entries:
        assert entry.box is not None
        if entry.size not in (None, size := sizes[entry.image]):
            raise entry.row.error(f"{entry.image} has the size {entry.size} here, and {size} in another row.")
        entry.size, entry.box = size, in_pixels(entry.box, size, unit)
        if reaches_outside(entry.box, size):
            raise entry.row.error(
                f"the box {entry.box} reaches outside the {size[0]}×{size[1]} image. A box is x, y, "
                "width and height. For corners set columns.corners=, for other units than pixels set "
                "dataset.box_unit=, and for resized images give the annotated image_width and image_height."
            )


def _upright_sizes(paths: dict[str, Path]) -> dict[str, tuple[int, int]]:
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
    """Turn names into ids. Return new entries for the pictures that have no row, or several."""
    by_id, by_image = {entry.id: entry for entry in entries}, map_reduce(entries, lambda entry: entry.image)
    pictures = [] if entries[0].box or entries[0].input else [Referent(image, image) for image in by_image]
    known: dict[Id, Entry] = {alias: entry for entry in entries for alias in entry.aliases} | by_id
    known = {as_id(entry.input): entry for entry in entries if entry.input} | known
    if entries[0].position and pictures and all(isinstance(as_id(image), int) for image in by_image):
        # The pictures of dialogues recur, so their numbers must not be taken for the ids of turns.
        known = {as_id(image): rows[0] for image, rows in by_image.items()}
    written = {name for entry in entries for name in entry.distractors or () if name not in known}
    written |= {as_id(part) for name in written for part in str(name).split()} - known.keys()
    # A number is an id here: read as a stem, a mistyped one would find a picture.
    images = match_names([name for name in written if isinstance(name, str)], pictures, "picture")
    unlisted = written - images.keys() if pictures else ()
    images |= {n: n for n in unlisted if is_colour(n) or (is_picture(n) and (folder / str(n)).is_file())}
    added: dict[Id, Entry] = {}
    for name, image in images.items():
        if len(rows := by_image.get(str(image), [])) == 1:
            known[name] = rows[0]
        else:
            blank = Entry(entries[0].row, as_id(image), str(image), file=rows[0].file if rows else "")
            known[name] = by_id.get(blank.id) or added.setdefault(blank.id, blank)
    for entry in entries:
        names: list[Id] = []
        for name in entry.distractors or []:
            names += [name] if name in known else map(as_id, str(name).split())
        if unknown := [name for name in names if name not in known]:
            place = f"in dialogue {entry.dialogue}, " if entry.position else ""
            raise entry.row.error(f"{place}the distractor {unknown[0]} is not in this file. Give it a row.")
        # A list of options may include the target.
        others = [e for e in map(known.__getitem__, names) if (e.image, e.box) != (entry.image, entry.box)]
        if names and not others:
            raise entry.row.error(f"item {entry.id} has only itself as its own distractor. List others.")
        entry.distractors = list(dict.fromkeys(other.id for other in others))
    return sorted(added.values(), key=lambda entry: id_order(entry.id))
