"""Checks of the games and texts that a user hands to `Lab`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

from more_itertools import always_iterable

from pragdiv.data.locations import is_picture
from pragdiv.errors import UserError, python_value
from pragdiv.evaluation.histories import placed
from pragdiv.games import Game, Id, Referent, Utterance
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
    if isinstance(texts, Mapping | Set):
        raise UserError(f"The texts are a {type(texts).__name__}. Give a list, in the order of the games.")
    texts = list(texts) if isinstance(texts, Iterator) else texts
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
    return placed(list(map(_tidied, games)))  # before the order of their turns is lost


def refuse_other_games(games: Sequence[Game], options: Mapping[str, Any]) -> None:
    """Refuse a number of distractors or a limit that the games do not already have."""
    distractors, limit = options.get("distractors"), options.get("limit")
    if isinstance(distractors, int) and distractors != max(len(game.distractors) for game in games):
        raise _not_with_games("distractors")
    if isinstance(limit, int) and limit < len(games) and games[0].dialogue is None:  # a dialogue is never cut
        raise _not_with_games("limit")


def check_sweep_of(games: Sequence[Game], options: Mapping[str, Any]) -> None:
    if unused := options.keys() & ownership.OF_THE_GAMES:
        raise _not_with_games(min(unused))
    if "choose" in options:
        raise UserError("choose works on a data set's splits, so it cannot go with a list of games.")
    if not games:
        raise UserError("The list of games is empty. Leave it out, to sweep over the data set's.")
    if repeated := [name for name, count in Counter(game.id for game in games).items() if count > 1]:
        raise UserError(f"Two games have the id {repeated[0]}. If a target recurs, give each Game an id=.")


def _not_with_games(key: str) -> UserError:
    return UserError(
        f"{key} chooses among a data set's games, so it cannot go with a list of games. "
        "Give it to lab.games()."
    )


def _tidied(game: Game) -> Game:
    """Lists and a DataFrame's numbers are natural slips, and a game must be hashable and fit into JSON."""
    given = [game.target, *always_iterable(game.distractors)]
    if odd := [each for each in given if not isinstance(each, Referent)]:
        raise UserError(f"{odd[0]!r:.60} in game {game.id} is no Referent. Write Referent(id, image).")
    if blank := [
        each.id for each in given if not each.image and each.text is None and is_picture(str(each.id))
    ]:
        raise UserError(f"Referent({blank[0]!r}) has only an id. Write Referent(id, image).")
    target, *distractors = (
        replace(
            each,
            id=python_value(each.id),
            image_id=python_value(each.image_id),
            category=python_value(each.category),
        )
        for each in given
    )
    if target.id in {each.id for each in distractors}:
        raise UserError(
            f"A distractor of game {game.id} has the id of its target. Leave the target out of the "
            "distractors, and give each Referent an id of its own."
        )
    return replace(
        game,
        target=target,
        distractors=tuple(distractors),
        references=tuple(always_iterable(game.references)),
        id=python_value(game.id),
        history=tuple(game.history),
        dialogue=python_value(game.dialogue),
    )


def _said(utterances: Sequence[Utterance]) -> frozenset[tuple[Id, str]]:
    return frozenset((utterance.id, utterance.text) for utterance in utterances)
