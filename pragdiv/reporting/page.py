"""Self-contained HTML pages: the report, and the traces of a user's own pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from pragdiv.reporting.gallery import description, game
from pragdiv.reporting.thumbnails import Thumbnails, data_uri
from pragdiv.storage.files import write_bytes
from pragdiv.storage.results import GalleryItem, Record, TraceStep
from pragdiv.text import words


@dataclass(frozen=True)
class TraceRow:
    """One decoder's output for every item."""

    label: str
    texts: Sequence[str]
    traces: Sequence[Sequence[TraceStep]] | None = None


def write_trace_page(path: Path, items: Sequence[GalleryItem], rows: Sequence[TraceRow]) -> Path:
    """The gallery alone. Words are marked where the first row, the literal one, lacks them for that item."""
    thumbnails = Thumbnails()
    games = []
    for number, item in enumerate(items):
        literal = set(words(rows[0].texts[number]))
        said = [
            description(row.texts[number], literal, row.traces[number] if row.traces else None)
            for row in rows
        ]
        games.append(game(item, said, thumbnails))
    gallery = {"rows": [{"label": row.label, "kind": "baseline"} for row in rows], "items": games}
    return write_page(path, "traces.html", {"traces": gallery}, thumbnails, literal=rows[0].label)


def write_page(path: Path, template: str, galleries: Record, thumbnails: Thumbnails, **content: Any) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pragdiv.reporting", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = data_uri
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    thumbnails.warn_of_missing()
    data = {"galleries": galleries, "pictures": thumbnails.pictures}
    write_bytes(
        path, environment.get_template(template).render(data=data, **content).encode(errors="replace")
    )
    return path
