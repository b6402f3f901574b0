"""A section's scores within each group of its items, as `by=` divides them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from more_itertools import map_reduce

from pragdiv.data.user_files.ids import as_id
from pragdiv.games import id_order
from pragdiv.metrics.diversity import ttr
from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import LEVEL, contrasts_with_beam
from pragdiv.reporting.analysis.rows import Averaged, Result, Row, cell_keys
from pragdiv.reporting.analysis.sections import Section, build_sections, slug
from pragdiv.reporting.summary import print_groups, write_records
from pragdiv.reporting.tables import scores as tables
from pragdiv.reporting.tables.listeners import listener_accuracy
from pragdiv.reporting.tables.scores import Line, Table, Value
from pragdiv.stats.significance import DIVERSITY_SCORES
from pragdiv.storage.cells import Cell, Record, group_column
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
        return [table for table in (self._accuracy(), self._texts()) if table.columns[1:]]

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

    def _accuracy(self) -> Table:
        section, listeners = self.section, self.section.listeners
        scores = self._present([*["accuracy"] * (not listeners), "true_accuracy", "people_accuracy"])
        titles = {f"accuracy_{name}": name + section.listener_marks(name) for name in listeners}
        titles |= {score: section.score_title(score) for score in scores}
        tested = [score for score in titles if any(score in own for own in self.contrasts.values())]

        def values(group: str, row: Row) -> list[Value]:
            contrasts = [self.contrasts[group].get(score, {}).get(row) for score in tested]
            return [
                *(listener_accuracy(row, name) for name in listeners),
                *(tables.score_value(self.parts[group], row, score, interval=True) for score in scores),
                *(tables.contrast_value("accuracy", own) for own in contrasts),
            ]

        note = (
            f"{tables.INTERVAL_NOTE} Δ: less beam search on the same games, with Holm's correction within "
            f"each group and score. Bold: p < {LEVEL}."
        )
        return self._table(
            "Accuracy", [*titles.values(), *(f"Δ {titles[own]}" for own in tested)], values, note
        )

    def _texts(self) -> Table:
        section = self.section
        scores = self._present([*OF_TEXTS, *section.user_scores])

        def values(group: str, row: Row) -> list[Value]:
            return [tables.score_value(self.parts[group], row, score) for score in scores]

        note = f"CIDEr weighs words over all items. Types grow with a group's size. {tables.SHORT_NOTE}"
        return self._table("Texts", list(map(section.score_title, scores)), values, note)

    def _table(
        self, title: str, columns: list[str], values: Callable[[str, Row], list[Value]], note: str
    ) -> Table:
        lines = [
            Line(
                f"{row.title}, {group}",
                [Value(f"{len(row.results[0].texts):,}"), *values(group, row)],
                row.key,
                cell_keys([row]),
            )
            for rows in zip(*(part.rows for part in self.parts.values()), strict=True)
            for group, row in zip(self.parts, rows, strict=True)
        ]
        name, notes = f"{self.name}-{title.lower()}", tables.table_notes([self.section], note)
        heading = f"Decoder, {self.key}"
        return Table(name, f"{title} by {self.key}", ["Items", *columns], lines, notes, heading=heading)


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


def report_groups(cell: Cell, folder: Path) -> None:
    """Write and print one cell's scores by group."""
    if records := divisions(build_sections([cell])[0])[0].records():
        write_records(folder / GROUPS, records)
        print_groups(records)
