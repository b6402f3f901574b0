"""A section's scores within each group of its items, as `by=` divides them."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from more_itertools import map_reduce

from pragdiv.data.ids import as_id
from pragdiv.games import id_order
from pragdiv.metrics.diversity import ttr
from pragdiv.metrics.significance import DIVERSITY_SCORES
from pragdiv.reporting import names, tables
from pragdiv.reporting.findings import LEVEL, contrasts_with_beam
from pragdiv.reporting.rows import Averaged, Result, Row, cell_keys
from pragdiv.reporting.sections import Section, slug
from pragdiv.reporting.tables import Line, Table, Value
from pragdiv.storage.results import Record, group_column
from pragdiv.text import words

GROUPS = "groups.csv"
OF_TEXTS = ("chair_s", "cider", "length", *DIVERSITY_SCORES, *names.CONSTRUCTIONS)
ORDERED = ("far", "split", "close")  # from easy to hard; other groups go by number or name


class Division:
    """A section, and one for each value of an item's property."""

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
            value: contrasts_with_beam(part, [own for own in part.scores if own not in DIVERSITY_SCORES], {})
            for value, part in self.parts.items()
        }

    def tables(self) -> list[Table]:
        section = self.section
        accuracies = [f"accuracy_{name}" for name in section.listeners] or ["accuracy"]
        heard = self._present([*accuracies, "true_accuracy", "people_accuracy"])
        users = [own for own in section.averaged if own in section.general_scores and own not in names.SCORES]
        texts = self._present([*OF_TEXTS, *users])
        tested = (
            "Δ: less beam search on the same games, with Holm's correction within each group and score. "
            f"Bold: p < {LEVEL}."
        )
        weighed = "CIDEr weighs words over all items. Types grow with the size of a group."
        found = [
            self._table("accuracy", "Accuracy", heard, [tables.INTERVAL_NOTE, tested], detailed=True),
            self._table("texts", "Texts", texts, [weighed, tables.SHORT_NOTE], detailed=False),
        ]
        return [table for table, scores in zip(found, (heard, texts), strict=True) if scores]

    def records(self) -> list[Record]:
        return [
            self._record(value, row, score)
            for value, part in self.parts.items()
            for row in part.rows
            for score in filter(row.values, part.scores)
        ]

    def _record(self, value: str, row: Row, score: str) -> Record:
        record: Record = {"section": self.section.title, "label": row.label, "by": self.key, "group": value}
        record |= {"items": len(row.results[0].texts), "score": score, "mean": row.mean(score)}
        record |= dict(zip(("low", "high"), row.intervals.get(score, (None, None)), strict=True))
        contrast = self.contrasts[value].get(score, {}).get(row)
        record |= {key: getattr(contrast, key, None) for key in ("difference", "p_holm")}
        return record | {"listener_steered": row.steered, "cell": cell_keys([row])}

    def _present(self, scores: Sequence[str]) -> list[str]:
        return [score for score in scores if any(score in part.scores for part in self.parts.values())]

    def _table(self, name: str, title: str, scores: list[str], notes: list[str], detailed: bool) -> Table:
        tested = [
            own for own in scores if detailed and any(own in found for found in self.contrasts.values())
        ]
        lines = []
        for number, whole in enumerate(self.section.rows):
            for value, part in self.parts.items():
                row, contrasts = part.rows[number], self.contrasts[value]
                values = [Value(f"{len(row.results[0].texts):,}")]
                values += [tables.score_value(part, row, score, detailed) for score in scores]
                values += [tables.contrast_value(own, contrasts.get(own, {}).get(row)) for own in tested]
                values = [replace(own, published="") for own in values]
                lines.append(Line(f"{whole.title}, {value}", values, whole.key, cell_keys([row])))
        columns = ["Items", *map(self.section.score_title, scores)]
        columns += [f"Δ {self.section.score_title(score)}" for score in tested]
        note = tables.table_notes([self.section], *notes)
        heading = f"Decoder, {self.key}"
        return Table(f"{self.name}-{name}", f"{title} by {self.key}", columns, lines, note, heading=heading)


def divisions(section: Section) -> list[Division]:
    """A section's cells have the same games, so the groups that one records hold for all."""
    cells = (cell for result in section.results for cell in (result.cell, *result.repeats))
    found = dict.fromkeys(
        (key, tuple(item[group_column(key)] for item in cell.items))
        for cell in cells
        if (key := cell.metrics.get("by")) and group_column(key) in cell.items[0]
    )
    alike = map_reduce(found, lambda own: slug(own[0])).values()
    return [Division(section, *own, number) for same in alike for number, own in enumerate(same)]


def _narrowed(row: Row, places: list[int]) -> Row:
    return replace(row, results=[_part_of(result, places, row.averaged) for result in row.results])


def _part_of(result: Result, places: list[int], averaged: Averaged) -> Result:
    """With those scores that the items and their texts are enough for."""
    cell, columns, scores = result.cell, result.columns.iloc[places], dict[str, float | None]()
    items = [cell.items[at] for at in places]
    for score, (column, factor) in averaged.items():
        if score in result.scores and column in columns and columns[column].notna().any():
            scores[score] = factor * float(columns[column].mean())
    for score in result.trials:
        outcomes = [correct for item in items for _, correct in item.get(names.trials_column(score)) or ()]
        scores[score] = 100 * fmean(outcomes) if outcomes else None
    if "types" in result.scores:
        tokens = [word for at in places for word in words(result.texts[at])]
        scores |= {"ttr1": ttr(tokens, 1), "ttr2": ttr(tokens, 2), "types": len(set(tokens))}
    predictions = [cell.predictions[at] for at in places]
    part = replace(
        cell, metrics=cell.metrics | scores, scores=[*scores], items=items, predictions=predictions
    )
    return Result(part, result.repeats)
