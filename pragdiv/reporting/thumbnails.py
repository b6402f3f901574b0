"""Small copies of the pictures, for the page and for the appendix."""

import base64
import io
import json
import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from PIL import Image

from pragdiv.errors import UserError
from pragdiv.pictures import open_image
from pragdiv.storage.cells import GalleryReferent, Record
from pragdiv.storage.files import fingerprint, write_json

log = logging.getLogger(__name__)

# The longer side in pixels. Nine distractors for each of 40 games must still fit a small file.
TARGET_SIDE, DISTRACTOR_SIDE, SCENE_SIDE = 320, 176, 480
QUALITY = 70
TINY_SIDE, TINY_QUALITY = 128, 95  # the page enlarges these, and their artefacts too
FILE = "thumbnails.json"


class Thumbnails:
    """Small copies of the images. A report keeps them in its folder, so that it outlives its data."""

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
        write_json(
            folder / FILE, {key: kept for key, kept in pictures.items() if kept["source"]}, indent=None
        )

    def warn_of_missing(self) -> None:
        missing = {image for (image, _), n in self._numbers.items() if not self.pictures[n]["source"]}
        if missing:
            log.warning("The gallery lacks %d images, such as the unreadable %s.", len(missing), min(missing))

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


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _shrunk(image: Image.Image, side: int) -> bytes:
    quality = TINY_QUALITY if max(image.size) <= TINY_SIDE else QUALITY
    image.thumbnail((side, side))
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality, optimize=True, comment=b"")
    return content.getvalue()
