"""What decoders know of a speaker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from pragdiv.errors import UserError, require_members
from pragdiv.games import Referent, Task
from pragdiv.vocabulary import SPECIAL_TOKENS

DEFAULTS: dict[str, Any] = {"task": None, "device": torch.device("cpu"), "rows_per_batch": 256}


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
        """[rows, cells + 1] weights behind the next token, the sentinel's last. It may be left out."""


class Speaker(Protocol):
    """A subclass writes `begin`, and lists its `tokens`, of which "<end>" ends an utterance.

    `complete_speaker` and the session fill in the attributes that it lacks. Methods are called under
    `torch.inference_mode()`.
    """

    name: str
    digest: str  # changes whenever the weights do
    task: Task | None  # None if it can do both
    device: torch.device
    training_images: frozenset[str]  # `image_identities`, as far as they are known
    settings: dict[str, str | int | float | bool | None]  # all else that changes its output, for the results
    rows_per_batch: int  # the budget of hypotheses × referents
    lexicon: Lexicon

    def begin(self, referents: Sequence[Referent]) -> Prefixes:
        """One empty prefix per referent. Referents may repeat."""

    def prepare(self, referents: Sequence[Referent]) -> None:
        """Encode these referents' images, each once, before any `begin` names them."""

    def text(self, tokens: Sequence[int]) -> str:
        """The utterance, without special tokens."""
        silent = {*self.lexicon.ends, *self.lexicon.banned, self.lexicon.unknown}
        return " ".join(self.token_text(token) for token in tokens if token not in silent)

    def token_text(self, token: int) -> str:
        """One token as a trace shows it."""
        return self.tokens[token] if hasattr(self, "tokens") else self.text([token])


def complete_speaker(speaker: Any) -> Speaker:
    def has(name: str) -> bool:  # a property is not asked, since it may load a model
        return hasattr(type(speaker), name) or hasattr(speaker, name)

    writes_text = any(getattr(type(speaker), n, 0) is not getattr(Speaker, n) for n in ("text", "token_text"))
    require_members(speaker, Speaker, "begin", *([] if has("lexicon") and writes_text else ["tokens"]))
    defaults: dict[str, Any] = DEFAULTS | {"training_images": frozenset(), "settings": {}}
    if not has("lexicon"):
        ids = {token: number for number, token in enumerate(speaker.tokens)}
        pad, start, end, unknown = (ids.get(token) for token in SPECIAL_TOKENS)
        if end is None:
            raise UserError(f"{type(speaker).__name__}.tokens lacks '<end>'. Add it, or give a lexicon.")
        defaults["lexicon"] = Lexicon((end,), tuple(own for own in (pad, start) if own is not None), unknown)
    for name in (name for name in defaults if not has(name)):
        object.__setattr__(speaker, name, defaults[name])
    return speaker
