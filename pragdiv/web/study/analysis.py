"""From a study's answers to tables of trials, and to cells that a report reads."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from pragdiv.errors import UserError
from pragdiv.games import Id
from pragdiv.reporting.names import trials_column
from pragdiv.reporting.summary import write_records
from pragdiv.storage.cells import Cell, PlannedCell, Record
from pragdiv.storage.files import fingerprint
from pragdiv.storage.migrations import VERSIONS
from pragdiv.storage.results import read_cell, write_cell, write_plan
from pragdiv.web.study.answers import FAILED_CATCH, INCLUDED, UNFINISHED, Participant
from pragdiv.web.study.design import Design


def tally(design: Design, participants: Sequence[Participant], simulated: bool = False) -> str:
    counts = Counter(own.status for own in participants)
    covered = Counter(own.list_number for own in participants if own.status == INCLUDED)
    raters = [covered[number] for number in range(design.lists)]
    each = f"{min(raters)}" if min(raters) == max(raters) else f"{min(raters)} to {max(raters)}"
    rule = f"for missing more than {design.catch_misses} of {len(design.catch)} catch trials"
    caught = f"{counts[FAILED_CATCH]:,} {rule}, and " if design.catch else ""
    return (
        f"{len(participants):,} {'simulated ' * simulated}participant{'s' * (len(participants) != 1)} "
        f"started, and {counts[INCLUDED]:,} count: {each} for each of the {design.lists:,} lists. "
        f"Excluded: {caught}{counts[UNFINISHED]:,} for not finishing."
    )


def write_results(
    folder: Path, design: Design, participants: Sequence[Participant], output: Path, simulated: bool = False
) -> list[Cell]:
    """Nothing under `output` holds a participant's id."""
    if not any(own.status == INCLUDED for own in participants):
        raise UserError(f"There is nothing to analyse yet. {tally(design, participants, simulated)}")
    marks = {"simulated": simulated, "format_version": VERSIONS["study"]}
    everything = [row | marks for own in participants for row in _rows(design, own, simulated)]
    counted = [row for row in everything if row["status"] == INCLUDED]
    note = tally(design, participants, simulated)
    cells = [
        _with_people(_cell(folder, number, own.cell), counted, note, simulated)
        for number, own in enumerate(design.conditions)
    ]
    write_records(output / "trials.csv", [row for row in counted if row["kind"] == "test"])
    write_records(output / "all-answers.csv", everything)
    write_records(
        output / "participants.csv", [_about(design, own, simulated) | marks for own in participants]
    )
    plan = []
    for number, cell in enumerate(cells):
        write_cell(output / str(number), cell)
        settings = {key: cell.metrics[key] for key in ("cell", "label", "decoder", *cell.parameters)}
        plan.append(PlannedCell(folder=str(number), settings=settings, baseline=False))
    write_plan(output, plan)
    return cells


def write_ids(path: Path, design: Design, participants: Sequence[Participant]) -> None:
    """For paying participants. It is the only table that links them to their pseudonyms."""
    ids = [{"id": own.id, "study_id": own.study_id, "session_id": own.session_id} for own in participants]
    write_records(
        path, [own | _about(design, one, False) for own, one in zip(ids, participants, strict=True)]
    )


def _pseudonym(participant: Participant, simulated: bool) -> str:
    return f"{'simulated-' if simulated else 'p'}{participant.number:04}"


def _about(design: Design, participant: Participant, simulated: bool) -> Record:
    return {
        "participant": _pseudonym(participant, simulated),
        "list": participant.list_number + 1,
        "status": participant.status,
        "answers": len(participant.answers),
        "catch_missed": design.misses(participant.steps, [own.choice for own in participant.answers]),
        "minutes": round(participant.minutes, 1),
    }


def _rows(design: Design, participant: Participant, simulated: bool) -> list[Record]:
    answered = list(zip(participant.steps, participant.answers, strict=False))
    truth = {step.item.id: int(step.is_right(own.choice)) for step, own in answered if step.kind == "truth"}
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


def _cell(folder: Path, number: int, key: str) -> Cell:
    cell = read_cell(folder / "cells" / str(number))
    if cell.metrics["cell"] != key:
        raise UserError(f"{cell.folder} is not the cell {key} that the study was built from. Restore it.")
    return cell


def _with_people(cell: Cell, rows: Sequence[Record], note: str, simulated: bool) -> Cell:
    """The answers join its identity like one more metric, so it gets a key of its own."""
    assert cell.identity is not None
    name = "simulated" if simulated else "people"
    own = [row for row in rows if row["cell"] == cell.metrics["cell"] and row["kind"] == "test"]
    items, scores = [dict(item) for item in cell.items], {}
    for outcome, score in (("correct", f"accuracy_{name}"), ("judged_true", f"judged_true_{name}")):
        given = [row for row in own if row.get(outcome) is not None]
        by_item: dict[Id, list[list[object]]] = defaultdict(list)
        for row in given:
            by_item[row["item"]].append([row["participant"], bool(row[outcome])])
        if given:
            scores[score] = 100 * fmean(row[outcome] for row in given)
            for item in items:
                item[trials_column(score)] = by_item.get(item["id"])
    answers = [[row["participant"], row["trial"], row["choice"], row.get("judged_true")] for row in rows]
    study = {name: {"answers_sha256": fingerprint(answers)}}
    identity = replace(cell.identity, metrics=cell.identity.metrics | study)
    about = {"cell": identity.key, "studied_cell": cell.metrics["cell"]}
    about |= {f"answers_note_{name}": note, f"simulated_answers_{name}": simulated}
    return replace(
        cell,
        metrics=cell.metrics | about | scores,
        scores=[*cell.scores, *scores],
        items=items,
        identity=identity,
    )
