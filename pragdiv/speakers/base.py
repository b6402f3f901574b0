"""What decoders know of a speaker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from pragdiv.games import Referent, Task


@dataclass(frozen=True)
class Lexicon:
    """The roles of a speaker's tokens. Tensors are on the speaker's device."""

    ends: tuple[int, ...]  # tokens that end an utterance
    banned: tuple[int, ...]  # never emitted: padding, start and other special tokens
    unknown: int | None = None
    # Subword tokens only, to count words as `text.words` does. Both are [2, vocabulary] and indexed by
    # whether the text so far ends inside a word: the words that a token begins, and whether the text
    # ends inside a word after it. None means that every token is one word.
    words_begun: Tensor | None = None
    inside_word: Tensor | None = None


class Prefixes(Protocol):
    """A batch of equally long prefixes, each about one referent. Their state is opaque."""

    def logits(self) -> Tensor:
        """[rows, vocabulary] in float32 or bfloat16. Asked for once, and the caller may overwrite it."""

    def extend(self, parents: Tensor, tokens: Tensor) -> "Prefixes":
        """Row i becomes row parents[i] followed by tokens[i]. Rows may repeat or drop out.

        This batch must not be used afterwards.
        """

    def attention(self) -> Tensor | None:
        """[rows, cells + 1] weights behind the next token, the sentinel's last. None if there are none."""


class Speaker(Protocol):
    """Methods are called under `torch.inference_mode()`."""

    name: str
    task: Task | None  # None if it can do both
    device: torch.device
    training_images: frozenset[str]  # `image_identities`, as far as they are known

    @property
    def rows_per_batch(self) -> int:
        """The budget of hypotheses × referents."""

    @property
    def digest(self) -> str:
        """The SHA-256 of the weights. Cheap: it loads no model."""

    @property
    def settings(self) -> dict[str, str | int | float | bool | None]:
        """Everything but the weights that changes its output, as results record it. Loads no model."""

    @property
    def lexicon(self) -> Lexicon: ...

    def prepare(self, referents: Sequence[Referent]) -> None:
        """Encode these referents' images, each once, before any `begin` names them."""

    def begin(self, referents: Sequence[Referent]) -> Prefixes:
        """One empty prefix per referent. Referents may repeat."""

    def text(self, tokens: Sequence[int]) -> str:
        """The utterance, without special tokens."""

    def token_text(self, token: int) -> str:
        """One token as a trace shows it."""
