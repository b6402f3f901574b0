"""Drawn scenes, and descriptions that vary and leave things out, as people's do."""

import math
import random
from dataclasses import dataclass, replace

from PIL import Image, ImageDraw

from pragdiv.games import Box

SIDE = 112
OVERSAMPLING = 2
COLOURS = {
    "red": (220, 40, 40),
    "blue": (40, 90, 230),
    "green": (30, 160, 60),
    "yellow": (245, 210, 20),
    "purple": (150, 50, 190),
    "orange": (250, 130, 10),
    "pink": (255, 120, 190),
    "teal": (0, 175, 175),
    "brown": (120, 70, 30),
}
GROUNDS = {"sand": (226, 208, 170), "snow": (244, 246, 250), "stone": (135, 135, 140), "ice": (180, 222, 236)}
SHAPES = {
    "circle": ("circle", "disc"),
    "square": ("square", "block"),
    "triangle": ("triangle", "wedge"),
    "cross": ("cross", "plus"),
}
SIZES = {"small": ("small", "little"), "big": ("big", "large")}
PATTERNS = ("plain", "striped", "dotted")
SIDES = ("left", "middle", "right")
OPENINGS = ("a",) * 6 + ("there is a", "a picture of a")
# How often a text names each minor trait. If captions did so more, sampling would hit on them by luck.
CAPTION_DETAIL, EXPRESSION_DETAIL = 0.1, 0.2
TRAITS = {"shape": list(SHAPES), "colour": list(COLOURS), "size": list(SIZES), "pattern": list(PATTERNS)}


@dataclass(frozen=True)
class Figure:
    shape: str
    colour: str
    size: str
    pattern: str
    box: Box = (0, 0, 0, 0)

    @property
    def side(self) -> str:
        return SIDES[int(3 * (self.box[0] + self.box[2] / 2) / SIDE)]


@dataclass(frozen=True)
class Scene:
    ground: str
    figures: tuple[Figure, ...]
    tint: tuple[int, ...]  # of the ground, so that no two scenes are the same picture


def single_scene(rng: random.Random) -> Scene:
    figure = _figure(rng)
    width = rng.randint(44, 52) if figure.size == "small" else rng.randint(80, 92)
    box = (rng.randint(4, SIDE - 4 - width), rng.randint(4, SIDE - 4 - width), width, width)
    return Scene(rng.choice(list(GROUNDS)), (replace(figure, box=box),), _tint(rng))


def crowded_scene(rng: random.Random) -> Scene:
    """Compose four to six figures that resemble each other, of which no two are alike in everything."""
    theme, count, cell = _figure(rng), rng.randint(4, 6), SIDE // 3
    figures: dict[Figure, None] = {}
    while len(figures) < count:
        changed = rng.sample(list(TRAITS), rng.randint(1, 2))
        figures[replace(theme, **{trait: rng.choice(TRAITS[trait]) for trait in changed})] = None  # type: ignore[arg-type]
    placed = []
    for figure, place in zip(figures, rng.sample(range(9), count), strict=True):
        width = rng.randint(21, 24) if figure.size == "small" else rng.randint(32, 35)
        x, y = (start * cell + rng.randint(1, cell - width) for start in divmod(place, 3))
        placed.append(replace(figure, box=(x, y, width, width)))
    return Scene(rng.choice(list(GROUNDS)), tuple(placed), _tint(rng))


def caption(scene: Scene, rng: random.Random) -> str:
    ground = f" on {scene.ground}" if rng.random() < CAPTION_DETAIL else ""
    return f"{rng.choice(OPENINGS)} {_noun_phrase(scene.figures[0], CAPTION_DETAIL, rng)}{ground}"


def expression(figure: Figure, rng: random.Random) -> str:
    side = f"{figure.side} " if rng.random() < EXPRESSION_DETAIL else ""
    return f"{rng.choice(['the ', 'the ', ''])}{side}{_noun_phrase(figure, EXPRESSION_DETAIL, rng)}"


def draw(scene: Scene) -> Image.Image:
    ground = tuple(map(sum, zip(GROUNDS[scene.ground], scene.tint, strict=True)))
    image = Image.new("RGB", (SIDE * OVERSAMPLING,) * 2, ground)
    for figure in scene.figures:
        x, y, width, _ = (int(value) * OVERSAMPLING for value in figure.box)
        image.paste(_fabric(figure, width), (x, y), _outline(figure.shape, width))
    return image.reduce(OVERSAMPLING)


def _figure(rng: random.Random) -> Figure:
    return Figure(*(rng.choice(values) for values in TRAITS.values()))  # type: ignore[arg-type]


def _tint(rng: random.Random) -> tuple[int, ...]:
    return tuple(rng.randint(-5, 5) for _ in range(3))


def _noun_phrase(figure: Figure, detail: float, rng: random.Random) -> str:
    mentions = [
        (detail, rng.choices(SIZES[figure.size], (3, 1))[0]),
        (detail, figure.pattern),
        (0.75, figure.colour),
        (1.0, rng.choices([*SHAPES[figure.shape], "shape"], (6, 1, 3))[0]),
    ]
    return " ".join(word for chance, word in mentions if rng.random() < chance)


def _outline(shape: str, width: int) -> Image.Image:
    mask = Image.new("L", (width, width), 255 if shape == "square" else 0)
    if shape == "circle":
        ImageDraw.Draw(mask).ellipse((0, 0, width - 1, width - 1), fill=255)
    if shape == "triangle":
        ImageDraw.Draw(mask).polygon([(0, width), (width / 2, 0), (width, width)], fill=255)
    if shape == "cross":
        ImageDraw.Draw(mask).rectangle((width / 3, 0, 2 * width / 3, width), fill=255)
        ImageDraw.Draw(mask).rectangle((0, width / 3, width, 2 * width / 3), fill=255)
    return mask


def _fabric(figure: Figure, width: int) -> Image.Image:
    fabric = Image.new("RGB", (width, width), COLOURS[figure.colour])
    pen, period = ImageDraw.Draw(fabric), min(10 * OVERSAMPLING, math.ceil(width / 4))
    for top in range(period // 4, width, period):
        if figure.pattern == "striped":
            pen.rectangle((0, top, width, top + period // 3), fill=(25, 25, 25))
        if figure.pattern == "dotted":
            for left in range(period // 4, width, period):
                pen.ellipse((left, top, left + period // 2, top + period // 2), fill="white")
    return fabric
