"""A pretrained image-to-text model behind the speaker's interface."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from pragdiv.errors import UserError, check_switch
from pragdiv.games import Referent
from pragdiv.runtime import Runtime
from pragdiv.runtime.hub import model_config
from pragdiv.runtime.pretrained import Pretrained
from pragdiv.speakers.base import Lexicon, Prefixes
from pragdiv.speakers.pretrained.admission import admitted_family
from pragdiv.speakers.pretrained.prompts import Prompts
from pragdiv.speakers.pretrained.subwords import SubwordSpeaker, chosen_prompt, space_after, subword_lexicon

CAPTION_PROMPT = "Give a short caption describing what is in this photo."
REG_PROMPTS = {
    "crop": "Write a short caption for the main subject of this photo.",
    "box": "Write a short caption for the part of this photo inside the red rectangle.",
}
BATCH_BYTES = 2**30  # of prompts' keys and values, if no two rows shared any
MOST_ROWS = {"cpu": 240, "accelerator": 960}


class PretrainedSpeaker(SubwordSpeaker):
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
        config = model_config(str(model), runtime.download)
        if "vision_config" not in config and "auto_map" not in config:
            raise UserError(
                f"speaker={model} is a {config.get('model_type')} model, which neither describes pictures "
                "nor writes text. Choose one like speaker=smolvlm or speaker=flan_t5."
            )
        self._model = Pretrained(model, runtime, "AutoModelForImageTextToText", options, trust_remote_code)
        self.name, self.device, self._region = str(model), runtime.device, region
        chats = self._model.kind != "blip"
        self._prompt = chosen_prompt("prompt", prompt, CAPTION_PROMPT if chats else "")
        self._reg_prompt = chosen_prompt("reg_prompt", reg_prompt, REG_PROMPTS[region] if chats else "")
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

    @property
    def tokenizer(self) -> Any:
        return self._model.processor.tokenizer

    @cached_property
    def space(self) -> str:
        return space_after(self.tokenizer, self._prompts.layout()["input_ids"][0])

    @property
    def _prompts(self) -> Prompts:
        if (author := self._model.runtime.cache.author) != self._author:  # before each call in a notebook
            self._model.network = self.network
            family = admitted_family(self._model, [self._prompt, self._reg_prompt])
            self._author, self._kept = author, Prompts(family, self._region, self._prompt, self._reg_prompt)
        return self._kept
