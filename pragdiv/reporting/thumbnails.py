"""Small copies of the gallery's images. They are kept, so that a report outlives its data."""

import base64
import io
import json
import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from PIL import Image

from pragdiv.errors import UserError
from pragdiv.storage.files import fingerprint, write_json
from pragdiv.storage.results import GalleryReferent, Record
from pragdiv.vision.images import open_image

log = logging.getLogger(__name__)

QUALITY = 70
TINY_SIDE, TINY_QUALITY = 128, 95  # the page enlarges these, and their artefacts too
FILE = "thumbnails.json"


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


class Thumbnails:
    """Looks in `folders` for the copies of images that are gone."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self.folders = folders
        self.pictures: list[Record] = []  # as the page's script takes them; `source` is None if missing
        self._numbers: dict[tuple[str, int], int] = {}

    def number(self, referent: GalleryReferent, side: int) -> int:
        key = referent["image"], side
        if key not in self._numbers:
            self._numbers[key] = len(self.pictures)
            self.pictures.append(self._picture(referent, side))
        return self._numbers[key]

    def keep(self, folder: Path) -> None:
        pictures = {fingerprint(*key): self.pictures[n] for key, n in self._numbers.items()}
        write_json(folder / FILE, {key: own for key, own in pictures.items() if own["source"]}, indent=None)

    def warn_of_missing(self) -> None:
        missing = {image for (image, _), n in self._numbers.items() if not self.pictures[n]["source"]}
        if missing:
            log.warning(
                "The gallery lacks %d images that cannot be read, such as %s.", len(missing), min(missing)
            )

    def _picture(self, referent: GalleryReferent, side: int) -> Record:
        try:
            image = open_image(referent["image"], referent["size"])
        except UserError:
            missing = {"source": None, "size": referent["size"] or (4, 3)}
            return self._kept.get(fingerprint(referent["image"], side), missing)
        return {"size": referent["size"] or image.size, "source": data_uri(_shrunk(image, side), "jpeg")}

    @cached_property
    def _kept(self) -> Record:
        kept: Record = {}
        for path in (folder / FILE for folder in self.folders if (folder / FILE).exists()):
            try:
                kept |= json.loads(path.read_bytes())
            except (OSError, ValueError, TypeError) as error:
                log.warning("Cannot read %s (%s), so it is passed over.", path, error)
        return kept


def _shrunk(image: Image.Image, side: int) -> bytes:
    quality = TINY_QUALITY if max(image.size) <= TINY_SIDE else QUALITY
    image.thumbnail((side, side))
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality, optimize=True, comment=b"")
    return content.getvalue()
