"""The pieces of HTML with which games and texts show themselves in a notebook. All text is escaped."""

import base64
import io
from collections.abc import Iterable, Sequence

from markupsafe import Markup

from pragdiv.content import Content, Text
from pragdiv.errors import UserError
from pragdiv.pictures import open_image

SIDE = 96  # pixels
TARGET_BORDER, DISTRACTOR_BORDER = "3px solid #1a9850", "1px solid #999"
CELL = Markup('<{0} style="text-align:left">{1}</{0}>')


def referents(contents: Sequence[Content]) -> Markup:
    """Return the referents side by side. The first is the target, and has a green frame."""
    box = Markup('<span style="display:inline-block;vertical-align:middle;margin:2px;border:{}">{}</span>')
    borders = [TARGET_BORDER] + [DISTRACTOR_BORDER] * (len(contents) - 1)
    return Markup().join(map(box.format, borders, map(_shown, contents)))


def lines(texts: Iterable[str]) -> Markup:
    return Markup("<br>").join(texts)


def table(header: Sequence[str], rows: Sequence[Sequence[object]], left_out: int = 0) -> str:
    """Return a table without its empty columns. `left_out` counts the rows that it does not show."""
    columns = [at for at in range(len(header)) if any(row[at] != "" for row in rows)]
    cells = [[CELL.format("th", header[at]) for at in columns]]
    cells += [[CELL.format("td", row[at]) for at in columns] for row in rows]
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in cells)
    more = f"<p>… and {left_out:,} more</p>" if left_out else ""
    # These classes keep Jupyter from reading a text's dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore"><table>{body}</table>{more}</div>'


def _shown(content: Content) -> str:
    if isinstance(content, Text):
        return content.text
    try:
        picture = content.picture(open_image)
    except UserError:  # real data's pictures are fetched only when a model needs them
        return " ".join(content.files)
    picture.thumbnail((SIDE, SIDE))
    picture.save(file := io.BytesIO(), "jpeg", quality=90)
    source = base64.b64encode(file.getvalue()).decode()
    return Markup('<img src="data:image/jpeg;base64,{}" style="display:block;margin:0">').format(source)
