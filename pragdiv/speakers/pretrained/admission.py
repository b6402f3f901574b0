"""Which models can speak. One whose kind has no tests must first reproduce its own forward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from pragdiv.errors import UserError
from pragdiv.runtime.pretrained import Pretrained
from pragdiv.speakers.pretrained.families import Blip, Chat, Family, layout_of

TESTED = ("blip", "idefics3")
TOLERANCE = {"fp32": 1e-3, "bf16": 5e-2}  # on the logits' error, relative to their spread
PROBE = "a small dog on the grass"
ATTENTION = "pragdiv_sdpa"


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
    prefixes = family.begin(family.read(layout_of(inputs), family.encode_images(inputs)[None]))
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


def attend_in_place(network: Any) -> None:
    """Given a mask, transformers would repeat the keys and values for each query head, at every step."""
    if getattr(getattr(network.config, "text_config", None), "_attn_implementation", None) == "sdpa":
        AttentionInterface.register(ATTENTION, _attend)
        AttentionMaskInterface.register(ATTENTION, sdpa_mask)
        network.set_attn_implementation({"text_config": ATTENTION})


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    batch, heads, slots, width = query.shape
    shared = heads // key.shape[1]
    if attention_mask is None or shared == 1:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    # Heads that share their keys become further queries of one head.
    output = scaled_dot_product_attention(
        query.reshape(batch, -1, shared * slots, width),
        key,
        value,
        attention_mask.repeat(1, 1, shared, 1),
        scale=options.get("scaling"),
    )
    return output.reshape(batch, heads, slots, -1).transpose(1, 2).contiguous(), None
