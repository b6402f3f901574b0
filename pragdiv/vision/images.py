"""From a referent to its pixels and location."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.progress import progress
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

CSS_COLOUR = re.compile(r"hsl\([0-9.]+,[0-9.]+%,[0-9.]+%\)")
PATCH_SIDE = 128
LOCATION_FEATURES = 7
ASPECT_TOLERANCE = 0.02
WHITES = (1, 255, 4095, 65535)  # fractions, and 8, 12 and 16 bits

register_heif_opener()


class UnreadableImage(UserError):
    """Whoever knows the other pictures of the run lets `naming_all_unreadable` try those too."""


def is_colour(image: object) -> bool:
    """Whether a `Referent.image` is a colour, such as hsl(210,50%,50%), and not a file."""
    return isinstance(image, str) and bool(CSS_COLOUR.fullmatch(image))


def open_image(path: Path | str, annotated_size: Sequence[int] | None = None) -> Image.Image:
    """The picture in RGB, upright as a viewer shows it, with any transparency laid over white.

    Some annotation tools ignore EXIF rotation. If only the stored pixels fit `annotated_size`, they are kept.
    """
    if is_colour(path):
        return Image.new("RGB", (PATCH_SIDE, PATCH_SIDE), str(path))
    try:
        with Image.open(path) as stored:
            stored.load()
            upright = ImageOps.exif_transpose(stored)
            as_stored = (
                annotated_size and _fits(stored, annotated_size) and not _fits(upright, annotated_size)
            )
            return _as_rgb(stored if as_stored else upright)
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise UnreadableImage(
            f"Cannot read {path} as an image ({error}). Replace it with a whole JPEG, PNG, WebP or HEIC file."
        ) from error


@contextmanager
def naming_all_unreadable(referents: Iterable[Referent]) -> Iterator[None]:
    """After a first failure, try every picture, so that one run names them all."""
    try:
        yield
    except UnreadableImage as first:
        unreadable = []
        for path in progress(
            "Checking pictures", items=list(dict.fromkeys(r.image for r in referents if r.image))
        ):
            try:
                open_image(path)
            except UnreadableImage as error:
                unreadable.append(f"{path} ({str(error.__cause__).strip()})")
        if len(unreadable) < 2:
            raise
        heading = (
            f"Cannot read {len(unreadable):,} images. Replace them with whole JPEG, PNG, WebP or HEIC files:"
        )
        raise UnreadableImage("\n  ".join([heading, *unreadable])) from first


def pixel_box(referent: Referent, image: Image.Image) -> tuple[int, int, int, int]:
    """Left, top, right and bottom in the file's own pixels: inside the image, and at least one pixel wide."""
    assert referent.box is not None
    x, y, width, height = referent.box
    full_width, full_height = referent.size or image.size
    across, down = image.width / full_width, image.height / full_height
    left = min(max(round(x * across), 0), image.width - 1)
    top = min(max(round(y * down), 0), image.height - 1)
    right = min(max(round((x + width) * across), left + 1), image.width)
    bottom = min(max(round((y + height) * down), top + 1), image.height)
    return left, top, right, bottom


def referent_image(referent: Referent) -> Image.Image:
    """The whole image, or the box's crop."""
    image = open_image(referent.image, referent.size)
    return image if referent.box is None else image.crop(pixel_box(referent, image))


def whole_image(referent: Referent) -> Referent:
    return Referent(referent.image_id, referent.image, referent.image_id, size=referent.size)


def locations(referents: Sequence[Referent], wanted: bool) -> list[list[float]]:
    return [location(referent) if wanted else [] for referent in referents]


def location(referent: Referent) -> list[float]:
    """A referent without a box fills a square image."""
    width, height = referent.size or (1, 1)
    x, y, w, h = referent.box or (0, 0, width, height)
    off_centre = math.hypot(x + w / 2 - width / 2, y + h / 2 - height / 2) / (math.hypot(width, height) / 2)
    corners = [x / width, y / height, (x + w) / width, (y + h) / height]
    return [*corners, w * h / (width * height), width / height, off_centre]


def pixel_keys(referents: Sequence[Referent], cache: Cache) -> list[str]:
    """A cache key per referent that follows the file's content and the box, not names or ids."""
    digests = {r.image: r.image for r in referents if is_colour(r.image)}
    digests |= cache.digests([r.image for r in referents if r.image not in digests])
    return [
        digests[r.image][:32] if r.box is None else fingerprint(digests[r.image], r.box, r.size)[:32]
        for r in referents
    ]


def referent_keys(referents: Sequence[Referent], cache: Cache) -> dict[Referent, tuple[object, ...]]:
    """All that a speaker may know of each referent, its pixels first."""
    keys = zip(referents, pixel_keys(referents, cache), strict=True)
    return {r: (pixels, r.id, r.image_id, r.size, r.category) for r, pixels in keys}


def image_identities(referents: Sequence[Referent], cache: Cache) -> list[str]:
    """Equal when the photograph is: COCO's file names, which survive downsizing, or else the content.

    Colours recur by chance, so only the same patch of the same round counts as seen.
    """
    known = {r: name for r in referents if (name := Path(r.image).name).startswith("COCO_")}
    known |= {r: f"{r.id} {r.image}" for r in referents if is_colour(r.image)}
    digests = cache.digests(r.image for r in referents if r not in known)
    return [known.get(r) or digests[r.image][:16] for r in referents]


def _fits(image: Image.Image, size: Sequence[int]) -> bool:
    return math.isclose(image.width / image.height, size[0] / size[1], rel_tol=ASPECT_TOLERANCE)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip these. White is the first usual one that no pixel exceeds, or the brightest."""
    greys = np.nan_to_num(np.asarray(image, dtype=np.float64), posinf=0, neginf=0)
    black, brightest = min(greys.min(), 0), greys.max()
    white = next((white for white in WHITES if black == 0 and brightest <= white), brightest)
    return Image.fromarray((255 * (greys - black) / (white - black or 1) + 1e-6).astype(np.uint8))
