"""Whether a text names an absent object, and how well an encoder finds it to fit."""

import logging
from collections.abc import Sequence
from statistics import fmean

from pragdiv.listeners.base import TrialVerdict
from pragdiv.listeners.dual_encoder import DualEncoder
from pragdiv.metrics.base import Metric, Scores, Submission, Value
from pragdiv.metrics.diversity import percent
from pragdiv.progress import examples, say_once
from pragdiv.runtime import Runtime
from pragdiv.text import in_other_script, readable, words

log = logging.getLogger(__name__)

UNDEFINED = ("true_accuracy", "chair_s", "chair_i", "mentions")
FIT_PROMPT, FIT_WEIGHT = "A photo depicts ", 2.5


def true_outcomes(submission: Submission, true: Sequence[bool | None]) -> list[bool | None]:
    """Return for each game whether the first listener is right and the text is true, where both are known."""
    verdicts = next(iter(submission.verdicts.values()), None) or [None] * len(true)
    return [  # several people's trials make no single verdict
        None
        if not verdict or is_true is None or isinstance(verdict, TrialVerdict)
        else verdict.correct and is_true
        for verdict, is_true in zip(verdicts, true, strict=True)
    ]


class Truthfulness(Metric):
    needs_truth = True

    def score(self, submission: Submission) -> Scores:
        games, truth = submission.games, submission.truth
        if games[0].task == "text":  # slot_error gives their true_accuracy
            return Scores({})
        if submission.human or truth is None:  # people's texts define the truth
            return Scores(dict.fromkeys(UNDEFINED))
        if in_other_script(submission.texts):
            say_once(log, "Truthfulness is null, since it knows only English words.")
            return Scores(dict.fromkeys(UNDEFINED))
        found = [truth.mentions(game, text) for game, text in zip(games, submission.texts, strict=True)]
        if unknown := [game.id for game, said in zip(games, found, strict=True) if said is None]:
            lacking = f"{len(unknown):,} targets ({examples(unknown)}) have no annotations in this data set"
            say_once(log, f"Truthfulness is null, since {lacking}.", logging.WARNING)
            return Scores(dict.fromkeys(UNDEFINED))
        mentions = [said or [] for said in found]
        invented = [[mention.words for mention in said if not mention.true] for said in mentions]
        right = true_outcomes(submission, [not absent for absent in invented])
        return Scores(
            values={
                "true_accuracy": percent(outcome for outcome in right if outcome is not None),
                "chair_s": percent(map(bool, invented)),
                "chair_i": percent(not mention.true for said in mentions for mention in said),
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

    def __init__(self, model: str, runtime: Runtime) -> None:
        self.model, self.encoder = str(model), DualEncoder("fit", model, runtime)

    def resources(self) -> dict[str, Value]:
        return {"encoder_sha256": self.encoder.digest}

    def score(self, submission: Submission) -> Scores:
        pictures = self.encoder.embed_referents([game.target for game in submission.games])
        texts = self.encoder.embed_texts([FIT_PROMPT + readable(text) for text in submission.texts])
        cosines = (pictures * texts).sum(axis=1).tolist()
        pairs = zip(submission.texts, cosines, strict=True)
        fits = [FIT_WEIGHT * max(cosine, 0) if words(text) else 0.0 for text, cosine in pairs]
        return Scores({"fit": fmean(fits)}, {"fit": fits}, {"fit_encoder": self.model})
