"""Grouped-query attention that reads the cache in place.

Given a mask, transformers repeats the keys and values for each query head, at every layer and step.
"""

from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "pragdiv_sdpa"


def attend_in_place(network: Any) -> None:
    if getattr(getattr(network.config, "text_config", None), "_attn_implementation", None) == "sdpa":
        AttentionInterface.register(NAME, _attend)
        AttentionMaskInterface.register(NAME, sdpa_mask)
        network.set_attn_implementation({"text_config": NAME})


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
