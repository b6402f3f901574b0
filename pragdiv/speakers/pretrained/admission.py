"""A faster way of taking steps is used only if it gives the scores of `generate`'s own way."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pragdiv.errors import UserError
from pragdiv.progress import is_out_of_memory
from pragdiv.runtime.pretrained import quiet_transformers
from pragdiv.speakers.base import Prefixes
from pragdiv.speakers.pretrained.generation import GROWING_CACHE, ONE_ROW, Generation, SeparatePrefixes

log = logging.getLogger(__name__)

TOLERANCE = 1e-4  # on every log-probability
PARENTS = ([3, 2, 1, 0], [1, 0, 3, 0], [3, 1, 0])  # so rows are swapped, repeated and dropped
PROBE = "a small dog on the grass by a tree"
SHORT_FLOATS = (torch.bfloat16, torch.float16)


class InFloat32(TorchFunctionMode):
    """Widens each weight only while it is used. In 16 bits, rounding would hide all but gross faults."""

    def __torch_function__(
        self,
        function: Any,
        types: Any,
        arguments: Sequence[Any] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        return function(*_widened(arguments), **{k: _widened(value) for k, value in (options or {}).items()})


@contextmanager
def refusing_failures(name: str) -> Iterator[None]:
    """Turn the failure of a model's first use into a refusal."""
    try:
        yield
    except Exception as error:  # A model may fail in any manner.
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        raise UserError(
            f"{name} cannot be decoded one token at a time ({type(error).__name__}: {error!s:.300}). "
            "Choose another model, or score this one's own output with predictions=FILE."
        ) from error


def check_steps(network: Any, inputs: Mapping[str, Any], prompt: Generation) -> None:
    """Raise unless one row's steps give the scores of `generate`, whose sums are the same."""
    count = prompt.forced + len(PARENTS)
    lengths = {"max_new_tokens": count, "min_new_tokens": count}
    options = ONE_ROW | GROWING_CACHE | lengths | {"output_logits": True, "return_dict_in_generate": True}
    with quiet_transformers():
        written = network.generate(**inputs, **options)
    state = prompt.copy()
    for token, logits in list(zip(written.sequences[0, -count:], written.logits, strict=True))[
        prompt.forced :
    ]:
        if not (error := _error(state.logits, logits)) < TOLERANCE:
            raise ValueError(f"its scores are off by {error:.1e} from those of generate")
        state.step(token[None])


def gives_equal_scores(
    begin: Callable[[list[Generation]], Prefixes], read: Callable[[], list[Generation]], tokenizer: Any
) -> bool:
    """Return whether `begin(read())` takes steps as each of those prompts does alone.

    There are four, of which the last two differ but are equally long.
    """
    said = torch.tensor(tokenizer.encode(PROBE, add_special_tokens=False))
    with torch.inference_mode(), InFloat32():
        prompts = [prompt.copy() for prompt in read()]
        expected = _logits(SeparatePrefixes(prompts), said)
        try:
            error = _error(_logits(begin(prompts), said), expected)
        except Exception as failure:  # A model may reject a way in any manner.
            if is_out_of_memory(failure):
                raise
            log.debug("%s does not suit this model: %r", begin, failure)
            return False
    log.debug("The scores of %s are off by %.1e", begin, error)
    return error < TOLERANCE


def _error(found: Tensor, expected: Tensor) -> float:
    """Return the largest difference of log-probabilities. Large logits are allowed more rounding."""
    found, expected = found.float().cpu(), expected.float().cpu()
    differences = (found.log_softmax(dim=1) - expected.log_softmax(dim=1)).abs()
    scale = max(1.0, float(expected.nan_to_num(0, 0, 0).abs().max()) / 10)
    return float(differences.masked_fill(found.isneginf() & expected.isneginf(), 0).max()) / scale


def _logits(prefixes: Prefixes, said: Tensor) -> Tensor:
    steps = [prefixes.logits().clone()]
    for step, parents in enumerate(PARENTS):
        tokens = said[step : step + len(parents)].to(steps[0].device)
        prefixes = prefixes.extend(tokens.new_tensor(parents), tokens)
        steps.append(prefixes.logits().clone())
    return torch.cat(steps)


def _widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    if isinstance(value, torch.dtype) and value in SHORT_FLOATS:
        return torch.float32
    return value.float() if isinstance(value, Tensor) and value.dtype in SHORT_FLOATS else value
