"""captions.csv: each of a user's pictures with its literal and its pragmatic text."""

from collections.abc import Sequence
from pathlib import Path

from pragdiv.evaluation.texts import Generator
from pragdiv.games import Game, Utterance
from pragdiv.listeners.base import Listener, TrialVerdict
from pragdiv.reporting.summary import write_records
from pragdiv.session import Session
from pragdiv.storage.results import Record
from pragdiv.text import plain_text

CAPTIONS = "captions.csv"


def literal_generator(session: Session) -> Generator:
    return Generator(session, session.config.option("decoder", "beam") | {"plausibility": 0})


def write_captions(
    folder: Path,
    games: Sequence[Game],
    literal: Sequence[Utterance],
    pragmatic: Sequence[Utterance],
    listener: Listener | None = None,
) -> None:
    records: list[Record] = [
        {"image": game.id, "literal": plain.text, "pragmatic": own.text}
        | {"distractors": ";".join(str(other.id) for other in game.distractors), "truncated": own.truncated}
        for game, plain, own in zip(games, literal, pragmatic, strict=True)
    ]
    if listener and all(game.distractors for game in games):
        # One that needs no pixels holds people's answers, which are to the pragmatic texts only.
        for prefix, said in [("", pragmatic), ("literal_", literal)][: 2 if listener.needs_pixels else 1]:
            verdicts = listener.judge(games, [plain_text(own.text) for own in said])
            for record, verdict in zip(records, verdicts, strict=True):
                if isinstance(verdict, TrialVerdict):
                    record |= {"trials": len(verdict.trials), "right": sum(own for _, own in verdict.trials)}
                else:
                    record |= {f"{prefix}choice": verdict.choice, f"{prefix}correct": verdict.correct}
    write_records(folder / CAPTIONS, records)
