"""An invented corpus whose inputs are text: attribute lists or sentences about pets."""

import random

from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.module import GameDataModule
from pragdiv.games import Referent

ANIMALS, COLOURS = ("cat", "dog", "goat"), ("red", "grey", "black")
SYLLABLES = ("ba", "ko", "mi", "ru", "te", "lo")


def pet(name, animal, colour, town, as_list=True):
    """Return an input and what people say of it. A pet may have no town."""
    place = f" from {town}" if town else ""
    texts = (f"{name} is a {colour} {animal}{place}.", f"{name}, a {animal}{place}, is {colour}.")
    if as_list:
        return f"name[{name}], animal[{animal}], colour[{colour}]" + f", town[{town}]" * bool(town), texts
    return f"we call the {colour} {animal} {name}" + f" in {town}" * bool(town), texts


def pets(count, seed, as_list=True):
    rng = random.Random(seed)

    def name():
        return "".join(rng.choices(SYLLABLES, k=2)).title()

    return [
        pet(name(), rng.choice(ANIMALS), rng.choice(COLOURS), rng.choice([None, name() + "ton"]), as_list)
        for _ in range(count)
    ]


class Pets(GameDataModule):
    def __init__(self, cache, as_list=True):
        super().__init__("pets", cache, min_count=1)
        self.as_list = as_list

    def read(self):
        splits = {
            split: [
                Item(Referent(f"{split}-{number}", text=text), texts)
                for number, (text, texts) in enumerate(pets(count, split, self.as_list))
            ]
            for split, count in (("train", 300), ("val", 8))
        }
        return Corpus("text", splits, f"pets-{self.as_list}")
