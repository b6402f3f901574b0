"""What a pretrained model is shown of a referent."""

from collections.abc import Sequence
from dataclasses import replace

from PIL import Image, ImageDraw

from pragdiv.content import Region
from pragdiv.games import Referent
from pragdiv.pictures import open_image
from pragdiv.vision.images import referent_image

BLANK = Referent("blank")
BLANK_SIZE, GREY = (512, 512), (128, 128, 128)
OUTLINE_SHARE = 0.008  # of the longer side, so that the line survives resizing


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


def in_one_task(referents: Sequence[Referent]) -> list[Referent]:
    """Among boxes a blank picture counts as a box too, so that it is asked the same question."""
    boxed = any(referent.box is not None for referent in referents)
    blank = replace(BLANK, box=(0, 0, *BLANK_SIZE)) if boxed else BLANK
    return [blank if _is_blank(referent) else referent for referent in referents]


def _is_blank(referent: Referent) -> bool:
    return not referent.image and referent.text is None
