"""answers.sqlite: who took which list, and each answer. A method returns once its change is on the disk."""

import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import lru_cache
from pathlib import Path

from pragdiv.errors import UserError
from pragdiv.stats.power import MOST_PARTICIPANTS
from pragdiv.storage.migrations import VERSIONS, check_version
from pragdiv.web.study.design import Design, Step, read_design
from pragdiv.web.study.serving import ABANDONED_AFTER, read_serving

FILE, IDS = "answers.sqlite", "participant-ids.csv"
SCHEMA = (
    "CREATE TABLE study (design_sha256 TEXT NOT NULL)",
    "CREATE TABLE consents (number INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE)",
    """CREATE TABLE participants (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, study_id TEXT, session_id TEXT,
        list INTEGER NOT NULL, seed INTEGER NOT NULL, consent INTEGER NOT NULL REFERENCES consents,
        started REAL NOT NULL, seen REAL NOT NULL, status TEXT NOT NULL)""",
    """CREATE TABLE answers (
        participant INTEGER NOT NULL REFERENCES participants, step INTEGER NOT NULL, choice INTEGER NOT NULL,
        milliseconds INTEGER NOT NULL, input TEXT NOT NULL, resumed INTEGER NOT NULL, time REAL NOT NULL,
        PRIMARY KEY (participant, step))""",
)
UNFINISHED, FAILED_CATCH, INCLUDED = "unfinished", "failed_catch", "included"
AT_WORK = "at_work"  # never stored: it is an unfinished participant who was seen lately


@dataclass(frozen=True)
class Answer:
    step: int
    choice: int  # the option's place on the screen
    milliseconds: int
    input: str  # mouse, touch, pen or keyboard
    resumed: bool  # the trial may have been seen before its clock started


@dataclass(frozen=True)
class Participant:
    number: int
    id: str  # personal data, like the next two
    study_id: str | None
    session_id: str | None
    list_number: int
    started: float  # in seconds since the epoch, like the next
    last_seen: float
    status: str
    steps: list[Step]
    answers: list[Answer]  # to the first steps, in order

    @property
    def minutes(self) -> float:
        return (self.last_seen - self.started) / 60

    @property
    def has_finished(self) -> bool:
        return len(self.answers) == len(self.steps)


class Answers:
    """The store of answers, which is in memory if `path` is None. Threads and processes may share it."""

    def __init__(
        self,
        path: Path | None,
        design: Design,
        abandoned_after: float = ABANDONED_AFTER,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.path, self.design = path, design
        self._patience, self._clock, self._lock = 60 * abandoned_after, clock, threading.Lock()
        self._steps = lru_cache(maxsize=1000)(design.steps)
        try:
            self._database = sqlite3.connect(
                path or ":memory:", timeout=30, isolation_level=None, check_same_thread=False
            )
            self._database.execute("PRAGMA synchronous = EXTRA")
            self._database.execute("PRAGMA secure_delete = ON")
            self._prepare()
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"Cannot use {path} ({error}). Check that its folder is writable, or restore it from a copy."
            ) from error

    def find(self, name: str) -> Participant | None:
        with self._transaction():
            return self._find(name)

    def everyone(self) -> list[Participant]:
        with self._transaction() as database:
            names = [name for (name,) in database.execute("SELECT id FROM participants ORDER BY number")]
            return [self._known(name) for name in names]

    def join(
        self,
        name: str,
        consent: str,
        study_id: str | None = None,
        session_id: str | None = None,
        seed: int | None = None,
    ) -> Participant:
        """Give a new participant a list. Whoever has joined before goes on where they were."""
        with self._transaction() as database:
            if known := self._find(name):
                return known
            if database.execute("SELECT count(*) FROM participants").fetchone()[0] >= MOST_PARTICIPANTS:
                raise UserError("This study is full. Please tell the researcher who invited you.")
            database.execute("INSERT OR IGNORE INTO consents (text) VALUES (?)", [consent])
            (agreed,) = database.execute("SELECT number FROM consents WHERE text = ?", [consent]).fetchone()
            now, seed = self._clock(), secrets.randbits(63) if seed is None else seed
            database.execute(
                "INSERT INTO participants VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [name, study_id, session_id, self._next_list(), seed, agreed, now, now, UNFINISHED],
            )
            return self._known(name)

    def record(self, name: str, answer: Answer) -> Participant:
        """Store an answer. The first answer to a step stands, so one that is sent again changes nothing."""
        with self._transaction() as database:
            participant = self._known(name)
            steps, given = participant.steps, participant.answers
            if answer.step < len(given):
                return participant
            if answer.step != len(given) or participant.has_finished:
                raise UserError("This answer is not to the current trial. Please reload the page.")
            if not 0 <= answer.choice < steps[answer.step].choices:
                raise UserError("This answer is not one of the trial's options. Please reload the page.")
            now, status = self._clock(), UNFINISHED
            row = [participant.number, *astuple(answer), now]
            database.execute("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            if answer.step == len(steps) - 1:
                misses = self.design.misses(steps, [each.choice for each in (*given, answer)])
                status = INCLUDED if misses <= self.design.catch_misses else FAILED_CATCH
            database.execute("UPDATE participants SET seen = ?, status = ? WHERE id = ?", [now, status, name])
            return self._known(name)

    def forget(self, name: str) -> bool:
        """Delete a participant's id and answers, and return whether there were any."""
        with self._transaction() as database:
            if participant := self._find(name):
                database.execute("DELETE FROM answers WHERE participant = ?", [participant.number])
                database.execute("DELETE FROM participants WHERE number = ?", [participant.number])
            return participant is not None

    def _next_list(self) -> int:
        """Return the list that has the fewest participants who count or are still at work."""
        rows = self._database.execute(
            """SELECT list, sum(status = :included OR (status = :unfinished AND seen > :since)),
                sum(status = :included), max(seen) FROM participants GROUP BY list""",
            {"included": INCLUDED, "unfinished": UNFINISHED, "since": self._clock() - self._patience},
        )
        cover = {number: rest for number, *rest in rows}
        return min(range(self.design.lists), key=lambda number: cover.get(number, [0, 0, 0]))

    def _known(self, name: str) -> Participant:
        if (found := self._find(name)) is None:
            raise UserError("You have not joined this study yet. Please reload the page.")
        return found

    def _find(self, name: str) -> Participant | None:
        columns = "number, study_id, session_id, list, seed, started, seen, status"
        row = self._database.execute(f"SELECT {columns} FROM participants WHERE id = ?", [name]).fetchone()
        if row is None:
            return None
        number, study_id, session_id, list_number, seed, started, seen, status = row
        if status == UNFINISHED and seen > self._clock() - self._patience:
            status = AT_WORK
        given = self._database.execute(
            "SELECT step, choice, milliseconds, input, resumed "
            "FROM answers WHERE participant = ? ORDER BY step",
            [number],
        )
        answers = [Answer(step, choice, ms, how, bool(resumed)) for step, choice, ms, how, resumed in given]
        steps = self._steps(list_number, seed)
        return Participant(
            number, name, study_id, session_id, list_number, started, seen, status, steps, answers
        )

    def _prepare(self) -> None:
        with self._transaction() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version == 0:
                for statement in SCHEMA:
                    database.execute(statement)
                database.execute("INSERT INTO study VALUES (?)", [self.design.digest])
                database.execute(f"PRAGMA user_version = {VERSIONS['study']}")
            check_version({"format_version": version}, "study", Path(str(self.path)))
            if database.execute("SELECT design_sha256 FROM study").fetchone() != (self.design.digest,):
                raise UserError(f"{self.path} holds the answers to another study. Put it back in its folder.")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._database:  # which commits, or rolls back
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database


def open_answers(folder: Path) -> Answers:
    """Open the answers of a study that has been served."""
    design = read_design(folder)
    if not (folder / FILE).is_file():
        raise UserError(f"{folder} has no {FILE} yet. Run `pragdiv study serve`, or fetch your server's.")
    return Answers(folder / FILE, design, read_serving(folder).abandoned_after)
