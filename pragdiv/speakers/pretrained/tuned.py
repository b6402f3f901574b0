"""A fine-tuned language model as its checkpoint holds it. Opening one needs no hub and runs no code."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import nn

from pragdiv.errors import UserError
from pragdiv.runtime import Runtime
from pragdiv.runtime.pretrained import quiet_transformers
from pragdiv.speakers.pretrained.language import LanguageSpeaker
from pragdiv.speakers.pretrained.wording import Wording
from pragdiv.storage.checkpoints import damaged
from pragdiv.trained import Checkpoint

# With these in its config, transformers would fetch or import code.
NAMING_CODE = ("auto_map", "implementation", "quantization", "kernel")


@dataclass(frozen=True)
class LanguageSizes:
    base: str  # the model that it was before fine-tuning
    prompt: str | None
    config: str  # as JSON
    tokenizer: str  # the same
    unknown_token: str | None
    special_tokens: list[str]
    cleans_up_spaces: bool
    wording: dict[str, Any]  # without the tokeniser


class LanguageNetwork(nn.Module):
    def __init__(self, sizes: LanguageSizes, body: Any, wording: Wording) -> None:
        super().__init__()
        self.sizes, self.body, self.wording = sizes, body, wording

    @classmethod
    def of(cls, body: Any, wording: Wording, prompt: str | None) -> Self:
        tokenizer = wording.tokenizer
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise UserError(
                f"A checkpoint cannot hold the tokeniser of {wording.name}. Choose another model."
            )
        sizes = LanguageSizes(
            wording.name,
            prompt,
            body.config.to_json_string(use_diff=False),
            tokenizer.backend_tokenizer.to_str(),
            tokenizer.unk_token,
            list(tokenizer.all_special_tokens),
            bool(tokenizer.clean_up_tokenization_spaces),
            {key: value for key, value in vars(wording).items() if key != "tokenizer"},
        )
        return cls(sizes, body, wording)

    @classmethod
    def stored_in(cls, stored: Checkpoint, dtype: torch.dtype = torch.float32) -> Self:
        try:
            with quiet_transformers() as transformers:
                sizes = LanguageSizes(**stored.sizes)
                tokenizer = transformers.PreTrainedTokenizerFast(
                    tokenizer_object=Tokenizer.from_str(sizes.tokenizer),
                    unk_token=sizes.unknown_token,
                    extra_special_tokens=sizes.special_tokens,
                    clean_up_tokenization_spaces=sizes.cleans_up_spaces,
                )
                wording = Wording(tokenizer=tokenizer, **sizes.wording)
                config = transformers.AutoConfig.for_model(**json.loads(sizes.config, object_hook=_inert))
                kinds = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
                kinds = transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING if wording.start else kinds
                weights = {name.removeprefix("body."): value for name, value in stored.weights.items()}
                body, report = kinds[type(config)].from_pretrained(
                    None, config=config, state_dict=weights, dtype=dtype, output_loading_info=True
                )
        except Exception as error:  # transformers and its tokenisers share no base class
            raise damaged(stored.path, f"transformers cannot build it ({error!s:.200})") from error
        if missing := sorted(report["missing_keys"]):
            raise damaged(stored.path, f"it lacks the weight {missing[0]}")
        return cls(sizes, body, wording).eval()


class TunedSpeaker(LanguageSpeaker):
    name = "language_model"

    @classmethod
    def load(cls, checkpoint: Path, runtime: Runtime) -> Self:
        stored = Checkpoint.load(checkpoint, cls.name)
        network = LanguageNetwork.stored_in(stored, runtime.dtype).requires_grad_(False)
        speaker = cls(network.body.to(runtime.device), network.wording, runtime)
        speaker.digest = runtime.cache.digest(checkpoint)
        speaker.training_images = frozenset(stored.training_images)
        speaker.settings = {
            "speaker": f"{network.sizes.base} (fine-tuned)",
            "prompt": network.wording.template,
            "training_items": stored.training.get("items"),
            "training_seed": stored.training.get("seed"),
        }
        return speaker


def _inert(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in config.items()
        if not key.startswith("_") and not any(word in key for word in NAMING_CODE)
    }
