"""A pretrained image-to-text model behind the speaker's interface."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from pragdiv.errors import UserError, check_switch
from pragdiv.games import Referent
from pragdiv.runtime import Runtime
from pragdiv.runtime.pretrained import Pretrained
from pragdiv.speakers.base import Lexicon, Prefixes, Speaker
from pragdiv.speakers.pretrained.admission import admitted_family
from pragdiv.speakers.pretrained.prompts import Prompts
from pragdiv.text import plain_text, readable, words

CAPTION_PROMPT = "Give a short caption describing what is in this photo."
REG_PROMPTS = {
    "crop": "Write a short caption for the main subject of this photo.",
    "box": "Write a short caption for the part of this photo inside the red rectangle.",
}
BATCH_BYTES = 2**30  # of prompts' keys and values, if no two rows shared any
MOST_ROWS = {"cpu": 240, "accelerator": 960}


class PretrainedSpeaker(Speaker):
    games_per_part = 50

    def __init__(
        self,
        model: str,
        runtime: Runtime,
        prompt: str | None = None,
        reg_prompt: str | None = None,
        region: str = "crop",
        processor: Mapping[str, Any] | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        if region not in REG_PROMPTS:
            raise UserError(f"pretrained.region={region} is unknown. Choose crop or box.")
        check_switch("pretrained.trust_remote_code", trust_remote_code)
        options = dict(processor or {})
        self._model = Pretrained(model, runtime, "AutoModelForImageTextToText", options, trust_remote_code)
        if "vision_config" not in self._model.config and "auto_map" not in self._model.config:
            raise UserError(
                f"speaker={model} is a {self._model.kind} model, which is neither a chat model that sees "
                "images nor BLIP. Choose one like HuggingFaceTB/SmolVLM-256M-Instruct."
            )
        self.name, self.device, self._region = str(model), runtime.device, region
        chats = self._model.kind != "blip"
        self._prompt = _prompt("prompt", prompt, CAPTION_PROMPT if chats else "")
        self._reg_prompt = _prompt("reg_prompt", reg_prompt, REG_PROMPTS[region] if chats else "")
        self.digest, self._author = self._model.digest, ""
        self.settings = {
            "speaker": self.name,
            "prompt": self._prompt,
            "reg_prompt": self._reg_prompt,
            "region": self._region,
            "processor": json.dumps(options, sort_keys=True),
        }

    @cached_property
    def network(self) -> Any:
        """The model of transformers, which a notebook may change or replace."""
        return self._model.network

    @cached_property
    def lexicon(self) -> Lexicon:
        family = self._prompts.family
        return subword_lexicon(
            family.processor.tokenizer, family.text_config.vocab_size, family.ends, self.device
        )

    @cached_property
    def rows_per_batch(self) -> int:  # type: ignore[override]
        most = MOST_ROWS["cpu" if self.device.type == "cpu" else "accelerator"]
        fitting = BATCH_BYTES // self._prompts.family.state_bytes(self._prompts.layout())
        return self._model.runtime.batch_size or max(1, min(most, fitting))

    def prepare(self, referents: Sequence[Referent]) -> None:
        self._prompts.prepare(referents)

    def begin(self, referents: Sequence[Referent]) -> Prefixes:
        return self._prompts.family.begin(self._prompts.states(referents))

    def text(self, tokens: Sequence[int]) -> str:
        spoken = [token for token in tokens if token not in self._silent]
        return plain_text(self._model.processor.tokenizer.decode(spoken))

    def encode(self, text: str) -> list[int]:
        """Return the tokens of the text as it follows a space, unless the prompt ends in one."""
        tokenizer = self._model.processor.tokenizer
        return tokenizer.encode(
            self._space + readable(text), add_special_tokens=False, split_special_tokens=True
        )

    def token_text(self, token: int) -> str:
        tokenizer = self._model.processor.tokenizer
        piece = token_pieces(tokenizer, [token])[0]
        return (
            piece if piece.strip() and "\ufffd" not in piece else tokenizer.convert_ids_to_tokens(token) or ""
        )

    @cached_property
    def _space(self) -> str:
        last = self._prompts.layout()["input_ids"][0][-1:]
        return "" if token_pieces(self._model.processor.tokenizer, last)[0][-1:].isspace() else " "

    @cached_property
    def _silent(self) -> frozenset[int]:
        return frozenset(self.lexicon.ends + self.lexicon.banned)

    @property
    def _prompts(self) -> Prompts:
        if (author := self._model.runtime.cache.author) != self._author:  # before each call in a notebook
            self._model.network = self.network
            family = admitted_family(self._model, [self._prompt, self._reg_prompt])
            self._author, self._kept = author, Prompts(family, self._region, self._prompt, self._reg_prompt)
        return self._kept


def _prompt(key: str, given: object, default: str) -> str:
    if given is not None and not isinstance(given, str):
        raise UserError(f"pretrained.{key}={given} is not text. Quote it: \"pretrained.{key}='your words'\".")
    return default if given is None else given


def token_pieces(tokenizer: Any, tokens: Sequence[int]) -> list[str]:
    """Return what each token adds to a text, with its leading space. Part of a letter gives U+FFFD."""
    # A token decoded alone would lose its space, or keep WordPiece's ##.
    anchor = tokenizer.encode("a", add_special_tokens=False)
    before, *after = tokenizer.batch_decode(
        [anchor, *([*anchor, token] for token in tokens)], clean_up_tokenization_spaces=False
    )
    return [text[len(before) :] for text in after]


def subword_lexicon(tokenizer: Any, size: int, ends: Sequence[int], device: torch.device) -> Lexicon:
    """`size` is the number of logits, which may be more or fewer than the tokeniser's tokens."""
    known = min(size, len(tokenizer))
    special = {*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder, *range(known, size)}
    pieces = token_pieces(tokenizer, range(known)) + [""] * (size - known)
    pieces = ["" if token in special or token in ends else piece for token, piece in enumerate(pieces)]
    steps = torch.tensor([[_step(before, piece) for piece in pieces] for before in ("", "a")], device=device)
    return Lexicon(
        ends=tuple(ends),
        banned=tuple(sorted(token for token in special - set(ends) if token < size)),
        words_begun=steps[..., 0].contiguous(),
        inside_word=steps[..., 1].bool(),
    )


def _step(before: str, piece: str) -> tuple[int, int]:
    """Return how many words `piece` begins, and whether one more letter would join its last word."""
    count = len(words(before + piece))
    return count - len(before), len(words(f"{before}{piece}a")) == count
