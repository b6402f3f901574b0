"""Scoring the answers of an outside listener or a human study."""

import logging
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pragdiv.data.locations import absolute
from pragdiv.data.user_files.boxes import UNITS, check_unit, in_pixels, reaches_outside
from pragdiv.data.user_files.columns import BLANKS, BY_PEOPLE, CODE_NAMES, NAMES, Columns, Named
from pragdiv.data.user_files.ids import as_id, match_names
from pragdiv.data.user_files.rows import Row, conditions
from pragdiv.data.user_files.texts import texts_in
from pragdiv.errors import UserError
from pragdiv.games import Box, Game, Id
from pragdiv.listeners.base import Listener, TrialVerdict, Verdict, box_verdict
from pragdiv.listeners.export import CODE, blind_code, options
from pragdiv.progress import examples, say_once
from pragdiv.storage.files import file_digest, fingerprint
from pragdiv.text import blind_code_text, words

log = logging.getLogger(__name__)

# "none" is no blank here, since a person may have chosen none of the options.
NO_ANSWER = {*BLANKS, "timeout", "timed_out", "timed out"} - {"none"}
SYSTEM_NAMES = ("system", "model", "decoder", "method")


class Answer(NamedTuple):
    row: Row
    name: Id  # what the row calls its item: a code, an id or a picture


class FileListener(Listener):
    """Judges texts by the answers in a file.

    With a participant column, each answer is a trial, and blank or absent ones are only counted.
    Without one, answers to an item are votes. A blank one is a vote for nothing; an absent one is an error.
    Answers that name neither a text nor a code need `one_cell`: the user gave them with one file of texts.
    """

    needs_pixels = takes_memory = False

    def __init__(
        self,
        answers: Path | str | None = None,
        name: str = "file",
        columns: Named | None = None,
        where: str | None = None,
        box_unit: str | None = None,
        one_cell: bool = False,
    ) -> None:
        if not answers:
            raise UserError("listener=file needs listener.answers=, a file of choices or boxes.")
        self.path = absolute(answers)
        self._file = file = Columns(self.path, {**(columns or {}), "where": where})
        file.leave_out_rejected()
        self._unit = box_unit
        check_unit(self.path, [], "listener.box_unit", box_unit)
        self._choice = file.find("choice") or file.first("choice", ["value"])
        self._box = None if any(row.get(self._choice) is not None for row in file.rows) else file.box()
        self._code = None if "id" in file.named else file.first("code", CODE_NAMES)
        self._participant = file.first("participant", NAMES["participant"].split())
        self._simulated = any(row.label("simulated") in ("true", "1", "yes") for row in file.rows)
        self.name = f"{name} (simulated)" if self._simulated else name
        self._pseudonyms: dict[Id, str] = {}
        if self._choice is None and self._box is None:
            raise file.table.lacks("'choice' or 'box'", "choice")
        names = f"{NAMES['id']} {NAMES['image']}".split()
        if not (key := self._code or file.first("id", names) or file.image()):
            raise file.table.lacks("'item' or 'id'", "id")
        # Such as instruction screens and fixation crosses.
        file.leave_out(key, lambda name: name in BLANKS, f"have no {key}, and so are no trials")
        self._text = self._text_column(key, one_cell)
        self._check_blanks()
        for row in file.rows if self._participant else ():  # in the file's order, so that all cells agree
            if not self._is_blank(row):
                self._pseudonym(row)
        digest, reading = file_digest(self.path), [part for part in (file.named, where, box_unit) if part]
        self.digest = fingerprint(digest, *reading) if reading else digest

    def judge(self, games: Sequence[Game], texts: Sequence[str]) -> list[Verdict]:
        if self._box and any(game.target.box is None for game in games):
            raise UserError(f"{self.path} holds boxes, and this data set has captions. Give choices.")
        file, by_key = self._file, defaultdict(list)
        key = self._code or file.id_column(any(game.target.box for game in games))
        answer = {"box": self._box.names} if self._box else {"choice": self._choice}
        file.announce(id=key, text=self._text, participant=self._participant, **answer)
        for row, name, item in file.items({game.id: game.target for game in games}, key):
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
            say_once(log, f"{problem}. Each is a trial, so check for doubled rows.", logging.WARNING)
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
        return self._box.read(row) is None if self._box else row.label(self._choice) in NO_ANSWER

    def _text_column(self, key: str, one_cell: bool) -> str | None:
        if all(CODE.fullmatch(row.text(key)) for row in self._file.rows):
            return None
        texts = self._file.texts(f"{BY_PEOPLE} {NAMES['choice']}", ())
        names = [name for name in texts if name != self._choice]
        if not (names or one_cell):
            raise UserError(
                f"{self.path} does not say which text each answer is to. Add a text column, key it by the "
                "codes that export= writes, or give the texts that were shown as predictions=."
            )
        chosen = conditions(self._file.where).values()
        for name in (name for name in SYSTEM_NAMES if not names and name not in chosen):
            if len(systems := sorted({row.label(name) for row in self._file.rows} - {""})) > 1:
                raise UserError(
                    f"{self.path} names no texts, and has the {name}s {examples(systems)}. Choose the rows "
                    f"that answer these texts, as with {shlex.quote(f'where={name}:{systems[0]}')}"
                )
        return names[0] if names else None

    def _check_blanks(self) -> None:
        if (blank := sum(map(self._is_blank, self._file.rows))) == len(self._file.rows):
            raise UserError(f"Every answer in {self.path} is blank. Give the file that was filled in.")
        if blank and not self._participant:
            say_once(log, f"{blank:,} answers in {self.path} are blank, and count as wrong.", logging.WARNING)

    def _check_boxes(self, games: Sequence[Game], answers: list[list[Answer]]) -> None:
        """Refuse boxes that fit better as corners or in another unit, since four numbers could be any."""
        assert self._box is not None
        rows = [(game, answer.row) for game, given in zip(games, answers, strict=True) for answer in given]
        drawn = [(game, box) for game, row in rows if (box := self._box.read(row))]
        outside, hits = _fit(drawn, self._unit)
        if not hits:
            check_unit(self.path, [(b, g.target.size) for g, b in drawn], "listener.box_unit", self._unit)
        for unit in UNITS if self._unit is None else ():
            if _fit(drawn, unit)[1] > hits:
                raise UserError(
                    f"The boxes in {self.path} fit better in {unit} of the image than in pixels. "
                    f"Set listener.box_unit={unit} if they are, or else listener.box_unit=pixels."
                )
        undecided = len(self._box.names) == 1 and not self._box.corners and "box" not in self._file.named
        if undecided and all(w > x and h > y for _, (x, y, w, h) in drawn):
            others, other_hits = _fit([(g, (x, y, w - x, h - y)) for g, (x, y, w, h) in drawn], self._unit)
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
            shown = [blind_code_text(" ".join(texts_in(answer.row, self._text))) for answer in plain]
            wanted = words(blind_code_text(text))
            plain = [answer for answer, said in zip(plain, shown, strict=True) if words(said) == wanted]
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
            boxes = [self._box.read(answer.row) for answer in answers]
            verdicts = [
                box_verdict(game, text, b and in_pixels(b, game.target.size, self._unit)) for b in boxes
            ]
            correct = 2 * sum(verdict.correct for verdict in verdicts) > len(verdicts)
            return next(verdict for verdict in verdicts if verdict.correct == correct)
        (choice, votes), *others = Counter(self._chosen(game, *answer) for answer in answers).most_common()
        if others and others[0][1] == votes:
            return Verdict(correct=False)
        return Verdict(correct=choice == game.target.id, choice=choice)

    def _chosen(self, game: Game, row: Row, name: Id) -> Id | None:
        if self._is_blank(row):
            return None
        answer = row.text(self._choice)
        offered: dict[Id, Id] = {as_id(referent.id): referent.id for referent in game.referents}
        if CODE.fullmatch(code := str(name).lower()):
            offered = {label: referent.id for label, referent in options(game, code).items()}
            answer = answer.upper()
        elif isinstance(name, int) and name != as_id(game.id):  # the file's numbers are not the ids
            offered |= match_names([as_id(answer)], game.referents, "picture")
        elif isinstance(as_id(answer), str):
            offered |= match_names([as_id(answer)], game.referents)
        if as_id(answer) not in offered:
            remedy = shlex.quote(f"where={self._choice}!={row.text(self._choice)}")
            problem = f"the choice '{answer}' is not one of this item's: {examples(offered, 10)}"
            raise row.error(f"{problem}. Correct it, or leave such rows out with {remedy}")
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


def _fit(drawn: list[tuple[Game, Box]], unit: str | None) -> tuple[list[Id], int]:
    """Return the items whose box reaches outside the image, and how many boxes find their target."""
    drawn = [(game, in_pixels(box, game.target.size, unit)) for game, box in drawn]
    outside = [game.id for game, box in drawn if game.target.size and reaches_outside(box, game.target.size)]
    return outside, sum(box_verdict(game, "it", box).correct for game, box in drawn)
