"""The part of a session that finds and loads its speaker: a trained, pretrained, served or user's one."""

import inspect
import logging
from functools import cached_property
from pathlib import Path
from typing import Any

from pragdiv.config.building import build, classes, is_built_in, users_classes, vouched_digests
from pragdiv.config.hydra_internals import Node
from pragdiv.config.job import SERVER, interpolated
from pragdiv.config.supplied import supplied
from pragdiv.errors import UserError
from pragdiv.evaluation.data_session import DataSession
from pragdiv.evaluation.seeding import seeded
from pragdiv.games import Task
from pragdiv.listeners.base import Listener
from pragdiv.listeners.held import held_digests
from pragdiv.listeners.taking_part import digest_of
from pragdiv.progress import say_once
from pragdiv.runtime import Runtime
from pragdiv.runtime.loading import Loading
from pragdiv.runtime.pretrained import language_class, picture_class
from pragdiv.runtime.server import Server
from pragdiv.speakers.base import Speaker, complete_speaker
from pragdiv.vision.backbone_sources import backbone_name

log = logging.getLogger(__name__)

SEES_PICTURES = "pragdiv.speakers.pretrained.PretrainedSpeaker"
READS_TEXT = "pragdiv.speakers.pretrained.language.PretrainedLanguageSpeaker"
PICTURE_OPTIONS = ("reg_prompt", "region", "processor")
WORDING = ("prompt", "reg_prompt", "region")  # the options of `pretrained` that a server takes too


class SpeakerSession(DataSession):
    @cached_property
    def speaker_node(self) -> Node | None:
        """The node that `speaker=` names, or None for a speaker that pragdiv trained."""
        if not (name := self.config.speaker):
            return None
        options = {key: value for key, value in vars(self.config.pretrained).items() if value is not None}
        node = self.pretrained_node(name, options.get("revision"))
        if node["_target_"] == READS_TEXT and (unused := options.keys() & PICTURE_OPTIONS):
            raise UserError(f"pretrained.{min(unused)} is for pictures, and {name} reads text. Remove it.")
        if name == SERVER:
            return node
        if node["_target_"] not in (SEES_PICTURES, READS_TEXT):
            options = self._for_users_class(name, node, options)
        if "processor" in options:
            options["processor"] = (node.get("processor") or {}) | options["processor"]
        return node | options

    def _for_users_class(self, name: str, node: Node, options: Node) -> Node:
        """Return the `pretrained` options that were set and that its file does not pass on, or refuse one."""
        passed_on, arguments = interpolated(self.config.catalogue.option("speakers", name)), Node()
        for option, value in options.items():
            is_set = (key := f"pretrained.{option}") in self.config.given or value is not False
            if not is_set or key in passed_on or "pretrained" in passed_on:
                continue
            try:
                inspect.signature(classes(node)[0]).bind_partial(**{option: value})
            except TypeError:
                raise UserError(
                    f"{key} has no effect on speaker={name}. Remove it, or give a class whose constructor "
                    f"has the parameter {option}."
                ) from None
            arguments[option] = value
        return arguments

    def pretrained_node(self, name: str, revision: str | None = None) -> Node:
        """Return the node of a file of conf/speakers, or of a model's name or folder."""
        if name in self.config.catalogue.names("speakers"):
            return self.config.option("speakers", name)
        config = Loading(revision).resolved(name, self.config.download is not False)[1]
        # A model that sees pictures can also do without them.
        reads_text = self._has_text_data if picture_class(config) else language_class(config)
        return {"_target_": READS_TEXT if reads_text else SEES_PICTURES, "model": name}

    @property
    def _has_text_data(self) -> bool:
        is_named = self.config.command != "train" and self.config.choices.get("dataset")
        return bool(is_named) and self.data.corpus.task == "text"

    @property
    def is_pretrained(self) -> bool:
        return (self.speaker_node or {}).get("_target_") in (SEES_PICTURES, READS_TEXT)

    def check_pretrained(self, task: Task) -> None:
        """Refuse a pretrained speaker that cannot be shown these referents, before its weights come."""
        name, target = self.config.speaker, (self.speaker_node or {}).get("_target_")
        if target == READS_TEXT and task != "text":
            raise UserError(
                f"speaker={name} is a language model, and these referents are pictures. Choose a model that "
                "sees them, such as speaker=smolvlm, or a data set of text, such as dataset=e2e."
            )
        if target == SEES_PICTURES and task == "text":
            raise UserError(
                f"speaker={name} is no language model, and these referents are text. "
                "Choose one such as speaker=flan_t5 or speaker=smollm."
            )

    @cached_property
    def speaker(self) -> Speaker:
        config, path = self.config, self.checkpoint
        if config.speaker == SERVER:
            return self._served_speaker()
        if node := self.speaker_node:
            if self.is_pretrained and not self.memory.in_notebook:  # a notebook may bring its own games
                self.check_pretrained(self.data.corpus.task)
            runtime = self._runtime_of_decoding(node)
            return complete_speaker(self._model("speaker", node, config.speaker, runtime))
        if path is None:
            raise UserError(
                f"There is no finished speaker for {self.dataset} under {config.path('output_root')}. "
                f"Train one with `{self.training_command()}`, or give checkpoint= or speaker=."
            )
        say_once(log, f"Speaker: {path}")
        speaker = self._trained_speaker(path, "speaker", self._runtime_of_decoding(None))
        trained_on, asked = speaker.settings.get("backbone"), config.backbone
        if "backbone" in config.given and asked and backbone_name(asked) != trained_on:
            raise UserError(
                f"{path} was trained on {trained_on}, not {asked}. Remove backbone=, or change checkpoint=."
            )
        return speaker

    def server(self, **changes: Any) -> Server:
        """Return the server that the `server` keys name, with the `changes` that are not None."""
        settings = vars(self.config.server) | {key: value for key, value in changes.items() if value}
        if lacking := [key for key in ("url", "model") if not settings[key]]:
            example = "server.url=http://localhost:8000/v1 server.model=NAME"
            raise UserError(
                f"server.{lacking[0]} is missing, and has no default. Give both, as in {example}."
            )
        if not isinstance(settings["options"] or {}, dict):
            raise UserError(
                "server.options must be a mapping, as in 'server.options={reasoning_effort:low}'."
            )
        first = self.config.server.url or settings["url"]
        if first.rstrip("/") != settings["url"].rstrip("/"):  # one server's key must not reach another
            settings["key_variable"] = changes.get("key_variable")
        return self._kept("server", [settings], lambda: Server(self.cache, **settings))

    def _served_speaker(self) -> Speaker:
        given = {key for key in vars(self.config.pretrained) if f"pretrained.{key}" in self.config.given}
        if unused := given.difference(WORDING):
            raise UserError(f"pretrained.{min(unused)} is for a local model, and not a server. Remove it.")
        wording = {key: value for key in WORDING if (value := getattr(self.config.pretrained, key))}
        return build(
            self.config.option("speakers", SERVER) | wording, server=self.server(), runtime=self.runtime
        )

    def _runtime_of_decoding(self, node: Node | None) -> Runtime:
        """A user's decoder is handed the speaker and the guide, and may change them."""
        decoder = self.config.decoder
        return self.runtime_for(node, None if not decoder or is_built_in(classes(decoder)[0]) else decoder)

    def _trained_speaker(self, path: Path, kind: str, runtime: Runtime) -> Speaker:
        node = self.config.option("trained_speakers", self._about_speaker(path)[0])
        runtime = self.runtime_for(node) if users_classes(node) else runtime
        speaker = complete_speaker(self._model(kind, node, None, runtime, checkpoint=path))
        training = self._about_speaker(path)[1]
        if paid_by := training.get("paid_by"):
            speaker.part_digests = tuple(paid_by)
        if rewards := training.get("rewards"):
            speaker.settings = speaker.settings | {"tuned_on": "+".join(rewards)}
        return speaker

    def _model(self, kind: str, node: Node, name: str | None, runtime: Runtime, **files: Path) -> Any:
        if supplied(node):  # the notebook keeps it, and `Lab` gives it a name and a digest
            with seeded(self.config.seed):
                return build(node, runtime=runtime)

        def make() -> Any:
            return self._completed(node | files, build(node, runtime=runtime, **files), name)

        return self._kept(kind, [files, runtime.cache.guarded], make, node)

    def _completed(self, node: Node, model: Any, name: str | None) -> Any:
        """Give a user's speaker or listener the name and the digests that it may lack."""
        if users_classes(node):
            # A copy that a user's code builds gets no digest from here, and so is known by its state.
            parts = [digest_of(model)] if isinstance(model, Listener) else []
            parts += held_digests(model, functions=False)
            object.__setattr__(model, "part_digests", (*getattr(model, "part_digests", ()), *parts))
        object.__setattr__(model, "is_vouched", vouched_digests(node, model) is not None)
        if not getattr(model, "digest", None):
            object.__setattr__(model, "digest", self.cache.key(node, self.users_code(node)))
        if not getattr(model, "name", None):
            object.__setattr__(model, "name", name or type(model).__name__)
        return model
