"""Memory for any listener: an option gains as far as the text resembles what was said of it before."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from more_itertools import map_reduce
from scipy.special import softmax

from pragdiv.config.building import is_built_in
from pragdiv.data.neighbours import STOP_WORDS
from pragdiv.errors import check_number
from pragdiv.games import Game, Id, Turn, distinct_turns
from pragdiv.listeners.base import Listener, ScoringListener, Verdict, ranking_verdict
from pragdiv.storage.files import fingerprint
from pragdiv.text import words

STEM = 4  # letters, by which "skater" resembles "skating"
SPREAD_TURNS = 8  # a dialogue's first turns show how far apart the base listener's logits lie
# Word counts start from this many imagined texts, of which these shares hold a stop word and any other word.
PRIOR_TEXTS, COMMON, RARE = 100, 0.2, 0.002
# A pair's consistency starts from this many imagined mentions, each with the usual cosine.
PRIOR_MENTIONS, USUAL_COSINE = 6, 1 / 3
CORRECTING_TURNS = 100  # only the latest count, since the regression's time is cubic in their number
RIDGE, SHARPNESS = 0.3, 2  # of that regression, and of the standardised logits. Chosen on Boyce's games


@dataclass(frozen=True)
class MemorySettings:
    """How strong a memory is. `memory_fit.fit_memory` fits these to dialogues."""

    weight: float = 5.0  # what a text gains by being repeated exactly, in spreads of the base's logits
    after_miss: float = 0.5  # the strength of a turn in which the partner chose wrongly; other turns have 1
    early: float = 1.0  # the share of the weight that applies while some option has not been described
    correction: float = 0.0  # the weight of the base's earlier mistakes, as a share of `weight`
    texts: int = 0  # how many texts `word_counts` comes from
    word_counts: Mapping[str, int] = field(default_factory=dict, repr=False, hash=False)
    source: str = field(default="defaults", compare=False)  # where the settings came from

    def __post_init__(self) -> None:
        check_number("memory_weight", self.weight, 0, 1000)
        check_number("after_miss", self.after_miss, 0, 1)

    def rarity(self, word: str) -> float:
        """Return the word's inverse document frequency."""
        expected = PRIOR_TEXTS * (COMMON if word in STOP_WORDS else RARE)
        return math.log((self.texts + PRIOR_TEXTS) / (self.word_counts.get(word, 0) + expected))


class Hearing(NamedTuple):
    """How a listener without memory understands an earlier turn."""

    deviation: float  # of its logits
    errors: dict[Id, float]  # 1 for the target and 0 for a distractor, less the listener's probability of it


class Remembering(ScoringListener):
    """Any listener, with a memory of the turns that it heard (`game.shared_history`).

    An option's logit is the base's, plus weight × spread × evidence. The spread makes the choice independent
    of the scale of the base's logits. An option without earlier turns has an evidence of 0, and no other then
    has less. So an option never gains from not having been described, which would be elimination.

    Example:
        listener = Remembering(SomeListener())
        again = Game(dog, (cat,), history=(Turn(dog, (cat,), "Rex on the lawn", dog.id),))
        listener.judge([again], ["Rex"])
    """

    takes_memory = False

    def __init__(self, base: Listener, settings: MemorySettings | None = None) -> None:
        self.base, self.settings = base, settings or MemorySettings()
        self.name, self.task = getattr(base, "name", type(base).__name__), base.task
        self.needs_pixels, self.training_images = base.needs_pixels, base.training_images
        self.is_vouched = getattr(base, "is_vouched", True)
        self.is_costly = is_costly(base)
        digest = getattr(base, "digest", "")
        self.digest = fingerprint(digest, repr(self.settings), sorted(self.settings.word_counts.items()))
        self.part_digests = (digest, *base.part_digests)
        self._vectors = lru_cache(2**16)(self._vector)
        self._cosines = lru_cache(2**16)(self._cosine)
        self._hearings: dict[Turn, Hearing] = {}

    def logits(
        self, games: Sequence[Game], texts: Sequence[Sequence[str]], keep: bool = False
    ) -> list[np.ndarray]:
        literal = logits_of(self.base, games, texts, keep)
        return list(map(np.add, literal, self._gains(games, texts, literal)))

    def judge(self, games: Sequence[Game], texts: Sequence[str]) -> list[Verdict]:
        verdicts = list(self.base.judge(games, texts))
        literal = [_as_logits(game, verdict)[None] for game, verdict in zip(games, verdicts, strict=True)]
        for at, gain in enumerate(self._gains(games, [[text] for text in texts], literal)):
            if verdicts[at].box is None and gain.any():
                verdicts[at] = ranking_verdict(games[at], texts[at], (literal[at] + gain)[0])
        return verdicts

    def diagnostics(self, games: Sequence[Game], texts: Sequence[str]) -> dict[str, list[float | None]]:
        return self.base.diagnostics(games, texts)

    def _gains(
        self, games: Sequence[Game], texts: Sequence[Sequence[str]], literal: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        if self.settings.correction:
            self.hear_histories(games)
        asked = zip(games, texts, self.spreads(games, literal), strict=True)
        return [
            self.settings.weight * spread * self.evidence(game, said) if game.history else np.zeros(1)
            for game, said, spread in asked
        ]

    def evidence(self, game: Game, texts: Sequence[str]) -> np.ndarray:
        """Return [texts, referents]: how far the history speaks for each option.

        An option without earlier turns cannot match even by chance. While there is one, the others must
        therefore match a whole earlier text, and not just share a word with it.
        """
        if not is_all_described(game):
            return self.settings.early * self.consistency(game) * self.recall(game, texts)
        evidence = self.consistency(game) * self.coverage(game, texts)
        if self.settings.correction:
            evidence += self.settings.correction * self.correction(game, texts)
        return evidence

    def correction(self, game: Game, texts: Sequence[str]) -> np.ndarray:
        """Return the errors that the base is expected to make on these texts, as [texts, referents].

        They are a ridge regression of its errors in the earlier turns on those turns' words. So a name that
        misled the base before is pulled towards what the pair meant by it, and away from what the base chose.
        """
        turns = [turn for turn in game.shared_history[-CORRECTING_TURNS:] if turn.distractors]
        options = {referent.id: at for at, referent in enumerate(game.referents)}
        errors = _matrix([heard.errors for heard in self._hear(turns)], options)
        vectors = [self._vectors(turn.text) for turn in turns]
        terms = _numbered_terms(vectors)
        said, earlier = _matrix(list(map(self._vectors, texts)), terms), _matrix(vectors, terms)
        return said @ earlier.T @ np.linalg.solve(earlier @ earlier.T + RIDGE * np.eye(len(turns)), errors)

    def hear_histories(self, games: Sequence[Game]) -> None:
        """Ask the base about all the games' earlier turns at once, which is quicker than game by game."""
        self._hear([turn for turn in distinct_turns(games) if turn.distractors])

    def _hear(self, turns: Sequence[Turn]) -> list[Hearing]:
        """Return how the base, without memory, understands each turn. It is asked about a turn only once."""
        found = list(map(self._hearings.get, turns))
        if new := list(dict.fromkeys(turn for turn, heard in zip(turns, found, strict=True) if not heard)):
            replayed = [Game(turn.target, turn.distractors) for turn in new]
            logits = logits_of(self.base, replayed, [[turn.text] for turn in new], keep=True)
            self._hearings.update(zip(new, map(_hearing, replayed, logits), strict=True))
        return [heard or self._hearings[turn] for turn, heard in zip(turns, found, strict=True)]

    def consistency(self, game: Game) -> float:
        """Return how alike this pair's successive mentions of a referent have been. A usual pair has 1."""
        mentions = map_reduce(game.shared_history, lambda turn: turn.target.id, lambda turn: turn.text)
        cosines = [self._cosines(*pair) for texts in mentions.values() for pair in pairwise(texts)]
        return (sum(cosines) / USUAL_COSINE + PRIOR_MENTIONS) / (len(cosines) + PRIOR_MENTIONS)

    def coverage(self, game: Game, texts: Sequence[str]) -> np.ndarray:
        """Return the share of each text's words that were said of each option, as [texts, referents].

        A word counts by the square root of the share of that option's turns that have it.
        """
        said, specific, earlier, about = self._compared(game, texts)
        turns = np.count_nonzero(about, axis=0).clip(min=1)
        return (said**2 * specific) @ np.sqrt((earlier > 0).T @ about / turns)

    def recall(self, game: Game, texts: Sequence[str]) -> np.ndarray:
        """Return the chance that each text is recognised from each option's turns, as [texts, referents].

        Each turn is one chance, with a probability of the squared cosine of the two texts.
        """
        said, specific, earlier, about = self._compared(game, texts)
        cosines = (said * specific) @ earlier.T
        return 1 - (1 - cosines[:, :, None] ** 2 * about).prod(axis=1)

    def _compared(self, game: Game, texts: Sequence[str]) -> tuple[np.ndarray, ...]:
        """Return the texts' vectors, each term's weight, the turns' vectors, and what the turns were about.

        A term weighs less if it was said of several referents. The last is [turns, referents], and holds each
        turn's strength in its target's column.
        """
        turns, columns = game.shared_history, {referent.id: at for at, referent in enumerate(game.referents)}
        earlier, said = [self._vectors(turn.text) for turn in turns], list(map(self._vectors, texts))
        terms = _numbered_terms(said)
        meant: dict[str, set[Id]] = {term: set() for term in terms}
        about = np.zeros((len(turns), len(game.referents)))
        for row, (turn, vector) in enumerate(zip(turns, earlier, strict=True)):
            for term in vector.keys() & terms.keys():
                meant[term].add(turn.target.id)
            if turn.target.id in columns:
                was_missed = turn.choice not in (None, turn.target.id)
                about[row, columns[turn.target.id]] = self.settings.after_miss if was_missed else 1
        specific = np.array([max(len(referents), 1) ** -0.5 for referents in meant.values()])
        return _matrix(said, terms), specific, _matrix(earlier, terms), about

    def spreads(self, games: Sequence[Game], literal: Sequence[np.ndarray]) -> list[np.ndarray | float]:
        """Return the unit of each game's memory: the deviation of the base's logits in the first turns.

        A costly listener is asked about no further texts, so its `literal` logits for the present ones serve.
        """
        if self.is_costly:
            return [np.where((spread := _deviations(logits)) > 0, spread, 1.0) for logits in literal]
        first = [[turn for turn in game.shared_history[:SPREAD_TURNS] if turn.distractors] for game in games]
        heard = iter(self._hear([turn for turns in first for turn in turns]))
        return [fmean([next(heard).deviation for _ in turns] or [0]) or 1.0 for turns in first]

    def _cosine(self, text: str, other: str) -> float:
        vector = self._vectors(other)
        return sum(weight * vector.get(term, 0) for term, weight in self._vectors(text).items())

    def _vector(self, text: str) -> dict[str, float]:
        """Return the text's words and their stems, weighted by rarity, with a length of 1."""
        weights: dict[str, float] = {}
        for word in words(text, by_character=True):
            for term in (word, f"{word[:STEM]}-"):
                weights[term] = max(weights.get(term, 0), self.settings.rarity(word))
        length = math.hypot(*weights.values())
        return {term: weight / length for term, weight in weights.items()}


def is_all_described(game: Game) -> bool:
    """Return whether each option has been the target of a turn that the listener heard."""
    described = {turn.target.id for turn in game.shared_history}
    return all(referent.id in described for referent in game.referents)


def word_counts(texts: Sequence[str]) -> Counter[str]:
    """Return the number of texts that hold each word."""
    return Counter(word for text in texts for word in set(words(text, by_character=True)))


def is_costly(listener: Listener) -> bool:
    """Return whether each question may cost money or seconds, as with a user's listener that only judges."""
    is_cheap = isinstance(listener, ScoringListener) or is_built_in(type(listener))
    return listener.is_costly or not is_cheap


def logits_of(
    listener: Listener, games: Sequence[Game], texts: Sequence[Sequence[str]], keep: bool = False
) -> list[np.ndarray]:
    """Return [texts, referents] for each game, from the listener's verdicts if it gives no logits."""
    if isinstance(listener, ScoringListener):
        return listener.logits(games, texts, keep=keep)
    repeated = [game for game, said in zip(games, texts, strict=True) for _ in said]
    verdicts = iter(listener.judge(repeated, [text for said in texts for text in said]))
    asked = zip(games, texts, strict=True)
    return [np.array([_as_logits(game, next(verdicts)) for _ in said]) for game, said in asked]


def _as_logits(game: Game, verdict: Verdict) -> np.ndarray:
    """A verdict without probabilities gives its choice a logit of 1, and the other options 0."""
    choice = game.target.id if verdict.correct else verdict.choice
    return np.array(verdict.log_probs or [float(referent.id == choice) for referent in game.referents])


def _hearing(game: Game, logits: np.ndarray) -> Hearing:
    deviation = _deviations(logits).item()
    errors = -softmax(SHARPNESS * logits[0] / (deviation or 1))
    errors[0] += 1
    return Hearing(deviation, {r.id: error for r, error in zip(game.referents, errors.tolist(), strict=True)})


def _deviations(logits: np.ndarray) -> np.ndarray:
    # The shift makes equal logits give exactly 0.
    return (logits - logits.max(axis=1, keepdims=True)).std(axis=1, keepdims=True)


def _numbered_terms(vectors: Iterable[Mapping[str, float]]) -> dict[str, int]:
    return {term: at for at, term in enumerate(dict.fromkeys(term for row in vectors for term in row))}


def _matrix(vectors: Sequence[Mapping[Any, float]], terms: Mapping[Any, int]) -> np.ndarray:
    matrix = np.zeros((len(vectors), len(terms)))
    for row, vector in enumerate(vectors):
        for term in vector.keys() & terms.keys():
            matrix[row, terms[term]] = vector[term]
    return matrix
