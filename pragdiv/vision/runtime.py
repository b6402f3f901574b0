"""Where models run, in which precision, and where they keep what they computed."""

from dataclasses import dataclass
from typing import Any

import torch

from pragdiv.errors import UserError
from pragdiv.storage.cache import Cache

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")  # the last is Arm's


@dataclass(frozen=True)
class Runtime:
    cache: Cache
    device: torch.device
    precision: str = "fp32"

    def __post_init__(self) -> None:
        if self.precision not in DTYPES:
            raise UserError(f"precision={self.precision} is unknown. Choose fp32 or bf16.")

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def key(self) -> list[str]:
        """The part of a cache key that says how a value was computed."""
        return [self.device.type, self.precision]

    @property
    def emulates_bfloat16(self) -> bool:
        if (self.device.type, self.precision) != ("cpu", "bf16"):
            return False
        return not any(torch.cpu.get_capabilities().get(name) for name in BFLOAT16_INSTRUCTIONS)

    def autocast(self) -> Any:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")


def find_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"device={name} cannot be used here ({cause}). Try device=cpu.") from error
