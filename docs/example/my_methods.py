"""A rule and a metric that live outside the package."""

from dataclasses import dataclass

from torch import Tensor

from pragdiv.decoding.rules import Rule
from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.text import words


@dataclass
class StrongestRival(Rule):
    """Suppresses each word by the one distractor that it fits best."""

    rivalry: float

    def score(self, log_probs: Tensor, evidence: Tensor) -> Tensor:
        target, distractors = log_probs[:, 0], log_probs[:, 1:]
        return target - self.rivalry * distractors.amax(dim=1) if distractors.shape[1] else target


@dataclass
class ColourWords(Metric):
    """The percentage of texts that name a colour."""

    colours: list[str]

    def score(self, submission: Submission) -> Scores:
        named = [any(word in self.colours for word in words(text)) for text in submission.texts]
        return Scores({"colour_words": 100 * sum(named) / len(named)}, per_item={"names_colour": named})
