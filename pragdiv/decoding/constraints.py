"""Which tokens may come next, and when an utterance is over."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pragdiv.speakers.base import Lexicon

# Punctuation is no word, so a subword speaker needs a limit in tokens as well.
MAX_TOKENS_PER_WORD = 8


@dataclass(frozen=True)
class Constraints:
    """A prefix's `length` is twice its words, plus one if it ends inside a word."""

    lexicon: Lexicon
    max_length: int
    allow_unknown: bool
    device: torch.device

    @property
    def max_steps(self) -> int:
        return self.max_length * (1 if self.lexicon.words_begun is None else MAX_TOKENS_PER_WORD)

    def ban(self, scores: Tensor, lengths: Tensor) -> Tensor:
        """Set what may not come next to −∞, in place."""
        scores.index_fill_(1, self._banned, -torch.inf)
        scores[:, self._ends] = scores[:, self._ends].masked_fill(lengths[:, None] == 0, -torch.inf)
        return scores

    def advance(self, lengths: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The lengths after these tokens, and whether each token ends its utterance instead of joining it."""
        is_end = (tokens[..., None] == self._ends).any(dim=-1)
        if self.lexicon.words_begun is None or self.lexicon.inside_word is None:
            return lengths + 2, is_end
        words = lengths // 2 + self.lexicon.words_begun[lengths % 2, tokens]
        # Only the start of one word too many shows that the last word is whole.
        return 2 * words + self.lexicon.inside_word[lengths % 2, tokens], is_end | (words > self.max_length)

    @cached_property
    def _ends(self) -> Tensor:
        return torch.tensor(self.lexicon.ends, device=self.device)

    @cached_property
    def _banned(self) -> Tensor:
        unknown = [] if self.allow_unknown or self.lexicon.unknown is None else [self.lexicon.unknown]
        return torch.tensor([*self.lexicon.banned, *unknown], dtype=torch.long, device=self.device)
