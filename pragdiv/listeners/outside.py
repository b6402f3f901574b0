"""Scoring the answers of an outside listener or a human study."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from pragdiv.data.locations import absolute
from pragdiv.data.predictions import ID_NAMES, TEXT_NAMES, id_column
from pragdiv.data.tables import BOX_NAMES, Row, as_id, box_columns, read_table, refuse_fractions
from pragdiv.errors import UserError
from pragdiv.games import Game, Id
from pragdiv.listeners.base import Listener, Verdict, box_verdict
from pragdiv.listeners.export import CODE, blind_code, options
from pragdiv.progress import examples, say_once
from pragdiv.storage.files import file_digest, fingerprint
from pragdiv.text import plain_text, words

if TYPE_CHECKING:
    from pragdiv.vision.runtime import Runtime

log = logging.getLogger(__name__)

CODE_NAMES = ("item", "code")
CHOICE_NAMES = ("choice", "answer", "response")


class FileListener(Listener):
    """Several answers to an item are votes. A blank one is a vote for nothing; an absent one is an error."""

    needs_pixels = False

    def __init__(
        self, answers: Path | str | None = None, name: str = "file", runtime: "Runtime | None" = None
    ) -> None:
        if not answers:
            raise UserError("listener=file needs listener.answers=, a file of choices or boxes.")
        self.name = name
        self.path = absolute(answers)
        names = ("item", *CHOICE_NAMES, *CODE_NAMES, *ID_NAMES, *TEXT_NAMES, *BOX_NAMES)
        self._table = table = read_table(self.path, names, lambda document: document.get("answers"))
        self.digest = file_digest(self.path)
        self._choice = table.column(*CHOICE_NAMES)
        self._text = table.column(*TEXT_NAMES)
        self._box = (
            None if any(row.get(self._choice) is not None for row in table.rows) else box_columns(table)
        )
        self._cache = runtime.cache if runtime else None
        self._asked: dict[str, str] = {}
        self._check_answers()

    def judge(self, games: Sequence[Game], texts: Sequence[str]) -> list[Verdict]:
        if self._box and any(game.target.box is None for game in games):
            raise UserError(f"{self.path} holds boxes, and this data set has captions. Give choices.")
        key = self._table.column(*CODE_NAMES) or id_column(self._table, games)
        by_key = defaultdict(list)
        for row in self._table.rows:
            by_key[row.text(key).lower() if CODE.fullmatch(row.text(key)) else row.id(key)].append(row)
        pairs = list(zip(games, texts, strict=True))
        answers = [self._answers_to(game, text, by_key) for game, text in pairs]
        self._require_all(pairs, answers)
        if several := sum(len(rows) > 1 for rows in answers):
            say_once(log, f"{several:,} items have several answers in {self.path}. Each is decided by vote.")
        verdicts = [self._verdict(*pair, rows, key) for pair, rows in zip(pairs, answers, strict=True)]
        if not self._text:
            self._bind([(game, text) for game, text in pairs if words(text) and as_id(game.id) in by_key])
        return verdicts

    def _bind(self, pairs: list[tuple[Game, str]]) -> None:
        """Answers that name no text belong, in every process, to the first texts that they are used for."""
        if not pairs:
            return
        asked = {
            str(game.id): fingerprint(
                words(text), [] if self._box else sorted(str(r.id) for r in game.distractors)
            )
            for game, text in pairs
        }
        problem = f"{self.path} does not say which text each answer is to, so it can serve only one cell"
        remedy = "Add a text column, or key it by the codes that export= writes."
        cache = self._cache
        with cache.lock("answered") if cache else nullcontext():
            earlier = (cache.read("answered", self.digest) if cache else None) or self._asked
            if other := [item for item in asked if earlier.get(item, asked[item]) != asked[item]]:
                raise UserError(
                    f"{problem}, and it has already scored other texts or distractors for "
                    f"{len(other):,} items ({examples(other)}). {remedy}"
                )
            self._asked = earlier | asked
            if cache:
                cache.write("answered", self.digest, self._asked)
        say_once(log, f"{problem}. Check that this is the one. {remedy}", logging.WARNING)

    def _check_answers(self) -> None:
        table = self._table
        if not {*CODE_NAMES, *ID_NAMES} & set(table.columns):
            raise table.lacks("'item' or 'id'")
        if self._choice is None and self._box is None:
            raise table.lacks("'choice' or 'box'")
        boxes = [box for row in table.rows if (box := self._box.read(row))] if self._box else []
        refuse_fractions(table, boxes)
        blank = len(table.rows) - (len(boxes) or sum(row.get(self._choice) is not None for row in table.rows))
        if blank == len(table.rows):
            raise UserError(f"Every answer in {self.path} is blank. Give the file that was filled in.")
        if blank:
            say_once(log, f"{blank:,} answers in {self.path} are blank, and count as wrong.", logging.WARNING)

    def _answers_to(self, game: Game, text: str, by_key: dict[Id, list[Row]]) -> list[Row]:
        if not words(text):
            return []
        plain = by_key.get(as_id(game.id), [])
        if self._text:
            said = words(plain_text(text))
            plain = [row for row in plain if words(plain_text(row.text(self._text))) == said]
        return by_key.get(blind_code(game, text, boxes=self._box is not None), []) + plain

    def _require_all(self, pairs: list[tuple[Game, str]], answers: list[list[Row]]) -> None:
        missing = [g.id for (g, text), rows in zip(pairs, answers, strict=True) if words(text) and not rows]
        if missing:
            raise UserError(
                f"{self.path} has no answer for {len(missing):,} of the {len(pairs):,} items "
                f"({examples(missing)}). An answer holds only for its own text and distractors. "
                "Use the settings of the export, or add the answers; a blank one counts as wrong."
            )

    def _verdict(self, game: Game, text: str, rows: list[Row], key: str) -> Verdict:
        if not rows:
            return Verdict(correct=False)
        if self._box:
            verdicts = [box_verdict(game, text, self._box.read(row)) for row in rows]
            correct = 2 * sum(verdict.correct for verdict in verdicts) > len(verdicts)
            return next(verdict for verdict in verdicts if verdict.correct == correct)
        (choice, votes), *others = Counter(self._chosen(game, row, key) for row in rows).most_common()
        if others and others[0][1] == votes:
            return Verdict(correct=False)
        return Verdict(correct=choice == game.id, choice=choice)

    def _chosen(self, game: Game, row: Row, key: str) -> Id | None:
        if not (answer := row.text(self._choice)):
            return None
        offered: dict[Id, Id]
        if CODE.fullmatch(code := row.text(key).lower()):
            offered = {label: referent.id for label, referent in options(game, code).items()}
            answer = answer.upper()
        else:
            offered = {as_id(referent.id): referent.id for referent in game.referents}
        if as_id(answer) not in offered:
            raise row.error(f"the choice '{answer}' is not one of this item's: {examples(offered, 10)}.")
        return offered[as_id(answer)]
