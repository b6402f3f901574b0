"""The participants' server. It tells a browser its next screen, and no answer, target or decoder."""

import logging
import re
import sqlite3
import threading
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from cachetools import TTLCache

from pragdiv.errors import UserError
from pragdiv.storage.cells import Record
from pragdiv.web.server import flask, make_app, posted
from pragdiv.web.study.answers import FILE, Answer, Answers, Participant
from pragdiv.web.study.design import Card, Option, Step, read_design
from pragdiv.web.study.serving import Serving, read_serving, write_serving
from pragdiv.web.study.wording import CONSENT, INSTRUCTIONS, read_paragraphs

log = logging.getLogger(__name__)

PROLIFIC = "https://app.prolific.com/submissions/complete"
INPUTS = ("mouse", "touch", "pen", "keyboard")
MOST_BYTES, LONGEST_ID, LONGEST_TIME = 4096, 100, 10**10
# A class may share one address, and a trial may have ten pictures.
PER_ADDRESS, PER_PARTICIPANT, JOINS_PER_ADDRESS = 12_000, 300, 300
MINUTE, HOUR = 60, 3600
NO_CODE = "Participants from Prolific get no completion code. Restart with --completion-code, and they will."


def rate_limit(most: int, seconds: float, clock: Callable[[], float]) -> Callable[[object], None]:
    """Return a function that refuses a visitor's request if it is one too many within `seconds`."""
    counters, lock = TTLCache[object, Any](100_000, seconds, clock), threading.Lock()

    def admit(visitor: object) -> None:
        with lock:
            if next(counters.setdefault(visitor, count())) >= most:
                flask.abort(429, "There were too many requests. Please wait.")

    return admit


def study_app(
    folder: Path,
    completion_code: str | None = None,
    abandoned_after: float | None = None,
    preview: bool = False,
    clock: Callable[[], float] = time.monotonic,
) -> flask.Flask:
    """Return the participants' app. The two options that are not given stay as they were last time."""
    design, serving = read_design(folder), read_serving(folder).changed(completion_code, abandoned_after)
    consent, instructions = (read_paragraphs(folder / name, preview) for name in (CONSENT, INSTRUCTIONS))
    items = (*design.items, *design.practice, *design.catch)
    images = {name: folder.absolute() / "images" / name for item in items for name in item.images}
    if missing := [path for name, path in images.items() if Path(name).name != name or not path.is_file()]:
        raise UserError(f"The study lacks {len(missing):,} images, such as {missing[0]}. Copy all of it.")
    answers = Answers(None if preview else folder.absolute() / FILE, design, serving.abandoned_after)
    if not preview:
        write_serving(folder, serving)
        log.info(f"Answers: {answers.path}\nCompletion code: {serving.code or 'none'}")
        if not serving.code and any(person.study_id for person in answers.everyone()):
            log.warning(NO_CODE)
    admit_address = rate_limit(PER_ADDRESS, MINUTE, clock)
    admit_participant = rate_limit(PER_PARTICIPANT, MINUTE, clock)
    admit_join = rate_limit(JOINS_PER_ADDRESS, HOUR, clock)
    app = make_app(MOST_BYTES)
    app.before_request(lambda: admit_address(flask.request.remote_addr))

    def read_request() -> tuple[str, Record]:
        content = posted()
        if (name := _id(content, "participant")) is None:
            raise UserError("Your link lacks your id. Please open the study from Prolific again.")
        admit_participant(name)
        known, study_id = answers.find(name), _id(content, "study")
        if known and study_id not in (None, known.study_id):  # they have seen the items, and had their code
            flask.abort(flask.make_response({"screen": "taken"}))
        return name, content

    @app.get("/")
    def page() -> str:
        about = {"noun": design.noun, "preview": preview, "needs_id": bool(serving.code) and not preview}
        texts = {"consent": consent, "instructions": instructions}
        return flask.render_template("study.html", **texts, about=about)

    @app.get("/images/<name>")
    def image(name: str) -> flask.Response:
        return flask.send_file(images[name], max_age=HOUR) if name in images else flask.abort(404)

    @app.post("/api/state")
    def state() -> Record:
        return _screen(answers.find(read_request()[0]), serving)

    @app.post("/api/join")
    def join() -> Record:
        name, content = read_request()
        if content.get("consent") is not True:
            raise UserError("The study can only start once you agree to take part.")
        admit_join(flask.request.remote_addr)
        joined = answers.join(name, "\n\n".join(consent), _id(content, "study"), _id(content, "session"))
        if joined.study_id and not serving.code and not preview:
            log.warning(NO_CODE)
        return _screen(joined, serving)

    @app.post("/api/answer")
    def answer() -> Record:
        name, content = read_request()
        return _screen(answers.record(name, _answer(content)), serving)

    @app.post("/api/restart")
    def restart() -> Record:
        if not preview:
            flask.abort(404)
        answers.forget(read_request()[0])
        return _screen(None, serving)

    @app.errorhandler(sqlite3.DatabaseError)
    def not_saved(error: sqlite3.DatabaseError) -> tuple[Record, int]:
        log.error("Cannot write %s (%s). Participants wait until it works again.", answers.path, error)
        return {"error": "The server cannot save just now."}, 503

    return app


def _screen(participant: Participant | None, serving: Serving) -> Record:
    if participant is None:
        return {"screen": "consent"}
    number, steps = len(participant.answers), participant.steps
    if participant.has_finished:  # the same for those who are excluded, who have done the work too
        code = serving.code_at(participant.last_seen)
        return {"screen": "done", "code": code, "return": code and f"{PROLIFIC}?{urlencode({'cc': code})}"}
    step = steps[number]
    return {
        "screen": "choice" if step.is_choice else "truth",
        "step": number,
        "steps": len(steps),
        "practice": step.kind == "practice",
        "begins": _part(step) if number and _part(step) != _part(steps[number - 1]) else None,
        "text": step.text,
        "options": list(map(_shown, step.options)),
    }


def _shown(option: Option | Card) -> Record:
    if isinstance(option, Card):  # a list's own spelling could tell the target from an edited copy
        return {"text": None if option.slots else option.text, "slots": option.slots}
    return {"image": f"images/{option.image}", "box": option.box}


def _part(step: Step) -> str:
    return "practice" if step.kind == "practice" else "choices" if step.is_choice else "truth"


def _id(content: Record, key: str) -> str | None:
    value = content.get(key)
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if not isinstance(value, str) or len(value) > LONGEST_ID or not value.isprintable():
        raise UserError(f"An id in your link is not plain text of up to {LONGEST_ID} characters. Check it.")
    if re.fullmatch(r"\{\{.*\}\}", value.strip()):  # everyone with this link would be one participant
        raise UserError("Your link has a placeholder for an id. Please open the study from Prolific again.")
    return value.strip()


def _answer(content: Record) -> Answer:
    numbers: list[Any] = [content.get(key) for key in ("step", "choice", "milliseconds")]
    are_counts = all(type(number) is int and 0 <= number <= LONGEST_TIME for number in numbers)
    if not are_counts or content.get("input") not in INPUTS:
        raise UserError("This answer is incomplete. Please reload the page.")
    step, choice, milliseconds = numbers
    return Answer(step, choice, milliseconds, content["input"], content.get("resumed") is True)
