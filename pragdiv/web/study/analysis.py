"""From a study's answers to tables of trials, and to cells that a report reads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from more_itertools import map_reduce

from pragdiv.errors import UserError
from pragdiv.reporting.names import trials_column
from pragdiv.reporting.report import build_report
from pragdiv.reporting.summary import write_records
from pragdiv.reporting.tables.people import print_people
from pragdiv.storage.cells import Cell, PlannedCell, Record
from pragdiv.storage.files import fingerprint
from pragdiv.storage.migrations import VERSIONS
from pragdiv.storage.results import read_cell, write_cell, write_plan
from pragdiv.web.study.answers import (
    FAILED_CATCH,
    IDS,
    INCLUDED,
    UNFINISHED,
    Answers,
    Participant,
    open_answers,
)
from pragdiv.web.study.design import Design


def tally(design: Design, participants: Sequence[Participant], simulated: bool = False) -> str:
    counts = Counter(person.status for person in participants)
    covered = Counter(person.list_number for person in participants if person.status == INCLUDED)
    raters = [covered[number] for number in range(design.lists)]
    each = f"{min(raters)}" if min(raters) == max(raters) else f"{min(raters)} to {max(raters)}"
    rule = f"for missing more than {design.catch_misses} of {len(design.catch)} catch trials"
    caught = f"{counts[FAILED_CATCH]:,} {rule}, and " if design.catch else ""
    return (
        f"{len(participants):,} {'simulated ' * simulated}participant{'s' * (len(participants) != 1)} "
        f"started, and {counts[INCLUDED]:,} count: {each} for each of the {design.lists:,} lists. "
        f"Excluded: {caught}{counts[UNFINISHED]:,} for not finishing."
    )


def analyse(folder: Path, answers: Answers) -> None:
    """Write the tables of trials and the report, none of which holds a participant's id."""
    design, participants, simulated = answers.design, answers.everyone(), answers.path is None
    output = folder.absolute() / ("simulated" if simulated else "results")
    note = tally(design, participants, simulated)
    if not any(person.status == INCLUDED for person in participants):
        raise UserError(f"There is nothing to analyse yet. {note}")
    marks = {"simulated": simulated, "format_version": VERSIONS["study"]}
    everything = [row | marks for person in participants for row in _rows(design, person, simulated)]
    counted = [row for row in everything if row["status"] == INCLUDED]
    cells = [_with_people(cell, counted, note, simulated) for cell in _studied_cells(folder, design)]
    write_records(output / "trials.csv", [row for row in counted if row["kind"] == "test"])
    write_records(output / "all-answers.csv", everything)
    summaries = [_summary(design, person, simulated) | marks for person in participants]
    write_records(output / "participants.csv", summaries)
    plan = []
    for number, cell in enumerate(cells):
        write_cell(output / str(number), cell)
        settings = {key: cell.metrics[key] for key in ("cell", "label", "decoder", *cell.parameters)}
        plan.append(PlannedCell(folder=str(number), settings=settings, baseline=False))
    write_plan(output, plan)
    print_people(cells)
    print(f"Trials: {output / 'trials.csv'}\nReport: {build_report([output], output)}")


def status(folder: Path) -> str:
    """Return the tally, and write the only table that links participants' ids to their pseudonyms."""
    answers = open_answers(folder)
    design, participants = answers.design, answers.everyone()
    ids = [{key: getattr(person, key) for key in ("id", "study_id", "session_id")} for person in participants]
    summaries = [_summary(design, person, simulated=False) for person in participants]
    write_records(folder / IDS, [names | summary for names, summary in zip(ids, summaries, strict=True)])
    return tally(design, participants)


def _pseudonym(participant: Participant, simulated: bool) -> str:
    return f"{'simulated-' if simulated else 'p'}{participant.number:04}"


def _summary(design: Design, participant: Participant, simulated: bool) -> Record:
    return {
        "participant": _pseudonym(participant, simulated),
        "list": participant.list_number + 1,
        "status": participant.status,
        "answers": len(participant.answers),
        "catch_missed": design.misses(participant.steps, [answer.choice for answer in participant.answers]),
        "minutes": round(participant.minutes, 1),
    }


def _rows(design: Design, participant: Participant, simulated: bool) -> list[Record]:
    answered = list(zip(participant.steps, participant.answers, strict=False))
    truth = {step.item.id: int(step.is_right(each.choice)) for step, each in answered if step.kind == "truth"}
    rows = []
    for step, answer in answered:
        condition = None if step.kind in ("practice", "catch") else design.conditions[step.condition]
        right = int(step.is_right(answer.choice))
        places = [place for place, option in enumerate(step.options, 1) if option == step.item.options[0]]
        row = {
            "participant": _pseudonym(participant, simulated),
            "list": participant.list_number + 1,
            "trial": answer.step + 1,
            "kind": step.kind,
            "item": step.item.id,
            "image_id": step.item.image_id,
            "condition": condition and condition.label,
            "decoder": condition and condition.decoder,
            "cell": condition and condition.cell,
            "text": step.text,
            "options": len(step.options) if step.is_choice else None,
            "target_position": places[0] if step.is_choice else None,
            "choice_position": answer.choice + 1 if step.is_choice else None,
            "choice": step.options[answer.choice].id if step.is_choice else None,
            "correct": right if step.is_choice else None,
        }
        if design.ask_truth:
            row["judged_true"] = truth.get(step.item.id) if step.is_choice else right
        row |= {"rt_ms": answer.milliseconds, "input": answer.input, "resumed": int(answer.resumed)}
        rows.append(row | {"status": participant.status})
    return rows


def _studied_cells(folder: Path, design: Design) -> list[Cell]:
    cells = [read_cell(folder / "cells" / str(number)) for number in range(len(design.conditions))]
    for cell, condition in zip(cells, design.conditions, strict=True):
        if cell.metrics["cell"] != condition.cell:
            raise UserError(f"{cell.folder} is not the study's cell {condition.cell}. Restore it.")
    return cells


def _with_people(cell: Cell, rows: Sequence[Record], note: str, simulated: bool) -> Cell:
    """Return the cell with people's scores. The answers join its identity, so it gets a new key."""
    assert cell.identity is not None
    name = "simulated" if simulated else "people"
    trials = [row for row in rows if row["cell"] == cell.metrics["cell"] and row["kind"] == "test"]
    items, scores = [dict(item) for item in cell.items], {}
    for outcome, score in (("correct", f"accuracy_{name}"), ("judged_true", f"judged_true_{name}")):
        if given := [row for row in trials if row.get(outcome) is not None]:
            scores[score] = 100 * fmean(row[outcome] for row in given)
            by_item = map_reduce(given, lambda row: row["item"])
            for item in items:
                heard = [[row["participant"], bool(row[outcome])] for row in by_item.get(item["id"], ())]
                item[trials_column(score)] = heard or None
    answers = [[row["participant"], row["trial"], row["choice"], row.get("judged_true")] for row in rows]
    study = {name: {"answers_sha256": fingerprint(answers)}}
    identity = replace(cell.identity, metrics=cell.identity.metrics | study)
    about = {"cell": identity.key, "studied_cell": cell.metrics["cell"]}
    about |= {f"answers_note_{name}": note, f"simulated_answers_{name}": simulated}
    metrics = cell.metrics | about | scores
    return replace(cell, metrics=metrics, scores=[*cell.scores, *scores], items=items, identity=identity)
