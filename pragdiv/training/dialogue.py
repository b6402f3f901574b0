"""Training the speaker for dialogues on people's texts, each with the earlier mentions of its target."""

import random
from collections import Counter
from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from more_itertools import chunked
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pragdiv.games import Game, Referent, seed_of
from pragdiv.speakers.dialogue import NEVER, DialogueSpeaker, Spelling, mention_words
from pragdiv.speakers.dialogue_network import DialogueNetwork, DialogueSizes, Mention, padded_mentions
from pragdiv.speakers.history import earlier_mentions
from pragdiv.text import words
from pragdiv.training.data import PooledDataModule
from pragdiv.training.speaking import SpeakingModule
from pragdiv.vision.features import pooled_inputs
from pragdiv.vocabulary import END, PAD, START

TRAINED_WORDS = 50  # a longer text is learnt by its beginning, without an end
HIDING = 1  # a word that occurs n times is hidden with the chance HIDING / (HIDING + n)
LEAST_TEXTS = 4000  # in an epoch, so that a small corpus gets enough updates


class Example(NamedTuple):
    target: Referent
    mentions: list[Mention]
    tokens: list[int]


class DialogueDataModule(PooledDataModule):
    """A batch is (pooled features, earlier mentions, tokens). Its texts are about equally long."""

    def adopt(self, **attributes: Any) -> None:
        super().adopt(**attributes)
        vars(self).pop("examples", None)

    def build_games(self, split: str) -> list[Game]:
        return [item.game() for item in self.described(split)]

    @cached_property
    def examples(self) -> list[list[Example]]:
        """Each example is one rank's part of a batch."""
        pairs = [(game, text) for game in self.build_games("train") for text in game.references]
        counts = Counter(word for _, text in pairs for word in mention_words(text))
        generator, found = random.Random(seed_of("dialogues", self.seed)), []
        for game, text in pairs * -(-LEAST_TEXTS // len(pairs)):
            heard = dict.fromkeys(
                word for turn in earlier_mentions(game) for word in mention_words(turn.text)
            )
            hidden = {word for word in heard if generator.random() < HIDING / (HIDING + counts[word])}
            found.append(self.example(game, text, hidden))
        found.sort(key=lambda example: len(example.tokens) * generator.uniform(1, 1.5))
        return list(chunked(found, max(self.batch_size // self._rank()[1], 1)))

    def examples_per_batch(self, ranks: int) -> int:
        return 1

    def example(self, game: Game, text: str, hidden: Container[str] = ()) -> Example:
        spelling = Spelling(self.vocabulary, game, hidden)
        tokens = [START, *spelling.encode(words(text)), END][: TRAINED_WORDS + 2]
        return Example(game.target, spelling.mentions, tokens)

    def collate(self, examples: list[list[Example]], epoch: int) -> tuple[Tensor, ...]:
        targets, mentions, texts = zip(*(example for part in examples for example in part), strict=True)
        tokens = pad_sequence(list(map(torch.tensor, texts)), batch_first=True, padding_value=PAD)
        return pooled_inputs(self.pooled, targets, self.located), padded_mentions(mentions), tokens


class DialogueModule(SpeakingModule):
    """The speaker for dialogues, which is validated by the log-likelihood of a token of people's texts."""

    name, score_name = "dialogue", "likelihood"
    data_class, network_class, sizes_class = DialogueDataModule, DialogueNetwork, DialogueSizes
    defaults: ClassVar = {"embedding": 96, "hidden": 160, "dropout": 0.1}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if not self.network.scale.any():  # a trained network keeps its own
            self.network.standardise_by(self.data.some_inputs())

    def speaker(self) -> DialogueSpeaker:
        return DialogueSpeaker(self.network, self.vocabulary, self.data.pooled, self.runtime)

    def see_distractors(self) -> bool:
        return False  # its context is the history

    def tokens_of(self, games: Sequence[Game], texts: Sequence[str]) -> list[list[int]]:
        return [Spelling(self.vocabulary, g).encode(words(t)) for g, t in zip(games, texts, strict=True)]

    def forced_logits(self, games: Sequence[Game], replies: Sequence[Sequence[int]]) -> Tensor:
        spellings = [Spelling(self.vocabulary, game) for game in games]
        examples = zip(games, spellings, replies, strict=True)
        batch = self.data.collate([[Example(g.target, s.mentions, [START, *r]) for g, s, r in examples]], 0)
        inputs, mentions, tokens = (part.to(self.device) for part in batch)
        logits = self.network(self.network.begin(inputs, mentions), tokens[:, :-1])[0].clamp(min=1e-30).log()
        known = tokens.new_tensor([len(self.vocabulary) + len(spelling.spare) for spelling in spellings])
        is_unused = torch.arange(logits.shape[2], device=self.device) >= known[:, None, None]
        return logits.masked_fill(is_unused, NEVER)[tokens[:, 1:] != PAD]

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        """It is a text's and not a token's, or a batch of short texts would weigh as much as one of long."""
        return self._surprisals(*batch).mean()

    def parts(self, batch: tuple[Tensor, ...]) -> list[tuple[Tensor, Any]]:
        parts = zip(*(whole.chunk(self.passes) for whole in batch), strict=True)
        return [(torch.tensor(len(part[0]) / len(batch[0])), part) for part in parts]

    def play(self, games: Sequence[Game]) -> list[tuple[float, int]]:
        said = [
            (at, self.data.example(game, text)) for at, game in enumerate(games) for text in game.references
        ]
        outcomes = [(0.0, 0)] * len(games)
        for part in chunked(sorted(said, key=lambda pair: len(pair[1].tokens)), self.data.batch_size):
            batch = self.data.collate([[example for _, example in part]], 0)
            surprisals = self._surprisals(*(tensor.to(self.device) for tensor in batch)).tolist()
            for (at, example), surprisal in zip(part, surprisals, strict=True):
                outcomes[at] = outcomes[at][0] + surprisal, outcomes[at][1] + len(example.tokens) - 1
        return outcomes

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> float:
        surprisals, counts = zip(*outcomes, strict=True)
        return -sum(surprisals) / sum(counts)

    def _surprisals(self, inputs: Tensor, mentions: Tensor, tokens: Tensor) -> Tensor:
        probabilities, _ = self.network(self.network.begin(inputs, mentions), tokens[:, :-1])
        said = probabilities.gather(2, tokens[:, 1:, None]).squeeze(2)
        return -(said.clamp(min=1e-30).log() * (tokens[:, 1:] != PAD)).sum(dim=1)
