"""Checks of the games and texts that a user hands to `Lab`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from more_itertools import always_iterable

from pragdiv.errors import UserError
from pragdiv.evaluation.histories import placed
from pragdiv.games import Game, Id, Utterance
from pragdiv.notebook import ownership

Said = Sequence[Utterance | str | Sequence[str]]


class DecodedTexts:
    """What a lab has decoded, so that the same texts as plain strings are known with their writers."""

    def __init__(self) -> None:
        self._utterances: dict[frozenset[tuple[Id, str]], dict[Id, Utterance]] = {}

    def add(self, utterances: Sequence[Utterance]) -> None:
        self._utterances[_said(utterances)] = {utterance.id: utterance for utterance in utterances}

    def with_origins(self, said: Sequence[Utterance]) -> list[Utterance]:
        decoded = self._utterances.get(_said(said), {})
        known = (each if each.origin else decoded.get(each.id, each) for each in said)
        return [
            replace(each, origin=k.origin, refused=k.refused) for each, k in zip(said, known, strict=True)
        ]


def checked_texts(games: Sequence[Game], texts: Said) -> list[Utterance]:
    if isinstance(texts, str) or len(texts) != len(games) or not games:
        count = 1 if isinstance(texts, str) else len(texts)
        raise UserError(f"There are {len(games)} games and {count} texts. Give a list of one text per game.")
    said = [Utterance.of(game, text) for game, text in zip(games, texts, strict=True)]
    if [utterance.id for utterance in said] != [game.id for game in games]:
        raise UserError("The utterances are of other games, or in another order. Give them as decode did.")
    if odd := [utterance for utterance in said if not isinstance(utterance.text, str)]:
        raise UserError(f"The text of item {odd[0].id} is {odd[0].text!r}. Give a string, even if empty.")
    return said


def checked_games(games: Sequence[Game]) -> list[Game]:
    games = [games] if isinstance(games, Game) else list(games)
    if odd := [game for game in games if not isinstance(game, Game)]:
        raise UserError(
            f"{odd[0]!r:.60} is no Game. Give a list from lab.games(), or of Game(target, distractors)."
        )
    return placed(list(map(_with_tuples, games)))  # before the order of their turns is lost


def check_sweep_of(games: Sequence[Game], options: Mapping[str, Any]) -> None:
    if unused := options.keys() & {*ownership.OF_THE_GAMES, "choose"}:
        raise UserError(f"{min(unused)} works on a data set's splits, so it cannot go with a list of games.")
    if not games:
        raise UserError("The list of games is empty. Leave it out, to sweep over the data set's.")
    if repeated := [name for name, count in Counter(game.id for game in games).items() if count > 1]:
        raise UserError(f"Two games have the id {repeated[0]}. If a target recurs, give each Game an id=.")


def _with_tuples(game: Game) -> Game:
    """Lists are a natural slip, and a game must be hashable."""
    references = tuple(always_iterable(game.references))
    return replace(
        game, distractors=tuple(game.distractors), references=references, history=tuple(game.history)
    )


def _said(utterances: Sequence[Utterance]) -> frozenset[tuple[Id, str]]:
    return frozenset((utterance.id, utterance.text) for utterance in utterances)
