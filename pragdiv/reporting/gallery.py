"""The gallery's data, in the compact form that assets/gallery.js draws."""

import base64
from collections.abc import Collection, Sequence

from pragdiv.games import Id
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.matched import HEADLINE_SHARE
from pragdiv.reporting.analysis.rows import Row, Run
from pragdiv.reporting.thumbnails import Thumbnails
from pragdiv.storage.results import GalleryItem, Record, TraceStep
from pragdiv.text import words

# The longer side in pixels. Nine distractors for each of 40 games must still fit a small file.
TARGET_SIDE, DISTRACTOR_SIDE, SCENE_SIDE = 320, 176, 480
MOST_LINES = 8


def section_gallery(findings: Findings, thumbnails: Thumbnails) -> Record | None:
    section = findings.section
    beam, greedy = section.baseline("beam"), section.baseline("greedy")
    first, leading = (beam or section.rows[0]).runs[0], _leading(findings)
    shown = {row: row.partners(first)[0] for row in section.rows if row.partners(first)}
    items = max((run.cell.gallery for run in shown.values()), key=len)
    if not items:
        return None
    known = {word for text in shown[greedy].texts for word in words(text)} if greedy in shown else None
    position = {said["id"]: number for number, said in enumerate(first.cell.predictions)}
    columns = [_descriptions(run, items, position, known) for run in shown.values()]
    return {
        "rows": [
            {"label": row.title, "kind": "beam" if row is beam else _kind(row), "leading": row in leading}
            for row in shown
        ],
        "items": [game(item, said, thumbnails) for item, *said in zip(items, *columns, strict=True)],
    }


def game(item: GalleryItem, descriptions: Sequence[Record], thumbnails: Thumbnails) -> Record:
    sides = [SCENE_SIDE if referent["box"] else DISTRACTOR_SIDE for referent in item["referents"]]
    sides[0] = max(sides[0], TARGET_SIDE)
    return {
        "id": str(item["id"]),
        "referents": [
            {"picture": thumbnails.number(referent, side), "box": referent["box"]}
            for referent, side in zip(item["referents"], sides, strict=True)
        ],
        "references": item["references"],
        "said": list(descriptions),
    }


def description(text: str, known: Collection[str] | None, trace: Sequence[TraceStep] | None) -> Record:
    """`fresh` holds the places of the words that are not `known`."""
    pieces = text.split()
    fresh = (
        []
        if known is None
        else [n for n, piece in enumerate(pieces) if any(w not in known for w in words(piece))]
    )
    return {"text": " ".join(pieces), "fresh": fresh, "trace": [_step(step) for step in trace or []]}


def _descriptions(
    run: Run, items: Sequence[GalleryItem], position: dict[Id, int], known: set[str] | None
) -> list[Record]:
    traces = {item["id"]: item.get("trace") for item in run.cell.gallery}
    found = []
    for item in items:
        at, ids = position[item["id"]], [referent["id"] for referent in item["referents"]]
        scores = run.cell.items[at]
        choice = ids.index(scores["choice"]) if scores.get("choice") in ids else None
        verdict = {"correct": scores.get("correct"), "choice": choice, "box": scores.get("box")}
        found.append(description(run.texts[at], known, traces.get(item["id"])) | verdict)
    return found


def _leading(findings: Findings) -> list[Row]:
    """Where the settings are too many to read: of each featured curve, that nearest the headline's cost."""
    if sum(row.pragmatic for row in findings.section.rows) <= MOST_LINES or not findings.matched:
        return []
    level = findings.matched.beam_cider * HEADLINE_SHARE / 100
    curves = [curve for curve in findings.featured if curve.pragmatic]
    return [min(curve.rows, key=lambda row: abs((row.mean("cider") or 0) - level)) for curve in curves]


def _kind(row: Row) -> str:
    return "pragmatic" if row.pragmatic else "baseline" if row.decoder in ("greedy", "human") else "other"


def _step(step: TraceStep) -> list[object]:
    numbers = [step["probability"], step["belief"], step["sentinel"]]
    attention = step["attention"] and base64.b64encode(bytes(step["attention"])).decode()
    preferred = None if step["preferred"] == step["token"] else step["preferred"]
    return [step["token"], *(None if n is None else float(f"{n:.3g}") for n in numbers), preferred, attention]
