"""Language models as speakers for text: encoder-decoders, chat models, and those that continue a text."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from pragdiv.errors import UserError, check_switch
from pragdiv.games import Game, Referent
from pragdiv.runtime import Runtime
from pragdiv.runtime.loading import Loading
from pragdiv.runtime.pretrained import Pretrained, language_class, picture_class
from pragdiv.speakers.base import Lexicon, Prefixes
from pragdiv.speakers.history import with_history
from pragdiv.speakers.pretrained.admission import PROBE, check_steps, gives_equal_scores, refusing_failures
from pragdiv.speakers.pretrained.forward import ForwardPrefixes, Tokens
from pragdiv.speakers.pretrained.generation import BatchedPrefixes, Generation, SeparatePrefixes
from pragdiv.speakers.pretrained.subwords import SubwordSpeaker, chosen_prompt, space_after, subword_lexicon
from pragdiv.speakers.pretrained.wording import INPUT, Wording, with_input

PROMPT = "Data: {input}\nTurn the data into a fluent sentence."
BATCH_BYTES = 2**30  # of keys and values
MOST_ROWS = {"cpu": 128, "accelerator": 960}
TYPICAL_TOKENS = 64  # of a text


class LanguageSpeaker(SubwordSpeaker):
    """A loaded language model, with the wording of its prompts."""

    task = "text"
    games_per_part = 100

    def __init__(self, network: Any, wording: Wording, runtime: Runtime) -> None:
        self.network, self.wording, self.runtime, self.device = network, wording, runtime, runtime.device

    @property
    def tokenizer(self) -> Any:
        return self.wording.tokenizer

    @cached_property
    def space(self) -> str:
        wording = self.wording
        return "" if wording.start else space_after(self.tokenizer, wording.prompt(Referent(0, text="a")))

    @cached_property
    def lexicon(self) -> Lexicon:
        size = len(self.network.get_output_embeddings().weight)
        return subword_lexicon(self.tokenizer, size, self.wording.ends, self.device)

    def check_referents(self, referents: Sequence[Referent]) -> None:
        for referent in referents:
            self.wording.prompt(referent)

    def prepare(self, referents: Sequence[Referent]) -> None:
        longest = max((len(self.wording.prompt(referent)) for referent in referents), default=0)
        config = self.network.config.get_text_config(decoder=True)
        token_bytes = 2 * config.num_hidden_layers * config.hidden_size * self.network.dtype.itemsize
        fitting = BATCH_BYTES // (token_bytes * (longest + TYPICAL_TOKENS))
        most = MOST_ROWS["cpu" if self.device.type == "cpu" else "accelerator"]
        self.rows_per_batch = self.runtime.batch_size or max(1, min(most, fitting))

    def begin(self, referents: Sequence[Referent]) -> Prefixes:
        return self.begin_games([Game(referent) for referent in referents])

    def begin_games(self, games: Sequence[Game]) -> Prefixes:
        prompts = {game: self._tokens(game) for game in dict.fromkeys(games)}
        rows = [prompts[game] for game in games]
        prefixes = self._way(self._read(rows)) if self._way else self._padded(rows)
        lengths = [(game.target, len(row)) for game, row in zip(games, rows, strict=True)]
        return _WithinContext(prefixes, self.wording, lengths, self.device)

    @property
    def sees_context(self) -> bool:
        return False

    def _tokens(self, game: Game) -> list[int]:
        return self.wording.prompt(game.target)

    @cached_property
    def _way(self) -> Callable[[list[Generation]], Prefixes] | None:
        """None if prompts may be padded into one batch, else the fastest way with `generate`'s scores."""
        whole = self.tokenizer.encode(PROBE)
        probes = [whole[:3], whole[:4], whole[:-1], whole[1:]]
        read = partial(self._read, probes)
        with torch.inference_mode(), refusing_failures(self.wording.name), _without_dropout(self.network):
            check_steps(self.network, self._inputs(whole), self._read([whole])[0])
            if gives_equal_scores(lambda _: self._padded(probes), read, self.tokenizer):
                return None
            is_batched = gives_equal_scores(BatchedPrefixes, read, self.tokenizer)
        return BatchedPrefixes if is_batched else SeparatePrefixes

    def _padded(self, prompts: Sequence[Tokens]) -> Prefixes:
        return ForwardPrefixes(self.network, prompts, self.wording.start)

    def _inputs(self, prompt: Tokens) -> dict[str, Tensor]:
        tokens = torch.tensor([prompt], device=self.device)
        return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}

    def _read(self, prompts: Sequence[Tokens]) -> list[Generation]:
        distinct = dict.fromkeys(map(tuple, prompts))
        states = {prompt: Generation.after_prompt(self.network, self._inputs(prompt)) for prompt in distinct}
        return [states[tuple(prompt)] for prompt in prompts]


class PretrainedLanguageSpeaker(LanguageSpeaker):
    """A language model by its name or folder. `loading` takes the fields of `Loading`."""

    def __init__(
        self,
        model: str,
        runtime: Runtime,
        prompt: str | None = None,
        trust_remote_code: bool = False,
        **loading: Any,
    ) -> None:
        check_switch("pretrained.trust_remote_code", trust_remote_code)
        self._prompt, how = chosen_prompt("prompt", prompt, PROMPT), Loading(**loading)
        config = how.resolved(str(model), runtime.download)[1]
        if (auto_class := language_class(config) or picture_class(config)) is None:
            raise UserError(
                f"{model} is a {config.get('model_type')} model, which does not write text from text. "
                "Choose one like google/flan-t5-small or HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        self._model = Pretrained(model, runtime, auto_class, None, trust_remote_code, how, "tokenizer")
        self.name, self.digest = str(model), self._model.digest
        self.runtime, self.device = runtime, runtime.device
        self.settings = {"speaker": self.name, "prompt": self._prompt, **how.settings}

    @cached_property
    def wording(self) -> Wording:  # type: ignore[override]
        return Wording.of(self._model, self._prompt)

    @cached_property
    def network(self) -> Any:
        """The model of transformers, which a notebook may change or replace."""
        return self._model.network

    @property
    def sees_context(self) -> bool:
        return True

    def sees_context_of(self, games: Sequence[Game]) -> bool:
        return any(game.history for game in games)

    @torch.inference_mode()
    def reply_logits(self, message: Sequence[str | Referent], start: str = "") -> Tensor:
        """Return the next token's logits in a reply to these texts and inputs, which begins with `start`."""
        shown = [part for part in message if isinstance(part, Referent)]
        self.check_referents(shown)
        text = "".join(part if isinstance(part, str) else str(part.text) for part in message)
        tokens = self.wording.message(Referent("of the message", text=text), text)
        begun = self.spell(start) if start else []
        if not self.wording.start:
            return self._read([tokens + begun])[0].logits[0].float()
        [state] = self._read([tokens])
        for token in begun:
            state.step(torch.tensor([token], device=self.device))
        return state.logits[0].float()

    def _tokens(self, game: Game) -> list[int]:
        plain = super()._tokens(game)
        if not self.wording.is_chat or not game.history:
            return plain
        asked = with_input(self._prompt).replace(INPUT, str(game.target.text).strip())
        return self.wording.message(game.target, with_history(asked, game))


@dataclass
class _WithinContext:
    """Prefixes that refuse to grow beyond the model's context."""

    prefixes: Prefixes
    wording: Wording
    rows: list[tuple[Referent, int]]  # each row's input, and the length of its prompt
    device: torch.device
    said: int = 0

    def logits(self) -> Tensor:
        return self.prefixes.logits().to(self.device)

    def extend(self, parents: Tensor, tokens: Tensor) -> "_WithinContext":
        rows, said = [self.rows[parent] for parent in parents.tolist()], self.said + 1
        if rows:
            referent, read = max(rows, key=lambda row: row[1])
            self.wording.check_room(referent, read, said)
        return replace(self, prefixes=self.prefixes.extend(parents, tokens), rows=rows, said=said)


@contextmanager
def _without_dropout(network: Any) -> Iterator[None]:
    was_training = network.training
    try:
        yield network.eval()
    finally:
        network.train(was_training)
