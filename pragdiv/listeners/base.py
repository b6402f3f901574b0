"""What metrics and decoders know of a listener."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import numpy as np

from pragdiv.errors import UserError, python_value
from pragdiv.games import Box, Game, Id, Referent, Task
from pragdiv.listeners.taking_part import watched
from pragdiv.text import words
from pragdiv.vision.images import UNKNOWN_TRAINING

IOU_THRESHOLD = 0.5
ANSWERING = ("judge", "logits", "embed_referents", "embed_texts")  # the methods by which a listener is asked


@dataclass(frozen=True)
class Verdict:
    """What a listener made of one text."""

    correct: bool
    choice: Id | None = None  # None for a tie, an empty text or a box listener
    box: Box | None = None
    log_probs: tuple[float, ...] | None = field(default=None, compare=False)  # of the game's referents


@dataclass(frozen=True)
class TrialVerdict(Verdict):
    """Participants' answers to one game. Each counts by itself, so `correct` says nothing."""

    correct: bool = False
    trials: tuple[tuple[str | None, bool], ...] = ()  # a pseudonym or, if nobody was asked, None; and success
    blank: int = 0
    simulated: bool = False


def _check_verdict(name: str, verdict: Any, game: Game, text: str) -> None:
    if not isinstance(verdict, Verdict):
        raise UserError(f"{name} gave {verdict!r:.60} for item {game.id}. It must give a Verdict.")


def _check_logits(name: str, logits: Any, game: Game, texts: Sequence[str]) -> None:
    found, wanted = list(np.shape(logits)), [len(texts), len(game.referents)]
    if texts and found != wanted:
        raise UserError(
            f"{name} gave an array of {found} for item {game.id}. It must be [texts, referents], "
            f"here {wanted}."
        )
    if not (np.array(python_value(logits)) < math.inf).all():
        raise UserError(f"{name} gave NaN or infinity for item {game.id}. It must give finite numbers.")


def _checked(method: Callable[..., Any], check: Callable[..., None]) -> Callable[..., Any]:
    """Check what a user's method gives for each game. A transposed array would seem always right."""

    @wraps(method)
    def checked(self: Any, games: Sequence[Game], texts: Sequence[Any], *more: Any, **options: Any) -> Any:
        name, result = (
            f"{type(self).__name__}.{method.__name__}",
            method(self, games, texts, *more, **options),
        )
        if not isinstance(result, Iterable) or len(answers := list(result)) != len(games):
            raise UserError(f"{name} must return a list with one entry for each of the {len(games)} games.")
        for each in zip(answers, games, texts, strict=True):
            check(name, *each)
        return answers

    return checked


class Listener(ABC):
    """Finds the referent of a text. Its constructor should check its settings, and load no large model.

    Example:
        class Shortest(Listener):
            def judge(self, games, texts):
                choices = [min(game.referents, key=lambda referent: len(referent.text)) for game in games]
                return [Verdict(choice is game.target, choice.id) for game, choice in zip(games, choices)]
    """

    # The session gives these two to a listener that lacks them.
    name: str  # as results record it
    digest: str  # changes whenever the weights or answers do
    training_images: frozenset[str] = UNKNOWN_TRAINING  # or the `image_identities` that it was trained on
    part_digests: tuple[str, ...] = ()  # of the speakers and listeners that it is made of
    needs_pixels: bool = True
    task: Task | None = None  # None if it can judge both
    is_costly: bool = False  # in money or time, so that it is asked about no texts but those being scored
    model_name: str | None = None  # of the pretrained or served model that it asks, if its config names none
    takes_memory: bool = True  # in dialogues; False if it reads the history itself, or chooses no referent

    def __init_subclass__(cls, **options: Any) -> None:
        """Watch the answering methods, so that whichever code asks a listener, it is known to take part."""
        super().__init_subclass__(**options)
        for name in ANSWERING:
            method = inspect.getattr_static(cls, name, None)
            is_inherited = name not in vars(cls) and hasattr(method, "is_watched")
            if inspect.isfunction(method) and not is_inherited:
                is_ours = str(method.__module__).startswith("pragdiv.")
                if not is_ours and name == "judge":
                    method = _checked(method, _check_verdict)
                elif not is_ours and name == "logits" and issubclass(cls, ScoringListener):
                    method = _checked(method, _check_logits)
                setattr(cls, name, watched(method))

    @abstractmethod
    def judge(self, games: Sequence[Game], texts: Sequence[str]) -> list[Verdict]:
        """Return a verdict on each game's text. A game's first referent is its target."""

    def check_games(self, games: Sequence[Game]) -> None:  # noqa: B027
        """Raise UserError now, before any decoding, if these games cannot be judged."""

    def diagnostics(self, games: Sequence[Game], texts: Sequence[str]) -> dict[str, list[float | None]]:
        """Return each game's values of how the listener behaved, whose means become scores."""
        return {}


class ScoringListener(Listener):
    """Scores each referent, and is right when the target scores strictly highest. It can guide a decoder.

    Example:
        class Overlap(ScoringListener):
            def logits(self, games, texts, keep=False):
                return [
                    np.array([[len({*words(t)} & {*words(r.text)}) for r in game.referents] for t in said])
                    for game, said in zip(games, texts)
                ]
    """

    @abstractmethod
    def logits(
        self, games: Sequence[Game], texts: Sequence[Sequence[str]], keep: bool = False
    ) -> list[np.ndarray]:
        """Return an array of [texts, referents] for each game, given several texts for each."""

    def judge(self, games: Sequence[Game], texts: Sequence[str]) -> list[Verdict]:
        scored = zip(games, texts, self.logits(games, [[text] for text in texts]), strict=True)
        return [ranking_verdict(game, text, logits[0]) for game, text, logits in scored]


class RankingListener(ScoringListener):
    """Scores each referent by the dot product of its embedding and the text's.

    Example:
        class Brightness(RankingListener):
            def embed_referents(self, referents):
                return np.array([[np.mean(referent_image(referent))] for referent in referents])

            def embed_texts(self, texts, keep=True):
                return np.array([[-1.0 if "dark" in text else 1.0] for text in texts])
    """

    logit_scale: float = 1.0  # turns similarities into logits, for its probabilities

    @abstractmethod
    def embed_referents(self, referents: Sequence[Referent]) -> np.ndarray:
        """Return an array of [referents, width]."""

    @abstractmethod
    def embed_texts(self, texts: Sequence[str], keep: bool = True) -> np.ndarray:
        """Return an array of [texts, width]. With `keep=False`, store nothing on disk."""

    def logits(
        self, games: Sequence[Game], texts: Sequence[Sequence[str]], keep: bool = False
    ) -> list[np.ndarray]:
        referents = list(dict.fromkeys(referent for game in games for referent in game.referents))
        seen = dict(zip(referents, self.embed_referents(referents), strict=True))
        distinct = list(dict.fromkeys(text for said in texts for text in said))
        encoded = dict(zip(distinct, self.embed_texts(distinct, keep=keep), strict=True))
        # einsum sums every pair in one order, so equal images tie exactly.
        return [
            self.logit_scale
            * np.einsum("td,rd->tr", [encoded[text] for text in said], [seen[r] for r in game.referents])
            for game, said in zip(games, texts, strict=True)
        ]

    def judge(self, games: Sequence[Game], texts: Sequence[str]) -> list[Verdict]:
        referents = list(dict.fromkeys(referent for game in games for referent in game.referents))
        seen = dict(zip(referents, self.embed_referents(referents), strict=True))
        verdicts = []
        for game, text, encoded in zip(games, texts, self.embed_texts(texts), strict=True):
            # Summed row by row, so that equal images tie exactly.
            scores = (np.array([seen[referent] for referent in game.referents]) * encoded).sum(axis=1)
            verdicts.append(ranking_verdict(game, text, scores, self.logit_scale))
        return verdicts


def ranking_verdict(game: Game, text: str, scores: np.ndarray, scale: float = 1.0) -> Verdict:
    values = scores.tolist()  # for so few numbers, NumPy's calls would take most of the time
    if not all(map(math.isfinite, values)):
        raise FloatingPointError(f"The listener gave scores that are not finite for item {game.id}")
    best = values.index(highest := max(values))
    logits = [scale * (value - highest) for value in values]
    normaliser = math.log(math.fsum(map(math.exp, logits)))
    log_probs = tuple(logit - normaliser for logit in logits)
    if values.count(highest) > 1 or not words(text):
        return Verdict(correct=False, log_probs=log_probs)
    return Verdict(correct=best == 0, choice=game.referents[best].id, log_probs=log_probs)


def is_near_chance(accuracy: float, chance: float, trials: int) -> bool:
    """Return whether the accuracy is within 5 points or two standard errors of chance, all in percent."""
    return accuracy < chance + max(5, 2 * math.sqrt(chance * (100 - chance) / trials))


def box_verdict(game: Game, text: str, box: Box | None) -> Verdict:
    assert game.target.box is not None, "Box listeners judge REG games only"
    if box is None or not words(text):
        return Verdict(correct=False)
    return Verdict(correct=iou(box, game.target.box) > IOU_THRESHOLD, box=box)


def iou(first: Box, second: Box) -> float:
    width = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    height = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    shared = max(width, 0) * max(height, 0)
    return shared / (first[2] * first[3] + second[2] * second[3] - shared) if shared else 0.0
