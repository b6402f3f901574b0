"""A decoder is a rule times a search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import torch
from more_itertools import map_reduce

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.hypotheses import Constraints, Hypotheses
from pragdiv.decoding.rules import Literal, Rule
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.search import Candidate, CutCandidate, Search
from pragdiv.decoding.truncations import Nucleus
from pragdiv.errors import UserError, check_number, check_switch, require_members
from pragdiv.games import Game, Utterance, copies_apart
from pragdiv.progress import in_batches, progress
from pragdiv.speakers.base import BaseSpeaker, ScoredText, Speaker, TextSpeaker
from pragdiv.text import words

T = TypeVar("T")

MAX_WORD_COST = 100
NEEDS_TOKEN_SCORES = (
    "This decoder needs the score of every next token, and the speaker gives only whole texts. "
    "Use decoder=rerank or convention without plausibility=, or sample plainly with decoder=nucleus p=1."
)
FOR_SERVERS = (
    "This decoder needs the score of every next token, and a server gives only whole texts. "
    "Use decoder=greedy, nucleus, rerank or convention, without plausibility=."
)


class Describer(Protocol):
    """Anything that `decoder=` can name. `decode` returns one utterance for each game, in their order.

    To serve `outputs=N`, it gives `with_outputs(count)`: a copy of itself whose utterances have `others`.

    Example:
        class Category(Describer):
            def decode(self, speaker, games):
                return [Utterance(game.id, f"the {game.target.category}") for game in games]
    """

    @property
    def uses_distractors(self) -> bool:
        """Whether the texts depend on the distractors. If not, a sweep decodes once for all counts."""
        return True

    def decode(self, speaker: Any, games: Sequence[Game]) -> list[Utterance]: ...


@dataclass
class Decoder:
    rule: Rule
    search: Search
    plausibility: float = 0.0  # keep only tokens with p_t ≥ plausibility · max p_t
    allow_unknown: bool = False  # emit the unknown token and delete it afterwards, as the papers do
    word_cost: float = 0.0  # what each word takes from a text's score
    outputs: int = 1

    def __post_init__(self) -> None:
        require_members(self.rule, Rule, "score")
        require_members(self.search, Search, "max_length", "run")
        check_number("plausibility", self.plausibility, 0, 1)
        check_switch("allow_unknown", self.allow_unknown)
        check_number("word_cost", self.word_cost, 0, MAX_WORD_COST)

    @property
    def uses_distractors(self) -> bool:
        return self.rule.uses_distractors or getattr(self.search, "uses_distractors", True)

    def with_outputs(self, count: int) -> Self:
        several = getattr(self.search, "with_outputs", None)
        return replace(self, search=several(count) if several else self.search, outputs=count)

    def decode(self, speaker: Speaker | TextSpeaker, games: Sequence[Game]) -> list[Utterance]:
        proposals = zip(games, self.propose(speaker, games), strict=True)
        return [uttered(game, candidates[: self.outputs]) for game, candidates in proposals]

    @torch.inference_mode()
    def propose(self, speaker: Any, games: Sequence[Game]) -> list[list[ScoredText]]:
        """Return each game's finished texts, the search's choice first. The speaker is of either level."""
        games = copies_apart(games)
        return self._search(speaker, games) if speaker.scores_tokens else self._sample_texts(speaker, games)

    def _search(self, speaker: Speaker, games: Sequence[Game]) -> list[list[ScoredText]]:
        speaker.prepare_games([game.about(target) for game in games for target in self.rule.referents(game)])
        constraints = Constraints(speaker.lexicon, self.search.max_length, self.allow_unknown, speaker.device)

        def text(tokens: Sequence[int], game: Game | None = None) -> str:
            return speaker.filled(game, speaker.text(tokens)) if game else speaker.text(tokens)

        def written(game: Game, found: Candidate) -> ScoredText:
            is_cut = isinstance(found, CutCandidate) or len(found.tokens) >= constraints.max_steps
            return ScoredText(text(found.tokens, game), found.score, is_cut, found.tokens)

        def search(positions: list[int]) -> list[list[ScoredText]]:
            batch = [games[position] for position in positions]
            hypotheses = Hypotheses.begin(
                speaker, batch, self.rule, constraints, self.plausibility, self.word_cost
            )
            results = zip(batch, self.search.run(hypotheses, batch, text), strict=True)
            return [[written(game, found) for found in candidates] for game, candidates in results]

        budget = speaker.rows_per_batch // (getattr(self.search, "slots", None) or 1)
        sizes = [len(self.rule.referents(game)) for game in games]
        return in_equal_batches(sizes, search, budget, "Decoding")

    def sampling(self, speaker: BaseSpeaker) -> dict[str, Any]:
        """Return the arguments of `sample` for a speaker of whole texts, or refuse what it cannot do."""
        search = self.search
        is_literal = type(self.rule) is Literal and not self.plausibility and not self.word_cost
        if is_literal and type(search) is Beam and search.width == 1 and speaker.is_served:
            return {"count": 1, "seed": 0, "temperature": 0, "max_length": search.max_length}
        if is_literal and type(search) is Sampling:
            plain = {"count": search.samples, "seed": search.seed, "temperature": search.temperature}
            if search.truncation in (None, Nucleus(1)):
                return plain | {"max_length": search.max_length}
            if type(search.truncation) is Nucleus and speaker.is_served:
                return plain | {"max_length": search.max_length, "p": search.truncation.p}
        raise UserError(FOR_SERVERS if speaker.is_served else NEEDS_TOKEN_SCORES)

    def _sample_texts(self, speaker: TextSpeaker, games: Sequence[Game]) -> list[list[ScoredText]]:
        search, name, settings = self.search, type(speaker).__name__, self.sampling(speaker)
        speaker.prepare_games(games := [game.about(game.target) for game in games])
        sampled = speaker.sample(games, *settings.values())
        counts = [sum(isinstance(sample, ScoredText) for sample in samples) for samples in sampled]
        if counts != [settings["count"]] * len(games):
            raise UserError(
                f"{name}.sample must give a list of {settings['count']} ScoredText for each game."
            )
        if speaker.is_served:  # a refusal is a candidate only if there is no other
            sampled = [[sample for sample in samples if sample.text] or samples[:1] for samples in sampled]
        if any(len(words(sample.text)) > search.max_length for samples in sampled for sample in samples):
            raise UserError(
                f"{name}.sample gave over {search.max_length} words. Raise max_length, or cut its texts."
            )
        return sampled


def uttered(game: Game, chosen: Sequence[ScoredText]) -> Utterance:
    first, *others = chosen
    return Utterance(game.id, first.text, first.tokens, first.truncated, others=tuple(o.text for o in others))


def in_equal_batches(
    sizes: Sequence[int], compute: Callable[[list[int]], list[T]], budget: int, description: str
) -> list[T]:
    """Return a result for each position of `sizes`. A batch has equal sizes, whose sum fits `budget`."""
    found: dict[int, T] = {}
    with progress(description, len(sizes), leave=False) as bar:
        for size, positions in map_reduce(range(len(sizes)), sizes.__getitem__).items():
            results: list[T] = []
            for batch in in_batches(positions, compute, max(budget // size, 1)):
                results += batch
                bar.update(len(batch))
            found |= zip(positions, results, strict=True)
    return [found[position] for position in range(len(sizes))]
