"""The games that the page can show: a data set's, and those made of the user's pictures or inputs."""

import codecs
import hashlib
import io
import json
import math
import re
import tempfile
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

from more_itertools import all_unique
from PIL import Image

from pragdiv.attributes import MalformedInput, input_key, parse_slots
from pragdiv.errors import UserError
from pragdiv.evaluation.session import Session
from pragdiv.games import Box, Game, Referent
from pragdiv.pictures import is_colour, open_image
from pragdiv.storage.cells import Record
from pragdiv.storage.files import fingerprint, write_bytes, write_text

MOST_BYTES, MOST_PIXELS, MOST_REFERENTS = 25_000_000, 60_000_000, 100
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "BMP", "TIFF")
SHOWN_SIDE, LONGEST_INPUT = 900, 2000
# A picture's key is a game's key and a referent's place in that game, or the name of an uploaded file.
OF_A_GAME = re.compile(r"([0-9a-f]{12})-([0-9]{1,4})")
UPLOADED = re.compile(r"[0-9a-f]{16}\.[a-z]{3,4}")
NO_REFERENCE = "unknown"


class Games:
    """Turns the page's requests into games. Uploads stay in `folder`, for the commands that name them."""

    def __init__(self, session: Session, folder: Path) -> None:
        self._data, self._examples, self._folder = session.data, session.games, folder
        # A game's number changes with split= and its like, so addresses name a game by what it holds.
        self._keys = [self._key(game) for game in self._examples]
        self._numbers = {key: number for number, key in enumerate(self._keys)}
        self.are_texts = self._examples[0].task == "text"
        # The page names an input by its text. One of the data set keeps its id, which seeds the samplers.
        played = [each for game in self._examples for each in game.distractors]
        self._inputs = {each.text: each for each in played + [game.target for game in self._examples]}
        self._references = {game.target: game.references for game in self._examples}

    def __len__(self) -> int:
        return len(self._examples)

    def find(self, key: str) -> Record:
        if key not in self._numbers:
            raise UserError(
                "This address is of a game that the explorer no longer has, since it was started with "
                "other data, another split or other distractors. Start it as before, or choose a game here."
            )
        return self.example(self._numbers[key])

    def example(self, number: int) -> Record:
        """Return one of the data set's games as the page takes it, with the target first."""
        if not 0 <= number < len(self):
            raise UserError(f"There is no game {number + 1}. Choose one from 1 to {len(self):,}.")
        game, key = self._examples[number], self._keys[number]
        images = [referent.image for referent in game.referents]
        referents: list[Record]
        referents = [{"picture": f"{key}-{images.index(r.image)}", "box": r.box} for r in game.referents]
        if self.are_texts:
            referents = [{"text": referent.text} for referent in game.referents]
        names = {"number": number, "key": key, "id": str(game.id)}
        return names | {"referents": referents, "references": game.references}

    def upload(self, content: bytes) -> str:
        name = f"{hashlib.sha256(content).hexdigest()[:16]}.{_checked_suffix(content)}"
        if not (path := self._folder / "pictures" / name).is_file():
            write_bytes(path, content)
        return name

    def input(self, typed: Any) -> Referent:
        """Return the referent of an input as the user typed it, or refuse one that is malformed."""
        if not isinstance(typed, str):
            raise UserError("This explorer's games are about texts. Go to an example.")
        if typed in self._inputs:
            return self._inputs[typed]
        text = " ".join(unicodedata.normalize("NFC", typed.encode(errors="replace").decode()).split())
        if len(text) > LONGEST_INPUT:
            raise UserError(f"An input may have up to {LONGEST_INPUT:,} characters. Shorten it.")
        try:
            parse_slots(text)
        except MalformedInput as error:
            raise UserError(f"This cannot be used, since {error}") from error
        return self._inputs.get(text) or Referent(f"input-{fingerprint(text)[:8]}", text=text)

    def size(self, key: str) -> tuple[int, int]:
        """Return a picture's size in the pixels that boxes are given in."""
        whole = self._whole(key)
        return whole.size or open_image(whole.image).size

    def shown(self, key: str) -> bytes:
        """Return a picture as a JPEG, and as the models see it: upright, and without transparency."""
        whole, content = self._whole(key), io.BytesIO()
        image = open_image(whole.image, whole.size)
        image.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
        image.save(content, "JPEG", quality=92, subsampling=0)
        return content.getvalue()

    def game(self, asked: Any) -> Game:
        """Return the game of the page's referents, of which the first is the target."""
        if not isinstance(asked, list) or not all(isinstance(each, dict) for each in asked):
            raise UserError("The request holds no game. Reload the page.")
        if not 2 <= len(asked) <= MOST_REFERENTS:
            raise UserError(f"A game takes 2 to {MOST_REFERENTS} referents, not {len(asked)}.")
        referents = list(map(self._referent, asked))
        if len({referent.box is None for referent in referents}) > 1:
            raise UserError("A game cannot mix whole pictures and boxes. Start again from an example.")
        if not all_unique(input_key(each.text) if each.text else each.content for each in referents):
            raise UserError("The same picture, box or input is here twice. Remove one.")
        return Game(referents[0], tuple(referents[1:]), self._references.get(referents[0], ()))

    def file_of(self, game: Game) -> Path:
        """Write the game as a custom data set of one item, and return the file."""
        lines = []
        for referent in game.referents:
            line: Record = {"id": referent.id, "input": referent.text}
            if referent.text is None:
                line = {"id": referent.id, "image": str(self._file(referent.image).absolute())}
            if referent.box and (size := referent.size):
                line |= {"box": referent.box, "image_width": size[0], "image_height": size[1]}
                line |= {} if referent.category is None else {"category": referent.category}
            if referent is game.target:
                line |= {"text": game.references or NO_REFERENCE, "split": "test"}
                line["distractors"] = [other.id for other in game.distractors]
            lines.append(json.dumps(line) + "\n")
        if not (path := self._folder / "games" / f"{fingerprint(lines)[:12]}.jsonl").is_file():
            write_text(path, "".join(lines))
        return path

    def _file(self, image: str) -> Path:
        if not is_colour(image):
            return Path(image)
        open_image(image).save(content := io.BytesIO(), "PNG")
        return self._folder / "pictures" / self.upload(content.getvalue())

    def _key(self, game: Game) -> str:
        referents = [(referent.id, referent.box) for referent in game.referents]
        return fingerprint(self._data.corpus.digest, game.id, referents)[:12]

    def _example_of(self, key: str) -> Game | None:
        found = OF_A_GAME.fullmatch(key)
        return self._examples[self._numbers[found[1]]] if found and found[1] in self._numbers else None

    def _whole(self, key: str) -> Referent:
        """Return the whole picture that a key names, without any box."""
        example = self._example_of(key)
        if example and (place := int(key.partition("-")[2])) < len(example.referents):
            self._data.fetch_images([referent := example.referents[place]])
            image_id = referent.image_id
            scene = Referent(f"image-{image_id}", referent.image, image_id, size=referent.size)
            return scene if referent.box else referent
        if UPLOADED.fullmatch(key) and (path := self._folder / "pictures" / key).is_file():
            return Referent(key, str(path), key)
        raise UserError("A picture of this game is no longer here. Add it again, or go to an example.")

    def _referent(self, asked: Record) -> Referent:
        if self.are_texts:
            return self.input(asked.get("text"))
        key, box = str(asked.get("picture")), asked.get("box")
        whole = self._whole(key)
        if box is None:
            return whole
        example = self._example_of(key)
        for referent in example.referents if example else ():
            if referent.image == whole.image and referent.box and list(referent.box) == box:
                return referent
        size = self.size(key)
        drawn = _checked_box(box, size)
        name = "-".join(["box", key.partition(".")[0], *(f"{value:g}" for value in drawn)])
        return replace(whole, id=name, box=drawn, size=size)


def _checked_suffix(content: bytes) -> str:
    """Return the suffix for an uploaded picture, or refuse one that could not be shown."""
    try:
        if content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
            with tempfile.NamedTemporaryFile(suffix=".svg") as drawing:
                Path(drawing.name).write_bytes(content)
                open_image(drawing.name)
            return "svg"
        with Image.open(io.BytesIO(content), formats=FORMATS) as image:
            if math.prod(image.size) > MOST_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            return "jpg" if image.format in ("JPEG", "MPO") else str(image.format).lower()
    except Image.DecompressionBombError as error:
        raise UserError(f"This picture has over {MOST_PIXELS // 10**6} megapixels. Shrink it.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, UserError) as error:
        raise UserError("This is not a whole picture. Give a JPEG, PNG, WebP, HEIC or SVG file.") from error


def _checked_box(box: Any, size: tuple[int, int]) -> Box:
    if isinstance(box, list) and len(box) == 4 and all(type(value) in (int, float) for value in box):
        x, y, width, height = box
        if 0 <= x <= size[0] - width <= size[0] - 1 and 0 <= y <= size[1] - height <= size[1] - 1:
            return float(x), float(y), float(width), float(height)
    raise UserError(f"A box must lie inside its {size[0]}×{size[1]} picture. Remove it, and draw it again.")
