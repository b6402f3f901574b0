"""Reports a speaker's progress token by token, which is also where a newer request can stop it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pragdiv.games import Game
from pragdiv.storage.cells import Record

Send = Callable[[Record], None]


class WatchedSpeaker:
    """Stands in for a speaker, and sends a line of progress before each of its steps."""

    def __init__(self, speaker: Any) -> None:
        self._speaker = speaker
        self._report: Callable[[int], None] = lambda tokens: None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._speaker, name)

    def watch(self, work: str, send: Send) -> None:
        self._report = lambda tokens: send({"progress": f"{work}: token {tokens}"})
        send({"progress": work})

    def begin_games(self, games: Sequence[Game]) -> "_WatchedPrefixes":
        return _WatchedPrefixes(self._speaker.begin_games(games), self._report, 1)


@dataclass
class _WatchedPrefixes:
    prefixes: Any
    report: Callable[[int], None]
    tokens: int

    def __getattr__(self, name: str) -> Any:
        return getattr(self.prefixes, name)

    def extend(self, parents: Any, tokens: Any) -> "_WatchedPrefixes":
        self.report(self.tokens)
        return _WatchedPrefixes(self.prefixes.extend(parents, tokens), self.report, self.tokens + 1)
