"""Distractors that differ from an attribute list in one slot."""

import random
from collections.abc import Sequence

from more_itertools import map_reduce

from pragdiv.attributes import Slot, parse_slots, write_slots
from pragdiv.data.corpus import Corpus, Item
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, seed_of

EDITS = ("changed", "omitted")


def edited_games(corpus: Corpus, items: Sequence[Item], edit: str, count: int | str, seed: int) -> list[Game]:
    """Return a game for each item, with `count` of its slots edited one at a time, or with all."""
    slots = (slot for target in corpus.targets().values() for slot in parse_slots(str(target.text)) or ())
    # One spelling of each value, since another spelling would change nothing.
    distinct = {slot.folded: slot for slot in sorted(set(slots))}
    values = map_reduce(distinct.values(), lambda slot: slot.folded.name, lambda slot: slot.value)
    games = []
    for item in items:
        generator = random.Random(seed_of("distractors", seed, item.id))
        others = _edits(item.referent, values if edit == "changed" else None, generator)
        if not others or (isinstance(count, int) and len(others) < count):
            remedy = f"distractors={len(others)}, or all" if others else "distractor_source=jaccard"
            raise UserError(
                f"Item {item.id} ({item.referent.text:.60}) has {len(others)} slots that can be {edit}, "
                f"which is too few. Use {remedy}."
            )
        games.append(item.game(others[:count] if isinstance(count, int) else others))
    return games


def _edits(target: Referent, values: dict[str, list[str]] | None, generator: random.Random) -> list[Referent]:
    """Return the input with each slot changed to one of `values`, or else left out, in a random order."""
    slots = list({slot.folded: slot for slot in parse_slots(str(target.text)) or ()}.values())
    held, edits = {slot.folded for slot in slots}, []
    for position, slot in enumerate(slots):
        # Only random() draws alike in every version of Python.
        rank, draw = generator.random(), generator.random()
        substitute = [] if values is None else _substitute(slot, values[slot.folded.name], held, draw)
        edited = [*slots[:position], *substitute, *slots[position + 1 :]]
        if edited and (values is None or substitute):
            name = f"{target.id}/{position + 1}:{write_slots(substitute) or 'omitted'}"
            edits.append((rank, Referent(name, text=write_slots(edited))))
    return [referent for _, referent in sorted(edits, key=lambda edit: edit[0])]


def _substitute(slot: Slot, values: list[str], held: set[Slot], draw: float) -> list[Slot]:
    """Return the slot with a value that the input does not have, or nothing if there is none."""
    start = int(draw * len(values))
    for step in range(len(values)):
        if (other := Slot(slot.name, values[(start + step) % len(values)])).folded not in held:
            return [other]
    return []
