"""The texts of a cell: decoded by a speaker, drawn from people's references, or read from a file."""

import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from more_itertools import flatten

from pragdiv.config.building import build, vouched_digests
from pragdiv.config.supplied import supplied_in
from pragdiv.decoding.decoder import Describer
from pragdiv.decoding.trace import trace
from pragdiv.errors import UserError, require_members
from pragdiv.evaluation.histories import is_self_play, with_histories_noted
from pragdiv.evaluation.outputs import outputs_of, with_outputs
from pragdiv.evaluation.requests import served_sampling
from pragdiv.evaluation.seeding import seeded
from pragdiv.evaluation.seen import games_seen
from pragdiv.evaluation.self_play import self_play
from pragdiv.evaluation.session import Session, writers_of
from pragdiv.games import Game, Origin, Task, Utterance, copies_apart, task_of
from pragdiv.listeners.taking_part import note, watching
from pragdiv.storage.cache import Cache
from pragdiv.storage.cells import Record, TraceStep
from pragdiv.storage.team import part_size
from pragdiv.vision.images import game_keys

log = logging.getLogger(__name__)

GAMES_PER_PART = 1000  # at most; a slow speaker sets its own `games_per_part`
GAMES_PER_TRIAL, MOST_TRIALS = 50, 8  # a notebook's sweep decodes this share again before it goes on
WORK = {"predictions": "Decoding", "traces": "Tracing", "log-probabilities": "Scoring texts"}
TASK_NAMES: dict[Task, str] = {"captioning": "captions", "reg": "referring expressions", "text": "texts"}
SHARED_WITH_BASELINE = ("beam_width", "max_length", "allow_unknown")


def generate(session: Session, games: Sequence[Game]) -> list[Utterance]:
    """Return one utterance for each game, from the source that the session's config names."""
    if session.config.predictions:
        return session.read_predictions(games)
    if session.is_human:
        return with_outputs(build(session.config.decoder), session.config).decode(None, games)
    for task in {game.task for game in games}:
        session.check_pretrained(task)
    games, speak = session.told(games), Generator(session).decode
    if is_self_play(games):
        session.fetch_pictures(games)
        said = self_play(games, speak, session.remembering(session.partner, games))
    else:
        said = speak(games)
    seen = games_seen("speaker", session.speaker.training_images, games, session.cache)
    return [
        replace(each, origin=replace(each.origin, saw_item=saw)) if each.origin else each
        for each, saw in zip(with_histories_noted(games, said), seen, strict=True)
    ]


class Generator:
    """The session's speaker with its decoder. Ranks divide the work in parts, and a kill loses one."""

    def __init__(self, session: Session) -> None:
        served_sampling(session)  # before a guide is loaded for a decoder that a server cannot serve
        self.session, self.guide, node = session, session.guide, session.config.decoder
        with seeded(session.config.seed), watching() as self._asked_beforehand:
            guided = {"guide": self.guide} if self.guide else {}
            self.decoder: Describer = build(node, runtime=session.runtime_for(node), **guided)
        require_members(self.decoder, Describer, "decode")
        self.decoder, self.outputs = with_outputs(self.decoder, session.config), outputs_of(session.config)
        self.speaker = session.speaker
        self._unfinished: str | None = None
        self.search = _search_settings(self.decoder, session.config.parameters)
        self.search |= {"outputs": self.outputs} if self.outputs else {}

    def decode(self, games: Sequence[Game]) -> list[Utterance]:
        check_task({"speaker": self.speaker, "guide": self.guide}, games)
        self.session.fetch_pictures(games)
        if not (getattr(self.decoder, "uses_distractors", True) or self.speaker.sees_context_of(games)):
            games = [replace(game, distractors=()) for game in games]
        self.speaker.check_referents(list(dict.fromkeys(r for game in games for r in game.referents)))
        session, node, speaker = self.session, self.session.config.decoder, self.speaker
        guides, digests = session.guide_digests, vouched_digests(node, self.decoder)
        is_vouched = digests is not None and getattr(self.guide, "is_vouched", True)
        key = [session.key(node), digests, guides, session.key(session.guide_node), self.outputs or 1]
        stored = self._in_parts(
            "predictions", key, self._decode_part, copies_apart(games), is_vouched=is_vouched
        )
        note([speaker.digest, *guides, *flatten(asked for *_, asked in stored)])  # if a user's code decodes
        return [
            Utterance(
                game.id,
                text,
                None if ids is None else tuple(ids),
                cut,
                Origin(speaker.digest, (*guides, *asked)),
                not text if speaker.is_served else None,
                others=tuple(others),
            )
            for game, (text, ids, cut, others, asked) in zip(games, stored, strict=True)
        ]

    def trace(self, games: Sequence[Game], utterances: Sequence[Utterance]) -> list[list[TraceStep]] | None:
        tokens = [utterance.tokens for utterance in utterances if utterance.tokens is not None]
        if len(tokens) < len(games):
            return None
        allow_unknown = self.search.get("allow_unknown", False)
        compute = partial(trace, self.speaker, allow_unknown=allow_unknown)
        return self._in_parts("traces", allow_unknown, compute, games, tokens)

    def log_probabilities(self, games: Sequence[Game], utterances: Sequence[Utterance]) -> list[float] | None:
        """Return the literal speaker's log-probability of each text, or None if a text has no tokens."""
        said = [(each.tokens, bool(each.truncated)) for each in utterances if each.tokens is not None]
        if len(said) < len(games):
            return None
        if not self.speaker.sees_context_of(games):
            games = [replace(game, distractors=()) for game in games]
        return self._in_parts("log-probabilities", None, self.speaker.token_log_likelihoods, games, said)

    def _decode_part(self, games: Sequence[Game]) -> list[Any]:
        with watching() as asked:
            utterances = self.decoder.decode(self.speaker, games)
        if [utterance.id for utterance in utterances] != [game.id for game in games]:
            name = type(self.decoder).__name__
            raise UserError(f"{name}.decode must give one utterance for each game, in their order.")
        asked |= self._asked_beforehand | writers_of(utterances)  # a decoder may pass on another's texts
        further = sorted(asked - {self.speaker.digest, *self.session.guide_digests})
        return [(said.text, said.tokens, said.truncated, said.others, further) for said in utterances]

    def _in_parts(
        self,
        kind: str,
        key: Any,
        compute: Callable[..., Sequence[Any]],
        games: Sequence[Game],
        *columns: Sequence[Any],
        is_vouched: bool = True,
    ) -> list[Any]:
        """Return `compute(games, *columns)`, which has a value for each game. Each part is cached alone."""
        session, speaker, games = self.session, self.speaker, [game.blind() for game in games]
        is_vouched &= getattr(speaker, "is_vouched", True)
        cache = session.cache if is_vouched else session.guarded_cache
        node_key = session.key(session.speaker_node)
        of_speaker = [speaker.digest, speaker.settings, node_key, session.runtime.key]
        size = part_size(len(games), getattr(speaker, "games_per_part", GAMES_PER_PART))

        @functools.cache
        def prepare() -> None:
            """Encode all the pictures at once, since most serve several parts."""
            if len(games) > size:
                with seeded(session.config.seed), torch.inference_mode(), watching() as asked:
                    speaker.prepare_games([game.about(game.target) for game in games])
                self._asked_beforehand |= asked

        def computed(part: slice) -> Sequence[Any]:
            prepare()
            with seeded(session.config.seed, kind, games[part.start].id):
                return compute(games[part], *(column[part] for column in columns))

        def key_of(part: slice) -> list[Any]:
            return [of_speaker, key, game_keys(games[part], cache), *(column[part] for column in columns)]

        parts = (slice(first, first + size) for first in range(0, len(games), size))
        keyed = [(key_of(part), partial(computed, part)) for part in parts]
        # A notebook's sweep keeps its texts until it ends. A server's answers are kept in any case.
        is_resumable = kind == "predictions" and is_vouched and not speaker.is_served
        if is_resumable and session.memory.unfinished is not None and games:
            self._unfinished = self._unfinished or self._unfinished_kind([of_speaker, key], games)
            session.memory.unfinished.add(cache.root / self._unfinished)
            return list(flatten(Cache(cache.root).get_parts(self._unfinished, keyed, WORK[kind])))
        return list(flatten(cache.get_parts(kind, keyed, WORK[kind])))

    def _unfinished_kind(self, key: Any, games: Sequence[Game]) -> str:
        """Name the texts by what the code and weights in memory make of a few games, which no file shows."""
        session, tried = self.session, games[: min(math.ceil(len(games) / GAMES_PER_TRIAL), MOST_TRIALS)]
        with seeded(session.config.seed):
            decoded = self._decode_part(tried)
            said = [(tokens, bool(cut)) for _, tokens, cut, *_ in decoded if tokens is not None]
            scores = self.speaker.token_log_likelihoods(tried, said) if len(said) == len(tried) else []
        nodes = session.config.decoder, session.speaker_node, session.guide_node
        states = [each.version for node in nodes for each in supplied_in(node)]
        return f"unfinished-{session.cache.key(key, states, decoded, [round(s, 4) for s in scores])[:12]}"


def check_task(models: Mapping[str, Any], games: Sequence[Game]) -> None:
    """Refuse a model, named by its role, that is for another task than the games."""
    task = task_of(games)
    for role, model in models.items():
        if model and model.task and model.task != task:
            raise UserError(
                f"The {role} ({model.name}) is for {TASK_NAMES[model.task]}, and this data set has "
                f"{TASK_NAMES[task]}. Choose another dataset=, or train a {role} on this one."
            )


def notice_truncated(utterances: Sequence[Utterance]) -> None:
    if cut := sum(bool(utterance.truncated) for utterance in utterances):
        notice = f"{cut:,} of {len(utterances):,} texts were cut at max_length, and are marked as truncated."
        log.warning(f"{notice} Raise max_length to let them end.")


def _search_settings(decoder: Describer, parameters: Record) -> Record:
    """Return the settings that a baseline must share, as the decoder has them, wherever they were set."""
    inner = getattr(decoder, "proposer", decoder)
    if (search := getattr(inner, "search", None)) is None:
        return {name: parameters[name] for name in SHARED_WITH_BASELINE if name in parameters}
    values = [getattr(search, "width", None), getattr(search, "max_length", None)]
    values.append(getattr(inner, "allow_unknown", None))
    settings = zip(SHARED_WITH_BASELINE, values, strict=True)
    return {name: value for name, value in settings if value is not None}
