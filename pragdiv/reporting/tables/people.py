"""The tables of people's trials, and the lines of people.csv."""

from collections.abc import Iterator, Sequence

from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import LEVEL
from pragdiv.reporting.analysis.people import TrialScore, trial_scores
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.tables.table import Table, Value, contrast_value, listener_mark, row_line, table_notes
from pragdiv.storage.cells import Cell, Record


def people_table(people: TrialScore) -> Table:
    section, score, lines = people.section, people.score, []
    models = [name + section.listener_marks(suffix[1:]) for name, suffix in people.models.items()]
    for row in people.rows:
        interval = names.interval_text("accuracy", row.intervals.get(score))
        values = [Value(names.score_text("accuracy", row.mean(score)), detail=interval)]
        values.append(contrast_value("accuracy", people.contrasts.get(row)))
        for suffix in people.models.values():
            accuracy = names.score_text("accuracy", people.model_accuracy(row, suffix))
            values.append(Value(accuracy + listener_mark(row, f"accuracy{suffix}")))
        lines.append(row_line(row, values + [Value(f"{count:,}") for count in people.counts(row).values()]))
    baselines = names.listed(list(dict.fromkeys(row.label for row in people.against.values())))
    columns = [people.who, f"Δ from {baselines or 'beam'}", *models, "Participants", "Items", "Trials"]
    note = (
        "Means over trials. Brackets hold 95% intervals over participants and items, and the tests are "
        f"over both too, with Holm's correction. Bold: p < {LEVEL}."
    )
    same = ["The model listeners are scored on the same trials."] * bool(models)
    title = "finding the target" if people.is_accuracy else "judging the text true of the target"
    notes = table_notes([section], note, *same, *_notes(people), trials=False)
    name = f"{section.slug}-trials-{score.replace('_', '-')}"
    return Table(name, f"{people.who} {title} (%)", columns, lines, notes)


def people_records(people: TrialScore) -> Iterator[Record]:
    for row in people.rows:
        record: Record = {"section": people.section.title, "label": row.label, "score": people.score}
        record |= {"simulated": people.simulated, "mean": row.mean(people.score)}
        record["low"], record["high"] = row.intervals.get(people.score) or (None, None)
        record |= people.counts(row)
        for name, suffix in people.models.items():
            record[f"accuracy_{name}"] = people.model_accuracy(row, suffix)
            record[f"listener_steered_{name}"] = row.inflated(f"accuracy{suffix}")
        if gain := people.contrasts.get(row):
            record |= {"against": people.against[row].label, "difference": gain.difference}
            record["difference_low"], record["difference_high"] = gain.interval or (None, None)
            record |= {"p": gain.p, "p_holm": gain.p_holm}
        yield record


def print_people(cells: Sequence[Cell]) -> None:
    for people in (found for section in build_sections(cells) for found in trial_scores(section)):
        table = people_table(people)
        if people.is_accuracy:
            print(*_notes(people), sep="\n")
        print(f"{table.title}, with 95% intervals over participants and items")
        width = max(len(line.label) for line in table.lines)
        for line in table.lines:
            share, gain = line.values[:2]
            difference = f"{gain.text:>5} {gain.detail}" if gain.detail else ""
            print(f"  {line.label:{width}}  {share.text:>5} {share.detail:14} {difference}".rstrip())


def _notes(people: TrialScore) -> list[str]:
    blank, unanswered = (sum(people.recorded(key)) for key in ("blank_answers", "unanswered_items"))
    missing = f"Left out, over all rows: {blank:,} blank answers, and {unanswered:,} items without an answer."
    return [missing] * bool(blank or unanswered) + [*dict.fromkeys(map(str, people.recorded("answers_note")))]
