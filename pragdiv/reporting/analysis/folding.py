"""From results to rows: which are seeds of one setting, which are repeats, and which contradict."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from pragdiv.reporting import names
from pragdiv.reporting.analysis.result import Result
from pragdiv.reporting.analysis.rows import Averaged, Row, Units, in_table_order
from pragdiv.reporting.names import grouped
from pragdiv.storage.cells import canonical
from pragdiv.storage.files import fingerprint


def folded_rows(results: Sequence[Result]) -> list[Row]:
    averaged, units, rows = _averaged(results), _units(results), []
    for alike in grouped(results, lambda result: fingerprint(canonical(result.settings))):
        attempts: list[list[Result]] = [[] for _ in alike]
        for result in alike:
            fitting = next(kept for kept in attempts if not any(_contradict(result, other) for other in kept))
            fitting.append(result)
        rows += [
            Row(_distinct(kept), averaged, units, number) for number, kept in enumerate(attempts, 1) if kept
        ]
    added = names.distinctions([row.cell_label for row in rows], [row.settings for row in rows])
    return in_table_order([replace(row, added=settings) for row, settings in zip(rows, added, strict=True)])


def _units(results: Sequence[Result]) -> Units:
    """Return the clusters that any of the cells records. They share their games, so these hold for all."""
    cells = (result.cell for result in results if "cluster" in result.cell.items[0])
    clustered = (cell for cell in cells if cell.metrics.get("cluster") and "cluster" not in cell.scores)
    return {cell.metrics["cluster"]: [item["cluster"] for item in cell.items] for cell in clustered}


def _contradict(first: Result, second: Result) -> bool:
    same = (first.checkpoint, first.identity.seed) == (second.checkpoint, second.identity.seed)
    return same and not first.agrees_with(second)


def _distinct(results: Sequence[Result]) -> list[Result]:
    """Merge repeats, so that a decoder that gives one output for every seed counts once."""
    kept: list[Result] = []
    for result in results:
        for number, earlier in enumerate(kept):
            if earlier.checkpoint == result.checkpoint and earlier.agrees_with(result):
                kept[number] = earlier.repeated_by(result)
                break
        else:
            kept.append(result)
    return kept


def _averaged(results: Sequence[Result]) -> Averaged:
    """Find each score's column: the declared one, its namesake, or the only one whose mean it always is."""
    declared = {"accuracy": "correct"} | {k: v for result in results for k, v in result.cell.averages.items()}
    named = {score: declared.get(score, score) for result in results for score in result.scores}
    found = {}
    for score, column in named.items():
        scored = [result for result in results if score in result.scores]
        if any(score in result.by_trial for result in scored):  # items alone would understate its error
            continue
        if holders := [result for result in scored if column in result.columns]:
            scored, columns = holders, [column]
        else:
            columns = [c for c in scored[0].columns if c not in named.values() and score not in names.SCORES]
        candidates = product(columns, (100, 1))
        fits = [pair for pair in candidates if all(result.averages(score, *pair) for result in scored)]
        # Zeros fit either factor, and only of built-in scores is it known that shares are percentages.
        if len(fits) == 1 or (fits and score in names.SCORES):
            found[score] = fits[0]
    return found
