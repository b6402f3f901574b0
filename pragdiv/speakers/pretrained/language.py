"""Language models as speakers for text: encoder-decoders, chat models, and those that continue a text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pragdiv.errors import UserError, check_switch
from pragdiv.games import Referent
from pragdiv.runtime import Runtime
from pragdiv.runtime.hub import model_config
from pragdiv.runtime.pretrained import Pretrained, language_class
from pragdiv.speakers.base import Lexicon, Prefixes
from pragdiv.speakers.pretrained.admission import TOLERANCE
from pragdiv.speakers.pretrained.forward import ForwardPrefixes, forced, forced_logits
from pragdiv.speakers.pretrained.subwords import SubwordSpeaker, chosen_prompt, space_after, subword_lexicon
from pragdiv.speakers.pretrained.wording import Wording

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
        prompts = {referent: self.wording.prompt(referent) for referent in dict.fromkeys(referents)}
        prefixes = ForwardPrefixes(self.network, [prompts[r] for r in referents], self.wording.start)
        return _WithinContext(prefixes, self.wording, [(r, len(prompts[r])) for r in referents])


class PretrainedLanguageSpeaker(LanguageSpeaker):
    """A language model by its name or folder. Its weights are loaded when it first speaks."""

    def __init__(
        self, model: str, runtime: Runtime, prompt: str | None = None, trust_remote_code: bool = False
    ) -> None:
        check_switch("pretrained.trust_remote_code", trust_remote_code)
        self._prompt = chosen_prompt("prompt", prompt, PROMPT)
        config = model_config(str(model), runtime.download)
        if (auto_class := language_class(config)) is None:
            raise UserError(
                f"{model} is a {config.get('model_type')} model, which does not write text from text. "
                "Choose one like google/flan-t5-small or HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        self._model = Pretrained(model, runtime, auto_class, trust_remote_code=trust_remote_code)
        self.name, self.digest = str(model), self._model.digest
        self.runtime, self.device = runtime, runtime.device
        self.settings = {"speaker": self.name, "prompt": self._prompt}

    @cached_property
    def wording(self) -> Wording:  # type: ignore[override]
        return Wording.of(self._model, self._prompt)

    @cached_property
    def network(self) -> Any:
        """The model of transformers, which a notebook may change or replace."""
        try:
            error = _stepwise_error(self._model.network, self.wording)
            cause = f"its step-by-step scores are off by {error:.1%}"
        except (AttributeError, TypeError, ValueError, KeyError, IndexError, RuntimeError) as failure:
            error, cause = torch.inf, f"{type(failure).__name__}: {failure}"
        if not error < TOLERANCE[self.runtime.precision]:
            remedy = " It may pass with precision=fp32." * (self.runtime.precision != "fp32")
            raise UserError(
                f"{self.name} is a {self._model.kind} model that pragdiv cannot decode ({cause}).{remedy} "
                "Choose another, or score this model's own output with predictions=FILE."
            )
        return self._model.network


@dataclass
class _WithinContext:
    """Prefixes that refuse to grow beyond the model's context."""

    prefixes: Prefixes
    wording: Wording
    rows: list[tuple[Referent, int]]  # each row's input, and the length of its prompt
    said: int = 0

    def logits(self) -> Tensor:
        return self.prefixes.logits()

    def extend(self, parents: Tensor, tokens: Tensor) -> "_WithinContext":
        rows, said = [self.rows[parent] for parent in parents.tolist()], self.said + 1
        if rows:
            referent, read = max(rows, key=lambda row: row[1])
            self.wording.check_room(referent, read, said)
        return replace(self, prefixes=self.prefixes.extend(parents, tokens), rows=rows, said=said)


@torch.no_grad()
def _stepwise_error(network: Any, wording: Wording) -> float:
    """Take two steps with padding and swapped rows, and compare with the model's pass over a whole text."""
    short, long = (wording.tokenizer.encode(text) for text in ("a dog", "a small dog on the grass"))
    prefixes = ForwardPrefixes(network, [long, short], wording.start)
    for parents, token in zip(([1, 0, 1], [2]), long[-2:], strict=True):
        rows = torch.tensor(parents, device=network.device)
        prefixes = prefixes.extend(rows, torch.full_like(rows, token))
    expected = forced_logits(network, forced([(short, [*long[-2:], 0])], wording.start))[0][-1]
    return float((prefixes.logits()[0].float() - expected).std() / expected.std())
