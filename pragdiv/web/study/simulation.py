"""Simulated participants, to try a study's analysis before anyone is paid. They read no text."""

import math
import random
from functools import cache

from pragdiv.games import Id
from pragdiv.web.study.answers import Answer, Answers, Participant
from pragdiv.web.study.design import Design

# In log-odds. Every decoder is equally good, so any difference that is found is noise.
MEAN, PARTICIPANT_SD, ITEM_SD, TEXT_SD = 1.0, 0.6, 1.0, 0.7
GUESSERS, LEAVERS = 0.05, 0.05


def simulate(design: Design, participants: int, seed: int = 0) -> list[Participant]:
    """They pass through the same store as people, but not through its file."""
    rng, answers = random.Random(seed), Answers(None, design, abandoned_after=0)

    @cache
    def item_ease(_: Id) -> float:
        return rng.gauss(0, ITEM_SD)

    @cache
    def ease(item: Id, _: str) -> float:
        return MEAN + item_ease(item) + rng.gauss(0, TEXT_SD)

    for number in range(1, participants + 1):
        name, skill, guesses = f"simulated-{number}", rng.gauss(0, PARTICIPANT_SD), rng.random() < GUESSERS
        steps = answers.join(name, "simulated", seed=rng.getrandbits(63)).steps
        for place, step in enumerate(steps[: len(steps) // 2] if rng.random() < LEAVERS else steps):
            chance = 1 if step.kind == "catch" else 1 / (1 + math.exp(-ease(step.item.id, step.text) - skill))
            right = rng.random() < chance
            choices = [n for n in range(step.choices) if guesses or step.is_right(n) == right]
            answers.record(
                name, Answer(place, rng.choice(choices), rng.randint(1000, 6000), "simulated", False)
            )
    return answers.everyone()
