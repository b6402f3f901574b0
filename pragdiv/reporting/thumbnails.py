"""Small copies of the gallery's images. They are kept, so that a report outlives its data."""

import base64
import io
import logging
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from pragdiv.errors import UserError
from pragdiv.storage.files import fingerprint, write_bytes
from pragdiv.storage.results import GalleryReferent, Record
from pragdiv.vision.images import open_image

log = logging.getLogger(__name__)

QUALITY = 70


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


class Thumbnails:
    """Writes to the first of `folders`, and looks in all of them for images that are gone."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self.folders = folders
        self.pictures: list[Record] = []  # as the page's script takes them; `source` is None if missing
        self._numbers: dict[tuple[str, int], int] = {}

    def number(self, referent: GalleryReferent, side: int) -> int:
        key = referent["image"], side
        if key not in self._numbers:
            self._numbers[key] = len(self.pictures)
            content = self._content(referent, side)
            size = referent["size"] or (Image.open(io.BytesIO(content)).size if content else (4, 3))
            self.pictures.append({"source": content and data_uri(content, "jpeg"), "size": size})
        return self._numbers[key]

    def warn_of_missing(self) -> None:
        missing = {image for (image, _), n in self._numbers.items() if not self.pictures[n]["source"]}
        if missing:
            log.warning(
                "The gallery lacks %d images that cannot be read, such as %s.", len(missing), min(missing)
            )

    def _content(self, referent: GalleryReferent, side: int) -> bytes | None:
        kept = [folder / f"{fingerprint(referent['image'], side)[:20]}.jpg" for folder in self.folders]
        try:
            content = _shrunk(open_image(referent["image"], referent["size"]), side)
        except UserError:
            found = [path for path in kept if path.exists()]
            if not found:
                return None
            content = found[0].read_bytes()
        if kept and not (kept[0].exists() and kept[0].read_bytes() == content):
            write_bytes(kept[0], content)
        return content


def _shrunk(image: Image.Image, side: int) -> bytes:
    image.thumbnail((side, side))
    content = io.BytesIO()
    image.save(content, "JPEG", quality=QUALITY, optimize=True, comment=b"")
    return content.getvalue()
