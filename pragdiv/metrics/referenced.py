"""What the metrics that compare texts with references share: tokenising, caching and undefined scores."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.metrics.tokenisers import choose_tokeniser
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

References = Sequence[Sequence[str]]
Measured = tuple[dict[str, float | None], dict[str, list[float]]]  # the split's scores, and each item's

logger = logging.getLogger(__name__)


class ReferenceMetric(Metric):
    names: tuple[str, ...]

    def __init__(self, tokeniser: str = "nltk") -> None:
        self.tokeniser = choose_tokeniser(tokeniser)
        self._identity = [1, self.tokeniser.identity, version("pycocoevalcap")]

    @abstractmethod
    def measure(self, texts: list[str], references: References) -> Measured:
        """Score tokenised texts, each of which has a reference."""

    def dependencies(self, cache: Cache) -> object:
        """What the scores depend on besides the texts, the tokeniser and pycocoevalcap."""
        return None

    def check(self) -> None:
        self.tokeniser.check()

    def score(self, submission: Submission) -> Scores:
        games, settings = submission.games, {"tokeniser": self.tokeniser.name}
        scored = [position for position, game in enumerate(games) if game.references]
        if submission.human or not scored:
            return Scores(dict.fromkeys(self.names), settings={**settings})
        if len(scored) < len(games):
            _warn_of_missing_references(len(games) - len(scored), len(games))
        values, per_item = self._measure_once(submission, scored)
        spread: dict[str, Sequence[Any]] = {}
        for name, scores in per_item.items():
            score_at = dict(zip(scored, scores, strict=True))
            spread[name] = [score_at.get(position) for position in range(len(games))]
        return Scores({**values}, spread, {**settings})

    def _measure_once(self, submission: Submission, scored: list[int]) -> Measured:
        texts = [submission.texts[position] for position in scored]
        references = [submission.games[position].references for position in scored]
        split = [self._identity, fingerprint(references)]

        def tokenise_references() -> References:
            flat = iter(self.tokeniser([text for group in references for text in group]))
            return [[next(flat) for _ in group] for group in references]

        def measure() -> Measured:
            tokenised = submission.cache.get("tokenised-references", split, tokenise_references)
            return self.measure(self.tokeniser(texts), tokenised)

        key = [self.names, self.dependencies(submission.cache), split, fingerprint(texts)]
        return submission.cache.get("scores", key, measure)


@lru_cache
def _warn_of_missing_references(missing: int, total: int) -> None:
    logger.warning(f"{missing} of {total} items have no reference, so the overlap scores leave them out.")
