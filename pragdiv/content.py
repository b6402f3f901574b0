"""What a referent holds. Code asks the content for its key or its picture, whatever the task is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from PIL import Image

from pragdiv.errors import UserError
from pragdiv.storage.files import fingerprint

Box = tuple[float, float, float, float]  # x, y, width, height, in the annotated image's pixels
Task = Literal["captioning", "reg", "text"]
Reader = Callable[[str, tuple[int, int] | None], Image.Image]  # of a file or a colour, and its size


class Content:
    task: ClassVar[Task] = "captioning"

    @property
    def files(self) -> tuple[str, ...]:
        return ()

    def key(self, digests: Mapping[str, str]) -> str:
        """Return a key that is equal for equal content, given the digest of each of its files."""
        return fingerprint(repr(self))[:32]

    def picture(self, read: Reader) -> Image.Image:
        raise UserError("A referent is a text, and this model needs pictures. Choose one that reads text.")


@dataclass(frozen=True)
class Picture(Content):
    path: str
    size: tuple[int, int] | None  # as annotated

    @property
    def files(self) -> tuple[str, ...]:
        return (self.path,)

    def key(self, digests: Mapping[str, str]) -> str:
        return digests[self.path][:32]

    def picture(self, read: Reader) -> Image.Image:
        return read(self.path, self.size)


@dataclass(frozen=True)
class Region(Picture):
    task = "reg"
    box: Box

    def key(self, digests: Mapping[str, str]) -> str:
        return fingerprint(digests[self.path], self.box, self.size)[:32]

    def picture(self, read: Reader) -> Image.Image:
        whole = read(self.path, self.size)
        return whole.crop(self.corners(whole))

    def corners(self, image: Image.Image) -> tuple[int, int, int, int]:
        """Return left, top, right and bottom in the image's pixels: inside it, and at least a pixel apart."""
        x, y, width, height = self.box
        full_width, full_height = self.size or image.size
        across, down = image.width / full_width, image.height / full_height
        left = min(max(round(x * across), 0), image.width - 1)
        top = min(max(round(y * down), 0), image.height - 1)
        right = min(max(round((x + width) * across), left + 1), image.width)
        bottom = min(max(round((y + height) * down), top + 1), image.height)
        return left, top, right, bottom


@dataclass(frozen=True)
class Colour(Content):
    css: str

    def key(self, digests: Mapping[str, str]) -> str:
        return self.css

    def picture(self, read: Reader) -> Image.Image:
        return read(self.css, None)


@dataclass(frozen=True)
class Text(Content):
    task = "text"
    text: str
