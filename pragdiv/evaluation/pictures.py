"""A few pictures that the user names, each described so as to tell it from all the others."""

from dataclasses import replace
from pathlib import Path

from pragdiv.data.locations import picture_files
from pragdiv.errors import UserError
from pragdiv.evaluation.captions import literal_generator, write_captions
from pragdiv.evaluation.cell import is_human, notice_truncated
from pragdiv.evaluation.texts import Generator, gallery_item
from pragdiv.games import Game, Referent
from pragdiv.reporting.names import cell_label
from pragdiv.reporting.page import TraceRow, write_trace_page
from pragdiv.session import Session
from pragdiv.storage.results import write_predictions
from pragdiv.vision.images import naming_all_unreadable, open_image

NEED_A_DATA_SET = ("predictions", "split", "distractors", "limit", "listener", "metrics", "export")


def picture_games(images: object) -> list[Game]:
    named = [Referent(name, str(path), name) for name, path in picture_files(images).items()]
    with naming_all_unreadable(named):
        pictures = [replace(own, size=open_image(own.image).size) for own in named]
    return [Game(target, tuple(other for other in pictures if other != target)) for target in pictures]


def describe_pictures(session: Session, folder: Path) -> None:
    """Prints each picture's literal and pragmatic text, and writes them with their traces."""
    config = session.config
    if unused := [key for key in NEED_A_DATA_SET if key in config.given]:
        raise UserError(
            f"A list of images= needs no data set and scores nothing, so {unused[0]}= has no effect. "
            "Remove it, or give the pictures' folder."
        )
    games = picture_games(config.images)
    if is_human(session):
        raise UserError("Your own pictures have no human references. Choose another decoder, such as rsa.")
    label = cell_label(config.choices["decoder"], config.parameters, config.changed)
    plain, generator = literal_generator(session), Generator(session)
    literal, said = plain.decode(games), generator.decode(games)
    rows = [
        TraceRow(name, [own.text for own in utterances], by.trace(games, utterances))
        for name, by, utterances in (("literal", plain, literal), (label, generator, said))
    ]
    lines = [
        {"id": game.id, "text": own.text, "distractors": [other.id for other in game.distractors]}
        | {"literal": text, "truncated": own.truncated, "label": label}
        for game, own, text in zip(games, said, rows[0].texts, strict=True)
    ]
    write_predictions(folder, lines)
    write_captions(folder, games, literal, said)
    write_trace_page(folder / "trace.html", [gallery_item(game) for game in games], rows)
    for position, game in enumerate(games):
        print(game.id)
        for row in rows:
            print(f"  {row.label + ':':<{len(label) + 8}} {row.texts[position]}")
    notice_truncated(said)
    if not generator.decoder.uses_distractors or len(games) == 1:
        print("To tell pictures from each other, give two or more, and add decoder=rsa or decoder=es.")
    print(f"Trace: {folder / 'trace.html'}")
