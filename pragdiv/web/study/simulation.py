"""Simulated participants, to try a study's analysis before anyone is paid. They read no text."""

import math
import random
from functools import cache
from pathlib import Path

from pragdiv.errors import check_count
from pragdiv.stats.power import MOST_PARTICIPANTS
from pragdiv.web.study.answers import Answer, Answers
from pragdiv.web.study.design import read_design

# In log-odds. Every decoder is equally good, so any difference that is found is noise.
MEAN, PARTICIPANT_SD, ITEM_SD, TEXT_SD = 1.0, 0.6, 1.0, 0.7
GUESSERS, LEAVERS = 0.05, 0.05


def simulate(folder: Path, participants: int | None = None, seed: int = 0) -> Answers:
    """Return the answers of simulated participants, in a store that is never written to the disk."""
    design = read_design(folder)
    participants = min(4 * design.lists, MOST_PARTICIPANTS) if participants is None else participants
    check_count("--participants", participants, 1, MOST_PARTICIPANTS)
    rng, answers = random.Random(seed), Answers(None, design, abandoned_after=0)
    item_ease = cache(lambda item: rng.gauss(0, ITEM_SD))
    ease = cache(lambda item, text: MEAN + item_ease(item) + rng.gauss(0, TEXT_SD))
    for number in range(1, participants + 1):
        name, skill, guesses = f"simulated-{number}", rng.gauss(0, PARTICIPANT_SD), rng.random() < GUESSERS
        steps = answers.join(name, "simulated", seed=rng.getrandbits(63)).steps
        for place, step in enumerate(steps[: len(steps) // 2] if rng.random() < LEAVERS else steps):
            chance = 1 if step.kind == "catch" else 1 / (1 + math.exp(-ease(step.item.id, step.text) - skill))
            right = rng.random() < chance
            choices = [n for n in range(step.choices) if guesses or step.is_right(n) == right]
            choice, milliseconds = rng.choice(choices), rng.randint(1000, 6000)
            answers.record(name, Answer(place, choice, milliseconds, "simulated", False))
    return answers
