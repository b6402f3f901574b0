"""A dual encoder beside its floor: the same products of its linear layers alone, on the same kernel."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measuring import Row, medians, options_of, seconds, show
from PIL import Image

from pragdiv.games import Referent
from pragdiv.listeners.dual_encoder import DualEncoder
from pragdiv.runtime import DTYPES, FrozenLinear, Runtime
from pragdiv.runtime.devices import find_device
from pragdiv.storage.cache import Cache


def products_of(work: Callable[[], object]) -> list[tuple[FrozenLinear, torch.Size]]:
    found = []

    def note(module: Any, inputs: Any) -> None:
        if isinstance(module, FrozenLinear):
            found.append((module, inputs[0].shape))

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        work()
    return found


@torch.inference_mode()
def measure(kind: str, encode: Callable[[], object], items: int, runtime: Runtime, repeats: int) -> Row:
    products = products_of(encode)
    inputs = {shape: torch.randn(shape, device=runtime.device, dtype=runtime.dtype) for _, shape in products}

    def floor() -> None:
        for product, shape in products:
            applied, product.applies_gelu = product.applies_gelu, False
            product(inputs[shape])
            product.applies_gelu = applied

    found = medians({work: partial(seconds, work, runtime.device) for work in (encode, floor)}, repeats)
    times = {"ms": 1000 * found[encode] / items, "floor_ms": 1000 * found[floor] / items}
    return {"inputs": kind, "precision": runtime.precision} | times | {"share": found[floor] / found[encode]}


def pictures(folder: Path, count: int) -> list[Referent]:
    """Save pictures of COCO's usual size, since reading them is part of the work."""
    for number in range(count):
        noise = np.random.default_rng(number).integers(256, size=(60, 80, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((640, 480)).save(folder / f"{number}.jpg")
    return [Referent(number, str(folder / f"{number}.jpg"), number) for number in range(count)]


def main() -> None:
    parser = options_of(__doc__, device=True, repeats=5)
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    parser.add_argument("--precision", choices=list(DTYPES), default="fp32")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runtime = Runtime(Cache(folder), find_device(options.device), options.precision)
        listener = DualEncoder("listener", options.model, runtime)
        count = listener._batch
        texts = [f"a man in a red shirt holds {number} kites on a beach" for number in range(count)]
        works = {
            "texts": partial(listener._encode_texts, texts),
            "pictures": partial(listener._encode_images, pictures(Path(folder), count)),
        }
        show([measure(*work, count, runtime, options.repeats) for work in works.items()], options.json)


if __name__ == "__main__":
    main()
