"""Scoring the answers of an outside listener or a human study."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pragdiv.data.locations import absolute
from pragdiv.data.user_files.columns import (
    BY_PEOPLE,
    CODE_NAMES,
    NAMES,
    Columns,
    Named,
    reaches_outside,
    refuse_fractions,
    texts_in,
)
from pragdiv.data.user_files.ids import as_id, match_names
from pragdiv.data.user_files.tables import Row
from pragdiv.errors import UserError
from pragdiv.games import Box, Game, Id
from pragdiv.listeners.base import Listener, TrialVerdict, Verdict, box_verdict
from pragdiv.listeners.export import CODE, blind_code, options
from pragdiv.progress import examples, say_once
from pragdiv.storage.files import file_digest, fingerprint
from pragdiv.text import words

log = logging.getLogger(__name__)

NO_ANSWER = ("", "NA", "N/A", "NaN", "nan")  # of a participant, as R and pandas write it


class Answer(NamedTuple):
    row: Row
    name: Id  # what the row calls its item: a code, an id or a picture


class FileListener(Listener):
    """Judges texts by the answers in a file.

    With a participant column, each answer is a trial, and blank or absent ones are only counted.
    Without one, answers to an item are votes. A blank one is a vote for nothing; an absent one is an error.
    Answers that name neither a text nor a code need `one_cell`: the user gave them with one file of texts.
    """

    needs_pixels = False

    def __init__(
        self,
        answers: Path | str | None = None,
        name: str = "file",
        columns: Named | None = None,
        one_cell: bool = False,
    ) -> None:
        if not answers:
            raise UserError("listener=file needs listener.answers=, a file of choices or boxes.")
        self.path = absolute(answers)
        self._file = file = Columns(self.path, columns)
        self._choice = file.find("choice") or file.first("choice", ["value"])
        self._box = None if any(row.get(self._choice) is not None for row in file.rows) else file.box()
        self._code = None if "id" in file.named else file.first("code", CODE_NAMES)
        self._participant = file.first("participant", NAMES["participant"].split())
        self._simulated = any(row.label("simulated") in ("true", "1", "yes") for row in file.rows)
        self.name = f"{name} (simulated)" if self._simulated else name
        texts = file.texts(f"{BY_PEOPLE} {NAMES['choice']}", ())
        self._text = next((column for column in texts if column != self._choice), None)
        self._pseudonyms: dict[Id, str] = {}
        self._check_answers(one_cell)
        for row in file.rows if self._participant else ():  # in the file's order, so that all cells agree
            if not self._is_blank(row):
                self._pseudonym(row)
        digest = file_digest(self.path)
        self.digest = fingerprint(digest, file.named) if file.named else digest

    def judge(self, games: Sequence[Game], texts: Sequence[str]) -> list[Verdict]:
        if self._box and any(game.target.box is None for game in games):
            raise UserError(f"{self.path} holds boxes, and this data set has captions. Give choices.")
        by_key, named = defaultdict(list), self._file.items({g.id: g.target for g in games}, self._code)
        for row, (name, item) in zip(self._file.rows, named, strict=True):
            by_key[str(name).lower() if CODE.fullmatch(str(name)) else item].append(Answer(row, name))
        pairs = list(zip(games, texts, strict=True))
        answers = [self._answers_to(game, text, by_key) for game, text in pairs]
        self._require_all(pairs, answers)
        if self._box:
            self._check_boxes(games, answers)
        return self._by_trial(pairs, answers) if self._participant else self._by_vote(pairs, answers)

    def _by_vote(self, pairs: list[tuple[Game, str]], answers: list[list[Answer]]) -> list[Verdict]:
        if several := sum(len(votes) > 1 for votes in answers):
            say_once(log, f"{several:,} items have several answers in {self.path}. Each is decided by vote.")
        return [self._verdict(*pair, votes) for pair, votes in zip(pairs, answers, strict=True)]

    def _by_trial(self, pairs: list[tuple[Game, str]], answers: list[list[Answer]]) -> list[Verdict]:
        verdicts = []
        for (game, text), rows in zip(pairs, answers, strict=True):
            given = [answer for answer in rows if not self._is_blank(answer.row)]
            trials = [(self._pseudonym(one.row), self._verdict(game, text, [one]).correct) for one in given]
            verdicts.append(
                TrialVerdict(trials=tuple(trials), blank=len(rows) - len(given), simulated=self._simulated)
            )
        if again := sum(len(verdict.trials) - len(dict(verdict.trials)) for verdict in verdicts):
            problem = f"{again:,} answers in {self.path} are by someone who had already answered that text"
            say_once(
                log, f"{problem}. Each counts as a trial, so check that no rows are doubled.", logging.WARNING
            )
        if len({row.text("cell") for row in self._file.rows} - {""}) > 1:
            problem = f"An answer in {self.path} counts for every cell with its text, not only its own"
            say_once(log, f"{problem}, so a study's own report has other figures.", logging.WARNING)
        return list(_with_empty_texts_failed(verdicts, [text for _, text in pairs]))

    def _pseudonym(self, row: Row) -> str:
        assert self._participant is not None
        row.id(self._participant)  # refuses one that is empty, or that a spreadsheet has shortened
        name = as_id(row.label(self._participant))
        return self._pseudonyms.setdefault(name, f"p{len(self._pseudonyms) + 1:04}")

    def _is_blank(self, row: Row) -> bool:
        return self._box.read(row) is None if self._box else row.text(self._choice) in NO_ANSWER

    def _check_answers(self, one_cell: bool) -> None:
        table, names = self._file.table, f"{NAMES['id']} {NAMES['image']}".split()
        if not (self._code or self._file.first("id", names) or self._file.image()):
            raise table.lacks("'item' or 'id'", "id")
        if self._choice is None and self._box is None:
            raise table.lacks("'choice' or 'box'", "choice")
        by_code = all(any(CODE.fullmatch(str(row.get(name))) for name in row.cells) for row in table.rows)
        if not (self._text or by_code or one_cell):
            raise UserError(
                f"{self.path} does not say which text each answer is to. Add a text column, key it by the "
                "codes that export= writes, or give evaluate.py the texts that were shown as predictions=."
            )
        boxes = [box for row in table.rows if (box := self._box.read(row))] if self._box else []
        refuse_fractions(self.path, boxes)
        blank = len(table.rows) - (len(boxes) or sum(row.get(self._choice) is not None for row in table.rows))
        if blank == len(table.rows):
            raise UserError(f"Every answer in {self.path} is blank. Give the file that was filled in.")
        if blank and not self._participant:
            say_once(log, f"{blank:,} answers in {self.path} are blank, and count as wrong.", logging.WARNING)

    def _check_boxes(self, games: Sequence[Game], answers: list[list[Answer]]) -> None:
        """Refuse boxes that fit better as corners, since a cell of four numbers could be either."""
        assert self._box is not None
        rows = [(game, answer.row) for game, given in zip(games, answers, strict=True) for answer in given]
        drawn = [(game, box) for game, row in rows if (box := self._box.read(row))]
        outside, hits = _fit(drawn)
        undecided = len(self._box.names) == 1 and not self._box.corners and "box" not in self._file.named
        if undecided and all(w > x and h > y for _, (x, y, w, h) in drawn):
            others, other_hits = _fit([(game, (x, y, w - x, h - y)) for game, (x, y, w, h) in drawn])
            if len(others) < len(outside) or other_hits > hits:
                name = self._box.names[0]
                raise UserError(
                    f"The boxes in {self.path} fit better as corners (x1, y1, x2, y2) than as x, y, width "
                    f"and height. Set columns.corners={name} if they are corners, or else columns.box={name}."
                )
        if outside:
            problem = f"{len(outside):,} boxes in {self.path} ({examples(outside)}) reach outside the image"
            say_once(log, f"{problem}. Check that they are in the annotated image's pixels.", logging.WARNING)

    def _answers_to(self, game: Game, text: str, by_key: dict[Id | None, list[Answer]]) -> list[Answer]:
        if not words(text):
            return []
        plain = by_key.get(game.id, [])
        if plain and self._text:
            plain = [
                answer for answer in plain if words(" ".join(texts_in(answer.row, self._text))) == words(text)
            ]
        return by_key.get(blind_code(game, text, boxes=self._box is not None), []) + plain

    def _require_all(self, pairs: list[tuple[Game, str]], answers: list[list[Answer]]) -> None:
        missing = [g.id for (g, text), rows in zip(pairs, answers, strict=True) if words(text) and not rows]
        answered = any(not self._is_blank(answer.row) for rows in answers for answer in rows)
        if missing and not (self._participant and answered):
            raise UserError(
                f"{self.path} has no answer for {len(missing):,} of the {len(pairs):,} items "
                f"({examples(missing)}). An answer holds only for its own text and distractors. "
                "Use the settings of the export, or add the answers; a blank one counts as wrong."
            )

    def _verdict(self, game: Game, text: str, answers: list[Answer]) -> Verdict:
        if not answers:
            return Verdict(correct=False)
        if self._box:
            verdicts = [box_verdict(game, text, self._box.read(answer.row)) for answer in answers]
            correct = 2 * sum(verdict.correct for verdict in verdicts) > len(verdicts)
            return next(verdict for verdict in verdicts if verdict.correct == correct)
        (choice, votes), *others = Counter(self._chosen(game, *answer) for answer in answers).most_common()
        if others and others[0][1] == votes:
            return Verdict(correct=False)
        return Verdict(correct=choice == game.target.id, choice=choice)

    def _chosen(self, game: Game, row: Row, name: Id) -> Id | None:
        if not (answer := row.text(self._choice)):
            return None
        offered: dict[Id, Id] = {as_id(referent.id): referent.id for referent in game.referents}
        if CODE.fullmatch(code := str(name).lower()):
            offered = {label: referent.id for label, referent in options(game, code).items()}
            answer = answer.upper()
        elif isinstance(name, int) and name != as_id(game.id):  # the file's numbers are not the ids
            offered |= match_names([as_id(answer)], game.referents, "picture")
        elif isinstance(as_id(answer), str):
            offered |= match_names([as_id(answer)], game.referents)
        if as_id(answer) not in offered:
            raise row.error(f"the choice '{answer}' is not one of this item's: {examples(offered, 10)}.")
        return offered[as_id(answer)]


def _with_empty_texts_failed(verdicts: list[TrialVerdict], texts: list[str]) -> list[TrialVerdict]:
    """Give each empty text, which nobody is asked about, as many wrong trials as the others have trials."""
    empty = [position for position, text in enumerate(texts) if not words(text)]
    asked = len(texts) - len(empty)
    each = sum(len(verdict.trials) for verdict in verdicts) / asked if asked else 1
    for number, position in enumerate(empty):
        count = round(each * (number + 1)) - round(each * number)
        verdicts[position] = replace(verdicts[position], trials=((None, False),) * count)
    return verdicts


def _fit(drawn: list[tuple[Game, Box]]) -> tuple[list[Id], int]:
    """Return the items whose box reaches outside the image, and how many boxes find their target."""
    outside = [game.id for game, box in drawn if game.target.size and reaches_outside(box, game.target.size)]
    return outside, sum(box_verdict(game, "it", box).correct for game, box in drawn)
