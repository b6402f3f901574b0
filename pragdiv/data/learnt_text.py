"""What a checkpoint keeps of its speaker's training text: the words' counts, and a hash of each text."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypedDict

from pragdiv.data.corpus import Corpus, Item, TrainingText
from pragdiv.text import characters_apart, normalise


class LearntText(TypedDict):
    counts: dict[str, int]
    restval_counts: dict[str, int]  # apart, since the papers' authors leave them out
    hashes: str  # joined by spaces, since a long list is slow to unpickle safely


def learnt_text(corpus: Corpus, items: Sequence[Item]) -> LearntText:
    restval = {item.id for item in corpus.splits.get("restval", [])}
    counts, hashes = (Counter[str](), Counter[str]()), set()
    for item in items:
        for text in map(normalise, item.references):
            counts[item.id in restval].update(text.split())
            hashes.add(_hash(characters_apart(text)))
    return {"counts": dict(counts[0]), "restval_counts": dict(counts[1]), "hashes": " ".join(sorted(hashes))}


def joined(first: LearntText, second: LearntText) -> LearntText:
    """Return the text of a speaker that learnt from both. Going over the same text again changes nothing."""
    both = {*first["hashes"].split(), *second["hashes"].split()}
    for whole in (second, first):
        if len(both) == len(whole["hashes"].split()):
            return whole
    return {
        "counts": dict(Counter(first["counts"]) + Counter(second["counts"])),
        "restval_counts": dict(Counter(first["restval_counts"]) + Counter(second["restval_counts"])),
        "hashes": " ".join(sorted(both)),
    }


def as_training_text(learnt: LearntText, min_count: int, count_restval: bool) -> TrainingText:
    counts = Counter(learnt["counts"]) + Counter(learnt["restval_counts"] if count_restval else {})
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    frequent = [word for word in ranked if counts[word] >= min_count]
    return TrainingText(ranked, frequent, _HashedTexts(frozenset(learnt["hashes"].split())))


@dataclass(frozen=True)
class _HashedTexts:
    hashes: Collection[str]

    def __contains__(self, text: object) -> bool:
        return _hash(str(text)) in self.hashes


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:14]
