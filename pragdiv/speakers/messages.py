"""A user's message to a server, of texts and referents."""

import base64
import io
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

from pragdiv.games import Referent
from pragdiv.pictures import PICTURES_VERSION
from pragdiv.runtime.server import Request
from pragdiv.speakers.pretrained.views import picture
from pragdiv.storage.cache import Cache
from pragdiv.vision.images import content_keys

Parts = Sequence[str | Referent]
LONGEST_SIDE = 1024  # of a picture that is sent
JPEG_QUALITY = 95


class Messages:
    """Makes requests that show some of these referents. A picture is read only when it has to be sent."""

    def __init__(self, referents: Sequence[Referent], region: str, cache: Cache) -> None:
        self._region, self._url = region, lru_cache(maxsize=64)(partial(data_url, region=region))
        self._keys = dict(zip(referents, content_keys(referents, cache), strict=True))

    def request(self, parts: Parts, fields: Mapping[str, Any], item: object = None) -> Request:
        about = [
            part if isinstance(part, str) else [PICTURES_VERSION, self._keys[part], part.box and self._region]
            for part in parts
        ]
        return Request(about, partial(self._content, parts), fields, item)

    def _content(self, parts: Parts) -> Any:
        if all(isinstance(part, str) for part in parts):  # servers of language models may take no list
            return "".join(map(str, parts))
        content: list[dict[str, Any]] = []
        for is_text, alike in groupby(parts, lambda part: isinstance(part, str)):
            if is_text:
                content.append({"type": "text", "text": "".join(map(str, alike))})
            else:
                content += [{"type": "image_url", "image_url": {"url": self._url(part)}} for part in alike]
        return content


def data_url(referent: Referent, region: str) -> str:
    """Return the picture without its file's name or metadata. One of few colours keeps its exact pixels."""
    image, file = picture(referent, region), io.BytesIO()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.info.clear()
    kind = "png" if image.getcolors() else "jpeg"
    image.save(file, kind, quality=JPEG_QUALITY, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
