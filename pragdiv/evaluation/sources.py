"""Where a cell's texts come from: a speaker, the references, or anyone's file."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pragdiv.data.predictions import read_predictions
from pragdiv.decoding.decoder import Describer
from pragdiv.decoding.human import Human
from pragdiv.evaluation.generation import Generator
from pragdiv.games import Game, Utterance
from pragdiv.listeners.base import Listener
from pragdiv.storage.results import TraceStep


class Source(ABC):
    generator: Generator | None = None
    guide: Listener | None = None

    def check(self, games: Sequence[Game]) -> None:
        """Refuse now what could not work. Texts that need no speaker are quick to make."""
        self.utterances(games)

    @abstractmethod
    def utterances(self, games: Sequence[Game]) -> list[Utterance]: ...

    def traces(self, games: Sequence[Game], utterances: Sequence[Utterance]) -> list[list[TraceStep]] | None:
        return None


@dataclass
class FileSource(Source):
    path: Path

    def utterances(self, games: Sequence[Game]) -> list[Utterance]:
        texts = read_predictions(self.path, games)
        return [Utterance(game.id, text) for game, text in zip(games, texts, strict=True)]


@dataclass
class HumanSource(Source):
    decoder: Human

    def utterances(self, games: Sequence[Game]) -> list[Utterance]:
        return self.decoder.decode(None, games)


class SpeakerSource(Source):
    generator: Generator

    def __init__(
        self,
        generator: Generator,
        decoder: Describer,
        identity: Any,
        guide: Listener | None = None,
        allow_unknown: bool = False,
    ) -> None:
        self.generator, self.decoder, self.identity = generator, decoder, identity
        self.guide, self.allow_unknown = guide, allow_unknown

    def check(self, games: Sequence[Game]) -> None:
        pass

    def utterances(self, games: Sequence[Game]) -> list[Utterance]:
        return self.generator.decode(self.decoder, self.identity, games)

    def traces(self, games: Sequence[Game], utterances: Sequence[Utterance]) -> list[list[TraceStep]] | None:
        if any(utterance.tokens is None for utterance in utterances):
            return None
        return self.generator.trace(games, utterances, self.allow_unknown)
