from functools import partial

import pytest
import torch

from tests.commands.conftest import SMALL
from tests.running import run

pytestmark = pytest.mark.slow

WARNING = "lacks bfloat16"
COMMANDS = {
    "train": (*SMALL["shapes"], "trainer.max_epochs=1", "model=adaptive", "limit=12"),
    "evaluate": ("metrics=diversity", "limit=4"),
    "sweep": ("metrics=diversity", "limit=4", "decoder=greedy,beam", "distractors=2"),
}


def pretend_processor(instruction):
    real = getattr(torch.cpu, "get_capabilities", dict)()
    capabilities = {name: value for name, value in real.items() if "bf16" not in name} | {instruction: True}
    torch.cpu.get_capabilities = lambda: capabilities


def output_on(instruction, home, command, precision):
    arguments = (*COMMANDS[command], f"precision={precision}", "device=cpu", "logger=csv")
    return run(home, command, *arguments, before=partial(pretend_processor, instruction)).output


@pytest.mark.parametrize("command", COMMANDS)
def test_emulated_bfloat16_is_warned_of_once(home, command):
    assert output_on("avx2", home, command, "bf16").count(WARNING) == 1


@pytest.mark.parametrize(
    ("instruction", "precision"),
    [("avx2", "fp32"), ("avx512_bf16", "bf16"), ("amx_bf16", "bf16"), ("bf16", "bf16")],
)
def test_a_native_precision_is_not_warned_of(home, instruction, precision):
    assert WARNING not in output_on(instruction, home, "evaluate", precision)
