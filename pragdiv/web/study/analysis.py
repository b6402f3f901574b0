"""From a study's answers to tables of trials, and to cells that a report reads."""

import shutil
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
from pragdiv.web.study.answers import IDS, INCLUDED, Answers, Participant, open_answers
from pragdiv.web.study.design import Design
from pragdiv.web.study.participants import methods, pseudonym, summary, tally

RESULTS, SIMULATED = "results", "simulated"
WRITTEN = ("trials.csv", "all-answers.csv", "participants.csv", "sweep.json", "report.html")


def analyse(folder: Path, answers: Answers) -> None:
    """Write the tables of trials and the report, none of which holds a participant's id."""
    design, participants, simulated = answers.design, answers.everyone(), answers.path is None
    output = folder.absolute() / (SIMULATED if simulated else RESULTS)
    note = tally(design, participants, simulated)
    if not any(person.status == INCLUDED for person in participants):
        _delete_results(output, design)  # they may hold the answers of someone who has withdrawn
        raise UserError(f"There is nothing to analyse yet. {note}")
    marks = {"simulated": simulated, "format_version": VERSIONS["study"]}
    everything = [row | marks for person in participants for row in _rows(design, person, simulated)]
    counted = [row for row in everything if row["status"] == INCLUDED]
    notes = {"answers_note": note, "answers_methods": methods(design, participants, simulated)}
    cells = [_with_people(cell, counted, notes, simulated) for cell in _studied_cells(folder, design)]
    write_records(output / "trials.csv", [row for row in counted if row["kind"] == "test"])
    write_records(output / "all-answers.csv", everything)
    summaries = [summary(design, person, simulated) | marks for person in participants]
    write_records(output / "participants.csv", summaries)
    plan = []
    for number, cell in enumerate(cells):
        write_cell(output / str(number), cell)
        settings = {key: cell.metrics[key] for key in ("cell", "label", "decoder", *cell.parameters)}
        plan.append(PlannedCell(folder=str(number), settings=settings, baseline=False))
    write_plan(output, plan)
    print_people(cells)
    print(f"Trials: {output / 'trials.csv'}\nReport: {build_report([output], output)}")


def forget(folder: Path, name: str) -> None:
    """Delete a participant's id and answers, and every file made from them."""
    answers, name = open_answers(folder), name.strip()
    # The table of ids puts an apostrophe before an id that a spreadsheet would take for a formula.
    if not (answers.forget(name) or answers.forget(name.removeprefix("'"))):
        raise UserError(f"Nobody with the id {name} took part. `pragdiv study status` lists the ids.")
    (folder / IDS).unlink(missing_ok=True)
    _delete_results(folder / RESULTS, answers.design)


def _delete_results(output: Path, design: Design) -> None:
    """Delete what `analyse` wrote, and leave the files that the user has put beside it."""
    listing = output / "paper" / ".generated"
    paper = listing.read_text(encoding="utf-8").split() if listing.is_file() else []
    for path in [output / name for name in WRITTEN] + [listing.with_name(Path(name).name) for name in paper]:
        path.unlink(missing_ok=True)
    for number in range(len(design.conditions)):
        if (cell := output / str(number)).is_dir():
            shutil.rmtree(cell)


def _rows(design: Design, participant: Participant, simulated: bool) -> list[Record]:
    answered = list(zip(participant.steps, participant.answers, strict=False))
    truth = {step.item.id: int(step.is_right(each.choice)) for step, each in answered if step.kind == "truth"}
    rows = []
    for step, answer in answered:
        condition = None if step.kind in ("practice", "catch") else design.conditions[step.condition]
        right = int(step.is_right(answer.choice))
        places = [place for place, option in enumerate(step.options, 1) if option == step.item.options[0]]
        row = {
            "participant": pseudonym(participant, simulated),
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


def _with_people(cell: Cell, rows: Sequence[Record], notes: Record, simulated: bool) -> Cell:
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
    about |= {f"{key}_{name}": value for key, value in (notes | {"simulated_answers": simulated}).items()}
    metrics = cell.metrics | about | scores
    return replace(cell, metrics=metrics, scores=[*cell.scores, *scores], items=items, identity=identity)
