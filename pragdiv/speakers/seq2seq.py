"""The trained speaker for inputs that are text. It says placeholders for names, which are filled in later."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pragdiv.games import Game, Referent
from pragdiv.placeholders import Placeholders, Reading
from pragdiv.runtime import Runtime
from pragdiv.speakers.base import Lexicon, Speaker
from pragdiv.speakers.seq2seq_network import Seq2SeqNetwork, Seq2SeqSizes, State, padded_units
from pragdiv.text import words
from pragdiv.trained import Checkpoint
from pragdiv.vocabulary import END, PAD, START, UNKNOWN, Vocabulary

OTHER_NAME = math.log(1e-3)  # the chance of saying another input's value in place of the input's own
NEVER = -1e4  # finite, since rules subtract one log-probability from another
ROWS_PER_BATCH = 2048


class Seq2SeqSpeaker(Speaker):
    name, task = "seq2seq", "text"
    digest = ""  # until `load` sets it

    def __init__(self, network: Seq2SeqNetwork, placeholders: Placeholders, runtime: Runtime) -> None:
        self.network, self.placeholders = network.to(runtime.device), placeholders
        self.tokens, self.runtime, self.device = placeholders.tokens, runtime, runtime.device
        self.rows_per_batch = runtime.batch_size or ROWS_PER_BATCH

    @classmethod
    def load(cls, checkpoint: Path, runtime: Runtime) -> "Seq2SeqSpeaker":
        stored = Checkpoint.load(checkpoint, cls.name)
        network = stored.network(Seq2SeqNetwork, Seq2SeqSizes)
        speaker = cls(network, Placeholders(Vocabulary(stored.vocabulary)), runtime)
        speaker.digest = runtime.cache.digest(checkpoint)
        speaker.training_images = frozenset(stored.training_images)
        speaker.settings = {
            "speaker": cls.name,
            "training_items": stored.training.get("items"),
            "training_seed": stored.training.get("seed"),
        }
        return speaker

    def prepare(self, referents: Sequence[Referent]) -> None:
        for referent in referents:  # so that an input is refused before any is decoded
            self.placeholders.read(referent)

    @property
    def sees_context(self) -> bool:
        return self.network.sizes.sees_distractors or type(self).begin_games is not Seq2SeqSpeaker.begin_games

    def begin_games(self, games: Sequence[Game]) -> "Seq2SeqPrefixes":
        if not self.network.sizes.sees_distractors:
            return self.begin([game.target for game in games])
        return self.begin([game.target for game in games], self.shares_lacking(games))

    def shares_lacking(self, games: Sequence[Game]) -> Tensor:
        """Return, as [games, units], the share of a game's distractors that lack each unit of its target."""
        names, rows = list(self.placeholders.entries), []
        for game in games:
            target, *others = (
                [(entry, copied.get(names[entry])) for entry, _ in units]
                for units, copied in map(self.placeholders.read, game.referents)
            )
            counts = torch.tensor([sum(unit not in other for other in others) for unit in target])
            rows.append(counts / max(len(others), 1))
        return pad_sequence(rows, batch_first=True).to(self.device)

    def begin(self, referents: Sequence[Referent], lacking: Tensor | None = None) -> "Seq2SeqPrefixes":
        readings = [self.placeholders.read(referent) for referent in referents]
        with self.runtime.autocast():
            state = self.network.begin(padded_units(readings).to(self.device), lacking)
        prefixes = Seq2SeqPrefixes(self, readings, state, torch.full_like(state.summary[:, 0], START).long())
        prefixes.contrast(1)
        return prefixes

    @cached_property
    def lexicon(self) -> Lexicon:
        """A copied value counts as one word."""
        spelt = [" x" if at in self.placeholders.placeholder_of else t for at, t in enumerate(self.tokens)]
        counts = torch.tensor(
            [
                [[len(words(start + token + more)) for token in spelt] for start in ("x ", "x")]
                for more in ("", "x")
            ],
            device=self.device,
        )
        return Lexicon((END,), (PAD, START), UNKNOWN, counts[0] - 1, (counts[0] == counts[1]).long())

    def text(self, tokens: Sequence[int]) -> str:
        return "".join(self.tokens[token] for token in tokens if token > UNKNOWN).strip()

    def filled(self, game: Game, text: str) -> str:
        return self.placeholders.fill(text, self.placeholders.read(game.target).copied)

    def log_likelihoods(self, games: Sequence[Game], texts: Sequence[str]) -> list[float]:
        read, encode = self.placeholders.read, self.placeholders.encode
        pairs = zip(games, texts, strict=True)
        return self.token_log_likelihoods(
            games, [(encode(t, read(g.target).copied), False) for g, t in pairs]
        )


@dataclass
class Seq2SeqPrefixes:
    speaker: Seq2SeqSpeaker
    readings: list[Reading]  # of the first step's rows
    state: State
    last: Tensor  # each row's newest token, which `state` has yet to read
    columns: Tensor = field(default_factory=Tensor)  # the placeholders' tokens
    costs: Tensor = field(default_factory=Tensor)  # [rows, placeholders]

    def contrast(self, referents: int) -> None:
        """Let a placeholder mean the target's value in all of a game's rows, of which the target's is first.

        Otherwise a distractor would be as likely to say the target's name as the target is.
        """
        names, costs = self.speaker.placeholders.placeholder_of, []
        for row, (_, copied) in enumerate(self.readings):
            meant = self.readings[row - row % referents].copied
            if row % referents:
                costs.append([OTHER_NAME * (copied.get(name) != meant.get(name)) for name in names.values()])
            else:
                costs.append([NEVER * (name not in meant) for name in names.values()])
        self.columns = torch.tensor(list(names), dtype=torch.long, device=self.last.device)
        self.costs = torch.tensor(costs, device=self.last.device)

    def logits(self) -> Tensor:
        with self.speaker.runtime.autocast():
            features, self.state = self.speaker.network(self.state, self.last[:, None])
            logits = self.speaker.network.output(features[:, 0]).float()
        said = logits[:, self.columns]
        logits[:, self.columns] = said + self.costs
        # What a placeholder loses goes to a token that is never said, so that no other becomes likelier.
        lost = (said + (-self.costs.expm1()).log()).logsumexp(dim=1)
        logits[:, PAD] = logits[:, PAD].logaddexp(lost)
        return logits

    def extend(self, parents: Tensor, tokens: Tensor) -> "Seq2SeqPrefixes":
        state = State(*(part.index_select(0, parents) for part in self.state))
        return replace(self, state=state, last=tokens, costs=self.costs[parents])
