"""A model's linear layers on the packed kernel, for as long as pragdiv itself is running the model."""

import torch
from torch import nn

from pragdiv.runtime import FrozenLinear

MOST_BYTES = 2**32  # of a model whose weights are held twice


class Packing:
    """Inside `with`, a small model on a CPU runs faster. Outside it, the model is as its user left it."""

    def __init__(self, network: nn.Module) -> None:
        weights = list(network.parameters())
        is_plain = all(type(w) is nn.Parameter and w.is_cpu and w.dtype == torch.float32 for w in weights)
        suits = is_plain and sum(weight.nbytes for weight in weights) <= MOST_BYTES
        self._layers = [
            (vars(layer), FrozenLinear(layer.weight, layer.bias, torch.float32).forward)
            for layer in network.modules()
            if suits and type(layer) is nn.Linear and "forward" not in vars(layer)
        ]

    def __enter__(self) -> None:
        for attributes, forward in self._layers:
            attributes["forward"] = forward

    def __exit__(self, *_: object) -> None:
        for attributes, _forward in self._layers:
            del attributes["forward"]
