"""The explorer's server. An answer is a stream of JSON lines, so that a slow model shows its progress."""

import json
import logging
import queue
import secrets
import threading
import time
from collections.abc import Callable, Iterator

from pragdiv.errors import UserError
from pragdiv.reporting.html.page import text_referent
from pragdiv.storage.cells import Record
from pragdiv.web.explore.explorer import Explorer
from pragdiv.web.explore.games import MOST_BYTES
from pragdiv.web.explore.playing import Playing
from pragdiv.web.explore.watching import Send
from pragdiv.web.server import flask, make_app, posted

log = logging.getLogger(__name__)

HEARTBEAT = 5  # seconds. A line must be written to notice that the page has gone
QUIET = 0.4  # seconds before any progress is reported
MOST_REQUEST_BYTES = 1_000_000
TOO_LARGE = f"This file is larger than {MOST_BYTES // 10**6} MB, which is the limit. Make it smaller."


class Replaced(Exception):
    """Nobody waits for this answer any more."""


class Job:
    """A job answers one request. `turn` counts a page's requests, which may arrive out of order."""

    def __init__(self, turn: int) -> None:
        self.turn, self._stopped = turn, threading.Event()
        self._started = time.monotonic()
        self._events: queue.Queue[Record | None] = queue.Queue()

    def stop(self) -> None:
        self._stopped.set()
        self._events.put(None)

    def run(self, respond: Callable[[Record, Send], None], request: Record, models: threading.Lock) -> None:
        try:
            with models:
                self._send({"progress": "Working"})  # which ends a request that was replaced as it waited
                respond(request, self._send)
            self._send({"done": True})
        except Replaced:
            pass
        except UserError as error:
            self._events.put({"error": str(error)})
        except Exception as error:  # the next request may well work
            log.exception("The explorer failed.")
            self._events.put({"error": f"This failed with {error!r}. The terminal has the details."})
        finally:
            self.stop()

    def lines(self) -> Iterator[str]:
        try:
            while True:
                try:
                    event = self._events.get(timeout=HEARTBEAT)
                except queue.Empty:
                    event = {}
                if event is None:
                    return
                yield json.dumps(event) + "\n"
        finally:
            self.stop()

    def _send(self, event: Record) -> None:
        if self._stopped.is_set() or not threading.main_thread().is_alive():
            raise Replaced
        # A quick model would spend longer on reporting its progress than on making it.
        if "progress" not in event or time.monotonic() - self._started > QUIET:
            self._events.put(event)


def explorer_app(explorer: Explorer, local: bool = True) -> flask.Flask:
    app, games = make_app(MOST_BYTES), explorer.games
    if local:  # or a site whose name leads to this machine could read the pictures
        app.config["TRUSTED_HOSTS"] = ["localhost", "127.0.0.1", "[::1]"]
    models, choosing = threading.Lock(), threading.Lock()
    newest: dict[str, Job] = {}
    responders = {"describe": explorer.respond, "play": Playing(explorer).respond}

    run = secrets.token_hex(8)  # by which an open page notices a restart

    @app.after_request
    def name_run(response: flask.Response) -> flask.Response:
        response.headers["X-Explorer-Run"] = run
        return response

    @app.get("/")
    @app.get("/<any(play):name>")
    def page(name: str = "explore") -> str:
        about = explorer.about | {"most_bytes": MOST_BYTES, "too_large": TOO_LARGE, "run": run}
        return flask.render_template(f"{name}.html", about=about)

    @app.get("/api/games/<int:number>")
    def example(number: int) -> Record:
        return games.example(number)

    @app.get("/api/games/with-key/<key>")
    def find(key: str) -> Record:
        return games.find(key)

    @app.get("/api/pictures/<key>")
    def about_picture(key: str) -> Record:
        return {"source": f"pictures/{key}", "size": games.size(key)}

    @app.get("/pictures/<key>")
    def picture(key: str) -> flask.Response:
        return flask.Response(games.shown(key), mimetype="image/jpeg")

    @app.put("/api/pictures")
    def upload() -> Record:
        if (flask.request.content_length or 0) > MOST_BYTES:
            flask.abort(413, TOO_LARGE)
        return {"picture": games.upload(flask.request.get_data())}

    @app.post("/api/inputs")
    def card() -> Record:
        return text_referent(str(games.input(posted().get("text")).text))

    @app.post("/api/<any(describe, play):name>")
    def answer(name: str) -> flask.Response:
        flask.request.max_content_length = MOST_REQUEST_BYTES
        request = posted()
        page, turn = str(request.get("page"))[:40], request.get("turn")
        job = Job(turn if isinstance(turn, int) else 0)
        with choosing:
            older, newest[page] = sorted([newest.get(page, Job(-1)), job], key=lambda job: job.turn)
        older.stop()
        threading.Thread(target=job.run, args=(responders[name], request, models), daemon=False).start()
        return flask.Response(job.lines(), mimetype="application/x-ndjson")

    return app
