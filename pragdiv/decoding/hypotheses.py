"""A speaker's per-referent prefixes, seen through a rule as per-game hypotheses."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from pragdiv.decoding.rules import Rule, Step
from pragdiv.errors import UserError, require_members
from pragdiv.games import Game
from pragdiv.speakers.base import MAX_TOKENS_PER_WORD, Lexicon, Prefixes, Speaker

# Punctuation is no word, so a subword speaker needs a limit in tokens as well.


@dataclass(frozen=True)
class Constraints:
    """What may come next. A prefix's `length` is twice its words, plus one if it ends inside a word."""

    lexicon: Lexicon
    max_length: int
    allow_unknown: bool
    device: torch.device

    @property
    def max_steps(self) -> int:
        return self.max_length * (1 if self.lexicon.words_begun is None else MAX_TOKENS_PER_WORD)

    def ban(self, scores: Tensor, lengths: Tensor) -> Tensor:
        """Set what may not come next to −∞, in place."""
        scores.index_fill_(1, self.banned, -torch.inf)
        scores[:, self.ends] = scores[:, self.ends].masked_fill(lengths[:, None] == 0, -torch.inf)
        return scores

    def advance(self, lengths: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lengths after these tokens, and whether each ends its text instead of joining it."""
        is_end = self.is_end(tokens)
        if self.lexicon.words_begun is None or self.lexicon.inside_word is None:
            return lengths + 2, is_end
        words = lengths // 2 + self.lexicon.words_begun[lengths % 2, tokens]
        # Only the start of one word too many shows that the last word is whole.
        return 2 * words + self.lexicon.inside_word[lengths % 2, tokens], is_end | (words > self.max_length)

    def words_added(self, lengths: Tensor, tokens: int) -> Tensor:
        """Return how many words each of the vocabulary's tokens would add to each prefix, as [H, V]."""
        if self.lexicon.words_begun is None:
            return torch.ones(1, tokens, device=self.device).index_fill_(1, self.ends, 0)
        begun = self.lexicon.words_begun[lengths % 2].index_fill_(1, self.ends, 0)
        return begun * (begun + lengths[:, None] // 2 <= self.max_length)  # one word too many is never said

    def is_end(self, tokens: Tensor) -> Tensor:
        return (tokens[..., None] == self.ends).any(dim=-1)

    @cached_property
    def ends(self) -> Tensor:
        return torch.tensor(self.lexicon.ends, device=self.device)

    @cached_property
    def banned(self) -> Tensor:
        unknown = [] if self.allow_unknown or self.lexicon.unknown is None else [self.lexicon.unknown]
        return torch.tensor([*self.lexicon.banned, *unknown], dtype=torch.long, device=self.device)


@dataclass
class Hypotheses:
    """Hypothesis h of games with R referents each is rows h·R to h·R + R − 1 of the prefixes."""

    prefixes: Prefixes
    rule: Rule
    constraints: Constraints
    plausibility: float
    evidence: Tensor  # [H, R]: log p_r(prefix)
    lengths: Tensor  # [H]
    word_cost: float = 0.0
    steps_taken: int = 0
    log_probs: Tensor = field(init=False)  # [H, R, V], once `scores` has run

    @classmethod
    def begin(
        cls,
        speaker: Speaker,
        games: Sequence[Game],
        rule: Rule,
        constraints: Constraints,
        plausibility: float,
        word_cost: float = 0.0,
    ) -> "Hypotheses":
        rows = [game.about(referent) for game in games for referent in rule.referents(game)]
        evidence = torch.zeros(len(games), len(rows) // len(games), device=speaker.device)
        lengths = torch.zeros(len(games), dtype=torch.long, device=speaker.device)
        require_members(prefixes := speaker.begin_games(rows), Prefixes, "logits", "extend")
        if contrast := getattr(prefixes, "contrast", None):
            contrast(evidence.shape[1])
        return cls(prefixes, rule, constraints, plausibility, evidence, lengths, word_cost)

    def scores(self) -> Tensor:
        """Return the rule's scores less the words' cost, as [H, V] in float32, with −∞ for what is banned."""
        logits = self.prefixes.logits().float().unflatten(0, self.evidence.shape)
        self.log_probs = torch.log_softmax(logits, dim=2, out=logits)
        scores, (hypotheses, _, tokens) = self._rule_scores(), logits.shape
        if not isinstance(scores, Tensor) or scores.shape != (hypotheses, tokens):
            found = list(scores.shape) if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
            raise UserError(
                f"The rule returned {found}, and must return a tensor of [hypotheses, tokens], here "
                f"{[hypotheses, tokens]}. It gets [hypotheses, referents, tokens], the target first."
            )
        if self._has_users_rule:  # whose tensor may be of any type, and may be one that it keeps
            scores = scores.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        if self.word_cost:
            scores = scores - self.word_cost * self.constraints.words_added(self.lengths, scores.shape[1])
        # Bans come after the rule, or ES would compute −∞ − (−∞).
        scores = self.constraints.ban(scores, self.lengths)
        if self.plausibility:
            # Measured against the best allowed token, so that one always remains.
            literal = self.constraints.ban(self.log_probs[:, 0].clone(), self.lengths)
            bar = literal.amax(dim=1, keepdim=True) + math.log(self.plausibility)
            scores.masked_fill_(literal < bar, -torch.inf)
        return scores

    @property
    def _has_users_rule(self) -> bool:
        return not type(self.rule).__module__.startswith("pragdiv.decoding.")

    def _rule_scores(self) -> Tensor:
        score: Callable[..., Tensor] = self.rule.score
        inputs = self.log_probs, self.evidence
        if self._has_users_rule:  # `scores = log_probs[:, 0]; scores -= …` would change the evidence
            inputs = self.log_probs.clone(), self.evidence.clone()
        if "step" not in inspect.signature(score).parameters:
            return score(*inputs)
        step = Step(self.steps_taken, self.lengths // 2, self.constraints.ends)
        return score(*inputs, step=step)

    def extend(self, parents: Tensor, tokens: Tensor) -> "Hypotheses":
        referents = self.evidence.shape[1]
        rows = (parents[:, None] * referents + torch.arange(referents, device=parents.device)).flatten()
        said = self.log_probs[parents, :, tokens]
        del self.log_probs
        return replace(
            self,
            prefixes=self.prefixes.extend(rows, tokens[:, None].expand(-1, referents).flatten()),
            evidence=self.evidence[parents] + said,
            lengths=self.constraints.advance(self.lengths[parents], tokens)[0],
            steps_taken=self.steps_taken + 1,
        )

    def ends(self, parents: Tensor, tokens: Tensor) -> Tensor:
        return self.constraints.advance(self.lengths[parents], tokens)[1]
