"""From a corpus to games: which items are targets, and what each must be told from."""

import hashlib
import logging
import random
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from more_itertools import map_reduce

from pragdiv.attributes import input_key
from pragdiv.data.corpus import Corpus, Item, fixed_subset, whole_dialogues
from pragdiv.data.edited_inputs import EDITS, edited_games
from pragdiv.data.neighbours import most_alike, nearest_vectors
from pragdiv.errors import UserError
from pragdiv.games import Game, Id, Referent, id_order, seed_of
from pragdiv.progress import examples, say_once
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

log = logging.getLogger(__name__)

Split = str | Sequence[str]
Embed = Callable[[Sequence[Referent]], np.ndarray]
SOURCES = {
    "captioning": ("jaccard", "random", "visual", "given"),
    "reg": ("referred", "annotated", "category", "visual", "given"),
    "text": ("jaccard", "random", *EDITS, "given"),
}
COUNTED = ("jaccard", "random", "visual")  # these give every target the same number
DEFAULT_COUNT = 2
SHARED_COUNT = 9  # one search serves every count up to the papers' largest
MAX_COUNT = 1_000
MAX_SEARCHED = 200_000


def resolve_context(
    corpus: Corpus, split: Split, distractors: int | str | None = None, source: str | None = None
) -> tuple[int | str, str]:
    """Return the checked number and source of distractors, with the defaults filled in."""
    items = [item for name in corpus.split_names(split) for item in corpus.splits[name]]
    if distractors not in (None, "all") and not (type(distractors) is int and distractors >= 0):
        raise UserError(f"distractors must be a whole number from 0 up, or all, not {distractors!r}.")
    count = distractors if isinstance(distractors, int) else 0
    source = _checked_source(corpus, items, source, counted=count > 0 and not corpus.fixed_contexts)
    if source in EDITS:
        return "all" if distractors is None else distractors, source
    if source not in COUNTED:
        if count and source == "given" and all(len(item.distractors or ()) == count for item in items):
            return "all", source
        if count:
            raise UserError(
                f"distractors={count} does not apply: with distractor_source={source}, each target has "
                "its own number of distractors. Use distractors=all, or 0 for none."
            )
        return "all" if distractors is None else distractors, source
    if distractors == "all":
        raise UserError(f"distractors=all does not fit distractor_source={source}: give a count, such as 2.")
    images, kind = len({_shown(item) for item in items}), "inputs" if corpus.task == "text" else "images"
    count = min(DEFAULT_COUNT, images - 1) if distractors is None else count
    if count > min(images - 1, MAX_COUNT):
        raise UserError(
            f"distractors={count} is too many: the split has {images:,} {kind}. "
            f"Use at most {min(images - 1, MAX_COUNT):,}."
        )
    if count and source != "random" and images > MAX_SEARCHED:
        raise UserError(
            f"The split has {images:,} {kind}, and the {source} search takes {MAX_SEARCHED:,}. "
            "Use a smaller split, or distractor_source=random."
        )
    return count, source


def build_games(
    corpus: Corpus,
    cache: Cache,
    split: Split = "test",
    distractors: int | str | None = None,
    source: str | None = None,
    limit: int | None = None,
    keep_single: bool = False,
    seed: int = 0,
    embed: Embed | None = None,
    pool_size: int | None = None,
    only: Container[Id] | None = None,
) -> list[Game]:
    """Return the split's games in order of id.

    `embed` is the image encoder of `source="visual"`. `only` holds the ids of the items that may be targets.
    """
    count, source = resolve_context(corpus, split, distractors, source)
    if limit is not None and not (type(limit) is int and limit > 0):
        raise UserError(f"limit must be a whole number from 1 up, not {limit!r}.")
    items = corpus.items(split)
    if repeated := [first.id for first, second in pairwise(items) if first.id == second.id]:
        raise UserError(f"Two items have the id {repeated[0]}. If a target recurs, give each Item an id=.")
    if not (wanted := [at for at, item in enumerate(items) if only is None or item.id in only]):
        raise UserError("The file has no item of this split. Correct dataset=, split= or columns.id=.")
    if source not in COUNTED:
        if pool_size:
            raise UserError(f"distractor_pool= does not fit distractor_source={source}. Remove it.")
        if source not in EDITS:
            games = _games_in_context(corpus, [items[at] for at in wanted], source, limit, keep_single)
            return games if count else [replace(game, distractors=()) for game in games]
    targets = [wanted[at] for at in fixed_subset([items[at].id for at in wanted], limit)]
    if source in EDITS and count:
        return edited_games(corpus, [items[target] for target in targets], source, count, seed)
    items += _filling(corpus, items, pool_size or 0)
    # Several items may show one picture. The first stands for them all, so none is its own distractor.
    if source == "visual" and count:
        assert embed is not None, "Visual distractors need an image encoder"
        pool, places, nearest = _visual(items, int(count), embed, cache)
        others = [nearest[places[target]] for target in targets]
    else:
        pool, places = _distinct([_shown(item) for item in items])
        if source == "jaccard" and count:
            others = _jaccard(items, places, targets, int(count), cache)
        else:
            others = [_drawn(len(pool), places[t], int(count), seed, items[t].id) for t in targets]
    return [
        items[target].game(items[pool[place]].referent for place in found)
        for target, found in zip(targets, others, strict=True)
    ]


def _filling(corpus: Corpus, items: list[Item], size: int) -> list[Item]:
    """Return the training items that bring a small split's pool of distractors up to `size`."""
    if size <= len(items):
        return []
    taken = {item.referent.id for item in items}
    spare = [item for item in corpus.items("train") if item.referent.id not in taken]
    if size > (most := min(len(items) + len(spare), MAX_SEARCHED)):
        raise UserError(f"distractor_pool={size} is too many. With the training split, use at most {most:,}.")
    return [spare[at] for at in fixed_subset([item.id for item in spare], size - len(items))]


def _shown(item: Item) -> Hashable:
    referent = item.referent
    return input_key(referent.text) if referent.text else (referent.image_id, referent.content)


def _distinct(keys: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    """Return the position of each distinct key's first use, and each key's place among those."""
    numbers: dict[Hashable, int] = {}
    places = [numbers.setdefault(key, len(numbers)) for key in keys]
    return np.unique(places, return_index=True)[1].tolist(), places


def _checked_source(corpus: Corpus, items: list[Item], source: str | None, counted: bool) -> str:
    has_sets = any(item.distractors for item in items)
    choices = SOURCES[corpus.task]
    if any(item.place for item in items):
        if source not in (None, "given"):
            raise UserError(f"distractor_source={source} does not fit dialogues, whose options are given.")
        return "given"
    has_words = corpus.task == "text" or any(item.references for item in items)
    if source is None:
        return "given" if has_sets and not counted else choices[0] if has_words else "visual"
    if source == "jaccard" and not has_words:
        raise UserError(
            "distractor_source=jaccard compares captions, and these pictures have none. Use visual."
        )
    if source not in choices:
        raise UserError(f"distractor_source={source} does not fit this data. Choose: {', '.join(choices)}.")
    if source == "given" and not has_sets:
        raise UserError(f"distractor_source=given, but this split lists no distractors. Use {choices[0]}.")
    if source == "category" and any(item.referent.category is None for item in items):
        raise UserError("distractor_source=category needs a category for every object. Add them to the data.")
    return source


def _jaccard(
    items: list[Item], places: list[int], targets: list[int], count: int, cache: Cache
) -> list[list[int]]:
    captions: list[list[str]] = [[] for _ in range(max(places) + 1)]
    for item, place in zip(items, places, strict=True):
        captions[place] += [item.referent.text] if item.referent.text else item.references
    wanted, depth = [places[target] for target in targets], min(max(count, SHARED_COUNT), len(captions) - 1)
    are_inputs = items[0].referent.text is not None
    key = ["jaccard", fingerprint(captions, wanted, are_inputs), depth]
    nearest = cache.get("distractors", key, lambda: most_alike(captions, wanted, depth, are_inputs))
    return [positions[:count] for positions in nearest]


def _visual(
    items: list[Item], count: int, embed: Embed, cache: Cache
) -> tuple[list[int], list[int], list[list[int]]]:
    vectors = embed([item.referent for item in items])
    digests = [hashlib.sha256(vector.tobytes()).hexdigest() for vector in vectors]
    pool, places = _distinct(digests)
    copies = [item for item, p in zip(items, places, strict=True) if _shown(item) != _shown(items[pool[p]])]
    if copies:
        named = f"{len(copies):,} pictures ({examples(item.referent.id for item in copies)})"
        say_once(log, f"{named} are copies of others. None is a distractor of its own copy.", logging.WARNING)
    if count >= len(pool):
        raise UserError(
            f"distractors={count} is too many: only {len(pool):,} of the pictures differ. Use fewer."
        )
    depth = min(max(count, SHARED_COUNT), len(pool) - 1)
    key = ["visual", fingerprint([digests[first] for first in pool]), depth]
    nearest = cache.get("distractors", key, lambda: nearest_vectors(vectors[pool], depth))
    return pool, places, [positions[:count] for positions in nearest]


def _drawn(size: int, target: int, count: int, seed: int, target_id: Id) -> list[int]:
    """Draw positions with `random()`, the one draw that Python keeps fixed. A larger count adds to them."""
    generator = random.Random(seed_of("distractors", seed, target_id))
    drawn = {target: None}
    while len(drawn) <= count:
        drawn.setdefault(int(generator.random() * size))
    return list(drawn)[1:]


def _games_in_context(
    corpus: Corpus, items: list[Item], source: str, limit: int | None, keep_single: bool
) -> list[Game]:
    contexts = _contexts(corpus, items, source)
    games = [item.game(others) for item, others in zip(items, contexts, strict=True)]
    if any(game.place for game in games):
        return whole_dialogues(games, limit)
    if not keep_single:
        # The controls start from the default's targets, so that their scores can be compared with its own.
        usual = _contexts(corpus, items, "referred") if source in ("annotated", "category") else contexts
        usual = usual if any(usual) else contexts
        games = [game for game, others in zip(games, usual, strict=True) if others]
        reason = "are given no distractor" if source == "given" else "are their image's only referred object"
        _note_left_out(len(items), len(games), reason)
    games = [games[position] for position in fixed_subset([game.id for game in games], limit)]
    kept = games if keep_single else [game for game in games if game.distractors]
    _note_left_out(len(games), len(kept), f"have no distractor under distractor_source={source}")
    if not kept:
        raise UserError(
            f"No item of this split has a distractor under distractor_source={source}. "
            "Choose another split or source, or set keep_single=true to get the text metrics alone."
        )
    return kept


def _contexts(corpus: Corpus, items: list[Item], source: str) -> list[tuple[Referent, ...]]:
    # From every split: some splits divide an image's objects, and a listener still sees them all.
    known = corpus.referents()
    if source == "given":
        return [tuple(known[other] for other in item.distractors or ()) for item in items]
    objects = corpus.targets().values() if source == "referred" else known.values()
    by_image = map_reduce(sorted(objects, key=lambda r: id_order(r.id)), lambda r: r.image_id)
    return [_rivals(item.referent, by_image[item.referent.image_id], source) for item in items]


def _rivals(target: Referent, objects: list[Referent], source: str) -> tuple[Referent, ...]:
    """Return the other objects of the target's image. Referents with the same box count as one."""
    by_box = {target.box: target}
    for other in objects:
        if source != "category" or other.category == target.category:
            by_box.setdefault(other.box, other)
    return tuple(by_box.values())[1:]


def _note_left_out(before: int, after: int, reason: str) -> None:
    if after < before:
        say_once(log, f"Left out {before - after:,} of {before:,} items that {reason} (see keep_single).")
