"""A user's own pictures, each described so as to tell it from the others."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pragdiv.data.locations import absolute
from pragdiv.errors import UserError
from pragdiv.evaluation.gallery import gallery_item
from pragdiv.evaluation.sources import SpeakerSource
from pragdiv.games import Game, Referent
from pragdiv.reporting.page import TraceRow, write_trace_page
from pragdiv.storage.results import write_predictions
from pragdiv.vision.images import open_image

MAX_PICTURES = 100


def picture_games(files: Sequence[str]) -> list[Game]:
    if not 1 <= len(files) <= MAX_PICTURES:
        raise UserError(
            f"images= takes 1 to {MAX_PICTURES} pictures, not {len(files)}. For more, use dataset=custom."
        )
    referents: dict[Path, Referent] = {}
    for name in map(str, files):
        path = absolute(name).resolve()
        if path in referents:
            raise UserError(
                f"images= names {name} twice, and no picture can be told from itself. Remove one."
            )
        if not path.is_file():
            raise UserError(f"images= names {name}, and there is no file {path}. Check the path.")
        referents[path] = Referent(name, str(path), name, size=open_image(path).size)
    pictures = list(referents.values())
    return [Game(target, tuple(other for other in pictures if other != target)) for target in pictures]


def describe_pictures(
    games: Sequence[Game], sources: Mapping[str, SpeakerSource], folder: Path
) -> list[TraceRow]:
    """Writes trace.html, and predictions.jsonl with the last source's texts. The literal one comes first."""
    rows = []
    for label, source in sources.items():
        utterances = source.utterances(games)
        rows.append(TraceRow(label, [said.text for said in utterances], source.traces(games, utterances)))
    predictions = [
        {
            "id": game.id,
            "text": text,
            "distractors": [other.id for other in game.distractors],
            "literal": literal,
        }
        for game, text, literal in zip(games, rows[-1].texts, rows[0].texts, strict=True)
    ]
    write_predictions(folder, predictions)
    write_trace_page(folder / "trace.html", [gallery_item(game) for game in games], rows)
    return rows
