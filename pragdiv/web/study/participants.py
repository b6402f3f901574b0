"""Who took part in a study: the tally, the table of ids, and the sentences for a paper's Methods."""

import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from pragdiv.reporting.summary import write_records
from pragdiv.storage.cells import Record
from pragdiv.web.study.answers import (
    AT_WORK,
    FAILED_CATCH,
    IDS,
    INCLUDED,
    UNFINISHED,
    Participant,
    open_answers,
)
from pragdiv.web.study.design import FILLER_EVERY, Design


def pseudonym(participant: Participant, simulated: bool = False) -> str:
    return f"{'simulated-' if simulated else 'p'}{participant.number:04}"


def summary(design: Design, participant: Participant, simulated: bool = False) -> Record:
    return {
        "participant": pseudonym(participant, simulated),
        "list": participant.list_number + 1,
        "status": participant.status,
        "answers": len(participant.answers),
        "catch_missed": design.misses(participant.steps, [answer.choice for answer in participant.answers]),
        "minutes": round(participant.minutes, 1),
    }


def tally(design: Design, participants: Sequence[Participant], simulated: bool = False) -> str:
    counts = Counter(person.status for person in participants)
    covered = Counter(person.list_number for person in participants if person.status == INCLUDED)
    raters = _span([covered[number] for number in range(design.lists)])
    rule = f"for missing more than {design.catch_misses} of {len(design.catch)} catch trials"
    caught = f"{counts[FAILED_CATCH]:,} {rule}, and " if design.catch else ""
    at_work = f" Still at work, and not yet counted: {counts[AT_WORK]:,}." if counts[AT_WORK] else ""
    return (
        f"{len(participants):,} {'simulated ' * simulated}participant{'s' * (len(participants) != 1)} "
        f"started, and {counts[INCLUDED]:,} count: {raters} for each of the {design.lists:,} lists. "
        f"Excluded: {caught}{counts[UNFINISHED]:,} for not finishing.{at_work}"
    )


def methods(design: Design, participants: Sequence[Participant], simulated: bool) -> str:
    """Return what a paper must say about the study's items, participants and exclusions."""
    counted = [person for person in participants if person.status == INCLUDED]
    trials = [step for person in counted for step in person.steps if step.kind == "test"]
    options = _span([len(item.options) for item in design.items])
    repeats = f"Some {design.noun}s came up" if design.repeats_pictures else f"No {design.noun} came up"
    truth = (
        " Participants then judged whether each text was true of its target; every "
        f"{FILLER_EVERY}th such question showed a distractor instead, and was not scored."
    )
    return (
        f"A listening study compared {len(design.conditions)} conditions on {len(design.items):,} items, "
        f"each with {options} options, in {design.lists:,} Latin-square lists. Each participant had "
        f"{len(design.practice)} practice, {design.trials} test and {len(design.catch)} catch trials, with "
        f"the test trials and their options in random order. {repeats} in more than one of a participant's "
        f"trials.{truth * design.ask_truth} {tally(design, participants, simulated)} This leaves "
        f"{len(trials):,} test trials on {len({step.item.id for step in trials}):,} items."
    )


def status(folder: Path) -> str:
    """Describe the study's progress, and write the only table that links ids to pseudonyms."""
    answers = open_answers(folder)
    design, participants = answers.design, answers.everyone()
    rows = [
        {"id": person.id, "study_id": person.study_id, "session_id": person.session_id}
        | summary(design, person)
        | {"started": _timestamp(person.started), "last_seen": _timestamp(person.last_seen)}
        for person in participants
    ]
    write_records(folder / IDS, rows)
    lines, now = [tally(design, participants)], time.time()
    lines += [
        f"  {pseudonym(person)} has answered {len(person.answers)} of {len(person.steps)} in "
        f"{(now - person.started) / 60:.1f} minutes, and was last seen {(now - person.last_seen) / 60:.1f} "
        "minutes ago."
        for person in participants
        if person.status == AT_WORK
    ]
    if minutes := [person.minutes for person in participants if person.has_finished]:
        lines.append(f"Those who finished took a median of {median(minutes):.1f} minutes.")
    return "\n".join(lines)


def _span(counts: Sequence[int]) -> str:
    return f"{min(counts)}" if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
