"""Each picture goes through a model's image encoder once. Later the encoder's answer comes from the disk."""

import functools
import hashlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers
from more_itertools import collapse
from torch import Tensor
from transformers.utils import ModelOutput

from pragdiv.progress import is_out_of_memory
from pragdiv.runtime.pretrained import Pretrained
from pragdiv.speakers.pretrained.generation import Generation
from pragdiv.storage.arrays import SHARD_BYTES, SHARD_SECONDS, RowStore
from pragdiv.storage.files import fingerprint

OUTLINES = "speaker-feature-shapes"
LAYERS = ("last_hidden_state", "hidden_states", "attentions")  # large, and of no use beside the features
Outline = Any  # an answer's fields and shapes, as JSON
Inputs = Mapping[str, Any]


class ImageFeatures:
    """Answers are stored under the digest of the encoder's arguments, so no key can be stale.

    They are stored only if the first one, played back, gives the prompt the same scores.
    """

    def __init__(self, model: Pretrained) -> None:
        self._model, self._cache, network = model, model.runtime.cache, model.network
        owners = [layer for layer in network.modules() if hasattr(layer, "get_image_features")]
        encoder = network.get_encoder(modality="image")  # which is the whole network if none is found
        # The first of these that `generate` calls is the one whose answers are stored.
        self._methods = [(owner, "get_image_features") for owner in owners[-1:]]
        self._methods += [(encoder, "forward")] * (encoder is not network)
        self._plays_back: bool | None = None
        self._key = [model.key, transformers.__version__, network.num_parameters()]
        self._stores: dict[str, RowStore] = {}
        self._unsaved: dict[RowStore, dict[str, np.ndarray]] = defaultdict(dict)
        self._saved_at = time.monotonic()

    def read(self, inputs: Inputs) -> tuple[Generation, Any]:
        """Return the state after a prompt with one picture, and the encoder's answer if it can be reused."""
        if self._plays_back is False or not self._methods:
            return Generation.after_prompt(self._model.network, inputs), None
        answers, fresh, original = [], [], getattr(*self._methods[0])

        def encode(*arguments: Any, **options: Any) -> Any:
            compute = functools.partial(original, *arguments, **options)
            if (key := _digest([arguments, options.values()])) is None:
                return compute()
            if (answer := self._stored(key, compute)) is None:
                fresh.append((key, *self._flattened(answer := compute())))
            answers.append(answer)
            return answer

        with self._answering(encode):
            state = Generation.after_prompt(self._model.network, inputs)
        if not answers:
            del self._methods[0]
        for key, outline, row in fresh:
            if self._plays_back is None:
                self._plays_back = self.agrees(inputs, self._rebuilt(outline, row), state)
            if self._plays_back:
                self._cache.write(OUTLINES, [self._key, key], outline)
                self._unsaved[self._store(outline)][key] = row
        waiting = sum(row.nbytes for rows in self._unsaved.values() for row in rows.values())
        if waiting > SHARD_BYTES or time.monotonic() - self._saved_at > SHARD_SECONDS:
            self.save()
        is_reusable = len(answers) == 1 and self._plays_back is not False
        return state, self._rebuilt(*self._flattened(answers[0])) if is_reusable else None

    @contextmanager
    def playing(self, answer: Any) -> Iterator[None]:
        """Put an answer in the encoder's place, unless it is None."""
        with nullcontext() if answer is None else self._answering(lambda *_, **__: answer):
            yield

    def read_with(self, inputs: Inputs, answer: Any) -> Generation:
        with self.playing(answer):
            return Generation.after_prompt(self._model.network, inputs)

    def agrees(self, inputs: Inputs, answer: Any, state: Generation) -> bool:
        """Return whether this answer in the encoder's place leads to that state's scores."""
        try:
            return torch.allclose(self.read_with(inputs, answer).logits, state.logits, rtol=1e-5, atol=1e-4)
        except Exception as error:  # The model may need more of an answer than is stored.
            if is_out_of_memory(error):
                raise
            return False

    def save(self) -> None:
        while self._unsaved:
            store, rows = self._unsaved.popitem()
            store.fill(list(rows), list(rows.values()), np.stack, len(rows), "")
        self._saved_at = time.monotonic()

    @contextmanager
    def _answering(self, encode: Callable[..., Any]) -> Iterator[None]:
        # `generate` reads from the signature which arguments to pass.
        owner, name = self._methods[0]
        with patch.object(owner, name, functools.wraps(getattr(owner, name))(encode)):
            yield

    def _stored(self, key: str, compute: Callable[[], Any]) -> Any:
        if (outline := self._cache.read(OUTLINES, [self._key, key])) is None:
            return None
        if key in self._unsaved.get(store := self._store(outline), ()):
            return self._rebuilt(outline, self._unsaved[store][key])
        if store.missing([key]):
            return None
        # This computes only to check rows that other code stored.
        store.fill([key], [key], lambda _: self._flattened(compute())[1][None], 1, "")
        return self._rebuilt(outline, store.read([key])[0])

    def _store(self, outline: Outline) -> RowStore:
        """A store's rows are equally long, while larger pictures may have more features."""
        if (name := fingerprint(outline)) not in self._stores:
            key = [self._key, outline]
            self._stores[name] = self._model.runtime.store("speaker-features", key, survives_edits=True)
        return self._stores[name]

    def _flattened(self, answer: Any) -> tuple[Outline, np.ndarray]:
        numbers = [torch.empty(0, dtype=self._model.network.dtype, device="cpu")]

        def outline(part: Any) -> Outline:
            if isinstance(part, Tensor):
                numbers.append(part.flatten().cpu())
                return {"shape": list(part.shape)}
            if isinstance(part, Mapping):
                has_features = "pooler_output" in part and self._methods[0][1] != "forward"
                unread = LAYERS if has_features else LAYERS[1:]
                return {"fields": [[k, None if k in unread else outline(v)] for k, v in vars(part).items()]}
            return list(map(outline, part)) if isinstance(part, list | tuple) else None

        return outline(answer), self._model.to_bytes(torch.cat(numbers))

    def _rebuilt(self, outline: Outline, row: np.ndarray) -> Any:
        numbers = self._model.from_bytes(row.copy())

        def filled(part: Outline) -> Any:
            nonlocal numbers
            if not isinstance(part, dict):
                return part and list(map(filled, part))
            if "fields" in part:
                return _output({name: filled(field) for name, field in part["fields"]})
            taken, numbers = numbers.tensor_split([math.prod(part["shape"])])
            return taken.view(part["shape"])

        return filled(outline)


def joined(answers: Sequence[Any], name: str = "pooler_output") -> Any:
    """Return what the encoder would answer for several pictures at once, from its answer for each."""
    first = answers[0]
    if isinstance(first, Mapping):
        return _output({key: joined([getattr(each, key) for each in answers], key) for key in vars(first)})
    if isinstance(first, list) and name == "pooler_output":  # it lists pictures, where others list layers
        return [features for answer in answers for features in answer]
    if isinstance(first, list):
        return [joined(layer, name) for layer in zip(*answers, strict=True)]
    return None if first is None else torch.cat(list(answers))


def _output(fields: dict[str, Any]) -> ModelOutput:
    output = ModelOutput({name: value for name, value in fields.items() if value is not None})
    vars(output).update(fields)
    return output


def _digest(arguments: Sequence[Any]) -> str | None:
    """Return None if the picture is not among the arguments as a tensor."""
    digest = hashlib.sha256()
    tensors = [part for part in collapse(arguments, base_type=Tensor) if isinstance(part, Tensor)]
    for tensor in tensors:
        digest.update(f"{list(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32] if tensors else None
