"""A repeated game between a person and the models. The page keeps the dialogue, and sends it each time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pragdiv.errors import UserError
from pragdiv.evaluation.session import Session
from pragdiv.evaluation.texts import Generator, check_task
from pragdiv.games import Game, Referent, Turn
from pragdiv.listeners.base import Listener, Verdict
from pragdiv.reporting.names import cell_label
from pragdiv.storage.cells import Record
from pragdiv.text import plain_text, words
from pragdiv.web.explore.explorer import LONGEST_TEXT, Explorer
from pragdiv.web.explore.watching import Send

MOST_TURNS = 300
BROKEN = "This address holds no whole dialogue. Start again."


class Playing:
    """Takes the turn of whichever role the person does not have."""

    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer
        self._remembering: dict[str, Listener] = {}

    def respond(self, request: Record, send: Send) -> None:
        """Describe the request's target or, if it brings the person's text, choose."""
        board = self._explorer.games.game(request.get("referents")).referents
        if not isinstance(turns := request.get("turns"), list):
            raise UserError(BROKEN)
        if len(turns) >= MOST_TURNS:
            raise UserError(f"A dialogue may have up to {MOST_TURNS} turns. Start again.")
        history, now = tuple(_turn(board, each) for each in turns), _turn(board, request)
        game = Game(now.target, now.distractors, (), f"turn-{len(turns) + 1}", history, "played", now.partner)
        send(self._choose(game, board, now.text, send) if "text" in request else self._describe(game, send))

    def _describe(self, game: Game, send: Send) -> Record:
        config = self._speaking.config
        label = cell_label(config.choices["decoder"], config.parameters, config.changed)
        self._explorer.speaker.watch(f"Decoding with {label}", send)
        [said] = Generator(self._speaking).decode([game])
        return {"text": said.text, "words": len(words(said.text)), "by": label}

    def _choose(self, game: Game, board: Sequence[Referent], text: str, send: Send) -> Record:
        if not words(text):
            raise UserError("Your text has no word. Describe the marked option.")
        if not self._explorer.listeners:
            raise UserError("There is no listener to describe to. Start the explorer with listener=siglip.")
        name, listener = next(iter(self._explorer.listeners.items()))
        check_task({"listener": listener}, [game])
        send({"progress": f"{name} is choosing"})
        if name not in self._remembering:
            self._remembering[name] = self._explorer.session.remembering(listener, [])
        games = [game, replace(game, history=())]
        chosen, afresh = (_place(board, game, v) for v in self._remembering[name].judge(games, [text] * 2))
        return {"text": text, "words": len(words(text)), "choice": chosen, "afresh": afresh, "by": name}

    @cached_property
    def _speaking(self) -> Session:
        """The session of the decoder that was named, or else of convention, if a listener can guide it."""
        explorer, session = self._explorer, self._explorer.session
        overrides = []
        if "decoder" not in session.config.given and explorer.listeners:
            has_guide = "guide" in session.config.given or session.data.has_dialogues
            overrides = [
                "decoder=convention",
                *([] if has_guide else [f"guide={next(iter(explorer.listeners))}"]),
            ]
        speaking: Any = Session(explorer.config(*overrides), session.memory)
        speaking.speaker = explorer.speaker
        return speaking


def _turn(board: Sequence[Referent], asked: Any) -> Turn:
    """Return the turn that the page describes by places on the board."""
    if not isinstance(asked, dict) or not isinstance(text := asked.get("text", ""), str):
        raise UserError(BROKEN)
    target, choice, partner = asked.get("target"), asked.get("choice"), asked.get("partner", 1)
    places: list[Any] = [target] if choice is None else [target, choice]
    if type(partner) is not int or not all(type(at) is int and 0 <= at < len(board) for at in places):
        raise UserError(BROKEN)
    if len(text) > LONGEST_TEXT and "choice" not in asked:
        raise UserError(f"Your text may have up to {LONGEST_TEXT} characters. Shorten it.")
    others = tuple(referent for at, referent in enumerate(board) if at != target)
    chosen = others[0] if choice is None else board[choice]  # no choice is a miss, as in self-play
    return Turn(board[places[0]], others, plain_text(text), chosen.id, partner)


def _place(board: Sequence[Referent], game: Game, verdict: Verdict) -> int | None:
    choice = game.target.id if verdict.correct else verdict.choice
    return next((at for at, referent in enumerate(board) if referent.id == choice), None)
