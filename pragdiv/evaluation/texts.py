"""A speaker's texts, decoded once. They are cached in parts, so a killed job loses one part at most."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pragdiv.errors import UserError, require_members
from pragdiv.games import Game, Task, Utterance
from pragdiv.hydra_internals import Node
from pragdiv.progress import progress, say_once
from pragdiv.session import Session, build
from pragdiv.storage.files import fingerprint
from pragdiv.storage.results import GalleryItem, GalleryReferent, Record, TraceStep
from pragdiv.vision.images import referent_keys

if TYPE_CHECKING:  # Scoring a file needs no torch, so what imports it is imported where it is used.
    from pragdiv.decoding.decoder import Describer

log = logging.getLogger(__name__)

GAMES_PER_PART = 1000  # a slow speaker sets its own `games_per_part`
TASK_NAMES: dict[Task, str] = {"captioning": "captions", "reg": "referring expressions"}
SHARED_WITH_BASELINE = ("beam_width", "max_length", "allow_unknown")


class Generator:
    """The session's speaker with its decoder, or with that of `node`."""

    def __init__(self, session: Session, node: Node | None = None) -> None:
        from pragdiv.decoding.decoder import Describer

        self.guide = None if node else session.guide
        node = node or session.config.decoder
        offered = {"runtime": session.runtime} | ({"guide": self.guide} if self.guide else {})
        self.decoder: Describer = build(node, **offered)
        require_members(self.decoder, Describer, "decode")
        self.speaker, self._cache = session.speaker, session.cache
        self.search = _search_settings(self.decoder, session.config.parameters)
        if session.is_pretrained and _suppresses_unmasked(self.decoder):
            advice = (
                "ES below lambda=0.5 tends to give a pretrained speaker word salad. Add plausibility=0.1."
            )
            say_once(log, advice, logging.WARNING)
        speaker, own = self.speaker, session.speaker_node
        described = [type(speaker), speaker.digest, speaker.settings, own and session.key(own)]
        self._speaker_key = self._cache.key(type(self), described, session.runtime.key)
        guide = self.guide and [type(self.guide), self.guide.digest, session.key(session.guide_node or {})]
        self.key = self._cache.key(self._speaker_key, session.key(node), guide)

    def decode(self, games: Sequence[Game]) -> list[Utterance]:
        if not getattr(self.decoder, "uses_distractors", True):
            games = [Game(game.target, (), game.references) for game in games]
        size = getattr(self.speaker, "games_per_part", GAMES_PER_PART)
        utterances: list[Utterance] = []
        with progress("Decoding", len(games), disable=len(games) <= size, leave=False) as bar:
            for start in range(0, len(games), size):
                utterances += self._decode_part(games[start : start + size])
                bar.update(len(utterances) - start)
        return utterances

    def trace(self, games: Sequence[Game], utterances: Sequence[Utterance]) -> list[list[TraceStep]] | None:
        from pragdiv.decoding.trace import trace

        tokens = [utterance.tokens for utterance in utterances if utterance.tokens is not None]
        if len(tokens) < len(games):
            return None
        allow_unknown = self.search.get("allow_unknown", False)
        key = [self._key(games), tokens, allow_unknown]
        return self._cache.get("traces", key, lambda: trace(self.speaker, games, tokens, allow_unknown))

    def log_probabilities(self, games: Sequence[Game], utterances: Sequence[Utterance]) -> list[float] | None:
        """The literal speaker's, of each text. None unless the texts are this speaker's own."""
        from pragdiv.speakers.likelihood import log_probabilities

        said = [(own.tokens, bool(own.truncated)) for own in utterances if own.tokens is not None]
        if len(said) < len(games):
            return None
        targets = [Game(game.target) for game in games]

        def compute() -> list[float]:
            try:
                spoken = [self.speaker.text(tokens) for tokens, _ in said]
            except IndexError:  # the tokens of a larger vocabulary
                return []
            is_own = spoken == [own.text for own in utterances]
            return log_probabilities(self.speaker, [game.target for game in games], said) if is_own else []

        key = [self._key(targets), fingerprint(said, [own.text for own in utterances])]
        return self._cache.get("log-probabilities", key, compute) or None

    def _decode_part(self, games: Sequence[Game]) -> list[Utterance]:
        def compute() -> list[Any]:
            utterances = self.decoder.decode(self.speaker, games)
            if [utterance.id for utterance in utterances] != [game.id for game in games]:
                name = type(self.decoder).__name__
                raise UserError(f"{name}.decode must give one utterance for each game, in their order.")
            return [(utterance.text, utterance.tokens, utterance.truncated) for utterance in utterances]

        stored = self._cache.get("predictions", [self._key(games), self.key], compute)
        return [
            Utterance(game.id, text, None if tokens is None else tuple(tokens), truncated)
            for game, (text, tokens, truncated) in zip(games, stored, strict=True)
        ]

    def _key(self, games: Sequence[Game]) -> list[str]:
        referents = list(dict.fromkeys(referent for game in games for referent in game.referents))
        shown = referent_keys(referents, self._cache)
        return [
            self._speaker_key,
            fingerprint([([shown[r] for r in g.referents], g.references) for g in games]),
        ]


def check_task(models: Mapping[str, Any], games: Sequence[Game]) -> None:
    task: Task = "captioning" if all(game.target.box is None for game in games) else "reg"
    for role, model in models.items():
        if model and model.task and model.task != task:
            raise UserError(
                f"The {role} ({model.name}) is for {TASK_NAMES[model.task]}, and this data set has "
                f"{TASK_NAMES[task]}. Choose another dataset=, or train a {role} on this one."
            )


def gallery_item(game: Game) -> GalleryItem:
    referents = [
        GalleryReferent(
            id=r.id, image=r.image, box=list(r.box) if r.box else None, size=list(r.size) if r.size else None
        )
        for r in game.referents
    ]
    return GalleryItem(id=game.id, referents=referents, references=list(game.references))


def _suppresses_unmasked(decoder: "Describer") -> bool:
    from pragdiv.decoding.rules import EmitterSuppressor

    rule = getattr(decoder, "rule", None)
    return isinstance(rule, EmitterSuppressor) and rule.lam < 0.5 and not getattr(decoder, "plausibility", 0)


def _search_settings(decoder: "Describer", parameters: Record) -> Record:
    """As the decoder has them, wherever they were set."""
    inner = getattr(decoder, "proposer", decoder)
    if (search := getattr(inner, "search", None)) is None:
        return {name: parameters[name] for name in SHARED_WITH_BASELINE if name in parameters}
    values = [getattr(search, "width", None), getattr(search, "max_length", None)]
    values.append(getattr(inner, "allow_unknown", None))
    return {name: own for name, own in zip(SHARED_WITH_BASELINE, values, strict=True) if own is not None}
