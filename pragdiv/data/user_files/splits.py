"""The splits of a user's data set, which a fixed rule makes where the file gives none."""

import logging
from collections import Counter
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from pragdiv.data.user_files.entries import USUAL_SPLITS, Entry
from pragdiv.data.user_files.ids import as_id
from pragdiv.games import seed_of
from pragdiv.pictures import is_colour
from pragdiv.progress import examples, say_once

log = logging.getLogger(__name__)

HELD_OUT = 0.1  # of the images or dialogues, for validation and again for testing
SMALLEST_SPLIT = 3  # a target and two distractors


def assign_splits(path: Path, entries: list[Entry], dialogue: str | None) -> None:
    unassigned = [entry for entry in entries if entry.split is None]
    if 0 < len(unassigned) < len(entries):
        raise unassigned[0].row.error("the split is empty. Give every item a split, or none.")
    names = {entry.split for entry in entries}
    if unassigned:
        _divide(entries, dialogue, ["test", "val"], f"{path} gives no splits, so it was")
    elif "train" in names and "val" not in names:
        training = [entry for entry in entries if entry.split == "train"]
        _divide(training, dialogue, ["val"], f"{path} has no val split, so its train split was")
    if unusual := sorted(map(str, names - {None, *USUAL_SPLITS})):
        problem = f"splits that are used only if split= names them: {examples(unusual, 10)}"
        say_once(log, f"{path} has {problem}.", logging.WARNING)
    trained_on = {entry.image for entry in entries if entry.split == "train" and not is_colour(entry.image)}
    if shared := sorted(trained_on & {entry.image for entry in entries if entry.split != "train"}):
        count = f"{len(shared):,} {'inputs' if entries[0].input else 'images'} of {path} ({examples(shared)})"
        say_once(log, f"{count} are both in train and in another split.", logging.WARNING)


def _divide(entries: list[Entry], dialogue: str | None, held_out: list[str], reason: str) -> None:
    unit_of = _units(entries, dialogue)
    units = sorted(set(unit_of), key=lambda unit: seed_of("split", as_id(unit)))
    size = max(round(len(units) * HELD_OUT), min(SMALLEST_SPLIT, len(units) // 3))
    if not size and "test" in held_out:  # too few to train on
        size = len(units)
    labels = [name for name in held_out for _ in range(size)] + ["train"] * len(units)
    split_of = dict(zip(units, labels, strict=False))
    for entry, unit in zip(entries, unit_of, strict=True):
        entry.split = split_of[unit]
    counts = ", ".join(f"{count:,} {name}" for name, count in Counter(e.split for e in entries).most_common())
    kept_whole = dialogue or ("input" if entries[0].input else "image")
    say_once(log, f"{reason} divided by {kept_whole}: {counts}. A split column chooses.")


def _units(entries: list[Entry], dialogue: str | None) -> list[str]:
    """Name each entry's unit. Dialogues that share an image form one, if that leaves three units."""
    for by_image in (True, False):
        names = [[f"{dialogue}={label}" for label in entry.labels(dialogue)] for entry in entries]
        for entry, links in zip(entries, names, strict=True):
            links += [entry.image] if not links or (by_image and not is_colour(entry.image)) else []
        joined = DisjointSet(name for links in names for name in links)
        for first, other in ((links[0], name) for links in names for name in links[1:]):
            joined.merge(first, other)
        if joined.n_subsets >= SMALLEST_SPLIT:
            break
    unit = {joined[first := min(members)]: first for members in joined.subsets()}
    return [unit[joined[links[0]]] for links in names]
