"""Training the speaker and the listeners for inputs that are text."""

import math
import random
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from more_itertools import chunked
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pragdiv.errors import UserError
from pragdiv.games import Game, seed_of
from pragdiv.listeners.base import Listener
from pragdiv.listeners.reconstructing import (
    ConvolutionalReader,
    NgramListener,
    NgramReader,
    ReaderSizes,
    Reconstructor,
    reconstruction,
)
from pragdiv.placeholders import Placeholders, Reading, holds, learn_vocabulary, values_of
from pragdiv.speakers.seq2seq import NEVER, Seq2SeqSpeaker
from pragdiv.speakers.seq2seq_network import Seq2SeqNetwork, Seq2SeqSizes, padded_units
from pragdiv.training.data import TrainingDataModule
from pragdiv.training.module import ListenerModule, TrainingModule
from pragdiv.training.speaking import SpeakingModule
from pragdiv.vision.backbone import Backbone
from pragdiv.vocabulary import END, PAD, START, UNKNOWN, Vocabulary

Example = tuple[Reading, list[int]]

LEAST_TEXTS = 4000  # an epoch repeats a smaller corpus, or the recipes would take too few steps
# One value of some texts is read as if it were new, so that a model learns to copy those that are.
HIDDEN_SHARE, LEAST_HIDDEN = 0.05, 1000
UNKNOWN_NAMES = 0.2  # the share of placeholders that a listener is shown as unknown words
NEUTRAL_SHARE = 0.01  # the share of texts that the speaker learns without an input, for es_control


class TextDataModule(TrainingDataModule):
    """A batch is (the inputs' units, the texts' tokens). Its texts are equally long, or nearly."""

    tasks = ("text",)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.needs_features = False
        if self.backbone_source:
            raise UserError(f"backbone= is for pictures, and {self.dataset.name} holds text. Remove it.")

    @cached_property
    def backbone(self) -> Backbone:
        return Backbone.none()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        described, least = [(i.referent, i.references) for i in self.items], self.dataset.min_count
        key = [[(referent.text, texts) for referent, texts in described], least]
        return Vocabulary(
            self.runtime.cache.get("tokens", key, lambda: learn_vocabulary(described, least).words)
        )

    @cached_property
    def placeholders(self) -> Placeholders:
        return Placeholders(self.vocabulary)

    def adopt(self, **attributes: Any) -> None:
        super().adopt(**attributes)
        for stale in ("placeholders", "examples"):
            vars(self).pop(stale, None)

    def prepare_features(self) -> None:
        for referent in self.referents():  # so that an input is refused before training begins
            self.placeholders.read(referent)

    @cached_property
    def examples(self) -> list[list[Example]]:
        """Each example is one rank's part of a batch."""
        pairs = [(item.referent, text) for item in self.items for text in item.references]
        pairs *= math.ceil(LEAST_TEXTS / len(pairs))
        share = max(HIDDEN_SHARE, LEAST_HIDDEN / len(pairs))
        generator, found = random.Random(seed_of("texts", self.seed)), []
        generator.shuffle(pairs)
        for referent, text in pairs:
            values = values_of(referent) if generator.random() < share else []
            # A word that recurs could take more than the one spare placeholder.
            said = [slot.value for slot in values if holds(text, slot.value) and values.count(slot) == 1]
            reading = self.placeholders.read(referent, generator.choice(said) if said else None)
            found.append(self.example(reading, text))
        found.sort(key=lambda example: len(example[1]))
        return list(chunked(found, max(self.batch_size // self._rank()[1], 1)))

    def examples_per_batch(self, ranks: int) -> int:
        return 1

    def example(self, reading: Reading, text: str) -> Example:
        return reading, [START, *self.placeholders.encode(text, reading.copied), END]

    def collate(self, examples: list[list[Example]], epoch: int) -> tuple[Tensor, Tensor]:
        readings, texts = zip(*(example for part in examples for example in part), strict=True)
        return padded_units(readings), pad_sequence(list(map(torch.tensor, texts)), True, PAD)


class Seq2SeqDataModule(TextDataModule):
    def build_games(self, split: str) -> list[Game]:
        return [item.game() for item in self.described(split)]


class TextModule(TrainingModule):
    def sizes(self, data: Any, **computed: Any) -> Any:
        counts = {"tokens": len(data.placeholders.tokens), "entries": len(data.placeholders.entries)}
        known = counts | {"vocabulary": len(data.vocabulary)} | dict(self.hparams)
        return self.sizes_class(
            **{size: known[size] for size in self.sizes_class.__annotations__ if size in known}
        )

    def parts(self, batch: tuple[Tensor, Tensor]) -> list[tuple[Tensor, Any]]:
        parts = zip(*(whole.chunk(self.passes) for whole in batch), strict=True)
        return [(torch.tensor(len(part[0]) / len(batch[0])), part) for part in parts]


class Seq2SeqModule(TextModule, SpeakingModule):
    """The speaker for text, which is validated by the log-likelihood of a token of people's texts."""

    name, score_name = "seq2seq", "likelihood"
    data_class, network_class, sizes_class = Seq2SeqDataModule, Seq2SeqNetwork, Seq2SeqSizes
    defaults: ClassVar = {"embedding": 96, "hidden": 192, "dropout": 0.1}

    def speaker(self) -> Seq2SeqSpeaker:
        return Seq2SeqSpeaker(self.network, self.data.placeholders, self.runtime)

    def see_distractors(self) -> bool:
        if not self.network.sizes.sees_distractors:
            self.network.see_distractors()
        return True

    def tokens_of(self, games: Sequence[Game], texts: Sequence[str]) -> list[list[int]]:
        read, encode = self.data.placeholders.read, self.data.placeholders.encode
        return [encode(text, read(game.target).copied) for game, text in zip(games, texts, strict=True)]

    def forced_logits(self, games: Sequence[Game], replies: Sequence[Sequence[int]]) -> Tensor:
        placeholders, network, device = self.data.placeholders, self.network, self.device
        readings = [placeholders.read(game.target) for game in games]
        lacking = self.speaker().shares_lacking(games) if network.sizes.sees_distractors else None
        read = pad_sequence([torch.tensor([START, *reply[:-1]]) for reply in replies], True, PAD).to(device)
        features = network(network.begin(padded_units(readings).to(device), lacking), read)[0]
        lengths = torch.tensor(list(map(len, replies)), device=device)
        logits = network.output(
            features[torch.arange(read.shape[1], device=device) < lengths[:, None]]
        ).float()
        # As in decoding, a placeholder that the input cannot fill gives its mass to the padding.
        unfilled = torch.zeros(len(games), logits.shape[1], dtype=torch.bool)
        for row, (_, copied) in zip(unfilled, readings, strict=True):
            row[[token for token, name in placeholders.placeholder_of.items() if name not in copied]] = True
        unfilled[:, PAD] = True
        unfilled = unfilled.to(device).repeat_interleave(lengths, dim=0)
        lost = logits.masked_fill(~unfilled, -torch.inf).logsumexp(dim=1)
        logits = logits + NEVER * unfilled
        logits[:, PAD] = lost
        return logits

    def loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        """It is a text's and not a token's, or a batch of short texts would weigh as much as one of long."""
        units, tokens = batch[0].clone(), batch[1]
        units[torch.rand(len(units), device=units.device) < NEUTRAL_SHARE, 1:] = PAD
        return self._surprisal(units, tokens) / len(tokens)

    def play(self, games: Sequence[Game]) -> list[tuple[float, int]]:
        outcomes, data = [], self.data
        for game in games:
            examples = [data.example(data.placeholders.read(game.target), text) for text in game.references]
            units, tokens = (part.to(self.device) for part in data.collate([examples], 0))
            outcomes.append((self._surprisal(units, tokens).item(), int((tokens[:, 1:] != PAD).sum())))
        return outcomes

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> float:
        surprisals, counts = zip(*outcomes, strict=True)
        return -sum(surprisals) / sum(counts)

    def _surprisal(self, units: Tensor, tokens: Tensor) -> Tensor:
        logits = self.network.output(self.network(self.network.begin(units), tokens[:, :-1])[0]).float()
        return F.cross_entropy(
            logits.flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=PAD, reduction="sum"
        )


class ReaderModule(TextModule, ListenerModule):
    data_class, sizes_class = TextDataModule, ReaderSizes

    def listener(self) -> Listener:
        return self.listener_class(self.network, self.data.placeholders, self.runtime)

    def loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        units, tokens = batch
        is_copied = torch.isin(tokens, tokens.new_tensor(list(self.data.placeholders.placeholder_of)))
        is_hidden = is_copied & (torch.rand(tokens.shape, device=tokens.device) < UNKNOWN_NAMES)
        return -reconstruction(self.network(tokens.masked_fill(is_hidden, UNKNOWN)), units[:, :, 0]).mean()


class ReconstructorModule(ReaderModule):
    """The listener `reconstructor`, which reads an input's attributes back from a text."""

    name, listener_class, network_class = "reconstructor", Reconstructor, ConvolutionalReader
    defaults: ClassVar = {"width": 96, "dropout": 0.0}


class NgramModule(ReaderModule):
    """The listener `ngram`, which reads an input's attributes back from a text's n-grams."""

    name, listener_class, network_class = "ngram", NgramListener, NgramReader
    defaults: ClassVar = {"width": 32, "dropout": 0.0}
