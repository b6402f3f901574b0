"""A user's own pictures, each described so as to tell it from the others."""

from collections.abc import Sequence
from pathlib import Path

from pragdiv.data.locations import absolute
from pragdiv.errors import UserError
from pragdiv.evaluation.cell import is_human, notice_truncated
from pragdiv.evaluation.texts import Generator, gallery_item
from pragdiv.games import Game, Referent
from pragdiv.reporting.names import cell_label
from pragdiv.reporting.page import TraceRow, write_trace_page
from pragdiv.session import Session
from pragdiv.storage.results import write_predictions
from pragdiv.vision.images import open_image

MAX_PICTURES = 100
NEED_A_DATA_SET = ("dataset", "predictions", "split", "distractors", "limit", "listener", "metrics", "export")


def picture_games(files: Sequence[str]) -> list[Game]:
    if not 1 <= len(files) <= MAX_PICTURES:
        raise UserError(
            f"images= takes 1 to {MAX_PICTURES} pictures, not {len(files)}. For more, use dataset=custom."
        )
    referents: dict[Path, Referent] = {}
    for name in map(str, files):
        path = absolute(name).resolve()
        if path in referents:
            raise UserError(f"images= names {name} twice, and nobody can tell it from itself. Remove one.")
        if not path.is_file():
            raise UserError(f"images= names {name}, and there is no file {path}. Check the path.")
        referents[path] = Referent(name, str(path), name, size=open_image(path).size)
    pictures = list(referents.values())
    return [Game(target, tuple(other for other in pictures if other != target)) for target in pictures]


def describe_pictures(session: Session, folder: Path) -> None:
    """Prints each picture's literal and pragmatic text, and writes predictions.jsonl and trace.html."""
    config = session.config
    if unused := [key for key in NEED_A_DATA_SET if key in config.given]:
        raise UserError(f"images= scores nothing, so {unused[0]}= has no effect. Remove it.")
    games = picture_games(config.images if isinstance(config.images, list) else [config.images])
    if is_human(session):
        raise UserError("Your own pictures have no human references. Choose another decoder, such as rsa.")
    label = cell_label(config.choices["decoder"], config.parameters, config.changed)
    literal = Generator(session, config.option("decoder", "beam") | {"plausibility": 0})
    rows = []
    for name, generator in (("literal", literal), (label, Generator(session))):
        said = generator.decode(games)
        rows.append(TraceRow(name, [own.text for own in said], generator.trace(games, said)))
    lines = [
        {"id": game.id, "text": own.text, "distractors": [other.id for other in game.distractors]}
        | {"literal": plain, "truncated": own.truncated, "label": label}
        for game, own, plain in zip(games, said, rows[0].texts, strict=True)
    ]
    write_predictions(folder, lines)
    write_trace_page(folder / "trace.html", [gallery_item(game) for game in games], rows)
    for position, game in enumerate(games):
        print(game.id)
        for row in rows:
            print(f"  {row.label + ':':<{len(label) + 8}} {row.texts[position]}")
    notice_truncated(said)
    if not generator.decoder.uses_distractors or len(games) == 1:
        print("To tell pictures from each other, give two or more, and add decoder=rsa or decoder=es.")
    print(f"Trace: {folder / 'trace.html'}")
