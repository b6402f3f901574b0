"""Whether a text is true of its target: what it invents, and how well an encoder finds it to fit."""

import logging
from statistics import fmean
from typing import TYPE_CHECKING

from pragdiv.listeners.base import TrialVerdict
from pragdiv.metrics.base import Metric, Scores, Submission, Value
from pragdiv.metrics.diversity import percent
from pragdiv.progress import examples, say_once
from pragdiv.text import words

if TYPE_CHECKING:
    from pragdiv.runtime import Runtime

log = logging.getLogger(__name__)

UNDEFINED = ("true_accuracy", "chair_s", "chair_i", "mentions")
FIT_PROMPT, FIT_WEIGHT = "A photo depicts ", 2.5


class Truthfulness(Metric):
    needs_truth = True

    def score(self, submission: Submission) -> Scores:
        games, truth = submission.games, submission.truth
        if submission.human or truth is None:  # people's texts define the truth
            return Scores(dict.fromkeys(UNDEFINED))
        found = [truth.mentions(game, text) for game, text in zip(games, submission.texts, strict=True)]
        if unknown := [game.id for game, own in zip(games, found, strict=True) if own is None]:
            lacking = f"{len(unknown):,} targets ({examples(unknown)}) have no annotations in this data set"
            say_once(log, f"Truthfulness is null, since {lacking}.", logging.WARNING)
            return Scores(dict.fromkeys(UNDEFINED))
        mentions = [own or [] for own in found]
        invented = [[mention.words for mention in own if not mention.true] for own in mentions]
        verdicts = next(iter(submission.verdicts.values()), None) or [None] * len(games)
        verdicts = [None if isinstance(own, TrialVerdict) else own for own in verdicts]  # they hold no vote
        right = [
            own.correct and not false if own else None for own, false in zip(verdicts, invented, strict=True)
        ]
        return Scores(
            values={
                "true_accuracy": percent(own for own in right if own is not None),
                "chair_s": percent(map(bool, invented)),
                "chair_i": percent(not mention.true for own in mentions for mention in own),
                "mentions": fmean(map(len, mentions)),
            },
            per_item={
                "true_correct": right,
                "invents": list(map(bool, invented)),
                "invented": invented,
                "mentions": list(map(len, mentions)),
            },
            averages={"true_accuracy": "true_correct", "chair_s": "invents"},
        )


class Fit(Metric):
    """CLIPScore (Hessel et al. 2021). Its scale is the encoder's own."""

    needs_pixels = True

    def __init__(self, model: str, runtime: "Runtime") -> None:
        from pragdiv.listeners.dual_encoder import DualEncoder

        self.model, self.encoder = str(model), DualEncoder("fit", model, runtime)

    def resources(self) -> dict[str, Value]:
        return {"encoder_sha256": self.encoder.digest}

    def score(self, submission: Submission) -> Scores:
        pictures = self.encoder.embed_referents([game.target for game in submission.games])
        texts = self.encoder.embed_texts([FIT_PROMPT + text for text in submission.texts])
        cosines = (pictures * texts).sum(axis=1).tolist()
        pairs = zip(submission.texts, cosines, strict=True)
        fits = [FIT_WEIGHT * max(cosine, 0) if words(text) else 0.0 for text, cosine in pairs]
        return Scores({"fit": fmean(fits)}, {"fit": fits}, {"fit_encoder": self.model})
