"""Plain functions as rules, decoders, metrics, listeners, speakers and rewards."""

import inspect
import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pragdiv.decoding.decoder import Describer
from pragdiv.decoding.rules import Rule, Step
from pragdiv.errors import UserError, python_value
from pragdiv.games import Game, Utterance
from pragdiv.listeners.base import ScoringListener
from pragdiv.listeners.held import LISTENER_SIGNATURES
from pragdiv.listeners.taking_part import watching
from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.rewards.base import Reward
from pragdiv.speakers.base import Speaker

log = logging.getLogger(__name__)

# The parameters that a function may have in each role. With other names, it has the first of its length.
SIGNATURES = {
    "decoder": ("log_probs", "log_probs evidence", "log_probs step", "log_probs evidence step", "game",
                "speaker games"),
    "metric": ("text", "game text", "text references", "texts", "games texts"),
    "listener": LISTENER_SIGNATURES,
    "speaker": ("referent", "game"),
    "reward": ("text", "game text", "text references", "games texts"),
}  # fmt: skip
UNSAID = math.log(1e-30)  # for a text that a speaker does not offer; with −∞, ES and RSA would give NaN


class Function:
    """A user's function, and which of a role's inputs each of its parameters gets.

    A parameter with a default or a name among `settings` is a setting, unless it is named after an input.
    """

    def __init__(
        self, function: Callable[..., Any], name: str, role: str, settings: Collection[str] = ()
    ) -> None:
        self.function, self.name, self.role = function, name, role
        forms = [form.split() for form in SIGNATURES[role]]
        known = {name for form in forms for name in form}
        try:
            self.signature = inspect.signature(function)
        except ValueError:  # as for some functions that are written in C
            self.signature = inspect.Signature()
        filled = [
            name
            for name, parameter in self.signature.parameters.items()
            if name in known or (_is_required(parameter) and name not in settings)
        ]
        named = known.intersection(filled)
        fitting = [form for form in forms if len(form) == len(filled) and named <= set(form)]
        # `text, refs` is `text, references`, and not `game, text` in another order.
        in_order = [form for form in fitting if all(form.index(n) == filled.index(n) for n in named)]
        form = next(iter(in_order or fitting), None)
        if form is None:
            choices = ", ".join(f"{name}({', '.join(form)})" for form in forms)
            raise UserError(
                f"The {role} {name}({', '.join(filled)}) has the wrong parameters. Write one of: {choices}."
            )
        rest = (name for name in form if name not in named)
        self.inputs = {name: name if name in named else next(rest) for name in filled}

    def takes(self, name: str) -> bool:
        return name in self.inputs.values()

    def __call__(self, settings: Mapping[str, Any] | None = None, **inputs: Any) -> Any:
        bound = self.signature.bind_partial()
        bound.arguments.update({name: inputs[given] for name, given in self.inputs.items()}, **settings or {})
        try:
            with watching(self.function):
                return self.function(*bound.args, **bound.kwargs)
        except Exception as error:
            given = ", ".join(f"{name}=<the {given}>" for name, given in self.inputs.items())
            error.add_note(f"pragdiv called the {self.role} as {self.name}({given}).")
            raise

    def refusal(self, result: object, wanted: str) -> UserError:
        return UserError(f"The {self.role} {self.name} returned {result!r:.80}. It must return {wanted}.")


@dataclass
class FunctionRule(Rule):
    function: Function
    settings: Mapping[str, Any]

    def score(self, log_probs: Tensor, evidence: Tensor, step: Step | None = None) -> Tensor:
        return self.function(self.settings, log_probs=log_probs, evidence=evidence, step=step)


@dataclass
class FunctionDecoder(Describer):
    function: Function
    settings: Mapping[str, Any]
    outputs: int = 1

    def with_outputs(self, count: int) -> Self:
        return replace(self, outputs=count)

    def decode(self, speaker: Any, games: Sequence[Game]) -> list[Utterance]:
        if self.function.takes("games"):
            texts = self.function(self.settings, speaker=speaker, games=games)
        else:
            texts = [self.function(self.settings, game=game) for game in games]
        is_list = isinstance(texts, list | tuple) and len(texts) == len(games)
        said = list(map(Utterance.of, games, texts)) if is_list else []
        if not is_list or not all(isinstance(e.text, str) and len(e.texts) <= self.outputs for e in said):
            several = f"a list of up to {self.outputs} texts for each game"
            one = "one text for each game, or a list of N with outputs=N"
            raise self.function.refusal(texts, several if self.outputs > 1 else one)
        return said


@dataclass
class FunctionMetric(Metric):
    """The score is the mean of the items' numbers, or the percentage of them that are true."""

    function: Function

    def score(self, submission: Submission) -> Scores:
        function, games, texts = self.function, submission.games, submission.texts
        if function.takes("texts"):
            results = python_value(function(games=games, texts=texts))
            if not isinstance(results, list | tuple):
                return Scores(self._numbers(results))
            if len(results) != len(games):
                raise function.refusal(results, f"one number, or one for each of the {len(games)} texts")
        else:
            pairs = zip(games, texts, strict=True)
            results = [function(game=game, text=text, references=game.references) for game, text in pairs]
        rows = list(map(self._numbers, results))
        names = dict.fromkeys(name for row in rows for name in row)
        columns: dict[str, Sequence[Any]] = {name: [row.get(name) for row in rows] for name in names}
        for name, column in columns.items():
            self._check_column(name, column)
        means = {name: _mean(column) for name, column in columns.items()}
        return Scores(means, columns, averages={name: name for name in names})

    def _check_column(self, name: str, column: Sequence[Any]) -> None:
        known = [value for value in column if value is not None]
        if len(kinds := {isinstance(value, bool): value for value in known}) > 1:
            raise UserError(
                f"The metric {name} returned both {kinds[True]} and {kinds[False]}. True and False give a "
                "percentage and numbers a mean, so return bool(…) or float(…) for every text."
            )
        if lacking := len(column) - len(known):
            log.warning(
                f"{name} is None or NaN for {lacking:,} of {len(column):,} texts, which its mean omits."
            )

    def _numbers(self, result: Any) -> dict[str, Any]:
        named = result if isinstance(result, Mapping) else {self.function.name: result}
        numbers = {str(name): python_value(value) for name, value in named.items()}
        if not all(n is None or (isinstance(n, int | float) and not math.isinf(n)) for n in numbers.values()):
            raise self.function.refusal(result, "a finite number, True or False, None, or a dict of these")
        return {name: None if number != number else number for name, number in numbers.items()}


@dataclass
class FunctionListener(ScoringListener):
    function: Function

    def logits(
        self, games: Sequence[Game], texts: Sequence[Sequence[str]], keep: bool = False
    ) -> list[np.ndarray]:
        pairs = zip(games, texts, strict=True)
        return [np.array([self._scores(game, text) for text in said], dtype=float) for game, said in pairs]

    def _scores(self, game: Game, text: str) -> Sequence[float]:
        if self.function.takes("game"):
            scores = python_value(self.function(game=game, text=text))
        else:
            scores = [self.function(referent=referent, text=text) for referent in game.referents]
        numbers = list(map(python_value, scores)) if isinstance(scores, list | tuple) else []
        are_finite = all(isinstance(number, int | float) and math.isfinite(number) for number in numbers)
        if len(numbers) != len(game.referents) or not are_finite:
            raise self.function.refusal(scores, "a finite number for each referent")
        return numbers


@dataclass
class FunctionReward(Reward):
    function: Function

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.function.function

    def __call__(self, games: Sequence[Game], texts: Sequence[Sequence[str]]) -> np.ndarray:
        if self.function.takes("texts"):
            return self.function(games=games, texts=texts)
        return np.array(
            [[self._paid(game, t) for t in said] for game, said in zip(games, texts, strict=True)]
        )

    def _paid(self, game: Game, text: str) -> float:
        paid = python_value(self.function(game=game, text=text, references=game.references))
        if not isinstance(paid, int | float):
            raise self.function.refusal(paid, "a number")
        return paid


@dataclass
class _TextThenEnd:
    scores: Tensor

    def logits(self) -> Tensor:
        return self.scores.clone()

    def extend(self, parents: Tensor, tokens: Tensor) -> "_TextThenEnd":
        scores = self.scores.new_full((len(parents), self.scores.shape[1]), UNSAID)
        scores[:, 0] = 0
        return _TextThenEnd(scores)


class FunctionSpeaker(Speaker):
    """Chooses among the texts that a function offers. Each text is one token, so every decoder works."""

    def __init__(self, function: Function) -> None:
        self.function, self._numbers = function, {"<end>": 0}
        self.tokens: list[str] = ["<end>"]
        self._offers: dict[Game, dict[str, float]] = {}

    @property
    def sees_context(self) -> bool:
        return self.function.takes("game")

    def prepare_games(self, games: Sequence[Game]) -> None:
        with watching(self):  # a listener that shaped a kept offer has a part in later cells too
            offers = {game: self._offer(game) for game in dict.fromkeys(games) if game not in self._offers}
        self._offers |= offers
        for text in sorted({text for offer in offers.values() for text in offer}):
            self.encode(text)

    def encode(self, text: str) -> list[int]:
        if text not in self._numbers:
            self._numbers[text] = len(self.tokens)
            self.tokens.append(text)
        return [self._numbers[text]]

    def begin_games(self, games: Sequence[Game]) -> _TextThenEnd:
        self.prepare_games(games)
        scores = torch.full((len(games), len(self.tokens)), UNSAID)
        for row, game in zip(scores, games, strict=True):
            for text, weight in self._offers[game].items():
                row[self._numbers[text]] = math.log(weight)
        return _TextThenEnd(scores)

    def _offer(self, game: Game) -> dict[str, float]:
        result = self.function(game=game, referent=game.target)
        texts = [result] if isinstance(result, str) else result
        offer = dict.fromkeys(texts, 1) if isinstance(texts, list | tuple) else texts
        weights = {text: python_value(w) for text, w in offer.items()} if isinstance(offer, Mapping) else {}
        fits = all(
            isinstance(t, str) and isinstance(w, int | float) and 0 <= w < math.inf
            for t, w in weights.items()
        )
        if not fits or not (total := sum(weights.values())):
            raise self.function.refusal(result, "a text, a list of texts, or a dict of texts' probabilities")
        return {text: weight / total for text, weight in weights.items() if weight}


def _is_required(parameter: inspect.Parameter) -> bool:
    is_positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    return is_positional and parameter.default is parameter.empty


def _mean(column: Sequence[Any]) -> float | None:
    known = [value for value in column if value is not None]
    return fmean(known) * (100 if all(isinstance(value, bool) for value in known) else 1) if known else None
