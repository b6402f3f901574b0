"""From referents to the model's states after their prompts, each of which is computed once."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from cachetools import LRUCache
from torch import Tensor

from pragdiv.games import Referent
from pragdiv.progress import progress
from pragdiv.runtime.pretrained import Pretrained
from pragdiv.speakers.base import Prefixes
from pragdiv.speakers.pretrained.admission import check_steps, gives_equal_scores, refusing_failures
from pragdiv.speakers.pretrained.features import ImageFeatures, joined
from pragdiv.speakers.pretrained.generation import BatchedPrefixes, Generation, SeparatePrefixes
from pragdiv.speakers.pretrained.sharing import SharedPrefixes, can_share
from pragdiv.speakers.pretrained.views import picture
from pragdiv.vision.images import content_keys

KEPT_BYTES = 2**30  # of states in memory: about 250 pictures for SmolVLM in float32
KEPT_ANSWERS = 256  # of the image encoder, for messages with several pictures
Asked = tuple[Referent, str]  # a picture and the prompt about it


class Prompts:
    """Features are kept on disk, and the states that were used last in memory."""

    def __init__(self, model: Pretrained, region: str) -> None:
        self._model, self._region, self._cache = model, region, model.runtime.cache
        self._features = ImageFeatures(model)
        self._states = LRUCache[tuple[str, str], Generation](KEPT_BYTES, getsizeof=lambda state: state.nbytes)
        self._answers = LRUCache[str, Any](KEPT_ANSWERS)
        self._passes: dict[Callable[..., Any], bool] = {}  # the verdict on each shortcut

    def begin(self, states: list[Generation]) -> Prefixes:
        """Take the fastest way that gives `generate`'s scores, which is tried on the first pictures."""
        ways = [SharedPrefixes] * all(map(can_share, states)) + [BatchedPrefixes]
        for way in ways:
            if way not in self._passes:
                tokenizer = self._model.processor.tokenizer
                self._passes[way] = gives_equal_scores(way, partial(_probes, states), tokenizer)
            if self._passes[way]:
                return way(states)
        return SeparatePrefixes(states)

    def states(self, asked: Sequence[Asked]) -> list[Generation]:
        keys = list(zip(content_keys([r for r, _ in asked], self._cache), (p for _, p in asked), strict=True))
        states = {key: self._states[key] for key in keys if key in self._states}
        unread = {key: each for key, each in zip(keys, asked, strict=True) if key not in states}
        try:
            for key in progress("Reading pictures", items=unread, leave=False, disable=len(unread) < 2):
                states[key] = self._read(*unread[key])
                with suppress(ValueError):  # one state may be larger than all the room
                    self._states[key] = states[key]
        finally:
            self._features.save()
        return [states[key] for key in keys]

    def reply_logits(self, message: Sequence[str | Referent], start: str) -> Tensor:
        shown = [part for part in message if isinstance(part, Referent)]
        inputs, answer = self._chat(message, start), self._answer(shown) if shown else None
        if answer is not None and self._can_join(shown):
            return self._features.read_with(inputs, answer).logits[0]
        return Generation.after_prompt(self._model.network, inputs).logits[0]

    def inputs(self, referent: Referent, prompt: str) -> dict[str, Any]:
        """Return the processor's output. A model without a chat template gets the prompt as it is."""
        processor = self._model.processor
        if processor.chat_template:
            return self._chat([referent, prompt])
        image, placeholder = picture(referent, self._region), str(getattr(processor, "image_token", ""))
        token = processor.tokenizer.convert_tokens_to_ids(placeholder)
        # Some processors want no text, some add the picture's placeholder, and others expect it in the text.
        for text in [None] * (not prompt) + [prompt]:
            with suppress(ValueError, TypeError):
                inputs = processor(images=image, text=text, return_tensors="pt")
                if not placeholder or token in inputs.get("input_ids", ()):
                    return self._taken(inputs)
        return self._taken(processor(images=image, text=placeholder + prompt, return_tensors="pt"))

    def _read(self, referent: Referent, prompt: str) -> Generation:
        if check_steps in self._passes:
            return self._features.read(self.inputs(referent, prompt))[0]
        with refusing_failures(self._model.name):
            state, answer = self._features.read(inputs := self.inputs(referent, prompt))
            with self._features.playing(answer):
                check_steps(self._model.network, inputs, state)
        self._passes[check_steps] = True
        return state

    def _chat(self, message: Sequence[str | Referent], start: str = "") -> dict[str, Any]:
        content = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image", "image": picture(part, self._region)}
            for part in message
        ]
        chat = [{"role": "user", "content": content}]
        chat += [{"role": "assistant", "content": [{"type": "text", "text": start}]}] if start else []
        ending = {"continue_final_message" if start else "add_generation_prompt": True}
        # A template that does not know the switch would pass it on to the processor.
        thinking = (
            {"enable_thinking": False}
            if "enable_thinking" in str(self._model.processor.chat_template)
            else {}
        )
        inputs = self._model.processor.apply_chat_template(
            chat, tokenize=True, return_dict=True, return_tensors="pt", **ending, **thinking
        )
        return self._taken(inputs)

    def _taken(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """BERT's tokeniser adds token types, which `generate` refuses for a model that has none."""
        taken = inspect.signature(self._model.network.forward).parameters
        return self._model.placed({k: v for k, v in inputs.items() if k != "token_type_ids" or k in taken})

    def _answer(self, shown: Sequence[Referent]) -> Any:
        """Return the image encoder's answer for these pictures from those for each, or None."""
        answers = []
        for key, referent in zip(content_keys(shown, self._cache), shown, strict=True):
            if key not in self._answers:
                self._answers[key] = self._features.read(self._chat([referent, "?"]))[1]
            answers.append(self._answers[key])
        self._features.save()
        with suppress(RuntimeError):  # pictures of different sizes may not fit together
            return None if any(answer is None for answer in answers) else joined(answers)
        return None

    def _can_join(self, shown: Sequence[Referent]) -> bool:
        """Some models see a picture differently among others, so this is tried on the first two."""

        def agrees() -> bool:
            inputs = self._chat([*shown[:2], "?"])
            expected = Generation.after_prompt(self._model.network, inputs)
            return self._features.agrees(inputs, self._answer(shown[:2]), expected)

        if len(shown) > 1 and joined not in self._passes:
            self._passes[joined] = self._cache.get("speaker-joins", self._model.key, agrees)
        return len(shown) == 1 or self._passes[joined]


def _probes(states: list[Generation]) -> list[Generation]:
    """Return the states of two pictures, and of the first after each of its two likeliest tokens."""
    first = states[0]
    other = next((state for state in states if state is not first), first)
    return [first, other, *(first.copy().step(token[None]) for token in first.logits[0].topk(2).indices)]
