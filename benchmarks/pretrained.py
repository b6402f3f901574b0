"""Our beam search against transformers' `generate`, with the same model, images, prompt and token limit.

Loading the model is left out and reading and encoding the images is included, on both sides.
"""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from measuring import options_of, show

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import Literal
from pragdiv.games import Game, Referent
from pragdiv.pictures import open_image
from pragdiv.runtime import DTYPES, Runtime
from pragdiv.runtime.devices import find_device
from pragdiv.runtime.pretrained import Pretrained
from pragdiv.speakers.pretrained import PretrainedSpeaker
from pragdiv.storage.cache import Cache

MODEL, PROCESSOR = "HuggingFaceTB/SmolVLM-256M-Instruct", {"do_image_splitting": False}
WIDTH, TOKENS = 5, 24
Captioner = Callable[[list[str]], list[str]]


def ours(speaker: PretrainedSpeaker, paths: list[str]) -> list[str]:
    games = [Game(Referent(path, path, path)) for path in paths]
    return [said.text for said in Decoder(Literal(), Beam(WIDTH, TOKENS)).decode(speaker, games)]


@torch.inference_mode()
def generate(model: Pretrained, prompt: str, batch_size: int, paths: list[str]) -> list[str]:
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
    text = model.processor.apply_chat_template(chat, add_generation_prompt=True)
    captions = []
    for start in range(0, len(paths), batch_size):
        images = [[open_image(path)] for path in paths[start : start + batch_size]]
        inputs = model.placed(model.processor(images=images, text=[text] * len(images), return_tensors="pt"))
        # Without a length penalty it ranks and stops as we do.
        ids = model.network.generate(**inputs, num_beams=WIDTH, max_new_tokens=TOKENS, length_penalty=0.0)
        captions += model.processor.batch_decode(
            ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )
    return [" ".join(caption.split()) for caption in captions]


def measure(paths: list[str], warm_up: str, runtime: Runtime) -> dict[str, Any]:
    speaker = PretrainedSpeaker(MODEL, runtime, processor=PROCESSOR)
    speaker.lexicon = replace(
        speaker.lexicon, words_begun=None, inside_word=None
    )  # so the limit counts tokens
    model = Pretrained(MODEL, runtime, "AutoModelForImageTextToText", PROCESSOR)
    theirs = partial(generate, model, str(speaker.settings["prompt"]))
    captioners: dict[str, Captioner] = {
        "pragdiv": partial(ours, speaker),
        "generate, one image at a time": partial(theirs, 1),
        "generate, batched": partial(theirs, speaker.rows_per_batch // WIDTH),
    }
    ours(speaker, [warm_up])
    theirs(1, [warm_up])
    rows, captions = {}, {}
    for name, captioner in captioners.items():
        started = time.perf_counter()
        captions[name] = captioner(paths)
        rows[name] = {
            "seconds_per_image": (time.perf_counter() - started) / len(paths),
            "same_captions": sum(a == b for a, b in zip(captions[name], captions["pragdiv"], strict=True)),
        }
    return rows


def main() -> None:
    parser = options_of(__doc__, device=True)
    parser.add_argument("--images", type=Path, required=True, help="a folder of JPEG, PNG or WebP files")
    parser.add_argument("--items", type=int, default=8)
    parser.add_argument("--precision", choices=list(DTYPES), default="fp32")
    options = parser.parse_args()
    suffixes = (".jpg", ".jpeg", ".png", ".webp")
    paths = sorted(str(path) for path in options.images.glob("*") if path.suffix.lower() in suffixes)
    if not 0 < options.items < len(paths):
        parser.error(
            f"{options.images} has {len(paths)} images. It needs --items of them and one to warm up."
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
