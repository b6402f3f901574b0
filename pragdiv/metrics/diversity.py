"""Lexical diversity, after van Miltenburg et al. (2018)."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean

from pragdiv.data.corpus import TrainingText
from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.metrics.variety import variety
from pragdiv.stats.significance import WINDOW
from pragdiv.text import characters_apart, words


class Diversity(Metric):
    def score(self, submission: Submission) -> Scores:
        utterances = [words(text, submission.by_character) for text in submission.texts]
        tokens = [token for utterance in utterances for token in utterance]
        types = set(tokens)
        training, vocabulary = submission.training_text(), submission.vocabulary
        if training is None:  # the speaker's is unknown, so nothing can be compared with it
            training, vocabulary = TrainingText([], [], frozenset()), None
        elif submission.by_character:  # a vocabulary holds words, which cannot be compared with characters
            training, vocabulary = TrainingText([], [], training.utterances), None
        known = set(training.vocabulary if vocabulary is None else vocabulary)
        rank = {word: rank for rank, word in enumerate(training.ranked_words) if word in known}
        each: dict[str, Sequence[int]] = {"length": [len(utterance) for utterance in utterances]}
        each["empty"] = [not utterance for utterance in utterances]
        if training.utterances:
            each["novel"] = [
                characters_apart(" ".join(said)) not in training.utterances for said in utterances
            ]
        sets = [[words(text, submission.by_character) for text in texts] for texts in submission.sets]
        within = variety(sets) if sets else {}
        means = {
            name: mean(value for value in column if value is not None) for name, column in within.items()
        }
        return Scores(
            {
                "ttr1": ttr(tokens, 1),
                "ttr2": ttr(tokens, 2),
                "types": len(types),
                "novel": percent(each.get("novel", ())),
                "coverage": percent(word in types for word in known),
                "type_rank": mean(rank[word] for word in types if word in rank),
                "token_rank": mean(rank[word] for word in tokens if word in rank),
                "length": mean(each["length"]),
                "empty": percent(each["empty"]),
                **means,
            },
            {**each, **within},
            submission.segmentation,
        )


def ttr(tokens: Sequence[Hashable], n: int = 1) -> float | None:
    """Return the mean share of distinct n-grams in consecutive full windows of n-grams."""
    ngrams = list(zip(*(tokens[start:] for start in range(n)), strict=False))
    starts = range(0, len(ngrams) - WINDOW + 1, WINDOW)
    return mean(len(set(ngrams[start : start + WINDOW])) / WINDOW for start in starts)


def words_gained_and_lost(
    texts: Iterable[str], baseline_texts: Iterable[str], by_character: bool = False
) -> tuple[Counter[str], Counter[str]]:
    """Count the words that only `texts` use, and those that only the baseline uses."""
    ours, theirs = (
        Counter(word for text in side for word in words(text, by_character))
        for side in (texts, baseline_texts)
    )
    gained = Counter({word: count for word, count in ours.items() if word not in theirs})
    lost = Counter({word: count for word, count in theirs.items() if word not in ours})
    return gained, lost


def mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None


def percent(outcomes: Iterable[int]) -> float | None:
    return mean(100 * outcome for outcome in outcomes)
