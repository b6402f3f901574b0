"""The two levels of speaker: one that writes and scores whole texts, and one that scores the next token."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from pragdiv.errors import UserError, require_members
from pragdiv.games import Game, Referent, Task, shown_referents
from pragdiv.progress import in_batches
from pragdiv.text import words
from pragdiv.vision.images import UNKNOWN_TRAINING
from pragdiv.vocabulary import SPECIAL_TOKENS

MAX_LENGTH, MAX_TOKENS_PER_WORD = 200, 8  # the most words of a text, and what bounds its tokens
MAX_SCORED_TOKENS = 200  # a longer text is scored by its beginning


class ScoredText(NamedTuple):
    """A text that a speaker or a decoder proposes, with its score."""

    text: str
    score: float  # its log-probability or, from a decoder, the sum of the rule's scores
    truncated: bool = False  # it reached max_length before it ended
    tokens: tuple[int, ...] | None = None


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
    """A batch of equally long unfinished texts.

    It may give `attention()`, as `AdaptivePrefixes` does, and `contrast()`, as `Seq2SeqPrefixes` does.
    """

    def logits(self) -> Tensor:
        """Return the next token's [rows, vocabulary] logits. The caller asks once, and may change them."""

    def extend(self, parents: Tensor, tokens: Tensor) -> "Prefixes":
        """Return a batch whose row i is row parents[i] and then tokens[i]. This one is not used again."""


class BaseSpeaker:
    """What both levels share. Extend `TextSpeaker` or `Speaker`, whose methods run without gradients."""

    name: str  # the session fills in this and the next, if they are missing
    digest: str  # changes whenever the weights do
    task: Task | None = None  # None if it can do any
    device = torch.device("cpu")
    training_images: frozenset[str] = UNKNOWN_TRAINING  # or the `image_identities` that it was trained on
    part_digests: tuple[str, ...] = ()  # of the listeners that paid it in training
    scores_tokens = False
    is_served = False  # if so, `sample` also takes temperature 0 and `p`, and an empty text is a refusal

    @cached_property
    def settings(self) -> dict[str, str | int | float | bool | None]:
        """All else that changes the speaker's output, which results record."""
        return {}

    @property
    def sees_context(self) -> bool:
        """Whether the speaker's output can depend on a game's distractors and history."""
        return True

    def sees_context_of(self, games: Sequence[Game]) -> bool:
        """Whether it can for these games. If not, one text serves every context of a target."""
        return self.sees_context

    def check_referents(self, referents: Sequence[Referent]) -> None:
        """Refuse what cannot be described. This sees all referents of a cell before any is described."""

    def prepare(self, referents: Sequence[Referent]) -> None:
        """Do costly work once for each referent, such as encoding its picture, before it is described."""

    def prepare_games(self, games: Sequence[Game]) -> None:
        shown = shown_referents(games) if self.sees_context_of(games) else []
        referents = [game.target for game in games] + shown
        self.prepare(list(dict.fromkeys(referents)))

    def log_likelihoods(self, games: Sequence[Game], texts: Sequence[str]) -> list[float]:
        """Return the log-probability of saying each text, and then stopping, about its game's target."""
        raise NotImplementedError


class TextSpeaker(BaseSpeaker):
    """A speaker of whole texts, for plain sampling, `decoder=rerank` and `listener=bayes`.

    A subclass writes `sample` and `log_likelihoods`.

    Example:
        class Parrot(TextSpeaker):
            def sample(self, games, count, seed, temperature, max_length):
                return [[ScoredText(game.target.text, 0.0)] * count for game in games]

            def log_likelihoods(self, games, texts):
                return [0.0 if text == game.target.text else -20.0 for game, text in zip(games, texts)]
    """

    def sample(
        self, games: Sequence[Game], count: int, seed: int, temperature: float, max_length: int
    ) -> list[list[ScoredText]]:
        """Return `count` texts of at most `max_length` words for each game, drawn by `seed` and its id."""
        raise NotImplementedError


class Speaker(BaseSpeaker):
    """A speaker that scores the next token, which every decoder can use and sample from.

    A subclass lists its `tokens`, and writes `begin` or, to see distractors and history, `begin_games`.

    Example:
        class Colours(Speaker):
            tokens = ("red", "blue", "<end>")

            def begin(self, referents):
                return MyPrefixes(referents)  # with `logits` and `extend`, as in docs/example/my_models.py
    """

    tokens: Sequence[str]
    rows_per_batch = 256  # of hypotheses × referents
    scores_tokens = True

    def begin(self, referents: Sequence[Referent]) -> Prefixes:
        """Return one empty prefix for each referent. Referents may repeat."""
        raise NotImplementedError

    def begin_games(self, games: Sequence[Game]) -> Prefixes:
        """Return one empty prefix for each game's target. Games share an id if `Game.about` made them."""
        return self.begin([game.target for game in games])

    @property
    def sees_context(self) -> bool:
        return type(self).begin_games is not Speaker.begin_games

    @cached_property
    def lexicon(self) -> Lexicon:
        pad, start, end, unknown = map(self._token_ids.get, SPECIAL_TOKENS)
        if end is None:
            raise UserError(f"{type(self).__name__}.tokens lacks '<end>'. Add it, or give a lexicon.")
        return Lexicon((end,), tuple(token for token in (pad, start) if token is not None), unknown)

    def text(self, tokens: Sequence[int]) -> str:
        """Return the utterance, without special tokens."""
        silent = {*self.lexicon.ends, *self.lexicon.banned, self.lexicon.unknown}
        return " ".join(self.token_text(token) for token in tokens if token not in silent)

    def token_text(self, token: int) -> str:
        return self.tokens[token] if hasattr(self, "tokens") else self.text([token])

    def filled(self, game: Game, text: str) -> str:
        """Return what `text` or `token_text` gave, with any placeholders filled from the game's target."""
        return text

    def encode(self, text: str) -> list[int]:
        """Return a text's tokens. A word that is none of them becomes the unknown token, or drops out."""
        if not hasattr(self, "tokens"):
            raise UserError(f"{type(self).__name__} cannot read a text. Give it `encode` or `tokens`.")
        tokens = (self._token_ids.get(word, self.lexicon.unknown) for word in words(text))
        return [token for token in tokens if token is not None]

    def log_likelihoods(self, games: Sequence[Game], texts: Sequence[str]) -> list[float]:
        said = [(ids[:MAX_SCORED_TOKENS], len(ids) > MAX_SCORED_TOKENS) for ids in map(self.encode, texts)]
        return self.token_log_likelihoods(games, said)

    @torch.inference_mode()
    def token_log_likelihoods(
        self, games: Sequence[Game], said: Sequence[tuple[Sequence[int], bool]]
    ) -> list[float]:
        """Score each game's tokens and their end. `said` pairs them with whether they were cut short."""
        self.prepare_games(games := [game.about(game.target) for game in games])
        ends = list(self.lexicon.ends)

        def follow(positions: list[int]) -> list[float]:
            texts = [[*said[at][0], *([] if said[at][1] else ends[:1])] for at in positions]
            prefixes, totals = self.begin_games([games[at] for at in positions]), torch.zeros(len(positions))
            unfinished = list(range(len(positions)))
            for step in range(max(map(len, texts))):
                log_probs = prefixes.logits().float().log_softmax(dim=1)
                log_probs[:, ends[0]] = log_probs[:, ends].logsumexp(dim=1)  # any of them ends a text
                tokens = torch.tensor([texts[at][step] for at in unfinished], device=self.device)
                totals[unfinished] += log_probs.gather(1, tokens[:, None]).squeeze(1).cpu()
                if rows := [row for row, at in enumerate(unfinished) if step + 1 < len(texts[at])]:
                    parents = torch.tensor(rows, device=self.device)
                    prefixes = prefixes.extend(parents, tokens[parents])
                    unfinished = [unfinished[row] for row in rows]
            return totals.tolist()

        batches = in_batches(range(len(games)), follow, self.rows_per_batch)
        return [total for batch in batches for total in batch]

    @cached_property
    def _token_ids(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens)}


def complete_speaker(speaker: Any) -> Any:
    """Return the speaker, or name in one message all that its class lacks."""

    def overrides(*names: str) -> bool:
        return any(n in vars(speaker) or getattr(type(speaker), n) is not getattr(Speaker, n) for n in names)

    if isinstance(speaker, TextSpeaker):
        require_members(speaker, TextSpeaker, "sample", "log_likelihoods")
    elif isinstance(speaker, Speaker):
        needed = {
            "begin": overrides("begin_games"),
            "tokens": overrides("lexicon") and overrides("text", "token_text"),
        }
        require_members(speaker, Speaker, *(name for name, is_replaced in needed.items() if not is_replaced))
    else:
        raise UserError(
            f"{type(speaker).__name__} must extend Speaker or TextSpeaker. See docs/extending.md."
        )
    return speaker
