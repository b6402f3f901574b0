"""From referents to the model's states after their prompts, with each stage computed once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from more_itertools import chunked, map_reduce
from PIL import Image, ImageDraw

from pragdiv.content import Region
from pragdiv.games import Referent
from pragdiv.pictures import PICTURES_VERSION, open_image
from pragdiv.progress import progress
from pragdiv.speakers.pretrained.families import Family, Layout, layout_of
from pragdiv.speakers.pretrained.prefixes import Prompt
from pragdiv.storage.arrays import RowStore
from pragdiv.storage.files import fingerprint
from pragdiv.vision.images import content_keys, referent_image

KEPT_BYTES = 2**30  # of states in memory: about 500 pictures for SmolVLM in bf16
FEATURES_PER_READING = 1024
BLANK = Referent("blank")
BLANK_SIZE, GREY = (512, 512), (128, 128, 128)
OUTLINE_SHARE = 0.008  # of the longer side, so that the line survives resizing


class View(NamedTuple):
    picture: str  # the key of its pixels
    layout: str  # the key of its prompt's tokens


class Prompts:
    """Layouts and features are kept on disk, and the states that were used last in memory."""

    def __init__(self, family: Family, region: str, prompt: str, reg_prompt: str) -> None:
        self.family, self._region = family, region
        self._prompt_for = lambda referent: prompt if referent.box is None else reg_prompt
        self._model, self._cache = family.model, family.model.runtime.cache
        self._key = self._cache.key(self._model.key)
        self._views: dict[Referent, View] = {}
        self._layouts: dict[str, Layout] = {}
        self._stores: dict[int, RowStore] = {}
        self._states = LRUCache[View, Prompt](KEPT_BYTES, getsizeof=lambda state: state.nbytes)

    def prepare(self, referents: Sequence[Referent]) -> None:
        distinct = list(dict.fromkeys(_in_one_task(referents)))
        keys = zip(distinct, content_keys(distinct, self._cache), strict=True)
        keyed = [(referent, f"{key}-{self._region}" if referent.box else key) for referent, key in keys]
        wanted: dict[RowStore, dict[str, Referent]] = defaultdict(dict)
        for referent, key in progress("Reading images", items=keyed):
            view = self._views[referent] = View(key, self._layout_key(referent, key))
            wanted[self._store(view.layout)][key] = referent
        for store, members in wanted.items():
            store.fill(list(members), list(members.values()), self._encode_images, 1, "Encoding images")

    def states(self, referents: Sequence[Referent]) -> list[Prompt]:
        referents = _in_one_task(referents)
        if unseen := [referent for referent in referents if referent not in self._views]:
            self.prepare(unseen)
        views = [self._views[referent] for referent in referents]
        states = {view: self._states[view] for view in views if view in self._states}
        unread = [view for view in dict.fromkeys(views) if view not in states]
        for layout, alike in map_reduce(unread, lambda view: view.layout).items():
            size = max(1, FEATURES_PER_READING // self.family.feature_count(self._layouts[layout]))
            for batch in chunked(alike, size):
                states |= zip(batch, self._read(layout, batch), strict=True)
        self._states.update({view: states[view] for view in unread if states[view].nbytes <= KEPT_BYTES})
        return [states[view] for view in views]

    def _inputs(self, referent: Referent) -> dict[str, torch.Tensor]:
        return self.family.inputs(picture(referent, self._region), self._prompt_for(referent))

    def layout(self, referent: Referent = BLANK) -> Layout:
        return {name: value.tolist() for name, value in layout_of(self._inputs(referent)).items()}

    def _layout_key(self, referent: Referent, picture_key: str) -> str:
        key = [self._key, picture_key, self._prompt_for(referent)]
        layout = self._cache.get("speaker-prompts", key, partial(self.layout, referent))
        self._layouts.setdefault(layout_key := fingerprint(layout), layout)
        return layout_key

    def _store(self, layout: str) -> RowStore:
        """A store's rows are equally shaped, while larger pictures may have more features."""
        count = self.family.feature_count(self._layouts[layout])
        if count not in self._stores:
            key = [PICTURES_VERSION, self._key, count]
            self._stores[count] = self._model.runtime.store("speaker-features", key, survives_edits=True)
        return self._stores[count]

    def _encode_images(self, referents: list[Referent]) -> np.ndarray:
        features = [self.family.encode_images(self._model.placed(self._inputs(r))) for r in referents]
        return self._model.to_bytes(torch.stack(features))

    def _read(self, layout: str, views: list[View]) -> list[Prompt]:
        features = self._model.from_bytes(self._store(layout).read([view.picture for view in views]))
        batch = {name: torch.tensor(rows * len(views)) for name, rows in self._layouts[layout].items()}
        return self.family.read(self._model.placed(batch), features)


def picture(referent: Referent, region: str) -> Image.Image:
    if _is_blank(referent):
        return Image.new("RGB", BLANK_SIZE, GREY)
    if not isinstance(content := referent.content, Region) or region == "crop":
        return referent_image(referent)
    image = open_image(referent.image, referent.size)
    left, top, right, bottom = content.corners(image)
    width = max(1, min(round(max(image.size) * OUTLINE_SHARE), (right - left) // 2, (bottom - top) // 2))
    ImageDraw.Draw(image).rectangle((left, top, right - 1, bottom - 1), outline="red", width=width)
    return image


def _in_one_task(referents: Sequence[Referent]) -> list[Referent]:
    """Among boxes a blank picture counts as a box too, so that it is asked the same question."""
    boxed = any(referent.box is not None for referent in referents)
    blank = replace(BLANK, box=(0, 0, *BLANK_SIZE)) if boxed else BLANK
    return [blank if _is_blank(referent) else referent for referent in referents]


def _is_blank(referent: Referent) -> bool:
    return not referent.image and referent.text is None
