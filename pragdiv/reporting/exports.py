"""The numbers behind the report, at full precision, as tidy CSV files."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.matched import Estimates
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.summary import columns_of, csv_bytes
from pragdiv.storage.results import Cell, Record

CELL_COLUMNS = (
    "dataset",
    "split",
    "distractors",
    "listener",
    "seed",
    "training_seed",
    "listener_steered",
    "decoder",
)
ROW_COLUMNS = ("section", "label", "decoder", "listener_steered")


def csv_files(analyses: Sequence[Findings], cells: Sequence[Cell]) -> dict[str, bytes]:
    tables = {
        "intervals.csv": (_intervals, (*ROW_COLUMNS, "score", "mean", "sd", "runs", "low", "high")),
        "tests.csv": (
            _tests,
            (*ROW_COLUMNS, "against", "score", "difference", "low", "high", "p", "p_holm", "draws"),
        ),
        "matched-cider.csv": (
            _matched,
            ("section", "curve", "minus", "share", "cider", "accuracy", "low", "high", "bound"),
        ),
        "words.csv": (_words, (*ROW_COLUMNS, "change", "word", "count")),
    }
    files = {
        name: csv_bytes([header, *((own.section.title, *line) for own in analyses for line in lines(own))])
        for name, (lines, header) in tables.items()
    }
    return files | {"items.csv": csv_bytes(_items(analyses, cells))}


def _row(row: Row) -> tuple[Any, ...]:
    return row.label, row.decoder, row.steered


def _intervals(findings: Findings) -> Iterator[tuple[Any, ...]]:
    for row in findings.section.rows:
        for score in findings.section.scores:
            if runs := len(row.values(score)):
                yield (
                    *_row(row),
                    score,
                    row.mean(score),
                    row.spread(score),
                    runs,
                    *(row.interval(score) or (None, None)),
                )


def _tests(findings: Findings) -> Iterator[tuple[Any, ...]]:
    beam = findings.section.baseline("beam")
    for score, contrasts in findings.contrasts.items():
        for row, own in contrasts.items():
            ends = own.interval or (None, None)
            yield *_row(row), beam and beam.label, score, own.difference, *ends, own.p, own.p_holm, own.draws


def _matched(findings: Findings) -> Iterator[tuple[Any, ...]]:
    if (matched := findings.matched) is None:
        return
    two = len(matched.papers) > 1
    series: list[tuple[str, str | None, Estimates]] = [
        *((curve.title, None, at) for curve, at in matched.accuracy.items()),
        *((curve.title, "Beam", at) for curve, at in matched.gain.items()),
        *((first.title, second.title, at) for (first, second), at in matched.differences.items()),
        *((curve.title, matched.papers_title, at) for curve, at in matched.over_papers.items() if two),
    ]
    for curve, minus, at in series:
        for share, own in at.items():
            cider, bound = matched.beam_cider * share / 100, {"≥": "lower", "≤": "upper"}.get(own.bound)
            yield curve, minus, share, cider, own.value, *(own.interval or (None, None)), bound


def _words(findings: Findings) -> Iterator[tuple[Any, ...]]:
    for row, changes in findings.words.items():
        for name, change in changes.items():
            yield from ((*_row(row), name, word, count) for word, count in change.words)


def _items(analyses: Sequence[Findings], cells: Sequence[Cell]) -> Iterator[Sequence[Any]]:
    counted = {run.cell.folder for findings in analyses for run in findings.section.runs}
    settings = list(dict.fromkeys([*CELL_COLUMNS, *(key for cell in cells for key in cell.parameters)]))
    first_items: list[Record] = [item for cell in cells for item in cell.items[:1]]
    scores = [key for key in columns_of(first_items) if key not in ("id", "format_version")]
    yield ["cell", "repeat", *settings, "id", "text", *scores]
    for cell in cells:
        head = [str(cell.folder), cell.folder not in counted, *(cell.metrics.get(key) for key in settings)]
        for said, item in zip(cell.predictions, cell.items, strict=True):
            values = (
                json.dumps(value) if isinstance(value, list) else value for value in map(item.get, scores)
            )
            yield [*head, said["id"], said["text"], *values]
