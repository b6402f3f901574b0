"""The trained speaker for dialogues, which sees its target and the target's earlier mentions."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from pragdiv.games import Game, Referent
from pragdiv.runtime import Runtime
from pragdiv.speakers.base import MAX_SCORED_TOKENS, Speaker
from pragdiv.speakers.dialogue_network import (
    MENTIONS,
    SPARE_TOKENS,
    DialogueNetwork,
    DialogueSizes,
    Mention,
    State,
    padded_mentions,
)
from pragdiv.speakers.history import earlier_mentions, was_missed
from pragdiv.text import words
from pragdiv.trained import Checkpoint
from pragdiv.vision.features import Features, PooledFeatures, pooled_inputs
from pragdiv.vocabulary import START, UNKNOWN, Vocabulary

MENTION_WORDS = 30  # a longer mention is read by its beginning
NEVER = -1e4  # finite, since rules subtract one log-probability from another
ROWS_PER_BATCH = 1024
SPARE = re.compile(r"\{spare(\d+)\}")  # no word has braces


class Spelling:
    """The tokens of one game's words. Words of its history that the vocabulary lacks get the spare tokens.

    These are the same whichever referent is the target, so a rule compares like with like.
    Training names some words as `hidden`, to teach the copying of unknown ones.
    """

    def __init__(self, vocabulary: Vocabulary, game: Game, hidden: Container[str] = ()) -> None:
        self._vocabulary, self._hidden = vocabulary, hidden
        room, heard = dict.fromkeys((referent.id for referent in game.referents), MENTIONS), list[str]()
        for turn in reversed(game.shared_history):
            if room.get(turn.target.id):
                room[turn.target.id] -= 1
                heard += mention_words(turn.text)
        self.spare = [word for word in dict.fromkeys(heard) if not self._knows(word)][:SPARE_TOKENS]
        self._spare_ids = {word: token for token, word in enumerate(self.spare, len(vocabulary))}
        self.mentions = [
            Mention(self.encode(mention_words(turn.text)), was_missed(turn))
            for turn in earlier_mentions(game)
        ]

    def encode(self, said: Sequence[str]) -> list[int]:
        ids, spare = self._vocabulary.ids, self._spare_ids
        return [ids[word] if self._knows(word) else spare.get(word, UNKNOWN) for word in said]

    def _knows(self, word: str) -> bool:
        return word in self._vocabulary.ids and word not in self._hidden


@lru_cache(maxsize=2**16)  # each later game of a dialogue reads it again
def mention_words(text: str) -> tuple[str, ...]:
    return tuple(words(text)[:MENTION_WORDS])


class DialogueSpeaker(Speaker):
    name = "dialogue"
    digest = ""  # until `load` sets it

    def __init__(
        self, network: DialogueNetwork, vocabulary: Vocabulary, features: PooledFeatures, runtime: Runtime
    ) -> None:
        self.network, self.vocabulary, self.features = network.to(runtime.device), vocabulary, features
        self.tokens = [*vocabulary.tokens, *(f"{{spare{number}}}" for number in range(SPARE_TOKENS))]
        self.runtime, self.device = runtime, runtime.device
        self.task = "reg" if network.sizes.location else "captioning"
        self.rows_per_batch = runtime.batch_size or ROWS_PER_BATCH

    @classmethod
    def load(cls, checkpoint: Path, runtime: Runtime) -> "DialogueSpeaker":
        stored = Checkpoint.load(checkpoint, cls.name)
        features = PooledFeatures(Features(stored.backbone, runtime))
        network = stored.network(DialogueNetwork, DialogueSizes)
        speaker = cls(network, Vocabulary(stored.vocabulary), features, runtime)
        speaker.digest = runtime.cache.digest(checkpoint)
        speaker.training_images = frozenset(stored.training_images)
        speaker.settings = {
            "speaker": cls.name,
            "backbone": stored.backbone.name,
            "training_items": stored.training.get("items"),
            "training_seed": stored.training.get("seed"),
        }
        return speaker

    def prepare_games(self, games: Sequence[Game]) -> None:
        self.prepare(list(dict.fromkeys(game.target for game in games)))

    def prepare(self, referents: Sequence[Referent]) -> None:
        self.features.prepare(referents)

    def begin_games(self, games: Sequence[Game]) -> "DialoguePrefixes":
        targets, spellings = [game.target for game in games], [Spelling(self.vocabulary, g) for g in games]
        inputs = pooled_inputs(self.features, targets, self.task == "reg").to(self.device)
        inputs[[not target.image for target in targets]] = self.network.centre  # es_control's neutral one
        mentions = padded_mentions([spelling.mentions for spelling in spellings]).to(self.device)
        with self.runtime.autocast():
            state = self.network.begin(inputs, mentions)
        used = torch.tensor([len(spelling.spare) for spelling in spellings], device=self.device)
        is_unused = torch.arange(SPARE_TOKENS, device=self.device) >= used[:, None]
        return DialoguePrefixes(self, state, torch.full_like(used, START), is_unused)

    def filled(self, game: Game, text: str) -> str:
        if not SPARE.search(text):
            return text
        spare = dict(enumerate(Spelling(self.vocabulary, game).spare))
        return " ".join(SPARE.sub(lambda found: spare.get(int(found[1]), ""), text).split())

    def log_likelihoods(self, games: Sequence[Game], texts: Sequence[str]) -> list[float]:
        spelt = (Spelling(self.vocabulary, g).encode(words(t)) for g, t in zip(games, texts, strict=True))
        said = [(tokens[:MAX_SCORED_TOKENS], len(tokens) > MAX_SCORED_TOKENS) for tokens in spelt]
        return self.token_log_likelihoods(games, said)


@dataclass
class DialoguePrefixes:
    speaker: DialogueSpeaker
    state: State
    last: Tensor  # each row's newest token, which `state` has yet to read
    is_unused: Tensor  # [rows, spare tokens]

    def logits(self) -> Tensor:
        with self.speaker.runtime.autocast():
            probabilities, self.state = self.speaker.network(self.state, self.last[:, None])
        logits = probabilities[:, 0].clamp(min=1e-30).log()
        logits[:, -SPARE_TOKENS:].masked_fill_(self.is_unused, NEVER)
        return logits

    def extend(self, parents: Tensor, tokens: Tensor) -> "DialoguePrefixes":
        state = State(*(part.index_select(0, parents) for part in self.state))
        return replace(self, state=state, last=tokens, is_unused=self.is_unused[parents])
