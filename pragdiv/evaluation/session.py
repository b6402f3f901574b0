"""Everything that one cell needs. This part chooses the metrics, and the listeners that judge."""

import copy
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from more_itertools import always_iterable

from pragdiv.config.building import build, builds_a, takes, users_classes
from pragdiv.config.hydra_internals import Node
from pragdiv.config.job import PICTURES, Config
from pragdiv.data.distractors import resolve_context
from pragdiv.data.given import GAMES
from pragdiv.decoding.human import Human
from pragdiv.errors import UserError
from pragdiv.evaluation.listener_session import ListenerSession
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.remembering import remembering
from pragdiv.evaluation.speaker_defaults import ABOUT_PICTURES, pretrained_defaults
from pragdiv.evaluation.speaker_session import SEES_PICTURES
from pragdiv.games import Game, Utterance, shown_referents
from pragdiv.listeners.base import Listener
from pragdiv.listeners.taking_part import digests_of
from pragdiv.metrics.base import Metric
from pragdiv.progress import examples, say_once
from pragdiv.tracking.trackers import Tracker

log = logging.getLogger(__name__)

# Trained listeners that can judge in place of one that took part in writing the texts.
STAND_INS = ("vse", "l0")


class Session(ListenerSession):
    """Everything that one cell needs. Loaded models are shared with other sessions of the same `memory`."""

    def __init__(self, config: Config, memory: Memory | None = None, device: str | None = None) -> None:
        super().__init__(config, memory, device)
        if config.decoder and not config.predictions:
            self.adopt_decoder_defaults()
            self._adopt_speaker_defaults()

    def with_decoder(self, name: str, **parameters: Any) -> Self:
        """Return a session with another decoder, and the same games and speaker."""
        other = copy.copy(self)
        other.config = replace(self.config.with_decoder(name, **parameters), outputs=None)
        other._adopt_speaker_defaults(kept=parameters)
        for stale in ("guide_node", "guide", "partner", "writers", "listeners"):
            vars(other).pop(stale, None)
        return other

    def for_texts(self, utterances: Sequence[Utterance]) -> Self:
        """Return a session whose listeners suit these texts, in place of those that it would decode."""
        other = copy.copy(self)
        other.writers = writers_of(utterances)
        if other.writers:
            vars(other).pop("listeners", None)
        return other

    @property
    def is_human(self) -> bool:
        return not self.config.predictions and builds_a(self.config.decoder, Human)

    @property
    def decodes(self) -> bool:
        return not self.config.predictions and not self.is_human

    @property
    def plays_itself(self) -> bool:
        return self.decodes and self.history == "own"

    @property
    def has_users_code(self) -> bool:
        nodes = [self.data_node, self.metric_nodes, self.listener_nodes, self.guide_node]
        return any(map(users_classes, nodes + [self.speaker_node, self.config.decoder] * self.decodes))

    def wrote(self, utterances: Sequence[Utterance]) -> bool:
        """Return whether this session's speaker decoded all these texts."""
        speakers = {utterance.origin and utterance.origin.speaker for utterance in utterances}
        has_speaker = bool(self.checkpoint or self.config.speaker)
        return None not in speakers and has_speaker and speakers == {self.speaker.digest}

    @cached_property
    def tracker(self) -> Tracker:
        return self._kept("tracker", [self.config.logger], lambda: build(self.config.logger))

    @cached_property
    def metric_nodes(self) -> dict[str, Node]:
        extra = [] if "metrics" in self.config.given else list(self.data.extra_metrics)
        if "metrics" not in self.config.given and self.data.has_photographs:
            extra += always_iterable(self.config.photo_metrics)
        nodes = {name: self.config.option("metrics", name)[name] for name in extra}
        return (self.config.metrics or {}) | nodes

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        metrics = {name: self._metric(node) for name, node in self.metric_nodes.items()}
        lacking = [name for name, metric in metrics.items() if metric.needs_truth]
        if lacking and self.truth is None:
            if "metrics" in self.config.given:
                raise UserError(
                    f"{lacking[0]} needs to know what the pictures hold, as coco and the built-in data do, "
                    f"and {self.dataset} does not. Take it out of metrics=, or use fit. "
                    "Texts about attribute lists have slot_error."
                )
            return {name: metric for name, metric in metrics.items() if name not in lacking}
        return metrics

    @property
    def distractors(self) -> int | str | None:
        """The setting, or 0 where a search would find distractors that no metric of given texts looks at."""
        config = self.config
        is_given = config.predictions or (self.is_human and config.command != "sweep")
        if not is_given or config.distractors is not None or config.distractor_source or config.export:
            return config.distractors
        if self._needs_listener or users_classes(self.metric_nodes):
            return None
        return 0 if resolve_context(self.data.corpus, self.split)[1] == "jaccard" else None

    @cached_property
    def writers(self) -> frozenset[str]:
        """The digests of the models that take part in writing the texts."""
        if self.config.predictions:
            return writers_of(self.read_predictions(self.games))
        partner = (self.partner.digest, *self.partner.part_digests) if self.plays_itself else ()
        return frozenset(() if self.is_human else (self.speaker.digest, *self.guide_digests, *partner))

    @cached_property
    def listeners(self) -> dict[str, Listener | None]:
        """The listeners by name, with None for one that is lacking. The first took no part in the texts.

        One that took part stays among the others if the user named it, and stays first with `self_judging`.
        """
        if not self._needs_listener:
            return {}
        named = {name: self._judge(name, node) for name, node in self.listener_nodes.items()}
        first, of_sweep = next(iter(named)), self.writers.union(self.config.writers or ())
        if self.config.self_judging or not took_part(named[first], of_sweep):
            return named
        # A sweep's cells can be compared only under one judge, so that is tried first.
        name, judge = self._impartial(named, of_sweep) or self._impartial(named, self.writers) or (None, None)
        if name == first:
            return named
        name = name or next((each for each in STAND_INS if not self._is_trained(each)), STAND_INS[-1])
        self._explain_stand_in(first, name, is_trained=judge is not None)
        return {name: judge} | {other: named[other] for other in self.config.listeners if other != name}

    def judges(self, games: Sequence[Game]) -> dict[str, Listener | None]:
        """Return `listeners` as they judge these games, which is with memory if any game has a history."""
        has_history = any(game.history for game in games)
        return {
            name: self.remembering(judge, games) if judge and has_history else judge
            for name, judge in self.listeners.items()
        }

    def remembering(self, listener: Listener, games: Sequence[Game]) -> Listener:
        """Return the listener with a memory that was fitted apart from `games`, if it takes one."""
        return remembering(self, listener, games) if listener.takes_memory else listener

    def judge_node(self, name: str) -> Node:
        return self.listener_nodes.get(name) or self.config.option("listener", name)

    @property
    def listener(self) -> Listener | None:
        """The first listener, whose score is plain `accuracy`."""
        return next(iter(self.listeners.values()), None)

    @property
    def needs_pixels(self) -> bool:
        """Whether scoring looks at the pictures."""
        judges = *self.listeners.values(), *self.metrics.values()
        return any(judge and judge.needs_pixels for judge in judges)

    @property
    def scores_on_device(self) -> bool:
        has_model = any(takes(node, "runtime") for node in self.metric_nodes.values())
        return bool(has_model or self.listeners or self.distractor_encoder)

    @property
    def _needs_listener(self) -> bool:
        # Truthfulness alone takes a listener that was named or costs little, as it needs no pixels otherwise.
        at_hand = bool(self.config.listeners or self.data.default_listener)
        metrics = self.metrics.values()
        return any(metric.needs_listener or (metric.needs_truth and at_hand) for metric in metrics)

    def _impartial(
        self, named: dict[str, Listener | None], writers: frozenset[str]
    ) -> tuple[str, Listener] | None:
        """Return the first listener that took no part: a named one, the usual one, or one that is trained."""
        for name in dict.fromkeys([*named, self._usual_listener, *STAND_INS]):
            listener = named.get(name) or self._listener(self.judge_node(name), "listener", name)
            if listener and not took_part(listener, writers):
                return name, listener
        return None

    def _is_trained(self, name: str) -> bool:
        return self.trained_listener(self.judge_node(name), "listener") is not None

    def _explain_stand_in(self, passed_over: str, name: str, is_trained: bool) -> None:
        cause = f"The listener {passed_over} takes part in writing the texts, which inflates its accuracy"
        remedy = f"Train another with `{self.training_command(name)}`"
        remedy = "Name another with listener=" if self.models_dataset in (PICTURES, GAMES) else remedy
        lacking = f"accuracy is null. {remedy}, or add self_judging=true for the inflated figure"
        outcome = f"{name} judges in its place" if is_trained else lacking
        say_once(log, f"{cause}, so {outcome}.", logging.WARNING)

    def _adopt_speaker_defaults(self, kept: Iterable[str] = ()) -> None:
        config = self.config
        with suppress(UserError):  # a fault in the speaker's options is reported by whatever needs it
            if self.is_pretrained:
                sees_pictures = (self.speaker_node or {})["_target_"] == SEES_PICTURES
                defaults = pretrained_defaults(config.choices["decoder"], sees_pictures)
            else:  # no guide was trained on a user's pictures
                is_unguided = config.speaker and config.images is not None
                defaults = {"guide": ABOUT_PICTURES["guide"]} if is_unguided else {}
            self.config = config.with_defaults(defaults, kept) if defaults else config

    def _metric(self, node: Node) -> Metric:
        run = users_classes(node) and self.guarded_cache.author  # a user's metric is kept for one run
        return self._kept("metric", [run], lambda: build(node, runtime=self.runtime_for(node)), node)

    def _judge(self, name: str, node: Node) -> Listener | None:
        if self.config.baseline and "answers" in node:  # nobody was asked about these texts
            return None
        is_usual = self.data.has_dialogues and not self.config.listeners
        if is_usual and (lacking := self.data.without_pictures(shown_referents(self.games))):
            cause = f"{len(lacking):,} options ({examples(lacking)}) have no picture"
            say_once(log, f"Accuracy is null, since {cause}.", logging.WARNING)
            return None
        if (listener := self._listener(node, "listener", name)) is None:
            remedy = f"Train one with `{self.training_command(node['trained'])}`."
            if len(self.listener_nodes) > 1:
                raise UserError(f"The listener {name} is not trained yet. {remedy}")
            cause = "no listener is trained yet"
            if self.models_dataset == GAMES:
                cause, remedy = (
                    "these games have no listener",
                    "Give listener= a name, an object or a function.",
                )
            say_once(log, f"Accuracy is null, since {cause}. {remedy}", logging.WARNING)
        return listener


def writers_of(utterances: Sequence[Utterance]) -> frozenset[str]:
    origins = (utterance.origin for utterance in utterances if utterance.origin)
    return frozenset(digest for origin in origins for digest in (origin.speaker, *origin.guides))


def took_part(listener: Listener | None, writers: frozenset[str]) -> bool:
    return bool(listener and writers.intersection(digests_of(listener)))
