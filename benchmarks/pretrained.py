"""RSA with 2 distractors against what a user would write instead: a logits processor for `generate`.

Each picture is a target once and a distractor twice. Loading the model and a first picture are left out, and
reading and encoding the pictures is included, on all sides. pragdiv begins with an empty cache.
"""

import functools
import json
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from measuring import options_of, show
from torch import Tensor

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import RationalSpeechActs
from pragdiv.games import Game, Referent
from pragdiv.pictures import open_image
from pragdiv.runtime import DTYPES, Runtime
from pragdiv.runtime.devices import find_device
from pragdiv.runtime.pretrained import Pretrained
from pragdiv.speakers.pretrained import PretrainedSpeaker
from pragdiv.storage.cache import Cache

MODEL, PROCESSOR = "HuggingFaceTB/SmolVLM-256M-Instruct", {"do_image_splitting": False}
WIDTH, TOKENS, ALPHA, PLAUSIBILITY = 5, 32, 1.0, 0.1
Games = list[tuple[str, ...]]  # paths, each target before its distractors


class RationalProcessor:
    """Each distractor reads its prompt once. Its cache then follows the beam, one token at a step."""

    def __init__(self, network: Any, distractors: list[dict[str, Tensor]]) -> None:
        self.network, self.read = network, [network(**inputs, logits_to_keep=1) for inputs in distractors]
        self.name = "cache" if "cache" in self.read[0] else "past_key_values"
        self.cache, *others = (output[self.name] for output in self.read)
        for layer, *same in zip(self.cache.layers, *(other.layers for other in others), strict=True):
            layer.keys = torch.cat([each.keys for each in (layer, *same)])
            layer.values = torch.cat([each.values for each in (layer, *same)])
        self.earlier: Tensor | None = None

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        count, beams = len(self.read), len(tokens)
        if self.earlier is None:
            self.cache.batch_repeat_interleave(beams)
            logits = torch.cat([output.logits[:, -1] for output in self.read]).repeat_interleave(beams, dim=0)
        else:
            parents = (tokens[:, None, :-1] == self.earlier).all(dim=2).int().argmax(dim=1)
            self.cache.reorder_cache(torch.cat([parents + beams * number for number in range(count)]))
            step = {"input_ids": tokens[:, -1:].repeat(count, 1), self.name: self.cache}
            logits = self.network(**step).logits[:, -1]
        self.earlier = tokens
        speakers = torch.cat([scores[None], logits.float().unflatten(0, (count, beams))]).log_softmax(dim=2)
        pragmatic = (speakers[0] + ALPHA * speakers.log_softmax(dim=0)[0]).log_softmax(dim=1)
        bar = speakers[0].amax(dim=1, keepdim=True) + math.log(PLAUSIBILITY)
        return pragmatic.masked_fill(speakers[0] < bar, -torch.inf)


def ours(speaker: PretrainedSpeaker, games: Games) -> list[str]:
    referents = [[Referent(path, path) for path in game] for game in games]
    decoder = Decoder(RationalSpeechActs(ALPHA), Beam(WIDTH, TOKENS), PLAUSIBILITY)
    return [said.text for said in decoder.decode(speaker, [Game(r[0], tuple(r[1:])) for r in referents])]


@torch.inference_mode()
def generate(model: Pretrained, prompt: str, games: Games, tokens: int = TOKENS) -> list[str]:
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
    text = model.processor.apply_chat_template(chat, add_generation_prompt=True)

    @functools.cache
    def inputs(path: str) -> dict[str, Tensor]:
        return model.placed(model.processor(images=[open_image(path)], text=text, return_tensors="pt"))

    captions = []
    for target, *distractors in games:
        steering = [RationalProcessor(model.network, list(map(inputs, distractors)))] if distractors else []
        # Without a length penalty it ranks and stops as we do.
        search = {"num_beams": WIDTH, "max_new_tokens": tokens, "length_penalty": 0.0}
        [said] = model.network.generate(**inputs(target), **search, logits_processor=steering)
        said = said[inputs(target)["input_ids"].shape[1] :]
        captions.append(" ".join(model.processor.decode(said, skip_special_tokens=True).split()))
    return captions


def generate_with_kept_features(model: Pretrained, prompt: str, games: Games) -> list[str]:
    """The same, for a user who also patches the model so that it encodes each picture once."""
    encode, kept = model.network.model.get_image_features, {}

    @functools.wraps(encode)
    def remembering(pixel_values: Tensor, *arguments: Any, **options: Any) -> Any:
        if (key := pixel_values.float().cpu().numpy().tobytes()) not in kept:
            kept[key] = encode(pixel_values, *arguments, **options)
        return type(kept[key])(**kept[key])

    with patch.object(model.network.model, "get_image_features", remembering):
        return generate(model, prompt, games)


def measure(paths: list[str], warm_up: str, runtime: Runtime) -> dict[str, Any]:
    games: Games = [(path, paths[at - 1], paths[at - 2]) for at, path in enumerate(paths)]
    speaker = PretrainedSpeaker(MODEL, runtime, processor=PROCESSOR)
    model, prompt = (
        Pretrained(MODEL, runtime, "AutoModelForImageTextToText", PROCESSOR),
        speaker.settings["prompt"],
    )
    ours(speaker, [(warm_up,)])
    generate(model, str(prompt), [(warm_up,)], tokens=2)
    speaker.lexicon = replace(
        speaker.lexicon, words_begun=None, inside_word=None
    )  # so the limit counts tokens
    captioners: dict[str, Callable[[Games], list[str]]] = {
        "pragdiv": partial(ours, speaker),
        "logits processor": partial(generate, model, str(prompt)),
        "logits processor, with kept features": partial(generate_with_kept_features, model, str(prompt)),
    }
    clock = time.process_time if runtime.device.type == "cpu" and torch.get_num_threads() == 1 else time.time
    rows, captions = {}, {}
    for name, captioner in captioners.items():
        started = clock()
        captions[name] = captioner(games)
        rows[name] = {
            "seconds_per_game": (clock() - started) / len(games),
            "same_texts": sum(a == b for a, b in zip(captions[name], captions["pragdiv"], strict=True)),
        }
    return rows


def main() -> None:
    parser = options_of(__doc__, device=True)
    parser.add_argument("--images", type=Path, required=True, help="a folder of JPEG, PNG or WebP files")
    parser.add_argument("--items", type=int, default=3)
    parser.add_argument("--precision", choices=list(DTYPES), default="fp32")
    options = parser.parse_args()
    suffixes = (".jpg", ".jpeg", ".png", ".webp")
    paths = sorted(str(path) for path in options.images.glob("*") if path.suffix.lower() in suffixes)
    if not 2 < options.items < len(paths):
        parser.error(
            f"{options.images} has {len(paths)} images. It needs --items of them, at least 3, and one more."
        )
    with tempfile.TemporaryDirectory() as empty:
        runtime = Runtime(Cache(empty), find_device(options.device), options.precision)
        rows = measure(paths[: options.items], paths[options.items], runtime)
    setting = {"items": options.items, "precision": options.precision, "device": str(runtime.device)}
    if options.json:
        print(json.dumps(setting | {"threads": torch.get_num_threads(), "results": rows}, indent=2))
        return
    show([{"decoder": name} | row for name, row in rows.items()], as_json=False)


if __name__ == "__main__":
    main()
