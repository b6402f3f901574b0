"""A pretrained image-to-text model behind the speaker's interface."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pragdiv.errors import UserError, check_switch
from pragdiv.games import Game, Referent
from pragdiv.runtime import Runtime
from pragdiv.runtime.loading import Loading
from pragdiv.runtime.packing import Packing
from pragdiv.runtime.pretrained import Pretrained, picture_class
from pragdiv.speakers.base import Lexicon, Prefixes
from pragdiv.speakers.history import with_history
from pragdiv.speakers.pretrained.subwords import SubwordSpeaker, chosen_prompt, space_after, subword_lexicon
from pragdiv.speakers.pretrained.views import BLANK, in_one_task

if TYPE_CHECKING:
    from pragdiv.speakers.pretrained.generation import Generation
    from pragdiv.speakers.pretrained.prompts import Prompts

CAPTION_PROMPT = "Give a short caption describing what is in this photo."
REG_PROMPTS = {
    "crop": "Write a short caption for the main subject of this photo.",
    "box": "Write a short caption for the part of this photo inside the red rectangle.",
}
# What models without a chat template were trained to be told. Any other is given no prompt.
TASK_PROMPTS = {
    "florence2": "<CAPTION>",
    "instructblip": CAPTION_PROMPT,
    "kosmos-2": "An image of",
    "paligemma": "caption en",
}
BATCH_BYTES = 2**30  # of prompts' keys and values, if no two rows shared any
MOST_ROWS = {"cpu": 240, "accelerator": 960}


class PretrainedSpeaker(SubwordSpeaker):
    """Any model with which transformers can write about a picture. `Loading` lists further options."""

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
        **loading: Any,
    ) -> None:
        if region not in REG_PROMPTS:
            raise UserError(f"pretrained.region={region} is unknown. Choose crop or box.")
        check_switch("pretrained.trust_remote_code", trust_remote_code)
        options, how = dict(processor or {}), Loading(**loading)
        config = how.resolved(str(model), runtime.download)[1]
        if (auto_class := picture_class(config)) is None:
            raise UserError(
                f"speaker={model} is a {config.get('model_type')} model, which neither describes pictures "
                "nor writes text in this version of transformers. Choose one like speaker=smolvlm or "
                "speaker=flan_t5, or score this model's own output with predictions=FILE."
            )
        self._model = Pretrained(model, runtime, auto_class, options, trust_remote_code, how, "processor")
        self.name, self.device, self._region = str(model), runtime.device, region
        chats, task = _has_chat_template(self._model.folder), TASK_PROMPTS.get(self._model.kind, "")
        self._prompt = chosen_prompt("prompt", prompt, CAPTION_PROMPT if chats else task)
        self._reg_prompt = chosen_prompt("reg_prompt", reg_prompt, REG_PROMPTS[region] if chats else task)
        self.digest, self._author, self._chats = self._model.digest, "", chats
        self.settings = {
            "speaker": self.name,
            "prompt": self._prompt,
            "reg_prompt": self._reg_prompt,
            "region": self._region,
            "processor": json.dumps(options, sort_keys=True),
            **how.settings,
        }

    @cached_property
    def network(self) -> Any:
        """The model of transformers, which a notebook may change or replace."""
        return self._model.network

    @property
    def tokenizer(self) -> Any:
        return self._model.processor.tokenizer

    @cached_property
    def lexicon(self) -> Lexicon:
        state = self._example
        ends = state.ends or [self.tokenizer.eos_token_id]
        if None in ends:
            raise UserError(f"{self.name} names no token that ends a text. Give its config an eos_token_id.")
        return subword_lexicon(self.tokenizer, state.logits.shape[1], ends, self.device)

    @cached_property
    def space(self) -> str:
        state = self._example
        return space_after(self.tokenizer, state.tokens[0].tolist()) if state.tokens.shape[1] else ""

    @property
    def rows_per_batch(self) -> int:  # type: ignore[override]
        most = MOST_ROWS["cpu" if self.device.type == "cpu" else "accelerator"]
        return self._model.runtime.batch_size or max(1, min(most, BATCH_BYTES // self._example.nbytes))

    @property
    def sees_context(self) -> bool:
        return self._chats

    def sees_context_of(self, games: Sequence[Game]) -> bool:
        return self._chats and any(game.history for game in games)

    def prepare(self, referents: Sequence[Referent]) -> None:
        """Read the first picture, which shows how large the model's states are. The rest follow by batch."""
        self._states([Game(referent) for referent in referents[:1]])

    def begin(self, referents: Sequence[Referent]) -> Prefixes:
        return self.begin_games([Game(referent) for referent in referents])

    def begin_games(self, games: Sequence[Game]) -> Prefixes:
        states = self._states(games)
        context = getattr(
            states[0].decoder.config.get_text_config(decoder=True), "max_position_embeddings", None
        )
        room = (context or torch.inf) - max(state.tokens.shape[1] for state in states)
        with self._packing:
            return _Steps(self._prompts.begin(states), self._packing, self.device, room)

    @torch.inference_mode()
    def reply_logits(self, message: Sequence[str | Referent], start: str = "") -> Tensor:
        """Return the next token's logits in a reply to texts and pictures, which begins with `start`."""
        if not self._chats:
            raise UserError(f"{self.name} has no chat template, so it cannot be asked. Choose a chat model.")
        prompts = self._prompts
        with self._packing:
            return prompts.reply_logits(message, start).float()

    @torch.inference_mode()
    def _states(self, games: Sequence[Game]) -> list["Generation"]:
        asked = []
        for game, referent in zip(games, in_one_task([game.target for game in games]), strict=True):
            prompt = self._prompt if referent.box is None else self._reg_prompt
            asked.append((referent, with_history(prompt, game) if self._chats else prompt))
        for prompt in {prompt for _, prompt in asked}:
            if held := [token for token in self.tokenizer.all_special_tokens if token in prompt]:
                raise UserError(
                    f"The prompt '{prompt}' holds the special token {held[0]}. Give only the words in "
                    "pretrained.prompt and pretrained.reg_prompt: the image and the chat's markup are added."
                )
        prompts = self._prompts
        with self._packing:
            states = prompts.states(asked)
        if states:
            vars(self)["_example"] = max(states, key=lambda state: state.tokens.shape[1])
        return states

    @cached_property
    def _example(self) -> "Generation":
        """The state after a prompt, which is a blank picture's until a real one has been read."""
        return self._states([Game(BLANK)])[0]

    @property
    def _prompts(self) -> "Prompts":
        # This imports transformers, for which other speakers' runs should not wait.
        from pragdiv.speakers.pretrained.prompts import Prompts

        if (author := self._model.runtime.cache.author) != self._author:  # before each call in a notebook
            self._model.network = self.network
            self._author, self._kept, self._packing = (
                author,
                Prompts(self._model, self._region),
                Packing(self.network),
            )
        return self._kept


@dataclass
class _Steps:
    """Prefixes that take their steps on packed weights, and refuse to grow beyond the model's context."""

    prefixes: Prefixes
    packing: Packing
    device: torch.device
    room: float

    def logits(self) -> Tensor:
        return self.prefixes.logits().to(self.device)

    @torch.inference_mode()
    def extend(self, parents: Tensor, tokens: Tensor) -> "_Steps":
        if self.room < 1:
            raise UserError(
                "The prompt and the utterance have outgrown the model's context. "
                "Shorten the prompt, lower max_length, or have pretrained.processor make smaller images."
            )
        with self.packing:
            return replace(self, prefixes=self.prefixes.extend(parents, tokens), room=self.room - 1)


def _has_chat_template(folder: Path) -> bool:
    config = folder / "processor_config.json"
    is_inside = config.is_file() and json.loads(config.read_bytes()).get("chat_template")
    return bool(is_inside or any(folder.glob("chat_template.*")))
