"""RSA with a cost for each word, against a partner who remembers (after Hawkins et al. 2020 and 2023).

Nothing here counts repetitions. More words insure against a partner who understands some of them otherwise.
Once the partner would recognise a text, that insurance is no longer worth its cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from more_itertools import chunked
from scipy.special import softmax

from pragdiv.data.neighbours import STOP_WORDS
from pragdiv.decoding.decoder import MAX_WORD_COST, Decoder
from pragdiv.decoding.rerank import GAMES_AT_ONCE
from pragdiv.decoding.rules import MAX_ALPHA
from pragdiv.errors import check_number
from pragdiv.games import Game, Utterance
from pragdiv.listeners.base import ScoringListener
from pragdiv.listeners.memory import MemorySettings, Remembering
from pragdiv.speakers.base import ScoredText, Speaker, TextSpeaker
from pragdiv.speakers.history import earlier_mentions, was_missed
from pragdiv.text import words

NEGATIONS = frozenset(("no", "not", "without", "isnt", "arent", "doesnt", "dont"))
NEGATED_WORDS = 3  # after a negation. A reduction that began there would say the opposite
FUNCTION_WORDS = STOP_WORDS - NEGATIONS
REDUCED_WORDS = 60  # only the beginning of a longer mention is reduced


@dataclass
class Convention:
    """Say the candidate with the highest α · log L(target | text, history) − word_cost · its words."""

    proposer: Decoder
    guide: ScoringListener
    alpha: float = 1.0
    word_cost: float = 0.005
    doubt: float = 0.8  # the chance that the partner takes a word otherwise than the guide does
    retention: float = 0.6  # the chance that the partner recognises a text that it has understood before
    uses_distractors = True

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 0, MAX_ALPHA)
        check_number("word_cost", self.word_cost, 0, MAX_WORD_COST)
        check_number("doubt", self.doubt, 0, 1)
        check_number("retention", self.retention, 0, 1)
        self._memory = Remembering(self.guide, MemorySettings(after_miss=0))

    def decode(self, speaker: Speaker | TextSpeaker, games: Sequence[Game]) -> list[Utterance]:
        utterances = []
        for batch in chunked(games, GAMES_AT_ONCE):
            proposals = self.proposer.propose(speaker, list(map(without_misses, batch)))
            offered = list(map(self.candidates, batch, proposals))
            texts = [[candidate.text for candidate in candidates] for candidates in offered]
            for game, candidates, said, logits in zip(
                batch, offered, texts, self.guide.logits(batch, texts), strict=True
            ):
                best = candidates[int(np.argmax(self.utilities(game, said, logits)))]
                utterances.append(Utterance(game.id, best.text, best.tokens, best.truncated))
        return utterances

    def candidates(self, game: Game, proposed: Sequence[ScoredText]) -> list[ScoredText]:
        """Return the speaker's texts, likeliest first, then the last mention, then reductions."""
        whole = [each for each in proposed if not each.truncated] or proposed
        found = sorted(whole, key=lambda each: -each.score)
        mentions, limit = earlier_mentions(game), self.proposer.search.max_length
        found += [ScoredText(turn.text, 0.0) for turn in mentions[-1:] if len(words(turn.text)) <= limit]
        # A reduction recalls a text that the partner understood. One that failed can only be repeated.
        for turn in [turn for turn in mentions if not was_missed(turn)][-1:]:
            found += [ScoredText(text, 0.0) for text in reductions(turn.text, limit)]
        distinct: dict[str, ScoredText] = {}
        for candidate in found:
            distinct.setdefault(" ".join(words(candidate.text)), candidate)
        return [candidate for said, candidate in distinct.items() if said] or found[:1]

    def utilities(self, game: Game, texts: Sequence[str], logits: np.ndarray) -> np.ndarray:
        lengths = np.array([len(words(text)) for text in texts])
        return self.alpha * np.log(self.success(game, texts, logits).clip(1e-300)) - self.word_cost * lengths

    def success(self, game: Game, texts: Sequence[str], logits: np.ndarray) -> np.ndarray:
        """Return L(target | text, history), given the guide's logits as [texts, referents].

        The partner recognises the text, or else understands it as the guide does, or else guesses.
        """
        recall = self.retention * self._memory.recall(game, texts)
        recognised = 1 - (1 - recall).prod(axis=1)
        by_memory = recall[:, 0] / recall.sum(axis=1).clip(1e-300)
        understood = 1 - self.doubt ** np.array([len(set(words(text))) for text in texts])
        literal = softmax((1 - self.doubt) * logits, axis=1)[:, 0]
        by_meaning = understood * literal + (1 - understood) / len(game.referents)
        return recognised * by_memory + (1 - recognised) * by_meaning


def without_misses(game: Game) -> Game:
    """Leave out the turns that failed, or a speaker that sees them would shorten as if they had not."""
    return replace(game, history=tuple(turn for turn in game.history if not was_missed(turn)))


def reductions(text: str, max_length: int) -> list[str]:
    """Return the text, and each stretch from one content word to another, with and without function words."""
    pieces = text.split()[:REDUCED_WORDS]
    spelt = [set(words(piece)) for piece in pieces]
    content = [at for at, said in enumerate(spelt) if said - FUNCTION_WORDS]
    found = [text]
    for first, last in combinations_with_replacement(content, 2):
        is_negated = any(said & NEGATIONS for said in spelt[max(first - NEGATED_WORDS, 0) : first])
        if last - first < max_length and not is_negated and not spelt[last] <= NEGATIONS:
            stretches = pieces[first : last + 1], [pieces[at] for at in content if first <= at <= last]
            found += [" ".join(stretch).rstrip(",;:") for stretch in stretches]
    return [each for each in dict.fromkeys(found) if len(words(each)) <= max_length]
