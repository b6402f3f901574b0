"""The roles of a subword tokeniser's tokens."""

from collections.abc import Sequence
from typing import Any

import torch

from pragdiv.speakers.base import Lexicon
from pragdiv.text import words


def token_pieces(tokenizer: Any, tokens: Sequence[int]) -> list[str]:
    """What each token adds to a text, with its leading space. Part of a letter's bytes gives U+FFFD."""
    # A token decoded alone would lose its space, or keep WordPiece's ##.
    anchor = tokenizer.encode("a", add_special_tokens=False)
    before, *after = tokenizer.batch_decode(
        [anchor, *([*anchor, token] for token in tokens)], clean_up_tokenization_spaces=False
    )
    return [text[len(before) :] for text in after]


def subword_lexicon(tokenizer: Any, size: int, ends: Sequence[int], device: torch.device) -> Lexicon:
    """`size` is the number of logits, which may be more or fewer than the tokeniser's tokens."""
    known = min(size, len(tokenizer))
    special = {*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder, *range(known, size)}
    pieces = token_pieces(tokenizer, range(known)) + [""] * (size - known)
    pieces = ["" if token in special or token in ends else piece for token, piece in enumerate(pieces)]
    steps = torch.tensor([[_step(before, piece) for piece in pieces] for before in ("", "a")], device=device)
    return Lexicon(
        ends=tuple(ends),
        banned=tuple(sorted(token for token in special - set(ends) if token < size)),
        words_begun=steps[..., 0].contiguous(),
        inside_word=steps[..., 1].bool(),
    )


def _step(before: str, piece: str) -> tuple[int, int]:
    """The words that `piece` begins, and whether one more letter would join its last word."""
    count = len(words(before + piece))
    return count - len(before), len(words(f"{before}{piece}a")) == count
