"""Find texts in the usual words, and let a listener that recovers the input choose (Shen et al. 2019)."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

from more_itertools import chunked

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import MAX_WORD_COST, NEEDS_TOKEN_SCORES, Decoder, uttered
from pragdiv.decoding.hypotheses import Hypotheses
from pragdiv.decoding.rerank import GAMES_AT_ONCE
from pragdiv.decoding.rules import Literal
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.search import Slots, ToText
from pragdiv.errors import UserError, check_number
from pragdiv.games import Game, Id, Utterance
from pragdiv.listeners.base import ScoringListener
from pragdiv.speakers.base import ScoredText, Speaker

ORDERS = (1, 2, 3, 4)
PEOPLE = 8  # a phrase is usual if one of this many would use it
CANDIDATES_PER_SLOT = 2
BEGINNING = "\0\1\2"  # what the first tokens' phrases start with


class Phrases:
    """The chance that one of several people would use each phrase, as estimated from a speaker's samples.

    A text is a string with a `symbol` for each token, since counting in strings is fast. The second use of
    a phrase in a text counts as another phrase.
    """

    def __init__(self, samples: Sequence[Sequence[int]], symbol: Callable[[int], str]) -> None:
        self._symbol = symbol
        counts = Counter(
            phrase
            for text in map(self._text, samples)
            for end in range(len(BEGINNING), len(text))
            for phrase in self._last(text[: end + 1])
        )
        self._chances = {key: 1 - (1 - count / len(samples)) ** PEOPLE for key, count in counts.items()}

    def surprise(self, tokens: Sequence[int]) -> float:
        """Return the mean chance that nobody would use the phrases that end with the last token."""
        return 1 - sum(self._chances.get(key, 0) for key in self._last(self._text(tokens))) / len(ORDERS)

    def _text(self, tokens: Sequence[int]) -> str:
        return BEGINNING + "".join(map(self._symbol, tokens))

    @staticmethod
    def _last(text: str) -> Iterator[tuple[str, int]]:
        return ((text[-order:], text.count(text[-order:])) for order in ORDERS)


@dataclass(kw_only=True)
class ConsensusBeam(Beam):
    """Each token adds bonus − consensus · its surprise. A wide beam without a bonus leaves things out."""

    bonus: float = 0.0
    consensus: float = 0.0
    finish_all: bool = True
    phrases: Mapping[Id, Phrases] = field(default_factory=dict, repr=False)  # by game

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("length_bonus", self.bonus, 0, 100)
        check_number("consensus", self.consensus, 0, 100)

    def step(self, beam: Slots, hypotheses: Hypotheses, games: Sequence[Game], text: ToText) -> Slots:
        pool = self.best_continuations(beam, hypotheses, CANDIDATES_PER_SLOT * self.width)
        gains = [
            [0.0 if ids[-1] < 0 else self._gain(game, ids) for ids in candidates]
            for game, candidates in zip(games, pool.tokens.tolist(), strict=True)
        ]
        pool.totals = pool.totals + pool.totals.new_tensor(gains)
        merits = self.merits(pool.totals, pool.lengths)
        return pool.take(merits.sort(dim=1, descending=True, stable=True).indices[:, : self.width])

    def _gain(self, game: Game, tokens: list[int]) -> float:
        return self.bonus - (self.consensus and self.consensus * self.phrases[game.id].surprise(tokens))


@dataclass
class Reconstruct:
    """Take the finished text of the beam with the highest score + fit · the guide's logit for the target."""

    search: ConsensusBeam
    sampling: Sampling  # its texts stand for what people would say
    guide: ScoringListener
    fit: float = 1.0
    allow_unknown: bool = False
    word_cost: float = 0.0
    outputs: int = 1
    uses_distractors = False

    def __post_init__(self) -> None:
        check_number("guide_fit", self.fit, 0, 100)
        check_number("word_cost", self.word_cost, 0, MAX_WORD_COST)

    def with_outputs(self, count: int) -> Self:
        return replace(self, search=self.search.with_outputs(count), outputs=count)

    def decode(self, speaker: Speaker, games: Sequence[Game]) -> list[Utterance]:
        if not speaker.scores_tokens:
            raise UserError(NEEDS_TOKEN_SCORES)
        utterances = []
        for batch in chunked(games, GAMES_AT_ONCE):
            proposals = self.propose(speaker, batch)
            texts = [[each.text for each in candidates] for candidates in proposals]
            fits = self.guide.logits([replace(game, distractors=()) for game in batch], texts)
            for game, candidates, logits in zip(batch, proposals, fits, strict=True):
                pairs = zip(candidates, logits[:, 0].tolist(), strict=True)
                ranked = sorted(pairs, key=lambda p: (p[0].truncated, -p[0].score - self.fit * p[1]))
                utterances.append(uttered(game, [candidate for candidate, _ in ranked[: self.outputs]]))
        return utterances

    def propose(self, speaker: Speaker, games: Sequence[Game]) -> list[list[ScoredText]]:
        symbols: dict[str, str] = {}

        @cache
        def symbol(token: int) -> str:
            word = speaker.token_text(token).strip().lower()
            return symbols.setdefault(word, chr(len(BEGINNING) + len(symbols)))

        sampled = Decoder(Literal(), self.sampling).propose(speaker, games) if self.search.consensus else []
        phrases = {
            game.id: Phrases([sample.tokens or () for sample in samples], symbol)
            for game, samples in zip(games, sampled, strict=False)
        }
        search = replace(self.search, phrases=phrases)
        decoder = Decoder(Literal(), search, allow_unknown=self.allow_unknown, word_cost=self.word_cost)
        return decoder.propose(speaker, games)
