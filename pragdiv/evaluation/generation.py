"""Decoding that is done once. Predictions are cached in parts, so a killed job loses one part at most."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pragdiv.decoding.decoder import Describer
from pragdiv.decoding.trace import trace
from pragdiv.games import Game, Referent, Utterance
from pragdiv.progress import progress
from pragdiv.speakers.base import Speaker
from pragdiv.storage.files import fingerprint
from pragdiv.storage.results import TraceStep
from pragdiv.vision.images import pixel_keys
from pragdiv.vision.runtime import Runtime

GAMES_PER_PART = 1000  # a slow speaker sets its own `games_per_part`


@dataclass(frozen=True)
class Generator:
    speaker: Speaker
    runtime: Runtime

    def decode(self, decoder: Describer, identity: Any, games: Sequence[Game]) -> list[Utterance]:
        """`identity` is JSON that holds everything about the decoder that its output depends on."""
        if not decoder.uses_distractors:
            games = [Game(game.target, (), game.references) for game in games]
        size = getattr(self.speaker, "games_per_part", GAMES_PER_PART)
        utterances: list[Utterance] = []
        with progress("Decoding", len(games), disable=len(games) <= size, leave=False) as bar:
            for start in range(0, len(games), size):
                utterances += self._decode_part(decoder, identity, games[start : start + size])
                bar.update(len(utterances) - start)
        return utterances

    def trace(
        self, games: Sequence[Game], utterances: Sequence[Utterance], allow_unknown: bool
    ) -> list[list[TraceStep]]:
        tokens = [utterance.tokens or () for utterance in utterances]
        return self.runtime.cache.get(
            "traces",
            [self._key(games), tokens, allow_unknown],
            lambda: trace(self.speaker, games, tokens, allow_unknown),
        )

    def _decode_part(self, decoder: Describer, identity: Any, games: Sequence[Game]) -> list[Utterance]:
        def compute() -> list[Any]:
            utterances = decoder.decode(self.speaker, games)
            if [utterance.id for utterance in utterances] != [game.id for game in games]:
                raise ValueError(f"{type(decoder).__name__} must give one utterance per game, in their order")
            return [(utterance.text, utterance.tokens) for utterance in utterances]

        stored = self.runtime.cache.get("predictions", [self._key(games), identity], compute)
        return [
            Utterance(game.id, text, None if tokens is None else tuple(tokens))
            for game, (text, tokens) in zip(games, stored, strict=True)
        ]

    def _key(self, games: Sequence[Game]) -> list[Any]:
        referents: list[Referent] = list(dict.fromkeys(r for game in games for r in game.referents))
        pixels = dict(zip(referents, pixel_keys(referents, self.runtime.cache), strict=True))
        shown = fingerprint(
            [([(r.id, pixels[r]) for r in game.referents], game.references) for game in games]
        )
        code = [type(self), type(self.speaker)]
        return [self.speaker.digest, self.speaker.settings, self.runtime.key, code, shown]
