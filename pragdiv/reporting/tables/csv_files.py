"""The numbers behind a report, as CSV files at full precision."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd

from pragdiv.reporting.analysis.curves import Curve, Estimates, Matched
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.rows import Row, cell_keys
from pragdiv.reporting.summary import csv_bytes
from pragdiv.storage.cells import Cell

CELL_COLUMNS = ("dataset", "split", "distractors", "listener", "seed", "training_seed", "listener_steered")
ROW_COLUMNS = ("label", "decoder", "listener_steered")
Lines = Iterator[tuple[Sequence[Row], tuple[Any, ...]]]  # a file's lines, each with the rows that it is about


def csv_files(analyses: Sequence[Findings], cells: Sequence[Cell]) -> dict[str, bytes]:
    tests = ("against", "score", "difference", "low", "high", "p", "p_holm", "draws", "against_cell")
    reading = ("accuracy", "low", "high", "bound", "against", "label")
    checks = ("mostly_interpolated", "listener_steered", "true_accuracy", "true_low", "true_high")
    tables: dict[str, tuple[Callable[[Findings], Lines], Sequence[str]]] = {
        "intervals.csv": (_intervals, (*ROW_COLUMNS, "score", "mean", "sd", "runs", "low", "high")),
        "tests.csv": (_tests, (*ROW_COLUMNS, *tests)),
        "words.csv": (_words, (*ROW_COLUMNS, "change", "word", "count")),
    }
    for key in (findings.section.likelihood for findings in analyses):
        tables[f"matched-{key}.csv"] = (
            partial(_matched, key),
            ("curve", "minus", "share", key, *reading, *checks),
        )
    files = {"items.csv": _items(analyses, cells)}
    for name, (lines, header) in tables.items():
        body = [
            (findings.section.title, *line, cell_keys(rows), findings.section.context.get("listener_model"))
            for findings in analyses
            for rows, line in lines(findings)
        ]
        files[name] = csv_bytes([("section", *header, "cell", "listener_model"), *body])
    return files


def _about(row: Row, score: str, *values: Any) -> tuple[list[Row], tuple[Any, ...]]:
    return [row], (row.label, row.decoder, row.inflated(score), *values)


def _intervals(findings: Findings) -> Lines:
    for row in findings.section.rows:
        for score in filter(row.values, findings.section.scores):
            ends = row.intervals.get(score, (None, None))
            yield _about(row, score, score, row.mean(score), row.spread(score), len(row.values(score)), *ends)


def _tests(findings: Findings) -> Lines:
    for score, contrasts in findings.contrasts.items():
        for row, gain in contrasts.items():
            if beam := findings.section.beams[row]:
                test = *(gain.interval or (None, None)), gain.p, gain.p_holm, gain.draws
                yield _about(row, score, beam.label, score, gain.difference, *test, cell_keys([beam]))


def _matched(likelihood: str, findings: Findings) -> Lines:
    checked = findings.matched_truth.get("true_accuracy")
    truth = _series(checked) if checked else {}
    for matched in findings.matches if findings.section.likelihood == likelihood else ():
        for (curve, minus), at in _series(matched).items():
            beam, labels = matched.beam.label, "; ".join(row.label for row in curve.rows)
            for share, read in at.items():
                reading = matched.beam_likelihood * share / 100, read.value, *(read.interval or (None, None))
                bound = {"≥": "lower", "≤": "upper"}.get(read.bound)
                doubts = read.rough, curve.rows[0].inflated("accuracy")
                true = truth.get((curve, minus), {}).get(share)
                ends = (true.value, *(true.interval or (None, None))) if true else (None, None, None)
                yield curve.rows, (curve.title, minus, share, *reading, bound, beam, labels, *doubts, *ends)


def _series(matched: Matched) -> dict[tuple[Curve, str | None], Estimates]:
    """Return each curve's readings, by the curve and the title of what is subtracted from it."""
    over_papers = matched.over_papers if len(matched.papers) > 1 else {}
    series: dict[tuple[Curve, str | None], Estimates] = {(c, None): at for c, at in matched.accuracy.items()}
    series |= {(curve, matched.beam.label): at for curve, at in matched.gain.items()}
    series |= {(first, second.title): at for (first, second), at in matched.differences.items()}
    return series | {(curve, matched.papers_title): at for curve, at in over_papers.items()}


def _words(findings: Findings) -> Lines:
    for row, changes in findings.words.items():
        yield from (_about(row, "", name, *word) for name, change in changes.items() for word in change.words)


def _items(analyses: Sequence[Findings], cells: Sequence[Cell]) -> bytes:
    counted = {result.cell.folder for findings in analyses for result in findings.section.results}
    parameters = [key for cell in cells for key in cell.parameters]
    settings = ["label", *CELL_COLUMNS, "listener_model", "speaker", "decoder", *dict.fromkeys(parameters)]
    settings += sorted({key for cell in cells for key in cell.metrics if key.startswith("listener_steered_")})
    frames = {cell.folder: pd.DataFrame(cell.items, dtype=object) for cell in cells}
    named = dict.fromkeys(["id", "text", *(key for frame in frames.values() for key in frame)])
    columns = [key for key in named if key not in ("cell", "label", "format_version")]
    lines = [csv_bytes([["cell", "folder", "repeat", *settings, *columns]])]
    for cell in cells:
        head = [cell.metrics["cell"], cell.folder, cell.folder not in counted]
        head += map(cell.metrics.get, settings)
        items = frames[cell.folder].assign(text=[said["text"] for said in cell.predictions])
        table = items.reindex(columns=columns).to_numpy(object, na_value=None)
        lines.append(csv_bytes(head + line for line in table.tolist()))
    return b"".join(lines)
