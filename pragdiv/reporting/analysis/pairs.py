"""Which rows are tested against which, where `against=` names another baseline than beam search."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from pragdiv.reporting import names
from pragdiv.reporting.against import PEOPLE, Against
from pragdiv.reporting.analysis.result import Result
from pragdiv.reporting.analysis.rows import Pair, Row
from pragdiv.reporting.analysis.sections import BY_LISTENER, Section
from pragdiv.storage.cells import Record


def pair_rows(sections: Sequence[Section], against: Against) -> None:
    """Give each section the pairs that `against` asks for, in place of those with beam search."""
    if against.is_beam:
        # A speaker of whole texts, such as a server, has no beam search.
        for section in (section for section in sections if not section.baselines):
            section.pairs = [Pair(a, b) for a, b in section.greedy.items() if b and b is not a]
            section.against = "greedy search" if section.pairs else ""
        return
    listener = against.listener_among([row.record for section in sections for row in section.rows])
    for section in sections:
        if listener:
            section.against = "people" if listener == PEOPLE else f"the listener {listener}"
            elsewhere = [other for other in sections if other.context.get("listener") == listener]
            pairs = [pair for row in section.rows for pair in _by_listener(section, row, listener)]
            section.pairs, section.tested_scores = pairs or twins(section, elsewhere), list(BY_LISTENER)
        else:
            other, section.pairs = _with_named_rows(section, sections, against)
            section.tested_scores = comparable_scores(section, other or section)
            section.against = _title(against, section.pairs)


def _title(against: Against, pairs: Sequence[Pair]) -> str:
    """Return the label of the only baseline, or the decoder of several, or else what was typed."""
    labels = {pair.against.label for pair in pairs}
    if not against.name or not pairs or (against.settings and len(labels) > 1):
        return against.text
    return labels.pop() if len(labels) == 1 else names.cell_label(pairs[0].against.decoder, {})


def comparable_scores(section: Section, other: Section) -> list[str]:
    """Return the scores of a section that may be tested against another's. Accuracy needs the same judge."""
    judges = (
        {k: v for k, v in s.context.items() if k.startswith(("listener", "also"))} for s in (section, other)
    )
    one_judge, alike = next(judges) == next(judges), scored_alike(section, other)
    judged = [score for score in section.scores if score in BY_LISTENER or score.startswith("accuracy")]
    return [score for score in section.scores if (one_judge if score in judged else alike)]


def scored_alike(section: Section, other: Section) -> bool:
    """Return whether each metric that both have had the same settings, such as its tokeniser."""
    ours, theirs = (
        {k: v for r in s.results for k, v in r.identity.metrics.items()} for s in (section, other)
    )
    return all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())


def twins(
    section: Section, others: Sequence[Section], named: Sequence[Row] = (), apart_from: Sequence[str] = ()
) -> list[Pair]:
    """Pair each row with the one of the same settings, in the section that is most like its own.

    That row must be among the `named` ones, if any are, and may differ in the settings `apart_from`.
    """
    if (other := _nearest(section, others)) is None:
        return []
    if section.context.get("history") != other.context.get("history"):  # only self-play has a partner
        apart_from = [*apart_from, "partner", "partner_sha256"]

    def settings(row: Row) -> Record:
        return {key: value for key, value in row.settings.items() if key not in apart_from}

    crossed = product(section.rows, named or other.rows)
    return _labelled(section, other, [(a, b) for a, b in crossed if settings(a) == settings(b)])


def _with_named_rows(
    section: Section, sections: Sequence[Section], against: Against
) -> tuple[Section | None, list[Pair]]:
    """Return the section that holds the rows which `against` names, and the pairs with them."""
    named = {s: [s.rows[at] for at in against.select([row.record for row in s.rows])] for s in sections}
    keys = against.settings_for([key for row in section.rows for key in row.record])
    parameters = {key for row in section.rows for key in (*row.parameters, *row.settings)}
    # Only a setting such as history= or checkpoint= leads to another section.
    leaves = not named[section] and keys.keys() - parameters
    others = [other for other in (sections if leaves else [section]) if named[other]]
    if (other := _nearest(section, others)) is None:
        return None, []
    if not against.name and against.settings:
        return other, twins(section, [other], named[other], _paths(section, keys))
    rows = [row for row in section.rows if row not in named[other]]
    return other, _labelled(section, other, list(product(rows, named[other])))


def _paths(section: Section, keys: Record) -> list[str]:
    """Return the settings of the rows that follow the parameters `keys`, such as rule.lam for lambda."""
    rows = [row for row in section.rows if keys.keys() & row.parameters.keys()]
    found = list(keys)
    for alike, key in product(names.grouped(rows, lambda row: row.decoder), keys):
        values = [row.parameters.get(key) for row in alike]
        found += [path for path in alike[0].settings if [r.settings.get(path) for r in alike] == values]
    return found


def _nearest(section: Section, others: Sequence[Section]) -> Section | None:
    """Return the section with the same items that differs in the fewest settings."""

    def differences(other: Section) -> int:
        return sum(section.context.get(k) != other.context.get(k) for k in section.context | other.context)

    return min((other for other in others if other.items == section.items), key=differences, default=None)


def _labelled(section: Section, other: Section, pairs: Sequence[tuple[Row, Row]]) -> list[Pair]:
    """Leave out a row's pair with itself, and say in the label if a baseline is of another section."""
    added = {key: value for key, value in other.added.items() if section.added.get(key) != value}
    copies = {row: row for _, row in pairs}
    for row in copies if other is not section else ():
        unsaid = {
            key: value for key, value in added.items() if names.setting_label(key, value) not in row.label
        }
        copies[row] = replace(row, added=row.added | unsaid)
    return [Pair(a, copies[b]) for a, b in pairs if a.results[0].cell is not b.results[0].cell]


def _by_listener(section: Section, row: Row, baseline: str) -> Iterator[Pair]:
    """Pair the row's texts as each other listener hears them with the same texts as `baseline` does."""
    endings = {name: f"_{name}" for name in section.listeners} or {str(section.context.get("listener")): ""}
    scores = {PEOPLE: "people_accuracy"} if baseline == PEOPLE else {}
    scores |= {name: f"accuracy{ending}" for name, ending in endings.items()}
    for name, score in scores.items() if baseline in scores else ():
        both = [result for result in row.results if {score, scores[baseline]} <= result.scores.keys()]
        if name != baseline and both:
            judged = replace(row, results=both)
            yield Pair(
                _under(judged, name, score, scores[baseline]),
                _under(judged, baseline, scores[baseline], score),
            )


def _under(row: Row, listener: str, score: str, rival: str) -> Row:
    """Return the row with `score` as its only one. If `rival` is over people's trials, it takes the same."""
    column, factor = row.averaged.get(score, (score, 1))

    def item(record: Record) -> Record:
        correct = None if record.get(column) is None else record[column] * factor / 100
        trials = record.get(names.trials_column(score))
        if correct is not None:
            trials = [(who, bool(correct)) for who, _ in record.get(names.trials_column(rival)) or ()]
        ids = {key: record[key] for key in ("id", "image_id")}
        return ids | {"correct": correct, names.trials_column("accuracy"): trials}

    def result(whole: Result) -> Result:
        cell = whole.cell
        steered = score != "people_accuracy" and cell.metrics.get(names.steering_flag(score))
        metrics = cell.metrics | {"accuracy": whole.scores[score], "listener_steered": steered}
        part = replace(cell, metrics=metrics, scores=["accuracy"], items=list(map(item, cell.items)))
        return Result(part, whole.repeats)

    averaged, added = {"accuracy": ("correct", 100)}, row.added | {"listener": listener}
    return replace(row, results=list(map(result, row.results)), averaged=averaged, added=added)
