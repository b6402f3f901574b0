"""Reading a picture's file as a viewer would show it."""

import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import resvg_py
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

from pragdiv.errors import UserError

# Stored features outlive edits to the source, after a check of one picture. Raise this when an edit
# changes only some pictures, such as those with transparency, since that check could miss it.
PICTURES_VERSION = 1
PERCENT, BYTE = r"(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%", "(25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})"
CSS_COLOUR = re.compile(
    rf"hsl\([0-9]+(\.[0-9]+)?,{PERCENT},{PERCENT}\)|rgb\({BYTE},{BYTE},{BYTE}\)|#[0-9a-f]{{6}}"
)
SVG_SIDE = 768  # of the square that a drawing is scaled to fit
EMBEDDED = re.compile(r"data:[\w/+.;=-]*,")
PATCH_SIDE = 128
ASPECT_TOLERANCE = 0.02
WHITES = (1, 255, 4095, 65535)  # fractions, and 8, 12 and 16 bits

register_heif_opener()


class UnreadableImage(UserError):
    """A file is no picture. `naming_all_unreadable` catches this, to name the run's other such files too."""


def is_colour(image: object) -> bool:
    """Return whether a `Referent.image` is a colour, such as hsl(210,50%,50%), and not a file."""
    return isinstance(image, str) and bool(CSS_COLOUR.fullmatch(image))


def open_image(path: Path | str, annotated_size: Sequence[int] | None = None) -> Image.Image:
    """Return the picture in RGB, upright as a viewer shows it, with any transparency laid over white.

    Some annotation tools ignore EXIF rotation. If only the stored pixels fit `annotated_size`, they are kept.
    """
    if is_colour(path):
        return Image.new("RGB", (PATCH_SIDE, PATCH_SIDE), str(path))
    try:
        with Image.open(_rendered(Path(path)) if str(path).lower().endswith(".svg") else path) as stored:
            stored.load()
            upright = ImageOps.exif_transpose(stored)
            as_stored = (
                annotated_size and _fits(stored, annotated_size) and not _fits(upright, annotated_size)
            )
            return _as_rgb(stored if as_stored else upright)
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise UnreadableImage(
            f"Cannot read {path} as an image ({error}). Give a whole JPEG, PNG, WebP, HEIC or SVG file."
        ) from error


def _rendered(path: Path) -> io.BytesIO:
    """Return an SVG file as a PNG. The renderer uses no network, but would read any file that is named."""
    drawing = ElementTree.fromstring(path.read_bytes())
    for element in drawing.iter():
        tag = element.tag.rpartition("}")[2]
        for link in (value.strip() for name, value in element.items() if name.endswith("href")):
            is_local = tag != "image" and re.fullmatch(r"#[^/\\]*", link)
            if not (tag == "a" or is_local or EMBEDDED.match(link)):
                raise ValueError(f"it links to {link:.60}, where all its parts must be embedded")
    checked = ElementTree.tostring(drawing, encoding="unicode")
    return io.BytesIO(resvg_py.svg_to_bytes(checked, width=SVG_SIDE, height=SVG_SIDE, dpi=96))


def _fits(image: Image.Image, size: Sequence[int]) -> bool:
    return math.isclose(image.width / image.height, size[0] / size[1], rel_tol=ASPECT_TOLERANCE)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep greys, which Pillow would clip. White is the first of `WHITES` that no pixel exceeds."""
    greys = np.nan_to_num(np.asarray(image, dtype=np.float64), posinf=0, neginf=0)
    black, brightest = min(greys.min(), 0), greys.max()
    white = next((white for white in WHITES if black == 0 and brightest <= white), brightest)
    return Image.fromarray((255 * (greys - black) / (white - black or 1) + 1e-6).astype(np.uint8))
