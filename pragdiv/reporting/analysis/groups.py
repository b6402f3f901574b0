"""A section's scores within each group of its items, as `by=` divides them."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from more_itertools import map_reduce

from pragdiv.data.user_files.ids import as_id
from pragdiv.games import id_order
from pragdiv.metrics.diversity import ttr
from pragdiv.reporting.analysis.corpus_scores import CORPUS_SCORES, pseudo_values
from pragdiv.reporting.analysis.findings import contrasts_with_beam
from pragdiv.reporting.analysis.rows import Averaged, Result, Row
from pragdiv.reporting.analysis.sections import Section, slug
from pragdiv.reporting.names import grouped, trials_column
from pragdiv.stats.significance import DIVERSITY_SCORES
from pragdiv.storage.cells import group_column
from pragdiv.text import words

ORDERED = ("far", "split", "close")  # from easy to hard; other groups go by number or name


class Grouping:
    """A section, divided into one for each value of a property of its items."""

    def __init__(self, section: Section, key: str, values: Sequence[str], number: int = 0) -> None:
        self.section, self.key = section, key
        self.name = f"{section.slug}-by-{slug(key)}" + (f"-{number + 1}" if number else "")
        members = map_reduce(range(len(values)), values.__getitem__)
        order = ORDERED.index if members.keys() <= {*ORDERED} else lambda value: id_order(as_id(value))
        self.parts = {
            value: Section(section.context, [_narrowed(row, members[value]) for row in section.rows])
            for value in sorted(members, key=order)
        }
        self.contrasts = {
            value: contrasts_with_beam(part, [key for key in part.scores if key not in DIVERSITY_SCORES])
            for value, part in self.parts.items()
        }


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
