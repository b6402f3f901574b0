"""Informative without inventing: a word detector bends the speaker's samples, and then chooses among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor

from pragdiv.decoding.decoder import NEEDS_TOKEN_SCORES
from pragdiv.decoding.rerank import Reranker
from pragdiv.errors import UserError, check_number
from pragdiv.games import Game, Utterance
from pragdiv.listeners.detector import Detector
from pragdiv.speakers.base import Prefixes, Speaker
from pragdiv.vocabulary import UNKNOWN

# Both are multiplied by `veto`.
DOUBT_IN_CHOICE = 0.15
COST_OF_REPEATING = 2


@dataclass
class Faithful(Reranker):
    guide: Detector
    support: float = 0.4  # the weight of a word's evidence
    veto: float = 2.0  # and of the doubt about it

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.guide, Detector):
            raise UserError("decoder=faithful needs guide=detector. For another guide, use decoder=frontier.")
        check_number("support", self.support, 0, 100)
        check_number("veto", self.veto, 0, 100)
        self._grounded: Any = None  # kept, since matching a large vocabulary to the detector's takes a while

    def decode(self, speaker: Any, games: Sequence[Game]) -> list[Utterance]:
        if not speaker.scores_tokens:
            raise UserError(NEEDS_TOKEN_SCORES)
        referents = list(dict.fromkeys(referent for game in games for referent in game.referents))
        self.guide.features.prepare(referents)
        if self._grounded is None or self._grounded.speaker is not speaker:
            self._grounded = _GroundedSpeaker(speaker, self)
        return super().decode(self._grounded, games)

    def merits(self, games: Sequence[Game], texts: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """Return log L(target | text) + fit · the cosine with the target's likely words − the doubt."""
        guide, found = self.guide, []
        for game, candidates in zip(games, texts, strict=True):
            evidence, bags = guide.embed_referents(game.referents), guide.embed_texts(candidates)
            belief = log_softmax(guide.logit_scale * bags @ evidence.T, axis=1)[:, 0]
            expected = np.exp(evidence[0] - guide.surprisal)
            cosine = _unit(bags * guide.surprisal) @ _unit(expected * guide.surprisal)
            doubt = bags @ guide.doubt(evidence[0])
            found.append(belief + self.fit * cosine - DOUBT_IN_CHOICE * self.veto * doubt)
        return found


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


class _GroundedSpeaker:
    """The speaker, with support · evidence − veto · doubt added to the logit of each word."""

    def __init__(self, speaker: Speaker, settings: Faithful) -> None:
        self.speaker, self._settings, self._words = speaker, settings, cache(self._words_of_tokens)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.speaker, name)

    def begin_games(self, games: Sequence[Game]) -> "_GroundedPrefixes":
        settings, guide, device = self._settings, self._settings.guide, self.speaker.device
        evidence = guide.embed_referents([game.target for game in games])
        bias = torch.from_numpy(settings.support * evidence - settings.veto * guide.doubt(evidence))
        costs = torch.from_numpy(COST_OF_REPEATING * settings.veto * guide.concreteness)
        literal = self.speaker.begin_games(games)
        return _GroundedPrefixes(literal, bias.to(device), costs.to(device), self._words)

    def _words_of_tokens(self, tokens: int) -> Tensor:
        """Return the detector's id of each token. A subword token has one only if it begins a word."""
        speaker, vocabulary = self.speaker, self._settings.guide.vocabulary
        lexicon, found = speaker.lexicon, [UNKNOWN] * tokens
        begins = [1] * tokens if lexicon.words_begun is None else lexicon.words_begun[1].tolist()
        for token in set(range(tokens)) - {*lexicon.ends, *lexicon.banned, lexicon.unknown}:
            if begins[token] and len(ids := vocabulary.encode(speaker.token_text(token))) == 1:
                found[token] = ids[0]
        return torch.tensor(found, device=speaker.device)


@dataclass
class _GroundedPrefixes:
    prefixes: Prefixes
    bias: Tensor  # [rows, the detector's words]
    costs: Tensor  # of saying each word again
    words_of: Callable[[int], Tensor]
    tokens: int = 0  # in the speaker's vocabulary, once it has given logits

    def logits(self) -> Tensor:
        logits = self.prefixes.logits().float()
        self.tokens = logits.shape[1]
        return logits.add_(self.bias.index_select(1, self.words_of(self.tokens)))

    def extend(self, parents: Tensor, tokens: Tensor) -> "_GroundedPrefixes":
        """A word that has been said loses its support, or it would be said again and again."""
        bias, said = self.bias.index_select(0, parents), self.words_of(self.tokens)[tokens][:, None]
        bias.scatter_(1, said, bias.gather(1, said).clamp_(max=0) - self.costs[said])
        return replace(self, prefixes=self.prefixes.extend(parents, tokens), bias=bias)
