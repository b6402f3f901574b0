"""Sampling and scoring with gradients, for the module of any trained speaker."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.hypotheses import Constraints
from pragdiv.decoding.rules import Literal
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.search import Search
from pragdiv.errors import UserError
from pragdiv.games import Game
from pragdiv.speakers.base import MAX_SCORED_TOKENS, Lexicon, ScoredText, Speaker
from pragdiv.training.module import TrainingModule

Samples = list[list[ScoredText]]  # equally many for each game
Said = tuple[Game, Sequence[int], bool]  # a game, its tokens, and whether they were cut short


class SpeakingModule(TrainingModule):
    """A speaker's module that can sample and score texts, and so can be tuned on rewards.

    A subclass writes `speaker` and `forced_logits`. Sampling and scoring never use dropout.

    Example:
        module = SpeakerModule.load_from_checkpoint("outputs/train/RUN", data=lab.datamodule())
        samples, log_probs = module.sample(games, count=4)
        module.log_likelihoods(games, ["a red circle"] * len(games)).sum().backward()
    """

    def speaker(self) -> Speaker:
        """Return the speaker that decoders use, with the present weights."""
        raise NotImplementedError

    def forced_logits(self, games: Sequence[Game], replies: Sequence[Sequence[int]]) -> Tensor:
        """Return the logits at every token of each game's reply, reply after reply, with their gradient."""
        raise NotImplementedError

    def tokens_of(self, games: Sequence[Game], texts: Sequence[str]) -> list[list[int]]:
        return list(map(self.speaker().encode, texts))

    def see_distractors(self) -> bool:
        """Gain the weights that look at the distractors, if they are lacking. Return whether it has them."""
        return self.speaker().sees_context

    @contextmanager
    def dropping_features(self, share: float, seed: int) -> Iterator[None]:
        """Hide this share of the pictures' features meanwhile, if it can. The seed decides which."""
        yield

    def follow_weights(self) -> None:
        """Compute again what the network stores beside its weights, now that those have changed."""

    def sample(
        self,
        games: Sequence[Game],
        count: int = 1,
        seed: int = 0,
        temperature: float = 1,
        max_length: int = 20,
    ) -> tuple[Samples, Tensor]:
        """Return `count` texts for each game, and the [games, count] log-probabilities of drawing them."""
        samples = self.search(games, Sampling(None, temperature, seed, max_length, count))
        return samples, self.log_probs(games, samples, temperature, max_length)

    def greedy(self, games: Sequence[Game], max_length: int = 20) -> list[ScoredText]:
        return [best for best, *_ in self.search(games, Beam(width=1, max_length=max_length))]

    def search(self, games: Sequence[Game], search: Search) -> Samples:
        """Return the texts that the decoders' own search finds, without gradients."""
        speaker = self._ready_speaker()
        self.data.dataset.fetch_images([referent for game in games for referent in game.referents])
        with self._without_dropout(), torch.autocast(self.device.type, enabled=False):
            found = Decoder(Literal(), search).propose(speaker, games)
        torch.clear_autocast_cache()  # or a later pass would get these casts, which have no gradients
        return found

    def log_probs(
        self, games: Sequence[Game], samples: Samples, temperature: float = 1, max_length: int = 20
    ) -> Tensor:
        """Return the log-probability that `sample` draws each text. Over all texts, they sum to one."""
        places: dict[tuple[int, tuple[int, ...], bool], int] = {}  # a repeated text is scored once
        grid = [
            [places.setdefault((at, text.tokens or (), text.truncated), len(places)) for text in texts]
            for at, texts in enumerate(samples)
        ]
        games = [game.about(game.target) for game in games]
        scores = self._scores([(games[at], *rest) for at, *rest in places], temperature, max_length)  # type: ignore[misc]
        return scores.index_select(0, torch.tensor(grid, device=self.device).flatten()).view(len(games), -1)

    def log_likelihoods(self, games: Sequence[Game], texts: Sequence[str]) -> Tensor:
        """Return what the speaker's method of this name does, with its gradient."""
        self._ready_speaker()
        self.data.dataset.fetch_images([referent for game in games for referent in game.referents])
        said = [
            (game.about(game.target), tokens[:MAX_SCORED_TOKENS], len(tokens) > MAX_SCORED_TOKENS)
            for game, tokens in zip(games, self.tokens_of(games, texts), strict=True)
        ]
        return self._scores(said, 1, None)

    def _scores(self, said: Sequence[Said], temperature: float, max_length: int | None) -> Tensor:
        """With a `max_length`, the probabilities are those of a search, which bans some tokens and cuts."""
        speaker, device = self._ready_speaker(), self.device
        rules = Constraints(speaker.lexicon, max_length or 0, False, device)
        # A last step ends a text, or cuts it by beginning a word too many, unless it ran out of steps.
        stops = [not cut or len(tokens) < rules.max_steps for _, tokens, cut in said]
        end = speaker.lexicon.ends[0]
        replies = [[*tokens, *[end] * stop] for (_, tokens, _), stop in zip(said, stops, strict=True)]
        games = [game for game, _, _ in said]
        speaker.prepare_games(list(dict.fromkeys(games)))
        with self._without_dropout():
            logits = self.forced_logits(games, replies).float() / temperature

        tokens = pad_sequence(list(map(torch.tensor, replies)), True, end).to(device)
        counts = torch.tensor(list(map(len, replies)), device=device)
        real = torch.arange(tokens.shape[1], device=device) < counts[:, None]
        before = [torch.zeros_like(counts)]
        for column in tokens.T[:-1]:
            before.append(rules.advance(before[-1], column)[0])
        lengths = torch.stack(before, dim=1)[real]
        log_probs = (rules.ban(logits, lengths) if max_length else logits).log_softmax(dim=1)
        scores = log_probs.gather(1, tokens[real][:, None]).squeeze(1)

        last = (counts.cumsum(dim=0) - 1)[stops]
        is_cut = torch.tensor([cut for _, _, cut in said], device=device)[stops, None]
        any_token = torch.arange(logits.shape[1], device=device)
        stopping = rules.is_end(any_token)
        if is_cut.any():
            stopping = torch.where(
                is_cut, rules.advance(lengths[last, None], any_token)[1] & ~stopping, stopping
            )
        ending = log_probs.index_select(0, last).masked_fill(~stopping, -torch.inf).logsumexp(dim=1)
        return scores.new_zeros(real.shape).masked_scatter(real, scores.index_put((last,), ending)).sum(dim=1)

    def _ready_speaker(self) -> Speaker:
        if self.data is None:
            raise UserError(
                f"This {type(self).__name__} has no data yet. Load it with data=lab.datamodule()."
            )
        speaker = self.speaker()
        if self.device not in self._lexicons:
            self._lexicons[self.device] = speaker.lexicon
        speaker.lexicon = self._lexicons[self.device]
        return speaker

    @cached_property
    def _lexicons(self) -> dict[torch.device, Lexicon]:
        """They are kept, since that of a subword speaker takes seconds to make."""
        return {}

    @contextmanager
    def _without_dropout(self) -> Iterator[None]:
        modes = {module: module.training for module in self.network.modules()}
        for module in modes:  # cuDNN's recurrent layers give gradients only in training mode
            module.training = isinstance(module, nn.RNNBase) and not module.dropout
        try:
            yield
        finally:
            for module, mode in modes.items():
                module.training = mode
