"""The part of a session that finds and loads its listeners, as judges, as the guide or as the partner."""

import logging
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pragdiv.config.building import build, builds_a, classes, is_built_in
from pragdiv.config.hydra_internals import Node
from pragdiv.config.job import PICTURES, SERVER
from pragdiv.config.supplied import supplied_in
from pragdiv.errors import UserError
from pragdiv.evaluation.speaker_session import SEES_PICTURES, SpeakerSession
from pragdiv.listeners.base import Listener, ScoringListener
from pragdiv.listeners.chat import ChatListener, LocalChat, ServedChat
from pragdiv.listeners.reasoning import NOT_LITERAL, NOT_SERVED, Bayes, Pragmatic
from pragdiv.progress import say_once
from pragdiv.speakers.base import Speaker, complete_speaker
from pragdiv.storage.runs import model_file, newest_model

log = logging.getLogger(__name__)

PICTURE_GUIDES = ("vse", "l0", "bag", "backoff", "detector", "siglip", "siglip2", "clip")
SPARE_PARTNER = "siglip2"  # pretrained, and not the usual judge
HUB_NAME = r"\w[\w.-]*(/[\w.-]+)?"


class ListenerSession(SpeakerSession):
    @cached_property
    def listener_nodes(self) -> dict[str, Node]:
        nodes = self.config.listeners or {
            self._usual_listener: self.config.option("listener", self._usual_listener)
        }
        return {name: self._with_literal(node) for name, node in nodes.items()}

    @cached_property
    def guide_node(self) -> Node | None:
        name = None if self.config.predictions else self.config.parameters.get("guide")
        return self._with_literal(self.config.option("listener", name)) if name else None

    @cached_property
    def guide(self) -> ScoringListener | None:
        if (node := self.guide_node) is None:
            return None
        name = self.config.parameters["guide"]
        if name in PICTURE_GUIDES and self.data.corpus.task == "text":
            raise UserError(
                f"guide={name} looks at pictures, and the inputs of {self.dataset} are text. "
                "Use decoder=reconstruct, or another decoder with guide=reconstructor."
            )
        guide = self._listener(node, "guide", name)
        if guide is None:
            command = self.training_command(node["trained"])
            other = "" if name == "detector" or self.data.corpus.task == "text" else ", or use guide=siglip"
            raise UserError(f"guide={name} is not trained yet. Run `{command}`{other}.")
        if not isinstance(guide, ScoringListener):
            raise UserError(f"guide={name} cannot rank referents. Choose vse, siglip or clip.")
        return guide

    @property
    def guide_digests(self) -> tuple[str, ...]:
        """The digests of the guide and its parts, and of the models that the decoder holds or that paid."""
        guides = (self.guide.digest, *self.guide.part_digests) if self.guide else ()
        held = (digest for each in supplied_in(self.config.decoder) for digest in each.part_digests)
        return (*guides, *held, *self.speaker.part_digests)

    def named_listener(self, name: str, checkpoint: Path | None) -> Listener:
        """Return the listener of a file in conf/listener, with these weights if it is a trained one."""
        node = {key: value for key, value in self.config.option("listener", name).items() if key != "trained"}
        files = {"checkpoint": checkpoint} if checkpoint else {}
        return self._model("listener", node, name, self.runtime_for(node), **files)

    @cached_property
    def partner(self) -> Listener:
        """The listener that chooses in self-play."""
        config = self.config
        if self.guide and not (config.partner or config.partner_checkpoint):
            return self.guide
        name, _ = self.find_partner()
        partner = self._listener(self._with_literal(config.option("listener", name)), "partner", name)
        assert partner is not None, "Its checkpoint was found"
        return partner

    def find_partner(self) -> tuple[str, Path | None]:
        """Return the partner's name and checkpoint: the named one, else the guide, else the usual guide."""
        config = self.config
        name = config.partner or config.parameters.get("guide") or config.guide
        node = self._with_literal(config.option("listener", name))
        is_guide = self.guide_node and not (config.partner or config.partner_checkpoint)
        path = self.trained_listener(node, "guide" if is_guide else "partner")
        if path or is_guide or not node.get("trained"):
            return name, path
        if config.partner or self.data.corpus.task == "text":
            command = self.training_command(node["trained"])
            raise UserError(f"The partner {name} is not trained yet. Run `{command}`, or change partner=.")
        say_once(log, f"The partner is {SPARE_PARTNER}, since {name} is not trained. partner= chooses.")
        return SPARE_PARTNER, None

    def trained_listener(self, node: Node, role: str) -> Path | None:
        """Return the checkpoint of the given run, else of the speaker's, else the data set's newest."""
        model, given = node.get("trained"), getattr(self.config, f"{role}_checkpoint")
        nodes = self.listener_nodes.values() if role == "listener" else [node]
        trained = [each["trained"] for each in nodes if each.get("trained")]
        if given and not trained:
            raise UserError(f"{role}_checkpoint= is for a trained listener. Add {role}=vse, or remove it.")
        if not model:
            return None
        if given:
            named = model_file(given, trained[0], f"{role}_checkpoint")
            if (path := named if model == trained[0] else named.with_name(f"{model}.ckpt")).is_file():
                return path
        if beside := self._beside(model):
            return beside
        newest = newest_model(self.config.path("output_root"), model, self.models_dataset)
        return newest.path if newest else None

    @cached_property
    def _usual_listener(self) -> str:
        has_judge = self.models_dataset == PICTURES and self._beside("vse")
        is_trained = has_judge or self.data.corpus.task == "reg"
        return self.data.default_listener or ("vse" if is_trained else "siglip")

    def _with_literal(self, node: Node) -> Node:
        """A pragmatic listener needs training where its literal one does."""
        if "literal" not in node:
            return node
        if not builds_a(node, Pragmatic):
            return node
        literal = self.config.option("listener", str(node["literal"] or self._usual_listener))
        if builds_a(literal, Bayes):
            raise UserError(NOT_LITERAL)
        return node | {"literal": literal} | {key: literal[key] for key in literal.keys() & {"trained"}}

    def _reasoner(self, node: Node, role: str, name: str | None) -> Listener | None:
        """Build a listener that reasons about a speaker. That is cheap, since its models are kept."""
        models: Node = {"speaker": self._imagined(str(node["speaker"])) if node["speaker"] else self.speaker}
        if "literal" in node:
            models["literal"] = self._listener(node["literal"], role, None)
        if not all(models.values()):
            return None
        is_ours = all(is_built_in(type(model)) for model in models.values())
        runtime = self.runtime_for(node) if is_ours else replace(self.runtime, cache=self.guarded_cache)
        settings = {key: value for key, value in node.items() if key not in ("trained", *models)}
        reasoner = self._completed(settings, build(settings, runtime=runtime, **models), name)
        reasoner.is_vouched &= all(getattr(model, "is_vouched", True) for model in models.values())
        return reasoner

    def _imagined(self, name: str) -> Speaker:
        """Return the speaker that `listener.speaker` names: a trained one by its path, or any other."""
        path = Path(name).expanduser()
        is_run = path.suffix == ".ckpt" or any(path.glob("*.ckpt")) or (path / ".hydra").is_dir()
        is_named = re.fullmatch(HUB_NAME, name) and not Path(path.parts[0]).exists()
        is_preset = name in self.config.catalogue.names("speakers")
        if is_preset or (not is_run and (is_named or any(path.glob("*config.json")))):
            return self._judging_speaker(name)
        checkpoint = model_file(name, self.speaker_kinds, "listener.speaker")
        return self._trained_speaker(checkpoint, "imagined speaker", self.runtime)

    def _judging_speaker(self, name: str, **picture_options: str) -> Speaker:
        """Return a pretrained model for a listener, without the `pretrained` keys of the speaker."""
        if name == SERVER:
            raise UserError(NOT_SERVED)
        node = self.pretrained_node(name)
        if node["_target_"] == SEES_PICTURES:
            node = node | picture_options
        return complete_speaker(self._model("listener", node, name, self.runtime_for(node)))

    def _chat(self, node: Node) -> Listener:
        """Return a served chat listener if a server is given and no local model is, and else a local one."""
        settings: Node = {key: node[key] for key in ("name", "prompt", "region")} | {"runtime": self.runtime}
        if node["model"] and any(node["server"].values()):
            raise UserError(
                "listener.model names a local model, and listener.server a served one. Remove one."
            )
        is_served = any(node["server"].values()) or self.config.server.url or self.config.server.model
        if is_served and not node["model"]:
            return ServedChat(server=self.server(**node["server"]), **settings)
        name = str(node["model"] or ("smollm" if self.data.corpus.task == "text" else "smolvlm"))
        return LocalChat(speaker=self._judging_speaker(name, region=node["region"]), **settings)

    def _beside(self, model: str) -> Path | None:
        """Return the listener of the speaker's run, if it is for this data set or a user's pictures."""
        path = self.checkpoint and self.checkpoint.with_name(f"{model}.ckpt")
        is_for_data = self.run.get("dataset") == self.models_dataset
        fits = not self.config.speaker if self.models_dataset == PICTURES else is_for_data
        return path if path and fits and path.is_file() else None

    def _listener(self, node: Node, role: str, name: str | None) -> Listener | None:
        if builds_a(node, Bayes):
            return self._reasoner(node, role, name)
        if classes(node)[0] is ChatListener:
            return self._chat(node)
        path = self.trained_listener(node, role)
        if node.get("trained") and path is None:
            return None
        if path:
            say_once(log, f"{role.capitalize()}: {path}")
        settings = {key: value for key, value in node.items() if key != "trained"}
        settings |= self.answers_options if "answers" in settings else {}
        runtime = self._runtime_of_decoding(node) if role == "guide" else self.runtime_for(node)
        return self._model("listener", settings, name, runtime, **({"checkpoint": path} if path else {}))
