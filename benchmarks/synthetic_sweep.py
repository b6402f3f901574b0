"""Sweeps of made-up cells, of any size, for measuring and testing reports without a model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from pragdiv.games import seed_of
from pragdiv.reporting.names import record_label
from pragdiv.storage.cells import Cell, GalleryItem, GalleryReferent, PlannedCell, Record, TraceStep
from pragdiv.storage.migrations import identified
from pragdiv.storage.results import write_cell, write_plan

VOCABULARY = np.array([f"w{n}" for n in range(8843)])
GALLERY_ITEMS = 40
PAPER_GRID: list[Record] = [
    {"decoder": "greedy"},
    {"decoder": "beam"},
    *({"decoder": "topk", "k": k, "temperature": t} for k in (10, 25) for t in (0.7, 1.0)),
    *({"decoder": "nucleus", "p": p, "temperature": t} for p in (0.7, 0.9) for t in (0.7, 1.0)),
    *({"decoder": "es", "lambda": value} for value in (0.7, 0.5, 0.3)),
    *({"decoder": "rsa", "alpha": value} for value in (0.5, 1.0, 5.0)),
    {"decoder": "human"},
]
BEAM: Record = {"beam_width": 5, "max_length": 20, "plausibility": 0, "allow_unknown": False}
GUIDE: Record = {"guide": "dinov2", "guide_sha256": "4" * 64}
FRONTIER_GRID: list[Record] = [
    {"decoder": "greedy"},
    {"decoder": "beam", **BEAM},
    *({"decoder": "es", "lambda": v, **BEAM, "plausibility": m} for m in (0, 0.1) for v in (0.7, 0.5, 0.3)),
    *(
        {"decoder": "rsa", "alpha": value, "carry_belief": carry, **BEAM, "plausibility": mask}
        for mask, carry in ((0, False), (0.1, False), (0, True))
        for value in (0.5, 1, 5)
    ),
    *({"decoder": "es_control", "lambda": value, **BEAM} for value in (0.7, 0.5)),
    *({"decoder": "es_sample", "lambda": value, "temperature": 0.7} for value in (0.7, 0.5)),
    *({"decoder": "rsa_sample", "alpha": value, "temperature": 0.7} for value in (1, 5)),
    *({"decoder": "minp", "min_p": value, "temperature": 1} for value in (0.1, 0.3)),
    *({"decoder": "typical", "p": value, "temperature": 1} for value in (0.5, 0.9)),
    *({"decoder": "rerank", "guide_weight": w, "samples": n, **GUIDE} for n in (10, 50) for w in (0.2, 0.4)),
    *({"decoder": "guided", "guide_weight": w, "candidates": 20, **GUIDE} for w in (0.5, 0.7, 0.9)),
    {"decoder": "frontier", "guide_weight": 0.7, "lambda": 0.8, "plausibility": 0.1, **GUIDE},
    {"decoder": "human"},
]
CONTEXT: Record = {
    "dataset": "coco",
    "task": "captioning",
    "split": "test",
    "distractors": 2,
    "distractor_source": "jaccard",
    "listener": "siglip",
    "listener_model": "google/siglip-base-patch16-224",
    "listener_sha256": "1" * 64,
    "seed": 0,
    "limit": None,
    "keep_single": False,
    "speaker": "adaptive",
    "backbone": "resnet50.a1_in1k",
    "backbone_tuned": False,
    "training_items": 5071,
    "training_seed": 0,
    "sentinel_reset": False,
    "checkpoint": "speaker.ckpt",
    "checkpoint_sha256": "2" * 64,
    "data_sha256": "3" * 64,
    "code_version": "0.1.0",
    "precision": "fp32",
    "device": "cpu",
    "count_restval": True,
    "tokeniser": "treebank",
    "listener_steered": False,
    "speaker_saw_split": False,
    "listener_saw_split": False,
}


def write_sweep(folder: Path, cells: Sequence[Cell], baselines: Sequence[str] = ()) -> Path:
    plan = []
    for number, cell in enumerate(cells):
        write_cell(folder / str(number), cell)
        settings = {
            key: cell.metrics[key] for key in ("cell", "label", "decoder", *cell.parameters, "distractors")
        }
        plan.append(
            PlannedCell(folder=str(number), settings=settings, baseline=settings["decoder"] in baselines)
        )
    write_plan(folder, plan)
    return folder


def synthetic_cell(settings: Record, items: int, images: Path, size: int = 48) -> Cell:
    """The seed matters only where the decoder samples. Pragmatic ones trade CIDEr for accuracy."""
    metrics = CONTEXT | settings | {"items": items, "accuracy_items": items}
    parameters = [key for key in settings if key not in CONTEXT and key != "decoder"]
    human, reg = settings["decoder"] == "human", metrics["task"] == "reg"
    samples = human or "temperature" in settings
    strength = 1 - settings.get("lambda", 1) + settings.get("alpha", 0) ** 0.5 / 4
    strength += 0.6 * settings.get("guide_weight", 0)
    thrift = 0.6 if settings.get("plausibility") or "guide" in settings else 1
    noise = settings.get("temperature", 0) * (settings.get("k", 0) / 50 + settings.get("p", 0) / 2) + human
    chosen = [settings[key] for key in ("decoder", *parameters)]
    speaker = (None if human else metrics["training_seed"], samples and metrics["seed"])
    random = np.random.default_rng(seed_of(chosen, speaker, strength and metrics["distractors"]))
    ranks = random.zipf(1.6 - 0.2 * strength - 0.2 * noise, (items, 12)) % len(VOCABULARY)
    texts = [
        " ".join(VOCABULARY[row[:n]]) for row, n in zip(ranks, random.integers(8, 13, items), strict=True)
    ]
    difficulty = np.random.default_rng(0).random((2, items))
    others = 2 if reg else metrics["distractors"]
    cider = 2 * difficulty[0] * (1 - thrift * strength**2 - noise / 2) * random.uniform(0.5, 1.5, items)
    correct = (
        difficulty[1] + random.normal(0, 0.2, items) < 0.65 - 0.03 * others + 0.3 * strength + 0.2 * human
    )
    rivals = [[(n + step + 1) % items for step in range(others)] for n in range(items)]
    rows: list[Record] = [
        {"id": n, "image_id": n // 3 if reg else n, "correct": bool(correct[n]), "box": None}
        | {"choice": n if correct[n] else rivals[n][0]}
        | ({} if human else {"cider": float(cider[n])})
        for n in range(items)
    ]
    scores = {"accuracy": 100 * float(correct.mean()), "cider": None if human else float(cider.mean())}
    scores |= _diversity(" ".join(texts).split(), items)
    gallery = [
        GalleryItem(
            id=n,
            referents=[_referent(r, n, reg, images, size) for r in (n, *rivals[n])],
            references=[f"reference {number} of item {n}" for number in range(5)],
        )
        for n in range(0, items, max(1, items // GALLERY_ITEMS))
    ]
    for item in [] if human else gallery:
        item["trace"] = [_step(word, random) for word in texts[int(item["id"])].split()]
    predictions = [{"id": n, "text": texts[n], "distractors": rivals[n]} for n in range(items)]
    metrics |= scores | {"label": record_label(metrics, parameters)}
    averages = {"accuracy": "correct", "cider": "cider"}
    return identified(Cell(metrics, parameters, list(scores), predictions, rows, gallery, averages=averages))


def _diversity(tokens: list[str], items: int) -> Record:
    def ttr(grams: Sequence[object]) -> float | None:
        shares = [len(set(grams[end - 1000 : end])) / 1000 for end in range(1000, len(grams) + 1, 1000)]
        return sum(shares) / len(shares) if shares else None

    bigrams = list(zip(tokens, tokens[1:], strict=False))  # noqa: RUF007
    return {
        "ttr1": ttr(tokens),
        "ttr2": ttr(bigrams),
        "types": len(set(tokens)),
        "length": len(tokens) / items,
    }


def _referent(number: int, target: int, reg: bool, images: Path, size: int) -> GalleryReferent:
    path = images / f"{target if reg else number}.jpg"
    if not path.exists():
        images.mkdir(parents=True, exist_ok=True)
        # Enlarged noise compresses about as badly as a photograph.
        pixels = np.random.default_rng(number).integers(0, 256, (size // 16, size // 12, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((size * 4 // 3, size), Image.Resampling.BICUBIC).save(path)
    box = [20.0 + 200 * (number % 3), 100.0, 180.0, 240.0] if reg else None
    return GalleryReferent(id=number, image=str(path), box=box, size=[640, 480])


def _step(word: str, random: np.random.Generator) -> TraceStep:
    probability, belief, sentinel = random.random(3).tolist()
    attention = random.random(49) ** 3
    return TraceStep(
        token=word,
        probability=probability,
        belief=belief,
        preferred=word if probability > 0.3 else "w1",
        sentinel=sentinel,
        attention=(255 * attention / attention.max()).round().astype(int).tolist(),
    )
