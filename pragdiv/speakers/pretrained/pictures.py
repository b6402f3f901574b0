"""What a pretrained speaker is shown of a referent."""

from collections.abc import Sequence
from dataclasses import replace

from PIL import Image, ImageDraw

from pragdiv.games import Referent
from pragdiv.storage.cache import Cache
from pragdiv.vision.images import open_image, pixel_box, pixel_keys, referent_image

BLANK = Referent(id="blank", image="", image_id="blank")
BLANK_SIZE, GREY = (512, 512), (128, 128, 128)
OUTLINE_SHARE = 0.008  # of the longer side, so that the line survives resizing


def picture(referent: Referent, region: str) -> Image.Image:
    if not referent.image:
        return Image.new("RGB", BLANK_SIZE, GREY)
    if referent.box is None or region == "crop":
        return referent_image(referent)
    image = open_image(referent.image, referent.size)
    left, top, right, bottom = pixel_box(referent, image)
    width = max(1, min(round(max(image.size) * OUTLINE_SHARE), (right - left) // 2, (bottom - top) // 2))
    ImageDraw.Draw(image).rectangle((left, top, right - 1, bottom - 1), outline="red", width=width)
    return image


def in_one_task(referents: Sequence[Referent]) -> list[Referent]:
    """Among boxes a blank picture counts as a box too, so that it is asked the same question."""
    boxed = any(referent.box is not None for referent in referents)
    blank = replace(BLANK, box=(0, 0, *BLANK_SIZE)) if boxed else BLANK
    return [referent if referent.image else blank for referent in referents]


def picture_keys(referents: Sequence[Referent], region: str, cache: Cache) -> list[str]:
    real = [referent for referent in referents if referent.image]
    keys = {
        referent: key if referent.box is None else f"{key}-{region}"
        for referent, key in zip(real, pixel_keys(real, cache), strict=True)
    }
    return [keys.get(referent, "blank") for referent in referents]
