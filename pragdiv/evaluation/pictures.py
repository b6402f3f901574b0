"""A user's pictures that have no captions. Each gets a literal and a pragmatic text, in captions.csv."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pragdiv.data.locations import picture_files
from pragdiv.errors import UserError
from pragdiv.evaluation.session import Session
from pragdiv.evaluation.texts import Generator, notice_truncated
from pragdiv.games import Game, Referent, Utterance
from pragdiv.listeners.base import Listener, TrialVerdict
from pragdiv.pictures import open_image
from pragdiv.reporting.html.page import TraceRow, write_trace_page
from pragdiv.reporting.names import cell_label
from pragdiv.reporting.summary import write_records
from pragdiv.storage.cells import GalleryItem, GalleryReferent, Record
from pragdiv.storage.results import write_predictions
from pragdiv.text import plain_text
from pragdiv.vision.images import naming_all_unreadable

CAPTIONS = "captions.csv"
NEED_A_DATA_SET = ("predictions", "split", "distractors", "limit", "listener", "metrics", "export")


def picture_games(images: object) -> list[Game]:
    named = [Referent(name, str(path), name) for name, path in picture_files(images).items()]
    with naming_all_unreadable(named):
        pictures = [replace(picture, size=open_image(picture.image).size) for picture in named]
    return [Game(target, tuple(other for other in pictures if other != target)) for target in pictures]


def describe_pictures(session: Session, folder: Path) -> None:
    """Print each listed picture's literal and pragmatic text, and write them with their traces."""
    config = session.config
    if unused := [key for key in NEED_A_DATA_SET if key in config.given]:
        raise UserError(
            f"A list of images= needs no data set and scores nothing, so {unused[0]}= has no effect. "
            "Remove it, or give the pictures' folder."
        )
    games = picture_games(config.images)
    if session.is_human:
        raise UserError("Your own pictures have no human references. Choose another decoder, such as rsa.")
    label = cell_label(config.choices["decoder"], config.parameters, config.changed)
    plain, generator = Generator(literal_session(session)), Generator(session)
    literal, said = plain.decode(games), generator.decode(games)
    rows = [
        TraceRow(name, [utterance.text for utterance in utterances], by.trace(games, utterances))
        for name, by, utterances in (("literal", plain, literal), (label, generator, said))
    ]
    lines = [
        {"id": game.id, "text": utterance.text, "distractors": [other.id for other in game.distractors]}
        | {"literal": text, "truncated": utterance.truncated, "label": label}
        for game, utterance, text in zip(games, said, rows[0].texts, strict=True)
    ]
    write_predictions(folder, lines)
    write_captions(folder, games, literal, said)
    write_trace_page(folder / "trace.html", [gallery_item(game) for game in games], rows)
    for position, game in enumerate(games):
        print(game.id)
        for row in rows:
            print(f"  {row.label + ':':<{len(label) + 8}} {row.texts[position] or '(no text)'}")
    notice_truncated(said)
    if not generator.decoder.uses_distractors or len(games) == 1:
        advised = "add decoder=rerank" if session.speaker.is_served else "leave out decoder="
        print(f"To tell pictures from each other, give two or more, and {advised}.")
    print(f"Trace: {folder / 'trace.html'}")


def literal_session(session: Session) -> Session:
    """Return a session for the literal text: beam search, or the nearest that the speaker can do."""
    if not session.speaker.scores_tokens:
        return (
            session.with_decoder("greedy")
            if session.speaker.is_served
            else session.with_decoder("nucleus", p=1)
        )
    return session.with_decoder("beam", plausibility=0)


def gallery_item(game: Game) -> GalleryItem:
    referents = []
    for referent in game.referents:
        box = list(referent.box) if referent.box else None
        size = list(referent.size) if referent.size else None
        referents.append(GalleryReferent(id=referent.id, image=referent.image, box=box, size=size))
        if referent.text is not None:
            referents[-1]["text"] = referent.text
    return GalleryItem(id=game.id, referents=referents, references=list(game.references))


def write_captions(
    folder: Path,
    games: Sequence[Game],
    literal: Sequence[Utterance],
    pragmatic: Sequence[Utterance],
    listener: Listener | None = None,
) -> None:
    records: list[Record] = [
        {"image": game.id, "literal": plain.text, "pragmatic": utterance.text}
        | {
            "distractors": ";".join(str(other.id) for other in game.distractors),
            "truncated": utterance.truncated,
        }
        for game, plain, utterance in zip(games, literal, pragmatic, strict=True)
    ]
    if listener and all(game.distractors for game in games):
        # One that needs no pixels holds people's answers, which are to the pragmatic texts only.
        for prefix, said in [("", pragmatic), ("literal_", literal)][: 2 if listener.needs_pixels else 1]:
            verdicts = listener.judge(games, [plain_text(utterance.text) for utterance in said])
            for record, verdict, utterance in zip(records, verdicts, said, strict=True):
                if isinstance(verdict, TrialVerdict):
                    record["trials"] = len(verdict.trials)
                    record["right"] = sum(right for _, right in verdict.trials)
                else:
                    choice, right = (None, None) if utterance.refused else (verdict.choice, verdict.correct)
                    record |= {f"{prefix}choice": choice, f"{prefix}correct": right}
    write_records(folder / CAPTIONS, records)
