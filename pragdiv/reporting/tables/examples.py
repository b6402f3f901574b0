"""For a paper's appendix: chosen games with their pictures and each decoder's text, as LaTeX."""

import base64
import io
from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw

from pragdiv.data.corpus import fixed_subset
from pragdiv.errors import UserError
from pragdiv.reporting import names
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.tables.latex import escape
from pragdiv.reporting.thumbnails import SCENE_SIDE, Thumbnails
from pragdiv.storage.cells import GalleryItem, GalleryReferent, Id
from pragdiv.storage.files import fingerprint

USUAL_EXAMPLES, MOST_EXAMPLES, MOST_REFERENTS = 4, 100, 12
BOX_COLOUR = "#D55E00"
VERDICTS = {True: "found", False: "missed", None: ""}


def check_examples(wanted: Sequence[object], ids: Iterable[Id]) -> None:
    known = dict.fromkeys(map(str, ids if wanted else ()))
    if len(wanted) > MOST_EXAMPLES:
        raise UserError(f"examples= takes up to {MOST_EXAMPLES} games, and has {len(wanted):,}. Give fewer.")
    if unknown := [name for name in map(str, wanted) if name not in known]:
        raise UserError(
            f"examples= names {unknown[0]}, which is not among these games. Give ids as the gallery and "
            f"items.csv show them, such as 'examples=[{','.join(list(known)[:2])}]'."
        )


def example_files(section: Section, wanted: Sequence[object], thumbnails: Thumbnails) -> dict[str, bytes]:
    """Return the LaTeX file and its pictures. Without `wanted` ids, it shows random games."""
    if wanted:
        by_name = {str(key): game for key, game in section.games.items()}
        games = [by_name[name] for name in dict.fromkeys(map(str, wanted)) if name in by_name]
    else:
        gallery = max((result.cell.gallery for result in section.results), key=len)
        games = [gallery[at] for at in fixed_subset([game["id"] for game in gallery], USUAL_EXAMPLES)]
    if not games:
        return {}
    files: dict[str, bytes] = {}
    marks = names.flag_notes([result.cell.metrics for result in section.results])
    chosen = "The games were chosen by the authors." if wanted else "The games were drawn at random."
    note = f"Examples ({section.title}). {chosen} Each game's target comes first, in a frame."
    listener = section.context.get("listener_model") or section.context.get("listener")
    note += f" The last column says whether the listener ({listener}) found it." * (
        "accuracy" in section.scores
    )
    lines = [
        r"% Needs \usepackage{graphicx}, and \graphicspath{{paper/}} if the pictures lie in that folder",
        *(
            f"% cell {result.cell.metrics['cell']}: {escape(row.label)}"
            for row, result in section.shown.items()
        ),
        r"\begingroup\small\setlength{\parindent}{0pt}\setlength{\parskip}{2pt}\raggedright",
        escape(" ".join([note, *marks])) + r"\par",
    ]
    for game in games:
        shown = [_referent(referent, thumbnails, files) for referent in game["referents"][:MOST_REFERENTS]]
        shown += [f"and {more} more"] if (more := len(game["referents"]) - len(shown)) else []
        lines += [rf"\bigskip\textbf{{Game {escape(str(game['id']))}}}\par\nopagebreak"]
        pictures = [
            r"\parbox{\linewidth}{\raggedright\lineskip=3pt",
            rf"\fbox{{{shown[0]}}}",
            *shown[1:],
            "}",
        ]
        lines += [*pictures, r"\par\nopagebreak\smallskip", *_texts(section, game)]
    text = "\n".join([*lines, r"\endgroup", ""])
    return {f"{section.slug}-examples.tex": text.encode(errors="replace")} | files


def _texts(section: Section, game: GalleryItem) -> list[str]:
    at, lines = section.items[-1].index(game["id"]), []
    for row, result in section.shown.items():
        fields = [row.title, result.texts[at], VERDICTS.get(result.cell.items[at].get("correct"), "")]
        boxes = (
            rf"\parbox[t]{{{width}\linewidth}}{{\raggedright\strut {escape(field)}\strut}}"
            for width, field in zip((0.26, 0.58, 0.12), fields, strict=True)
        )
        lines.append(r"\hfill".join(boxes) + r"\par")
    return lines


def _referent(referent: GalleryReferent, thumbnails: Thumbnails, files: dict[str, bytes]) -> str:
    """Return a referent's LaTeX, and add its picture to `files`."""
    if referent.get("text") is not None:
        return rf"\parbox[t]{{.95\linewidth}}{{\raggedright\strut {escape(referent['text'])}\strut}}"
    picture = thumbnails.pictures[thumbnails.number(referent, SCENE_SIDE)]
    if not picture["source"]:
        return "(picture missing)"
    content = base64.b64decode(picture["source"].partition(",")[2])
    if referent["box"]:
        content = _with_box(content, referent["box"], picture["size"][0])
    name = f"picture-{fingerprint(picture['source'], referent['box'])[:12]}.jpg"
    files[name] = content
    return rf"\includegraphics[width=.22\linewidth,height=.15\linewidth,keepaspectratio]{{{name}}}"


def _with_box(jpeg: bytes, box: Sequence[float], full_width: int) -> bytes:
    image, content = Image.open(io.BytesIO(jpeg)), io.BytesIO()
    x, y, width, height = (side * image.width / full_width for side in box)
    ImageDraw.Draw(image).rectangle((x, y, x + width, y + height), None, BOX_COLOUR, image.width // 80 + 1)
    image.save(content, "JPEG", quality=90)
    return content.getvalue()
