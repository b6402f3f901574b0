"""What the explorer shows for one game: each decoder's text, trace, verdicts and command."""

import copy
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pragdiv.config.hydra_internals import Catalogue, as_override, key_of
from pragdiv.config.job import Config, decoder_keys, refuse_unused
from pragdiv.config.schema import USUAL_PARAMETERS
from pragdiv.errors import UserError, check_number
from pragdiv.evaluation.cell import run_cell
from pragdiv.evaluation.session import Session
from pragdiv.evaluation.texts import Generator, check_task
from pragdiv.games import Game, Utterance
from pragdiv.metrics.informativity import Informativity
from pragdiv.metrics.slots import SlotError
from pragdiv.progress import collected_notices
from pragdiv.reporting.html.page import description
from pragdiv.reporting.names import cell_label, setting_text
from pragdiv.storage.cells import Record
from pragdiv.text import words
from pragdiv.web.explore.games import Games
from pragdiv.web.explore.verdicts import verdicts
from pragdiv.web.explore.watching import Send, WatchedSpeaker

SLIDERS = ("alpha", "lambda", "plausibility")
# Each strength's decoder, and its range from literal to most pragmatic.
STRIPS = {
    "alpha": ("rsa", (0, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10)),
    "lambda": ("es", (1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0)),
}
LONGEST_TEXT = 500
NOTHING_TO_EXPLORE = ("predictions", "export", "export_task", "listener.answers", "history", "partner")
# The shown command names its own game and models, in place of these.
REPLACED = (
    *("dataset", "images", "columns", "where", "split", "limit", "keep_single", "metrics", "checkpoint"),
    *("distractors", "distractor_source", "distractor_encoder", "distractor_pool", "by", "cluster"),
    *("listener_checkpoint", "guide_checkpoint"),
)


@dataclass(frozen=True)
class Setting:
    """A decoder and its parameters. A `given` one comes from the command line, and no slider moves it."""

    decoder: str
    parameters: Record = field(default_factory=dict)
    given: bool = False


class Explorer:
    """Holds the models that the keys of `evaluate.py` name. They serve one `respond` at a time."""

    def __init__(self, keys: Sequence[str], config_dir: Path | None = None) -> None:
        self._overrides, self._config_dir = list(map(as_override, keys)), config_dir
        self.session = session = self._start()
        config = session.config
        with collected_notices() as self._warnings:
            self.games = Games(session, config.path("output_root") / "explore")
            check_task({"speaker": session.speaker, "guide": session.guide}, session.games)
            # As in a sweep, a listener that stands in for the decoder's guide judges all the columns.
            names = [name for name, judge in session.listeners.items() if judge]
        self.speaker = WatchedSpeaker(session.speaker)
        names = names or list(session.listener_nodes if session.listeners else ())
        loaded = self._session(self._setting("beam", {"plausibility": 0}), names).listeners
        self.listeners = {name: listener for name in names if (listener := loaded.get(name))}
        name, is_changed = config.choices["decoder"], any(key.startswith("decoder.") for key in config.given)
        self._given = [Setting(name, given=True)] if is_changed or name not in ("beam", "rsa", "es") else []
        for setting in self._settings(self.about["sliders"]):  # so that a bad value is refused at the start
            Generator(self._session(setting, []))

    def _start(self) -> Session:
        session = Session(config := self.config())
        if session.is_human:
            raise UserError("decoder=human decodes nothing. Remove it: the page shows people's texts anyway.")
        is_unjudged = config.speaker and not config.given & {"listener", "listener_checkpoint", "dataset"}
        if not is_unjudged or session.data.corpus.task == "text":
            return session
        self._overrides.append("listener=siglip")  # as for images=: a trained one knows only its own data
        return Session(self.config(), session.memory)

    def config(self, *overrides: str) -> Config:
        catalogue = Catalogue.with_folder(self._config_dir)
        config = Config.of(catalogue.compose("evaluate", [*self._overrides, *overrides]))
        if unused := [key for key in NOTHING_TO_EXPLORE if key in config.given]:
            raise UserError(f"The explorer decodes as you watch, so {unused[0]}= has no effect. Remove it.")
        decoders = {name: catalogue.option("decoder", name) for name in ("rsa", "es")}
        refuse_unused(config.given, decoders | {config.choices["decoder"]: config.written["decoder"]})
        return config

    @property
    def about(self) -> Record:
        session, config = self.session, self.session.config
        return {
            "speaker": config.speaker or f"{session.speaker.name}, trained on {session.run.get('dataset')}",
            "task": "text" if self.games.are_texts else session.speaker.task,
            "dataset": session.dataset,
            "listeners": list(self.listeners),
            "warnings": self._warnings,
            "games": len(self.games),
            "sliders": {key: session.with_decoder("rsa").config.resolved[key] for key in SLIDERS},
            "strip": "lambda" if config.choices["decoder"] == "es" else "alpha",
        }

    def respond(self, request: Record, send: Send) -> None:
        """Send each part when it is ready. `send` may raise, which ends the work at the next token."""
        game, typed = self.games.game(request.get("referents")), request.get("text") or ""
        if not isinstance(typed, str) or len(typed) > LONGEST_TEXT:
            raise UserError(f"Your text may have up to {LONGEST_TEXT} characters. Shorten it.")
        for key in SLIDERS:
            check_number(key, request.get(key), 0, 1000 if key == "alpha" else 1)
        check_task({"speaker": self.session.speaker}, [game])
        try:
            self._answer(game, typed, request, send)
        except UserError as error:  # a model names an input by its id, which the page does not show
            message = str(error)
            for each in (referent for referent in game.referents if referent.text):
                message = message.replace(f"Item {each.id} ", f"The input “{each.text:.60}” ")
            raise UserError(message) from error

    def _answer(self, game: Game, typed: str, request: Record, send: Send) -> None:
        send(self._hear(game, typed, request, send) if words(typed) else {"heard": []})
        literal: set[str] | None = None
        for number, setting in enumerate(self._settings(request)):
            column = self._column(game, setting, literal, send)
            send({"column": number, "said": column})
            literal = set(words(column["text"])) if literal is None else literal
        if (strength := request.get("strip")) in list(STRIPS):
            decoder, values = STRIPS[strength]
            for number, value in enumerate(values):
                setting = self._setting(decoder, request | {strength: value})
                point = self._column(game, setting, literal, send, brief=True)
                send({"point": number, "value": value, "said": point})

    def _hear(self, game: Game, text: str, request: Record, send: Send) -> Record:
        self.speaker.watch("Judging your text", send)
        session = self._session(self._settings(request)[0], judges := self._judges(game))
        session.listeners = {name: self.listeners[name] for name in judges}  # none had a part in this text
        outcome = run_cell(session, [game], [Utterance(game.id, text)])
        faults = outcome.items[0].get("slot_faults")
        return description(text, None, None, faults=faults) | {"heard": verdicts(session, game, outcome)}

    def _settings(self, sliders: Record) -> list[Setting]:
        literal = self._setting("beam", {"plausibility": 0})
        return [literal, self._setting("rsa", sliders), self._setting("es", sliders), *self._given]

    def _setting(self, decoder: str, sliders: Record) -> Setting:
        config = self.session.config
        keys = decoder_keys(config.catalogue.option("decoder", decoder))
        return Setting(decoder, {key: (sliders if key in SLIDERS else config.resolved)[key] for key in keys})

    def _session(self, setting: Setting, judges: Sequence[str]) -> Session:
        """Return the session of the command that a column shows, with the models that are loaded."""
        session: Any = copy.copy(self.session)
        if not setting.given:
            session = session.with_decoder(setting.decoder, **setting.parameters)
        session.speaker, session.by, session.cluster = self.speaker, None, None
        session.metrics = {"informativity": Informativity()}
        session.metrics |= {"slot_error": SlotError()} if self.games.are_texts else {}
        session.listener_nodes = {name: self.session.judge_node(name) for name in judges}
        named, path = session.listener_nodes if session.config.listeners else {}, self._checkpoint(judges)
        session.config = replace(session.config, listeners=named, listener_checkpoint=path and str(path))
        session.listeners = {}
        if judges:  # the session decides anew, since a listener may have a part in this decoder's texts
            del session.listeners
        return session

    def _column(
        self, game: Game, setting: Setting, literal: set[str] | None, send: Send, brief: bool = False
    ) -> Record:
        label, session = self._label(setting), self._session(setting, self._judges(game))
        watch = self.speaker.watch
        watch(f"Decoding with {label}", send)
        outcome = run_cell(session, [game], keep_texts=lambda _: watch(f"Judging {label}", send))
        (said,) = outcome.utterances
        watch(f"Tracing {label}", send)
        traces = None if brief else Generator(session).trace([game], [said])
        faults = outcome.items[0].get("slot_faults")
        column = description(said.text, literal, traces[0] if traces else None, faults=faults)
        column |= {"label": label, "truncated": said.truncated, "heard": verdicts(session, game, outcome)}
        warnings = [warning for warning in outcome.warnings if warning not in self._warnings]
        column |= {"flags": outcome.flags, "warnings": warnings}
        return column if brief else column | {"command": self._command(session, game, setting)}

    def _label(self, setting: Setting) -> str:
        if setting.given:
            return cell_label(setting.decoder, self.session.config.parameters, self.session.config.changed)
        return "Literal" if setting.decoder == "beam" else cell_label(setting.decoder, setting.parameters)

    def _judges(self, game: Game) -> list[str]:
        return [name for name, listener in self.listeners.items() if listener.task in (None, game.task)]

    def _checkpoint(self, judges: Sequence[str]) -> Path | None:
        """Return the file of the first trained listener. The others lie beside it."""
        paths = (self.session.trained_listener(self.session.judge_node(name), "listener") for name in judges)
        return next(filter(None, paths), None)

    def _command(self, session: Session, game: Game, setting: Setting) -> str:
        config, judges = self.session.config, [name for name, judge in session.listeners.items() if judge]
        used = decoder_keys(config.written["decoder"])

        def is_kept(key: str) -> bool:
            group = key.partition(".")[0]
            if group in REPLACED or key == "listener" or (group == "listener" and not judges):
                return False
            if setting.given:  # some parameters on the command line are for the other columns
                return key not in USUAL_PARAMETERS or key in used
            return not {key, group} & {"decoder", *USUAL_PARAMETERS, *used}

        keys: Record = {} if setting.given else {"decoder": setting.decoder}
        for key, value in setting.parameters.items():
            keys[key] = setting_text(value) if key in STRIPS or value != session.config.usual[key] else None
        keys |= {"dataset": "custom", "dataset.file": _short(self.games.file_of(game))}
        keys["dataset.box_unit"] = "pixels" if game.task == "reg" else None
        keys["columns.input"] = "input" if game.task == "text" else None
        keys["checkpoint"] = None if config.speaker else _short(session.checkpoint)
        if setting.given and session.guide_node:
            keys["guide_checkpoint"] = _short(session.trained_listener(session.guide_node, "guide"))
        if judges:
            keys["listener"] = judges[0] if len(judges) == 1 else f"[{','.join(judges)}]"
            keys["listener_checkpoint"] = _short(self._checkpoint(judges))
        keys["metrics"] = "[informativity]" if judges else "[diversity]"
        arguments = [as_override(f"{key}={value}") for key, value in keys.items() if value is not None]
        arguments += [override for override in self._overrides if is_kept(key_of(override))]
        arguments += ["--config-dir", str(self._config_dir)] if self._config_dir else []
        return shlex.join(["pragdiv-evaluate", *arguments])


def _short(path: Path | None) -> Path | None:
    """Return the path relative to the working folder, if it lies there."""
    return path.relative_to(Path.cwd()) if path and path.is_relative_to(Path.cwd()) else path
