"""The numbers behind a report, as CSV files at full precision."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from pragdiv.reporting.analysis.curves import Curve, Estimates, Matched
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.rows import Row, cell_keys

ROW_COLUMNS = ("label", "decoder", "listener_steered")
Grid = Iterable[Sequence[Any]]  # a header, then the lines
Lines = Iterator[tuple[Sequence[Row], tuple[Any, ...]]]  # a file's lines, each with the rows that it is about


def csv_tables(analyses: Sequence[Findings]) -> dict[str, Grid]:
    """Return the header and the lines of each file, by its name."""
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
    files: dict[str, Grid] = {}
    for name, (lines, header) in tables.items():
        body = [
            (findings.section.title, *line, cell_keys(rows), findings.section.context.get("listener_model"))
            for findings in analyses
            for rows, line in lines(findings)
        ]
        files[name] = [("section", *header, "cell", "listener_model"), *body]
    return files


def _about(row: Row, score: str, *values: Any) -> tuple[list[Row], tuple[Any, ...]]:
    return [row], (row.label, row.decoder, row.inflated(score), *values)


def _intervals(findings: Findings) -> Lines:
    for row in findings.section.rows:
        for score in filter(row.values, findings.section.scores):
            ends = row.intervals.get(score, (None, None))
            yield _about(row, score, score, row.mean(score), row.spread(score), len(row.values(score)), *ends)


def _tests(findings: Findings) -> Lines:
    for score, contrasts in findings.tests.items():
        for (row, other), gain in contrasts.items():
            test = *(gain.interval or (None, None)), gain.p, gain.p_holm, gain.draws
            yield _about(row, score, other.label, score, gain.difference, *test, cell_keys([other]))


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
