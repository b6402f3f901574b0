"""Time and peak memory of loading COCO's annotations and of finding distractors."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measuring import Row, in_new_process, options_of, peak_mb, seconds, show

from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.distractors import build_games
from pragdiv.data.karpathy import KarpathyDataModule
from pragdiv.games import Referent
from pragdiv.storage.cache import Cache

EMBEDDING_WIDTH = 768  # the default encoder's


def coco(root: Path, cache_root: str) -> Corpus:
    return KarpathyDataModule("coco", Cache(cache_root), root=root, download=False).corpus


def measure_loading(root: Path, cache_root: str, split: str) -> Row:
    return {"seconds": seconds(lambda: coco(root, cache_root).items(split)), "peak_mb": peak_mb()}


def measure_jaccard(root: Path, cache_root: str, images: int) -> Row:
    corpus = Corpus("captioning", {"test": coco(root, cache_root).items("train")[:images]}, f"first {images}")
    return {
        "seconds": seconds(lambda: build_games(corpus, Cache(cache_root), distractors=9)),
        "peak_mb": peak_mb(),
    }


def measure_visual(cache_root: str, images: int) -> Row:
    """The search's cost does not depend on what the pictures show, so their embeddings are random."""
    vectors = (
        np.random.default_rng(0).standard_normal((images, EMBEDDING_WIDTH), np.float32).astype(np.float16)
    )
    corpus = Corpus("captioning", {"test": [Item(Referent(n, f"{n}.jpg", n), ()) for n in range(images)]}, "")
    search = partial(build_games, corpus, Cache(cache_root), distractors=9, embed=lambda _: vectors)
    return {"seconds": seconds(search), "peak_mb": peak_mb()}


def main() -> None:
    parser = options_of(__doc__)
    parser.add_argument("--root", type=Path, default=Path("data"), help="holds coco/dataset_coco.json")
    parser.add_argument(
        "--visual", type=int, metavar="PICTURES", help="time the visual search, which needs no data"
    )
    options = parser.parse_args()
    if not options.visual and not (options.root / "coco" / "dataset_coco.json").exists():
        parser.error(f"{options.root} holds no coco/dataset_coco.json. Set --root to a data root that does.")
    with tempfile.TemporaryDirectory() as cache:
        steps: dict[str, tuple[Any, ...]] = {
            "test split, not cached": (measure_loading, options.root, cache, "test"),
            "test split": (measure_loading, options.root, cache, "test"),
            "all splits": (measure_loading, options.root, cache, "all"),
            **{f"distractors, {n:,}": (measure_jaccard, options.root, cache, n) for n in (5_000, 40_000)},
        }
        if options.visual:
            steps = {"visual distractors": (measure_visual, cache, options.visual)}
        show([{"step": step} | in_new_process(*call) for step, call in steps.items()], options.json)


if __name__ == "__main__":
    main()
