"""The participants' server. It tells a browser its next screen, and no answer, target or decoder."""

import logging
import re
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from pragdiv.errors import UserError
from pragdiv.storage.cells import Record
from pragdiv.web.server import flask, make_app, posted
from pragdiv.web.study.answers import Answer, Answers, Participant
from pragdiv.web.study.wording import CONSENT, INSTRUCTIONS, read_paragraphs

log = logging.getLogger(__name__)

PROLIFIC = "https://app.prolific.com/submissions/complete"
INPUTS = ("mouse", "touch", "pen", "keyboard")
MOST_BYTES, LONGEST_ID, LONGEST_TIME = 4096, 100, 10**10
# A class may share one address, and a trial may have ten pictures.
PER_ADDRESS, PER_PARTICIPANT, JOINS_PER_ADDRESS = 12_000, 300, 300
MINUTE, HOUR = 60, 3600


class RateLimit:
    """Counts requests in fixed windows, so that it remembers no address for longer than one."""

    def __init__(self, most: int, seconds: float, clock: Callable[[], float]) -> None:
        self._most, self._seconds, self._clock = most, seconds, clock
        self._counts: Counter[object] = Counter()
        self._since, self._lock = clock(), threading.Lock()

    def count(self, who: object) -> None:
        with self._lock:
            if self._clock() - self._since >= self._seconds:
                self._counts, self._since = Counter(), self._clock()
            self._counts[who] += 1
            if self._counts[who] > self._most:
                flask.abort(429, "There were too many requests. Please wait.")


def study_app(
    folder: Path,
    answers: Answers,
    completion_code: str | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> flask.Flask:
    """Answers that are not kept make it a preview."""
    if completion_code is not None and not re.fullmatch(r"[\w-]{1,100}", completion_code):
        raise UserError("--completion-code takes letters and digits. Copy the code alone, not its address.")
    preview, design = answers.path is None, answers.design
    consent, instructions = (read_paragraphs(folder / name, preview) for name in (CONSENT, INSTRUCTIONS))
    items = (*design.items, *design.practice, *design.catch)
    images = {own.image: folder.absolute() / "images" / own.image for item in items for own in item.options}
    if missing := [path for name, path in images.items() if Path(name).name != name or not path.is_file()]:
        raise UserError(
            f"The study lacks {len(missing):,} images, such as {missing[0]}. Copy its whole folder."
        )
    by_address, by_participant = (
        RateLimit(PER_ADDRESS, MINUTE, clock),
        RateLimit(PER_PARTICIPANT, MINUTE, clock),
    )
    joins = RateLimit(JOINS_PER_ADDRESS, HOUR, clock)
    app = make_app(MOST_BYTES)

    def asking() -> tuple[str, Record]:
        content = posted()
        if (name := _id(content, "participant")) is None:
            raise UserError("Your link lacks your id. Please open the study from Prolific again.")
        by_participant.count(name)
        return name, content

    @app.before_request
    def limit_rate() -> None:
        by_address.count(flask.request.remote_addr)

    @app.get("/")
    def page() -> str:
        about = {"preview": preview, "needs_id": bool(completion_code)}
        texts = {"consent": consent, "instructions": instructions}
        return flask.render_template("study.html", **texts, about=about)

    @app.get("/images/<name>")
    def image(name: str) -> flask.Response:
        return flask.send_file(images[name], max_age=HOUR) if name in images else flask.abort(404)

    @app.post("/api/state")
    def state() -> Record:
        return _screen(answers.find(asking()[0]), completion_code)

    @app.post("/api/join")
    def join() -> Record:
        name, content = asking()
        if content.get("consent") is not True:
            raise UserError("The study can only start once you agree to take part.")
        joins.count(flask.request.remote_addr)
        joined = answers.join(name, "\n\n".join(consent), _id(content, "study"), _id(content, "session"))
        return _screen(joined, completion_code)

    @app.post("/api/answer")
    def answer() -> Record:
        name, content = asking()
        return _screen(answers.record(name, _answer(content)), completion_code)

    @app.errorhandler(sqlite3.DatabaseError)
    def not_saved(error: sqlite3.DatabaseError) -> tuple[Record, int]:
        log.error("Cannot write %s (%s). Participants wait until it works again.", answers.path, error)
        return {"error": "The server cannot save just now."}, 503

    return app


def _screen(participant: Participant | None, code: str | None) -> Record:
    if participant is None:
        return {"screen": "consent"}
    number, steps = len(participant.answers), participant.steps
    if number == len(steps):  # the same for those who are excluded, who have done the work too
        return {"screen": "done", "code": code, "return": code and f"{PROLIFIC}?{urlencode({'cc': code})}"}
    step = steps[number]
    return {
        "screen": "choice" if step.is_choice else "truth",
        "step": number,
        "steps": len(steps),
        "practice": step.kind == "practice",
        "text": step.text,
        "options": [{"image": f"images/{own.image}", "box": own.box} for own in step.options],
    }


def _id(content: Record, key: str) -> str | None:
    value = content.get(key)
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if not isinstance(value, str) or len(value) > LONGEST_ID or not value.isprintable():
        raise UserError(
            f"An id in your link is not plain text of up to {LONGEST_ID} characters. Check the link."
        )
    if re.fullmatch(r"\{\{.*\}\}", value.strip()):  # everyone with this link would be one participant
        raise UserError("Your link has a placeholder for an id. Please open the study from Prolific again.")
    return value.strip()


def _answer(content: Record) -> Answer:
    numbers: list[Any] = [content.get(key) for key in ("step", "choice", "milliseconds")]
    if (
        any(type(n) is not int or not 0 <= n <= LONGEST_TIME for n in numbers)
        or content.get("input") not in INPUTS
    ):
        raise UserError("This answer is incomplete. Please reload the page.")
    step, choice, milliseconds = numbers
    return Answer(step, choice, milliseconds, content["input"], content.get("resumed") is True)
