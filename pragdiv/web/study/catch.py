"""Catch trials. They are drawn or invented, since no real item's answer is known to be plain."""

from collections.abc import Callable

from PIL import Image, ImageDraw

from pragdiv.attributes import Slot, write_slots
from pragdiv.web.study.design import Card, Item, Option, shuffled

SIDE = 320
# Shape and colour each tell the answer, so it takes no colour vision.
COLOURS = {"red": "#d62020", "blue": "#1f5fd6", "yellow": "#f2c800", "black": "#111111"}
SHAPES = ("circle", "square", "triangle", "cross")
CORNERS = ((0.05, 0.05), (0.55, 0.05), (0.05, 0.55), (0.55, 0.55))
# Each of the three tells the answer.
NAMES = ("Maple House", "The Silver Key", "Orchard Corner", "Blackbird Hall")
KINDS = ("bakery", "library", "cinema", "pharmacy")
PLACES = ("near the station", "beside the park", "opposite the school", "on the hill")


def written_item(name: str, seed: int, as_lists: bool) -> Item:
    """Return an item of four cards that have nothing in common, as attribute lists or as sentences."""
    facts = list(zip(*(shuffled(each, seed, name, each[0]) for each in (NAMES, KINDS, PLACES)), strict=True))
    cards: list[Option | Card] = []
    for title, kind, place in facts:
        slots = [Slot("name", title), Slot("type", kind), Slot("place", place)]
        text = write_slots(slots) if as_lists else f"{title} is a {kind} {place}."
        cards.append(Card(title, text, [list(slot) for slot in slots] if as_lists else None))
    return Item(name, name, cards, ["There is a {1} called {0} {2}.".format(*facts[0])])


def drawn_item(name: str, seed: int, in_one_scene: bool, keep: Callable[[Image.Image], str]) -> Item:
    """Return an item of four shapes in four colours. `keep` stores a picture and returns its name."""
    colours, shapes = shuffled(list(COLOURS), seed, name), shuffled(SHAPES, seed, name, "shape")
    figures = list(zip(colours, shapes, strict=True))
    names = [f"{colour} {shape}" for colour, shape in figures]
    options: list[Option | Card]
    if in_one_scene:
        scene = _blank()
        boxes = [[x, y, 0.4, 0.4] for x, y in shuffled(CORNERS, seed, name, "corner")]
        for figure, box in zip(figures, boxes, strict=True):
            _draw(scene, *figure, box)
        image = keep(scene)
        options = [Option(label, image, box) for label, box in zip(names, boxes, strict=True)]
    else:
        pictures = [_draw(_blank(), *figure, [0, 0, 1, 1]) for figure in figures]
        options = [Option(label, keep(picture)) for label, picture in zip(names, pictures, strict=True)]
    return Item(name, name, options, [f"a {names[0]}"])


def _blank() -> Image.Image:
    return Image.new("RGB", (SIDE, SIDE), "#eeeeee")


def _draw(image: Image.Image, colour: str, shape: str, box: list[float]) -> Image.Image:
    x, y, radius = SIDE * (box[0] + box[2] / 2), SIDE * (box[1] + box[3] / 2), SIDE * box[2] * 0.3
    pen, fill = ImageDraw.Draw(image), COLOURS[colour]
    if shape == "circle":
        pen.circle((x, y), radius, fill=fill)
    elif shape == "cross":
        for across, down in ((radius, radius / 3), (radius / 3, radius)):
            pen.rectangle((x - across, y - down, x + across, y + down), fill=fill)
    else:
        pen.regular_polygon((x, y, 1.2 * radius), 4 if shape == "square" else 3, fill=fill)
    return image
