"""Which models can speak. One whose kind has no tests must first reproduce its own forward pass."""

from collections.abc import Sequence

import torch
from PIL import Image

from pragdiv.errors import UserError
from pragdiv.speakers.pretrained.attention import attend_in_place
from pragdiv.speakers.pretrained.families import Blip, Chat, Family, layout_of
from pragdiv.vision.pretrained import Pretrained

TESTED = ("blip", "idefics3")
TOLERANCE = {"fp32": 1e-3, "bf16": 5e-2}  # on the logits' error, relative to their spread
PROBE = "a small dog on the grass"


@torch.inference_mode()
def admitted_family(model: Pretrained, prompts: Sequence[str]) -> Family:
    family = Blip(model) if model.kind == "blip" else Chat(model)
    for prompt in prompts:
        if held := [t for t in model.processor.tokenizer.all_special_tokens if t in prompt]:
            raise UserError(
                f"The prompt '{prompt}' holds the special token {held[0]}. Give only the words in "
                "pretrained.prompt and pretrained.reg_prompt: the image and the chat's markup are added."
            )
    if isinstance(family, Chat) and not model.processor.chat_template:
        raise _refusal(model, "it has no chat template")
    attend_in_place(model.network)
    if model.kind not in TESTED:
        try:
            error = _stepwise_error(family, prompts[0])
        except (AttributeError, TypeError, ValueError, KeyError, IndexError, RuntimeError) as failure:
            raise _refusal(model, f"{type(failure).__name__}: {failure}") from failure
        if not error < TOLERANCE[model.runtime.precision]:
            remedy = " It may pass with precision=fp32." if model.runtime.precision != "fp32" else ""
            raise _refusal(model, f"its step-by-step scores are off by {error:.1%}", remedy)
    return family


def _stepwise_error(family: Family, prompt: str) -> float:
    """Say the probe in two rows side by side, and compare with the model's own pass over all of it."""
    inputs = family.model.placed(family.inputs(Image.linear_gradient("L").convert("RGB"), prompt))
    prompt_ids = inputs["input_ids"]
    said = prompt_ids.new_tensor(family.processor.tokenizer.encode(PROBE, add_special_tokens=False))
    prefixes = family.begin(family.read(layout_of(inputs), family.see(inputs)[None]))
    for token, other in zip(said, said.flip(0), strict=True):
        prefixes = prefixes.extend(said.new_zeros(2), torch.stack([token, other]))
    after = {"input_ids": said, "attention_mask": torch.ones_like(said)}
    whole = {
        name: torch.cat([value, after.get(name, torch.zeros_like(said))[None]], dim=1)
        for name, value in inputs.items()
        if value.shape == prompt_ids.shape
    }
    expected = family.network(**(inputs | whole), use_cache=False).logits[0, -1].float()
    return float((prefixes.logits()[0].float() - expected).std() / expected.std())


def _refusal(model: Pretrained, cause: str, remedy: str = "") -> UserError:
    return UserError(
        f"speaker={model.name} is a {model.kind} model that pragdiv cannot decode ({cause}).{remedy} "
        "Choose BLIP or a chat model like SmolVLM, or score this model's own output with predictions=FILE."
    )
