"""Wall time, CPU time and peak memory of loading COCO's annotations and of finding distractors."""

import argparse
import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.distractors import build_games
from pragdiv.games import Referent
from pragdiv.storage.cache import Cache

STEPS = {
    "annotations, cold": 0,
    "annotations, warm": 0,
    "distractors, 5,000": 5_000,
    "distractors, 40,000": 40_000,
}
EMBEDDING_WIDTH = 768  # the default encoder's
ROW = (
    "{step:<20}{images:>9,} images{captions:>9,} captions"
    "{seconds:>8.2f} s{cpu_seconds:>8.2f} s of CPU{peak_gb:>7.2f} GB"
)


def measure(root: Path, cache_root: str, images: int) -> dict[str, float]:
    from pragdiv.data.karpathy import KarpathyDataModule

    cache = Cache(cache_root)
    wall, cpu = time.perf_counter(), time.process_time()
    corpus = KarpathyDataModule("coco", cache, root=root, download=False).corpus
    items = [item for split in corpus.splits.values() for item in split][: images or None]
    if images:
        wall, cpu = time.perf_counter(), time.process_time()
        build_games(Corpus("captioning", {"test": items}, f"first {images}"), cache, distractors=9)
    return spent(items, wall, cpu)


def measure_visual(cache_root: str, images: int) -> dict[str, float]:
    """The search's cost does not depend on what the pictures show, so their embeddings are random."""
    vectors = (
        np.random.default_rng(0).standard_normal((images, EMBEDDING_WIDTH), np.float32).astype(np.float16)
    )
    items = [Item(Referent(n, f"{n}.jpg", n), ()) for n in range(images)]
    wall, cpu = time.perf_counter(), time.process_time()
    build_games(
        Corpus("captioning", {"test": items}, ""), Cache(cache_root), distractors=9, embed=lambda _: vectors
    )
    return spent(items, wall, cpu)


def spent(items: list[Item], wall: float, cpu: float) -> dict[str, float]:
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "images": len(items),
        "captions": sum(len(item.references) for item in items),
        "seconds": round(wall, 2),
        "cpu_seconds": round(cpu, 2),
        "peak_gb": round(peak / 1e9, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=Path("data"), help="holds coco/dataset_coco.json")
    parser.add_argument(
        "--visual", type=int, metavar="PICTURES", help="time the visual search, which needs no data"
    )
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if not arguments.visual and not (arguments.root / "coco" / "dataset_coco.json").exists():
        parser.error(
            f"{arguments.root} holds no coco/dataset_coco.json. Set --root to a data root that does."
        )
    # A process for each step, so that each peak is its own. It includes the imported libraries.
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as cache, pool:
        if arguments.visual:
            jobs = {"visual distractors": pool.submit(measure_visual, cache, arguments.visual)}
        else:
            jobs = {step: pool.submit(measure, arguments.root, cache, n) for step, n in STEPS.items()}
        results = {step: job.result() for step, job in jobs.items()}
    if arguments.json:
        print(json.dumps([{"step": step, **result} for step, result in results.items()], indent=2))
        return
    for step, result in results.items():
        print(ROW.format(step=step, **result))


if __name__ == "__main__":
    main()
