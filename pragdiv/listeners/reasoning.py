"""Listeners that ask of which referent a speaker would have said the text (Monroe et al. 2017)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from more_itertools import chunked, flatten
from scipy.special import log_softmax, logsumexp

from pragdiv.errors import UserError, check_number
from pragdiv.games import Game
from pragdiv.listeners.base import Listener, ScoringListener, Verdict, ranking_verdict
from pragdiv.progress import in_batches
from pragdiv.runtime import Runtime
from pragdiv.speakers.base import BaseSpeaker
from pragdiv.speakers.pretrained.subwords import SubwordSpeaker
from pragdiv.storage.files import fingerprint
from pragdiv.vision.images import content_keys, game_keys

NOT_LITERAL = "listener.literal= must rank referents. Choose l0, vse, siglip or clip."
NOT_SERVED = "A server cannot score a given text. Use listener=chat, or a local model as listener.speaker."
GAMES_AT_ONCE = 2000  # a part of the cache, so that a killed job loses little


class Bayes(Listener):
    """L1: the speaker's probability of the text and its end, normalised over the referents."""

    def __init__(self, name: str, speaker: BaseSpeaker, runtime: Runtime) -> None:
        if speaker.is_served:
            raise UserError(NOT_SERVED)
        self.name, self.speaker, self._cache = name, speaker, runtime.cache
        if isinstance(speaker, SubwordSpeaker):
            self.is_costly, self.model_name = True, speaker.name
        self.task, self.training_images = speaker.task, speaker.training_images
        self.part_digests, self.digest = (speaker.digest,), fingerprint(speaker.digest, speaker.settings)
        self._key = runtime.cache.key(self.digest, runtime.key)

    def judge(self, games: Sequence[Game], texts: Sequence[str]) -> list[Verdict]:
        def verdicts(pairs: list[tuple[Game, str]]) -> list[Verdict]:
            scores = self.scores([game for game, _ in pairs], [text for _, text in pairs])
            return [ranking_verdict(*pair, logits) for pair, logits in zip(pairs, scores, strict=True)]

        pairs = list(zip(games, texts, strict=True))
        parts = in_batches(pairs, verdicts, GAMES_AT_ONCE, f"Listening with {self.name}")
        return [verdict for part in parts for verdict in part]

    def scores(self, games: Sequence[Game], texts: Sequence[str]) -> list[np.ndarray]:
        """Return the log-probability of each game's referents, up to a constant."""
        if isinstance(self.speaker, SubwordSpeaker):  # one prompt then serves all trials with a referent
            games = [replace(game, history=()) for game in games]
        imagined = [game.about(referent) for game in games for referent in game.referents]
        said = [text for game, text in zip(games, texts, strict=True) for _ in game.referents]
        totals = self._likelihoods(imagined, said, max((len(game.referents) for game in games), default=1))
        contents = content_keys([game.target for game in imagined], self._cache)
        labels = count() if self.speaker.sees_context_of(games) else contents
        scored, found = zip(labels, totals, strict=False), []
        for game in games:
            first: dict[Any, float] = {}  # so that equal pictures tie, unless their contexts count
            found.append(np.array([first.setdefault(*next(scored)) for _ in game.referents]))
        return found

    def _likelihoods(self, games: list[Game], texts: list[str], referents: int) -> Iterator[float]:
        """Score in parts that suit the speaker's speed. Ranks divide them, and a kill loses only one."""
        size, parts = referents * getattr(self.speaker, "games_per_part", GAMES_AT_ONCE), []
        for shown, said in zip(chunked(games, size), chunked(texts, size), strict=True):
            key = [self._key, game_keys(shown, self._cache), said]
            parts.append((key, partial(self.speaker.log_likelihoods, shown, said)))
        return flatten(self._cache.get_parts("likelihoods", parts, "Scoring texts"))


class Pragmatic(Bayes):
    """L0^literal_weight · L1^bayes_weight · L2^rsa_weight, normalised over the referents.

    L2 is S1 normalised over the referents. S1 ∝ L0^α, over the text and what `alternatives` has the speaker
    say of each referent.
    """

    def __init__(
        self,
        name: str,
        speaker: BaseSpeaker,
        runtime: Runtime,
        literal: ScoringListener,
        alternatives: Any,
        literal_weight: float,
        bayes_weight: float,
        rsa_weight: float,
        alpha: float,
    ) -> None:
        super().__init__(name, speaker, runtime)
        if not isinstance(literal, ScoringListener):
            raise UserError(NOT_LITERAL)
        weights = {"literal": literal_weight, "bayes": bayes_weight, "rsa": rsa_weight}
        for key, weight in weights.items():
            check_number(f"listener.{key}_weight", weight, -10, 10)
        check_number("listener.alpha", alpha, 0, 100)
        self.literal, self.alternatives, self.alpha = literal, alternatives, alpha
        self.weights = np.array(list(weights.values()))
        if {self.task, literal.task} >= {"captioning", "reg"}:
            raise UserError(
                f"The speaker and {literal.name} are for different tasks. Train both on this data."
            )
        self.task = self.task or literal.task
        self.part_digests = (*self.part_digests, literal.digest, *literal.part_digests)
        self.training_images |= literal.training_images
        self.digest = fingerprint(self.digest, literal.digest)
        # Our decoders are dataclasses, whose repr holds every setting. A user's gets a guarded cache.
        self._rivals_key = self._cache.key(self._key, literal.digest, repr(alternatives), alpha)
        self.settings_key = self._cache.key(self._rivals_key, self.weights.tolist())  # the digest lacks these

    def scores(self, games: Sequence[Game], texts: Sequence[str]) -> list[np.ndarray]:
        literal = [logits[0] for logits in self.literal.logits(games, [[text] for text in texts], keep=True)]
        bayes = super().scores(games, texts) if self.weights[1] else literal
        rivals = self._rivals(games) if self.weights[2] else literal
        found = []
        for l0, l1, others in zip(literal, bayes, rivals, strict=True):
            l0 = log_softmax(l0)
            l2 = self.alpha * l0 - np.logaddexp(self.alpha * l0, others)
            found.append((self.weights[:, None] * np.stack([l0, l1, l2])).sum(axis=0))
        return found

    def _rivals(self, games: Sequence[Game]) -> list[Any]:
        """Return log Σ L0(referent | alternative)^α for each game's referents, whatever the text is."""

        def compute() -> list[list[float]]:
            sees_context = self.speaker.sees_context_of(games)
            imagined = [
                [game.about(r) if sees_context else Game(r) for r in game.referents] for game in games
            ]
            distinct = list(dict.fromkeys(flatten(imagined)))
            proposed = dict(zip(distinct, self.alternatives.propose(self.speaker, distinct), strict=True))
            texts = [[said.text for game in row for said in proposed[game]] for row in imagined]
            beliefs = (log_softmax(logits, axis=1) for logits in self.literal.logits(games, texts))
            return [logsumexp(self.alpha * belief, axis=0).tolist() for belief in beliefs]

        return self._cache.get("alternatives", [self._rivals_key, game_keys(games, self._cache)], compute)
