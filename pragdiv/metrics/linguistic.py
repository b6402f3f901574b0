"""Parts of speech and the specificity of nouns (Table 3 of the captioning paper)."""

import logging
from collections import Counter
from functools import cached_property
from importlib.metadata import version

import numpy as np

from pragdiv.errors import UserError
from pragdiv.metrics.base import Metric, Scores, Submission, Value
from pragdiv.metrics.resources import find_tagger, find_wordnet
from pragdiv.metrics.tagger import DEFAULT_TAGGER, Tagger
from pragdiv.metrics.wordnet import WordNet
from pragdiv.progress import say_once
from pragdiv.storage.arrays import RowStore, rows_of
from pragdiv.text import in_other_script, normalise

PARTS_OF_SPEECH = ("adj", "noun", "verb")
COUNTS = ("tokens", *PARTS_OF_SPEECH, "known_nouns", "summed_depth")  # stored for each sentence

logger = logging.getLogger(__name__)


class Linguistic(Metric):
    def __init__(self, tagger: str = DEFAULT_TAGGER) -> None:
        self.tagger_name = str(tagger)

    def check(self) -> None:
        if self._tagger is None and self.tagger_name != DEFAULT_TAGGER:
            raise UserError(
                f"metrics.linguistic.tagger: '{self.tagger_name}' is neither an installed pipeline for spaCy "
                f"{version('spacy')} nor a folder that holds one. Install it with "
                f"`python -m spacy download NAME`, or choose {DEFAULT_TAGGER}."
            )

    def score(self, submission: Submission) -> Scores:
        self.check()
        total = dict(zip(COUNTS, self._counts(submission).sum(axis=0).tolist(), strict=True))
        values = {name: _ratio(100 * total[name], total["tokens"]) for name in PARTS_OF_SPEECH}
        return Scores(
            {**values, "wordnet_depth": _ratio(total["summed_depth"], total["known_nouns"])},
            settings={"tagger": self.resources()["tagger"]},
        )

    def resources(self) -> dict[str, Value]:
        name = f"{self._tagger.name}-{self._tagger.version}" if self._tagger else None
        return {"tagger": name, "wordnet": self._wordnet is not None}

    @cached_property
    def _tagger(self) -> Tagger | None:
        return find_tagger(self.tagger_name)

    @cached_property
    def _wordnet(self) -> WordNet | None:
        if self._tagger is None or self._tagger.language != "en":
            return None
        if (wordnet := find_wordnet()) is None:
            message = "No WordNet 3.0, so wordnet_depth is null: run `pragdiv setup`."
            say_once(logger, message, logging.WARNING)
        return wordnet

    def _counts(self, submission: Submission) -> np.ndarray:
        if (tagger := self._tagger) is None:
            message = "No spaCy tagger, so adj, noun, verb and wordnet_depth are null: run `pragdiv setup`."
            say_once(logger, message, logging.WARNING)
            return np.zeros((0, len(COUNTS)))
        if tagger.language == "en" and in_other_script(submission.texts):
            remedy = "metrics.linguistic.tagger= takes one for their language."
            say_once(logger, f"The texts are not English, so the tagger's scores are null. {remedy}")
            return np.zeros((0, len(COUNTS)))
        # People use capitals and punctuation and speakers do not, so both are tagged without them.
        sentences = list(map(normalise, submission.texts))
        key = [tagger.folder, self._wordnet and self._wordnet.digest]
        store = RowStore(submission.cache, "tagged", key)

        def count(batch: list[str]) -> np.ndarray:
            return np.array([self._count(tokens) for tokens in tagger.tag(batch)], dtype=np.int32)

        rows = rows_of(store, [(sentence, sentence) for sentence in sentences], count, 512, "Tagging")
        return rows.reshape(-1, len(COUNTS))

    def _count(self, tokens: list[tuple[str, str]]) -> list[int]:
        tags = Counter(tag.lower() for _, tag in tokens)
        nouns = [word for word, tag in tokens if tag == "NOUN"]
        depths = list(filter(None, map(self._wordnet.depth, nouns))) if self._wordnet else []
        return [len(tokens), *(tags[name] for name in PARTS_OF_SPEECH), len(depths), sum(depths)]


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
