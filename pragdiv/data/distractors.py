"""From a corpus to games: which items are targets, and what each must be told from."""

import logging
import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from pragdiv.data.corpus import Corpus, Item, fixed_subset
from pragdiv.errors import UserError
from pragdiv.games import Game, Id, Referent, id_order, seed_of
from pragdiv.progress import progress, say_once
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint
from pragdiv.text import words

log = logging.getLogger(__name__)

Split = str | Sequence[str]
SOURCES = {
    "captioning": ("jaccard", "random", "given"),
    "reg": ("referred", "annotated", "category", "given"),
}
DEFAULT_COUNT = 2
SHARED_COUNT = 9  # one search serves every count up to the papers' largest
MAX_COUNT = 1_000
MAX_JACCARD_IMAGES = 200_000
# NLTK's English list, less the forms with an apostrophe, which normalised text lacks.
STOP_WORDS = """
i me my myself we our ours ourselves you your yours yourself yourselves he him his himself she her hers
herself it its itself they them their theirs themselves what which who whom this that these those am is are
was were be been being have has had having do does did doing a an the and but if or because as until while
of at by for with about against between into through during before after above below to from up down in out
on off over under again further then once here there when where why how all any both each few more most
other some such no nor not only own same so than too very s t can will just don should now d ll m o re ve y
ain aren couldn didn doesn hadn hasn haven isn ma mightn mustn needn shan shouldn wasn weren won wouldn
"""
PAIRS_PER_BLOCK = 2_000_000


def resolve_context(
    corpus: Corpus, split: Split, distractors: int | str | None = None, source: str | None = None
) -> tuple[int | str, str]:
    """The checked settings, with the defaults filled in."""
    items = [item for name in corpus.split_names(split) for item in corpus.splits[name]]
    if distractors not in (None, "all") and not (type(distractors) is int and distractors >= 0):
        raise UserError(f"distractors must be a whole number from 0 up, or all, not {distractors!r}.")
    count = distractors if isinstance(distractors, int) else 0
    source = _checked_source(corpus, items, source, counted=count > 0)
    if source not in ("jaccard", "random"):
        if count:
            raise UserError(
                f"distractors={count} does not apply: with distractor_source={source}, each target has "
                "its own number of distractors. Use distractors=all, or 0 for none."
            )
        return "all" if distractors is None else distractors, source
    if distractors == "all":
        raise UserError("distractors=all is for referring expressions. For captions give a count, such as 2.")
    count = DEFAULT_COUNT if distractors is None else count
    if count > min(len(items) - 1, MAX_COUNT):
        raise UserError(
            f"distractors={count} is too many: the split has {len(items):,} images. "
            f"Use at most {min(len(items) - 1, MAX_COUNT):,}."
        )
    if count and source == "jaccard" and len(items) > MAX_JACCARD_IMAGES:
        raise UserError(
            f"The split has {len(items):,} images, and the Jaccard search takes {MAX_JACCARD_IMAGES:,}. "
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
) -> list[Game]:
    """In order of id."""
    count, source = resolve_context(corpus, split, distractors, source)
    if limit is not None and not (type(limit) is int and limit > 0):
        raise UserError(f"limit must be a whole number from 1 up, not {limit!r}.")
    items = corpus.items(split)
    if source not in ("jaccard", "random"):
        games = _games_in_context(corpus, items, source, limit, keep_single)
        return games if count else [Game(game.target, (), game.references) for game in games]
    targets = fixed_subset([item.referent.id for item in items], limit)
    if source == "jaccard" and count:
        others = _jaccard(items, targets, int(count), cache)
    else:
        others = [_drawn(items, target, int(count), seed) for target in targets]
    return [
        Game(items[target].referent, tuple(items[p].referent for p in positions), items[target].references)
        for target, positions in zip(targets, others, strict=True)
    ]


def _checked_source(corpus: Corpus, items: list[Item], source: str | None, counted: bool) -> str:
    has_sets = any(item.distractors for item in items)
    choices = SOURCES[corpus.task]
    if source is None:
        return "given" if has_sets and not counted else choices[0]
    if source not in choices:
        raise UserError(f"distractor_source={source} does not fit this data. Choose: {', '.join(choices)}.")
    if source == "given" and not has_sets:
        raise UserError(f"distractor_source=given, but this split lists no distractors. Use {choices[0]}.")
    if source == "category" and any(item.referent.category is None for item in items):
        raise UserError("distractor_source=category needs a category for every object. Add them to the data.")
    return source


def _jaccard(items: list[Item], targets: list[int], count: int, cache: Cache) -> list[list[int]]:
    captions, depth = [item.references for item in items], min(max(count, SHARED_COUNT), len(items) - 1)
    key = [most_alike, fingerprint(captions, targets), depth]
    nearest = cache.get("distractors", key, lambda: most_alike(captions, targets, depth))
    return [positions[:count] for positions in nearest]


def _drawn(items: list[Item], target: int, count: int, seed: int) -> list[int]:
    """A larger count only adds to the draw. Of Python's draws, only `random()` is fixed across versions."""
    generator = random.Random(seed_of("distractors", seed, items[target].referent.id))
    drawn = {target: None}
    while len(drawn) <= count:
        drawn.setdefault(int(generator.random() * len(items)))
    return list(drawn)[1:]


def _games_in_context(
    corpus: Corpus, items: list[Item], source: str, limit: int | None, keep_single: bool
) -> list[Game]:
    contexts = _contexts(corpus, items, source)
    games = [Game(i.referent, others, i.references) for i, others in zip(items, contexts, strict=True)]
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
    objects = [item.referent for members in corpus.splits.values() for item in members]
    if source != "referred":
        objects += [referent for members in corpus.unreferred.values() for referent in members]
    if source == "given":
        by_id = {referent.id: referent for referent in objects}
        return [tuple(by_id[other] for other in item.distractors or ()) for item in items]
    by_image: dict[Id, list[Referent]] = defaultdict(list)
    for referent in sorted(objects, key=lambda referent: id_order(referent.id)):
        by_image[referent.image_id].append(referent)
    return [_rivals(item.referent, by_image[item.referent.image_id], source) for item in items]


def _rivals(target: Referent, objects: list[Referent], source: str) -> tuple[Referent, ...]:
    """Referents with the same box are one object, which nobody could tell from itself."""
    by_box = {target.box: target}
    for other in objects:
        if source != "category" or other.category == target.category:
            by_box.setdefault(other.box, other)
    return tuple(by_box.values())[1:]


def _note_left_out(before: int, after: int, reason: str) -> None:
    if after < before:
        say_once(log, f"Left out {before - after:,} of {before:,} items that {reason} (see keep_single).")


def most_alike(captions: Sequence[Sequence[str]], targets: Sequence[int], count: int) -> list[list[int]]:
    """For each target, the positions of `count` other images, best first. Ties go to the earlier one."""
    has_word = _word_sets(captions)
    by_word = has_word.T.tocsr()
    sizes = np.diff(has_word.indptr)
    step = max(PAIRS_PER_BLOCK // len(captions), 1)
    nearest = []
    for start in progress("Finding distractors", items=range(0, len(targets), step)):
        block = np.asarray(targets[start : start + step])
        shared = (has_word[block] @ by_word).toarray()
        # Division rounds correctly, so equal fractions give equal floats and ties are exact.
        likeness = shared / np.maximum(sizes[block, None] + sizes - shared, 1)
        likeness[np.arange(len(block)), block] = -1
        nearest += [_best(row, count) for row in likeness]
    return nearest


def _word_sets(captions: Sequence[Sequence[str]]) -> csr_array:
    numbers: dict[str, int] = {}
    columns: list[int] = []
    ends, stop_words = [0], set(STOP_WORDS.split())
    for own in captions:
        columns += [numbers.setdefault(word, len(numbers)) for word in set(words(" ".join(own))) - stop_words]
        ends.append(len(columns))
    parts = tuple(np.asarray(part, dtype=np.int32) for part in (np.ones(len(columns)), columns, ends))
    return csr_array(parts, shape=(len(captions), max(len(numbers), 1)))


def _best(likeness: np.ndarray, count: int) -> list[int]:
    # The count-th best of a sample is a floor for that of the row, and far cheaper to find.
    sample = likeness[: max(len(likeness) // 16, count)]
    contenders = np.flatnonzero(likeness >= np.partition(sample, -count)[-count])
    return contenders[np.argsort(-likeness[contenders], kind="stable")[:count]].tolist()
