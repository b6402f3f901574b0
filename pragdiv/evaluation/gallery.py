"""The games that a report shows: the same for every decoder, so that they can be compared."""

from collections.abc import Sequence

from pragdiv.data.corpus import fixed_subset
from pragdiv.evaluation.sources import Source
from pragdiv.games import Game, Utterance
from pragdiv.storage.results import GalleryItem, GalleryReferent

GALLERY_SIZE = 40


def build_gallery(
    source: Source, games: Sequence[Game], utterances: Sequence[Utterance]
) -> list[GalleryItem]:
    positions = fixed_subset([game.id for game in games], GALLERY_SIZE)
    shown = [games[position] for position in positions]
    items = [gallery_item(game) for game in shown]
    traces = source.traces(shown, [utterances[position] for position in positions])
    for item, trace in zip(items, traces or (), strict=False):
        item["trace"] = trace
    return items


def gallery_item(game: Game) -> GalleryItem:
    referents = [
        GalleryReferent(
            id=r.id, image=r.image, box=list(r.box) if r.box else None, size=list(r.size) if r.size else None
        )
        for r in game.referents
    ]
    return GalleryItem(id=game.id, referents=referents, references=list(game.references))
