"""What speakers with a tokeniser of transformers share: how their tokens make words and texts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from pragdiv.errors import UserError
from pragdiv.speakers.base import Lexicon, Speaker
from pragdiv.text import plain_text, readable, spaced_words


class SubwordSpeaker(Speaker):
    @property
    def tokenizer(self) -> Any:
        raise NotImplementedError

    @cached_property
    def space(self) -> str:
        """What stands between the prompt and the first word."""
        raise NotImplementedError

    def text(self, tokens: Sequence[int]) -> str:
        return plain_text(self.tokenizer.decode([token for token in tokens if token not in self._silent]))

    def encode(self, text: str) -> list[int]:
        return self.spell(readable(text))

    def spell(self, text: str) -> list[int]:
        """Return the tokens of exactly this text, as it follows the prompt."""
        return self.tokenizer.encode(self.space + text, add_special_tokens=False, split_special_tokens=True)

    def token_text(self, token: int) -> str:
        piece = token_pieces(self.tokenizer, [token])[0]
        is_legible = piece.strip() and "\ufffd" not in piece
        return piece if is_legible else self.tokenizer.convert_ids_to_tokens(token) or ""

    @cached_property
    def _silent(self) -> frozenset[int]:
        return frozenset(self.lexicon.ends + self.lexicon.banned)


def chosen_prompt(key: str, given: object, default: str) -> str:
    if given is not None and not isinstance(given, str):
        raise UserError(f"pretrained.{key}={given} is not text. Quote it: \"pretrained.{key}='your words'\".")
    return default if given is None else given


def space_after(tokenizer: Any, prompt: Sequence[int]) -> str:
    """A model begins without a space after a space, and after markup such as <s> or [/INST]."""
    is_markup = prompt[-1] in {*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}
    return "" if is_markup or token_pieces(tokenizer, prompt[-1:])[0][-1:].isspace() else " "


def token_pieces(tokenizer: Any, tokens: Sequence[int]) -> list[str]:
    """Return what each token adds to a text, with its leading space. Part of a letter gives U+FFFD."""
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
    """Return how many words `piece` begins, and whether one more letter would join its last word."""
    count = len(spaced_words(before + piece))
    return count - len(before), len(spaced_words(f"{before}{piece}a")) == count
