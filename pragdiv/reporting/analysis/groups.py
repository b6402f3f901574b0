"""A section's scores within each group of its items, as `by=` divides them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, product
from statistics import fmean
from typing import NamedTuple

import numpy as np
from more_itertools import map_reduce

from pragdiv.data.user_files.ids import as_id
from pragdiv.games import id_order
from pragdiv.metrics.diversity import ttr
from pragdiv.reporting.analysis.corpus_scores import CORPUS_SCORES, pseudo_values
from pragdiv.reporting.analysis.findings import Contrast, corrected, differences, paired_contrasts
from pragdiv.reporting.analysis.result import Result
from pragdiv.reporting.analysis.rows import Averaged, Pair, Row
from pragdiv.reporting.analysis.sections import Section, slug
from pragdiv.reporting.names import grouped, trials_column
from pragdiv.stats.intervals import UNBOUNDED, group_difference
from pragdiv.stats.significance import DIVERSITY_SCORES
from pragdiv.storage.cells import group_column
from pragdiv.text import words

MOST_PAIRED, REST = 6, "the other groups"
ORDERED = ("far", "split", "close")  # from easy to hard; other groups go by number or name


class Between(NamedTuple):
    """A score in one group less that in another, for a row's own score or for its gain over a baseline."""

    row: Row
    against: Row | None
    group: str
    other: str


class Grouping:
    """A section, divided into one for each value of a property of its items."""

    def __init__(self, section: Section, key: str, values: Sequence[str], number: int = 0) -> None:
        self.section, self.key, self.values = section, key, np.array(values)
        self.name = f"{section.slug}-by-{slug(key)}" + (f"-{number + 1}" if number else "")
        self.members = map_reduce(range(len(values)), values.__getitem__)
        is_known = self.members.keys() <= {*ORDERED}
        self.is_ordered = is_known or all(isinstance(as_id(value), int) for value in self.members)
        order = ORDERED.index if is_known else lambda value: id_order(as_id(value))
        self.is_repetition = key == "repetition" and "history" in section.context
        self._parts: dict[tuple[Row, str], Row] = {}
        self.parts = {
            group: Section(section.context, [self.part_of(row, group) for row in section.rows])
            for group in sorted(self.members, key=order)
        }
        self.contrasts = {group: self._within(group) for group in self.parts}

    def part_of(self, row: Row, group: str) -> Row:
        if (row, group) not in self._parts:
            self._parts[row, group] = _narrowed(row, self.members[group])
        return self._parts[row, group]

    @property
    def compared_scores(self) -> list[str]:
        """The scores that the figures and the table of differences between groups show."""
        wanted = ("accuracy", "true_accuracy", "slot_error", self.section.likelihood, "length")
        return [score for score in (*wanted, *self.section.user_scores) if score in self.section.averaged]

    @cached_property
    def between(self) -> dict[str, dict[Between, Contrast]]:
        """Test each two groups, or of many groups each against the rest. Holm's correction is by score."""
        marks = {group: self.values == group for group in self.parts}
        sides = [(b, a) for a, b in combinations(self.parts, 2)]
        if len(self.parts) > MOST_PAIRED:
            sides = [(group, REST) for group in self.parts if len(self.members[group]) > 1]
        section, found = self.section, {}
        for score in self.compared_scores if len(self.parts) > MOST_PAIRED else section.averaged:
            series: list[tuple[Row, Row | None]] = [(row, None) for row in section.rows]
            series += section.pairs if score in section.tested_scores else []
            levels, gains = dict[Between, Contrast](), dict[Between, Contrast]()
            for (row, against), (group, other) in product(series, sides):
                two = marks[group], ~marks[group] if other is REST else marks[other]
                if against:
                    values = differences(Pair(row, against), score, two)
                else:
                    values = row.per_item(score, groups=two)
                if values is not None and (test := group_contrast(values, section.clusters, *two)):
                    (gains if against else levels)[Between(row, against, group, other)] = test
            found[score] = corrected(levels) | corrected(gains)
        return {score: tests for score, tests in found.items() if tests}

    def _within(self, group: str) -> dict[str, dict[Pair, Contrast]]:
        """Test the section's pairs on one group's items."""
        section, part = self.section, self.parts[group]
        whole = {Pair(*(self.part_of(row, group) for row in pair)): pair for pair in section.pairs}
        scores = [s for s in part.scores if s in section.tested_scores and s not in DIVERSITY_SCORES]
        found = paired_contrasts(part, list(whole), scores)
        return {score: {whole[pair]: test for pair, test in tests.items()} for score, tests in found.items()}


def groupings(section: Section) -> list[Grouping]:
    """Return a grouping for each `by=` of the cells. They share their games, so one's groups hold for all."""
    cells = (cell for result in section.results for cell in result.cells)
    found = dict.fromkeys(
        (key, tuple(item[group_column(key)] for item in cell.items))
        for cell in cells
        if (key := cell.metrics.get("by")) and group_column(key) in cell.items[0]
    )
    namesakes = grouped(found, lambda pair: slug(pair[0]))
    return [Grouping(section, *pair, number) for alike in namesakes for number, pair in enumerate(alike)]


def group_contrast(
    values: np.ndarray, clusters: np.ndarray, first: np.ndarray, second: np.ndarray
) -> Contrast | None:
    if (found := group_difference(values, clusters, first, second)) is None:
        return None
    # If every cluster shows the same difference, there is no t-test, but there is a sign test.
    unanimous = 2.0 ** (1 - found.clusters) if round(found.mean, 9) else 1
    return Contrast(found.mean, found.interval(UNBOUNDED), unanimous if found.p is None else found.p, None)


def _narrowed(row: Row, places: list[int]) -> Row:
    units = {name: [clusters[at] for at in places] for name, clusters in row.units.items()}
    return replace(
        row, results=[_part_of(result, places, row.averaged) for result in row.results], units=units
    )


def _part_of(result: Result, places: list[int], averaged: Averaged) -> Result:
    """Return the result on some items, with the scores that those and their texts are enough for."""
    cell, columns, scores = result.cell, result.columns.iloc[places], dict[str, float | None]()
    items = [cell.items[at] for at in places]
    columns = columns.assign(**{s: pseudo_values(s, items) for s in CORPUS_SCORES if s in averaged})
    for score, (column, factor) in averaged.items():
        if score in result.scores and column in columns and columns[column].notna().any():
            scores[score] = factor * float(columns[column].mean())
    for score in result.by_trial:
        outcomes = [correct for item in items for _, correct in item.get(trials_column(score)) or ()]
        scores[score] = 100 * fmean(outcomes) if outcomes else None
    if "types" in result.scores:
        tokens = [word for at in places for word in words(result.counted_texts[at])]
        scores |= {"ttr1": ttr(tokens, 1), "ttr2": ttr(tokens, 2), "types": len(set(tokens))}
    part = replace(cell, metrics=cell.metrics | scores, scores=[*scores], items=items)
    part.predictions = [cell.predictions[at] for at in places]
    return Result(part, result.repeats)
