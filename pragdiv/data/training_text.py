"""What a corpus's training split says: the source of the vocabulary, frequency ranks and novelty."""

from collections import Counter
from dataclasses import dataclass

from pragdiv.data.corpus import Corpus
from pragdiv.storage.cache import Cache
from pragdiv.text import normalise


@dataclass(frozen=True)
class TrainingText:
    ranked_words: list[str]  # every training word, most frequent first, ties in alphabetical order
    vocabulary: list[str]  # those that are frequent enough, without special tokens
    utterances: frozenset[str]  # normalised


def read_training_text(corpus: Corpus, min_count: int, count_restval: bool, cache: Cache) -> TrainingText:
    def count() -> dict[str, object]:
        counts: Counter[str] = Counter()
        utterances: set[str] = set()
        for name in ("train", "restval"):
            texts = [normalise(text) for item in corpus.splits.get(name, []) for text in item.references]
            utterances.update(texts)
            if name == "train" or count_restval:
                counts.update(" ".join(texts).split())
        ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
        return {"counts": ranked, "utterances": list(utterances)}

    stored = cache.get("training-text", [1, corpus.digest, count_restval], count)
    return TrainingText(
        ranked_words=[word for word, _ in stored["counts"]],
        vocabulary=[word for word, frequency in stored["counts"] if frequency >= min_count],
        utterances=frozenset(stored["utterances"]),
    )
