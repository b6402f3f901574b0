"""The lists that `Lab` returns. They are ordinary lists, which show their first rows in a notebook."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

from markupsafe import Markup

from pragdiv import display
from pragdiv.games import GAME_COLUMNS, Game, Utterance
from pragdiv.storage.cells import TraceStep

T = TypeVar("T")

SHOWN = 8
WORD = Markup(
    '<span style="display:inline-block;text-align:center;margin:1px;padding:2px 4px;'
    'background:rgba(26,152,80,{shade:.2f})" title="The speaker gives this {probability:.1%}, and likes '
    '{preferred} best">{token}<br><small>{belief:.0%}</small></span>'
)


class Trace(NamedTuple):
    """One text, token by token.

    Each step has the `token`, the literal speaker's `probability` for it, the token that this speaker
    `preferred`, and a literal listener's `belief` in the target after it.
    """

    game: Game
    steps: list[TraceStep]

    def _repr_html_(self) -> str:
        return Traces([self])._repr_html_()


class _Shown(list[T]):
    header: ClassVar[Sequence[str]]

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        if not isinstance(index, slice):
            return found
        part = type(self)(found)
        vars(part).update(vars(self))
        return part

    def _repr_html_(self) -> str:
        return display.table(self.header, list(map(self._row, self[:SHOWN])), max(len(self) - SHOWN, 0))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """A notebook also stores a plain form of what it shows, which would be the whole list."""
        printer.text(f"{self[:SHOWN]!r}{f' and {len(self) - SHOWN:,} more' * (len(self) > SHOWN)}")

    def _row(self, member: T) -> Sequence[object]:
        raise NotImplementedError


class Games(_Shown[Game]):
    header = GAME_COLUMNS

    def _row(self, member: Game) -> Sequence[object]:
        return member.html_row()


class Texts(_Shown[Utterance]):
    header = (*GAME_COLUMNS[:2], "text")

    def __init__(self, utterances: Sequence[Utterance] = (), games: Sequence[Game] = ()) -> None:
        super().__init__(utterances)
        self._games = {id(utterance): game for utterance, game in zip(utterances, games, strict=False)}

    def _row(self, member: Utterance) -> Sequence[object]:
        game = self._games.get(id(member))
        texts = display.lines([member.text + " …" * bool(member.truncated), *member.others])
        return *(game.html_row()[:2] if game else (member.id, "")), texts


class Traces(_Shown[Trace]):
    header = (*GAME_COLUMNS[:2], "each token, and a literal listener's belief in the target after it")

    def _row(self, member: Trace) -> Sequence[object]:
        words = (WORD.format(shade=0.6 * step["belief"], **step) for step in member.steps)
        return *member.game.html_row()[:2], Markup().join(words)
