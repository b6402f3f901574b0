"""Self-contained HTML pages, and their galleries in the compact form that assets/gallery.js draws."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from pragdiv.attributes import MalformedInput, parse_slots
from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.result import Result
from pragdiv.reporting.thumbnails import DISTRACTOR_SIDE, SCENE_SIDE, TARGET_SIDE, Thumbnails, data_uri
from pragdiv.storage.cells import GalleryItem, GalleryReferent, Record, TraceStep
from pragdiv.storage.files import write_bytes
from pragdiv.text import words


@dataclass(frozen=True)
class TraceRow:
    """One decoder's output for every item."""

    label: str
    texts: Sequence[str]
    traces: Sequence[Sequence[TraceStep]] | None = None


def write_trace_page(path: Path, items: Sequence[GalleryItem], rows: Sequence[TraceRow]) -> Path:
    """Write a page with only a gallery. It marks the words that the first row, the literal one, lacks."""
    thumbnails = Thumbnails()
    games = []
    for number, item in enumerate(items):
        literal = set(words(rows[0].texts[number]))
        said = [description(r.texts[number], literal, r.traces[number] if r.traces else None) for r in rows]
        games.append(_game(item, said, thumbnails))
    lines = [{"label": row.label, "kind": "baseline", "literal": row.texts == rows[0].texts} for row in rows]
    gallery = {"rows": lines, "items": games}
    return write_page(path, "page.html", {"traces": gallery}, thumbnails, literal=rows[0].label)


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pragdiv.reporting", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = data_uri
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def write_page(path: Path, template: str, galleries: Record, thumbnails: Thumbnails, **content: Any) -> Path:
    thumbnails.warn_of_missing()
    data = {
        "galleries": galleries,
        "pictures": thumbnails.pictures,
        "dialogues": content.pop("dialogues", {}),
    }
    page = templates().get_template(template).render(data=data, **content)
    write_bytes(path, page.encode(errors="replace"))
    return path


def section_gallery(findings: Findings, thumbnails: Thumbnails) -> Record | None:
    section, leading, shown = findings.section, findings.leading, findings.section.shown
    items = max((result.cell.gallery for result in shown.values()), key=len)
    if not items:
        return None
    greedy = [row for row in shown if row.decoder == "greedy"]
    used: dict[Any, set[str]] = {row: set(words(" ".join(shown[row].counted_texts))) for row in greedy}
    columns = [_descriptions(result, items, used.get(section.greedy[row])) for row, result in shown.items()]
    place: dict[Any, int] = {row: number for number, row in enumerate(shown)}
    rows = []
    for row in shown:
        kind = "pragmatic" if row.pragmatic else "baseline" if row.decoder in ("greedy", "human") else "other"
        about = {"label": row.title, "leading": row in leading, "beam": place.get(section.beams[row])}
        about |= {"decoder": names.cell_label(row.decoder, {}), "literal": not row.pragmatic}
        rows.append(about | {"kind": "beam" if row in section.baselines else kind})
    games = [_game(item, said, thumbnails) for item, *said in zip(items, *columns, strict=True)]
    return {"rows": rows, "items": games}


def _game(item: GalleryItem, said: list[Record], thumbnails: Thumbnails) -> Record:
    referents = [_referent(referent, n == 0, thumbnails) for n, referent in enumerate(item["referents"])]
    return {"id": str(item["id"]), "referents": referents, "references": item["references"], "said": said}


def _referent(referent: GalleryReferent, is_target: bool, thumbnails: Thumbnails) -> Record:
    if referent.get("text") is not None:
        return text_referent(referent["text"])
    side = SCENE_SIDE if referent["box"] else TARGET_SIDE if is_target else DISTRACTOR_SIDE
    return {"picture": thumbnails.number(referent, side), "box": referent["box"]}


def text_referent(text: str) -> Record:
    """Return an input as the script takes it. A plain sentence has no slots."""
    try:
        return {"text": text, "slots": parse_slots(text)}
    except MalformedInput:
        return {"text": text, "slots": None}


def description(
    text: str,
    known: set[str] | None,
    trace: Sequence[TraceStep] | None,
    by_character: bool = False,
    faults: Sequence[Record] | None = None,
) -> Record:
    """Return a text as the script takes it.

    `fresh` holds the places of the words that are not `known`. Each of the slot `faults` gains its words'.
    """
    pieces = text.split()
    counted = (words(piece, by_character) for piece in pieces)
    fresh = [n for n, units in enumerate(counted) if known is not None and not known.issuperset(units)]
    shown = {"text": " ".join(pieces), "fresh": fresh, "trace": [_step(step) for step in trace or []]}
    return shown | (
        {"slots": [fault | {"words": _places(fault, text)} for fault in faults]} if faults else {}
    )


def _places(fault: Record, text: str) -> list[int]:
    """Return the places of the words that say a faulty slot."""
    said, (start, _) = fault.get("said") or "", fault.get("span") or (0, 0)
    if not text.startswith(said, start):  # the text was cleaned before it was scored
        start = text.rfind(said)
    pieces = enumerate(re.finditer(r"\S+", text)) if said and start >= 0 else ()
    return [n for n, piece in pieces if piece.end() > start and piece.start() < start + len(said)]


def _descriptions(result: Result, items: Sequence[GalleryItem], known: set[str] | None) -> list[Record]:
    traces = {item["id"]: item.get("trace") for item in result.cell.gallery}
    said = {item["id"]: (text, item) for text, item in zip(result.texts, result.cell.items, strict=True)}
    found = []
    for item in items:
        (text, scores), ids = said[item["id"]], [referent["id"] for referent in item["referents"]]
        choice = ids.index(scores["choice"]) if scores.get("choice") in ids else None
        verdict = {key: scores.get(key) for key in ("correct", "box", "truncated", "refused")} | {
            "choice": choice
        }
        verdict["succeeds"] = scores.get("slots_right" if verdict["correct"] is None else "correct")
        false = {word for mention in scores.get("invented") or () for word in str(mention).split()}
        invented = [n for n, piece in enumerate(text.split()) if false.intersection(words(piece))]
        shown = description(
            text, known, traces.get(item["id"]), result.by_character, scores.get("slot_faults")
        )
        found.append(shown | verdict | {"invented": invented})
    return found


def _step(step: TraceStep) -> list[object]:
    numbers = [step["probability"], step["belief"], step["sentinel"]]
    attention = step["attention"] and base64.b64encode(bytes(step["attention"])).decode()
    preferred = None if step["preferred"] == step["token"] else step["preferred"]
    return [step["token"], *(None if n is None else _as_shown(n) for n in numbers), preferred, attention]


def _as_shown(probability: float) -> float:
    """Round to the digits that the page prints, so that nothing is rounded twice."""
    return round(probability, 2) if probability >= 0.01 else float(f"{probability:.0e}")
