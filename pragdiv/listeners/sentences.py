"""Texts as the trained listeners' GRUs read them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_sequence

from pragdiv.vocabulary import END, PAD, Vocabulary

MAX_WORDS = 200


def padded_tokens(texts: Sequence[str], vocabulary: Vocabulary) -> Tensor:
    """[texts, steps]. Each ends with the end token, so that none is empty."""
    rows = [torch.tensor([*vocabulary.encode(text)[:MAX_WORDS], END]) for text in texts]
    return pad_sequence(rows, batch_first=True, padding_value=PAD)


def packed(embedded: Tensor, tokens: Tensor) -> PackedSequence:
    lengths = (tokens != PAD).sum(dim=1).cpu()
    return pack_padded_sequence(embedded, lengths, batch_first=True, enforce_sorted=False)
