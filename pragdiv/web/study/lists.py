"""Chooses a study's items, and deals them into blocks in which no picture or card comes up twice."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from pragdiv.attributes import input_key
from pragdiv.errors import UserError, check_count, check_number
from pragdiv.games import Game, Id
from pragdiv.stats.power import Expectation, advice
from pragdiv.web.study.design import shuffled

USUAL_TRIALS, USUAL_ITEMS = 30, 240
MOST_TRIALS, MOST_ITEMS, MOST_EXTRA_TRIALS, MOST_OPTIONS = 500, 10_000, 50, 100
ATTEMPTS = 30  # orders in which the games are tried for one block
ENOUGH_ITEMS = 0.9  # longer lists need fewer participants, which is worth a tenth of the items


@dataclass(frozen=True)
class Wishes:
    """The options of `pragdiv study build`. A size that is None is chosen to fit the sweep."""

    items: int | None = None
    trials: int | None = None
    practice: int = 2
    catch: int = 4
    catch_misses: int = 1
    ask_truth: bool = False
    repeat_pictures: bool = False
    seed: int = 0
    difference: float = 10
    baseline: float = 70
    item_sd: float = 30

    def __post_init__(self) -> None:
        check_number("--baseline", self.baseline, 0, 99)
        check_number("--difference", self.difference, 0, 100 - self.baseline, above=True)
        check_number("--item-sd", self.item_sd, 0, 100)
        check_count("--practice", self.practice, 0, MOST_EXTRA_TRIALS)
        check_count("--catch", self.catch, 0, MOST_EXTRA_TRIALS)
        check_count("--catch-misses", self.catch_misses, 0, MOST_EXTRA_TRIALS)
        if 0 < self.catch <= self.catch_misses:
            raise UserError(f"--catch-misses {self.catch_misses} lets everyone pass. Set it below --catch.")


class Plan:
    """The games of a study that compares so many conditions. Each participant gets one block of them."""

    def __init__(self, games: Sequence[Game], conditions: int, wishes: Wishes) -> None:
        self.conditions, self.wishes = conditions, wishes
        self._pool = candidates(games, wishes.seed)
        self._noun = "card" if games[0].task == "text" else "picture"
        self._shown = {game.id: _shown(game, wishes.repeat_pictures) for game in self._pool}
        self._check_sizes()
        blocks = self._best_blocks()
        self.trials, self.tested = len(blocks[0]), [game for block in blocks for game in block]
        # Everyone gets the same practice, so it shares no picture with any block.
        spare = (game for game in self._pool if game.references)
        self.practice = list(islice(self._without_repeats(spare, self.tested), wishes.practice))

    def __str__(self) -> str:
        wishes, items, trials = self.wishes, len(self.tested), self.trials
        asked = f" of the {wishes.items:,}" if wishes.items and wishes.items != items else ""
        expected = Expectation(wishes.difference, wishes.baseline, wishes.item_sd)
        return (
            f"{items:,}{asked} items make {items // trials * self.conditions:,} lists. Each has {trials} "
            f"test trials, {wishes.practice} for practice and {wishes.catch} catch trials.\n"
            + advice(expected, self.conditions, items, trials)
        )

    def _check_sizes(self) -> None:
        items, trials = self.wishes.items, self.wishes.trials
        conditions, available = self.conditions, len(self._pool)
        if available < conditions:
            raise UserError(
                f"Only {available} {self._noun}s are targets with a distractor, and {conditions} cells need "
                "as many. Sweep with a larger limit=, or with distractors."
            )
        if items is not None:
            check_count("--items", items, conditions, min(available, MOST_ITEMS))
        if trials is None:
            return
        check_count("--trials", trials, conditions, min(items or available, MOST_TRIALS))
        if trials % conditions:
            raise UserError(
                f"--trials {trials} cannot be shared equally among {conditions} cells. "
                f"Give a multiple of {conditions}, such as {trials - trials % conditions}."
            )
        if items and items % trials:
            raise UserError(
                f"--items {items} cannot be divided into lists of {trials} trials. "
                f"Give a multiple of {trials}, such as {items - items % trials}."
            )

    def _best_blocks(self) -> list[list[Game]]:
        """Return the longest blocks that hold all the wanted items, or nearly as many as any blocks do."""
        items, trials, step = self.wishes.items, self.wishes.trials, self.conditions
        wanted = items or max(min(len(self._pool), USUAL_ITEMS), trials or step)
        lengths = [trials] if trials else range(step, max(min(USUAL_TRIALS, wanted), step) + 1, step)
        blocks = {length: list(islice(self._blocks(length), wanted // length)) for length in lengths}
        held = {length: length * len(blocks[length]) for length in lengths}
        most = max(held.values())
        if most == 0 or (items and trials and most < items):
            raise UserError(
                f"Only {most:,} items fit into lists of {min(lengths)} trials that show no {self._noun} "
                "twice. Lower --trials or --items, or sweep with a larger limit= or fewer distractors. "
                f"If the data set has few {self._noun}s by design, add --repeat-pictures."
            )
        longest = max(length for length in lengths if held[length] >= ENOUGH_ITEMS * most)
        exact = [length for length in lengths if held[length] == items and 3 * length >= 2 * longest]
        return blocks[max(exact, default=longest)]

    def _blocks(self, length: int) -> Iterator[list[Game]]:
        """A game that one block passes over is the first for the next, so the items stay a random sample."""
        rest, rng = self._pool, random.Random(self.wishes.seed)
        while True:
            orders = (rng.sample(rest, len(rest)) if attempt else rest for attempt in range(ATTEMPTS))
            tried = (list(islice(self._without_repeats(order), length)) for order in orders)
            if (block := next((games for games in tried if len(games) == length), None)) is None:
                return
            yield block
            taken = {game.id for game in block}
            rest = [game for game in rest if game.id not in taken]

    def _without_repeats(self, games: Iterable[Game], earlier: Iterable[Game] = ()) -> Iterator[Game]:
        """Whoever has seen a picture as a target can rule it out later, which would raise their accuracy."""
        seen = {picture for game in earlier for picture in self._shown[game.id]}
        for game in games:
            if seen.isdisjoint(pictures := self._shown[game.id]):
                seen |= pictures
                yield game


def _shown(game: Game, only_target: bool) -> set[str]:
    referents = [game.target] if only_target else game.referents
    return {input_key(referent.text) if referent.text else referent.image for referent in referents}


def candidates(games: Sequence[Game], seed: int) -> list[Game]:
    """Return one game for each image, in random order. An earlier trial in a scene would rule out a box."""
    by_image: dict[Id, Game] = {}
    for game in shuffled([game for game in games if game.distractors], seed, "items"):
        by_image.setdefault(game.target.image_id, game)
    if crowded := [game for game in by_image.values() if len(game.referents) > MOST_OPTIONS]:
        raise UserError(f"Item {crowded[0].id} has over {MOST_OPTIONS} options. Use fewer distractors.")
    return list(by_image.values())
