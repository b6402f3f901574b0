"""Where models run, in which precision and on which kernel, and where they keep what they computed."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pragdiv.storage.arrays import RowStore
from pragdiv.storage.cache import Cache

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")  # the last is Arm's
TYPICAL_ROWS = 256


@dataclass(frozen=True)
class Runtime:
    cache: Cache
    device: torch.device
    precision: str = "fp32"
    batch_size: int | None = None  # None leaves it to each model
    download: bool = True  # whether a pretrained model may be fetched

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def key(self) -> list[str]:
        """The part of a cache key that says how a value was computed."""
        return [self.device.type, self.precision, *["tf32"] * self.rounds_to_tf32]

    @property
    def rounds_to_tf32(self) -> bool:
        """Whether a GPU rounds products to TF32, which pragdiv turns off but a notebook may turn on."""
        if self.device.type != "cuda":
            return False
        backends: Any = torch.backends
        if hasattr(backends.cudnn, "conv"):  # with these newer switches set, reading the older ones fails
            kernels = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
            return any(kernel.fp32_precision == "tf32" for kernel in kernels)
        return backends.cuda.matmul.allow_tf32 or backends.cudnn.allow_tf32

    @property
    def emulates_bfloat16(self) -> bool:
        can_tell = hasattr(torch.cpu, "get_capabilities")  # older releases of PyTorch cannot
        if (self.device.type, self.precision) != ("cpu", "bf16") or not can_tell:
            return False
        return not any(torch.cpu.get_capabilities().get(name) for name in BFLOAT16_INSTRUCTIONS)

    def store(self, kind: str, key: Any, survives_edits: bool = False) -> RowStore:
        """Open the stored rows that a model computes on this device, in this precision."""
        tolerance = 0.05 if self.precision == "bf16" or self.rounds_to_tf32 else 0.001
        return RowStore(self.cache, kind, [key, self.key], survives_edits, tolerance)

    def autocast(self) -> Any:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")


class FrozenLinear(torch.nn.Module):
    """A linear layer for inference, whose weight is packed once for oneDNN. That doubles its speed on AMD.

    The calls are private, so `F.linear` serves wherever they are missing or fail.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.applies_gelu = False  # its tanh form, which oneDNN takes in the same pass
        self._weight = weight.detach().to(dtype).contiguous()
        self._bias = None if bias is None else bias.detach().to(dtype)
        self._packed = weight.device.type == "cpu" and _onednn_supports(dtype)
        if self._packed:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, TYPICAL_ROWS)

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.dtype)
        if self._packed:
            then: Any = ("gelu", [], "tanh") if self.applies_gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(rows, self._weight, self._bias, *then)
        rows = F.linear(rows, self._weight, self._bias)
        return F.gelu(rows, approximate="tanh") if self.applies_gelu else rows


@cache
def _onednn_supports(dtype: torch.dtype) -> bool:
    """Try the private calls on a small product. They refuse a type that the processor lacks."""
    weight = torch.arange(16, dtype=dtype, device="cpu").view(4, 4) % 3
    with suppress(AttributeError, RuntimeError, TypeError):
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
        product = torch.ops.mkldnn._linear_pointwise(weight, packed, None, "none", [], "")
        return platform.machine().lower() in ("x86_64", "amd64") and torch.equal(product, weight @ weight.T)
    return False
