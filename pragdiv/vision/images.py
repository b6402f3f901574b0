"""From a referent to its pixels and location."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from pragdiv.games import Game, Referent, Turn, distinct_turns, shown_referents
from pragdiv.pictures import UnreadableImage, is_colour, open_image
from pragdiv.progress import progress
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint
from pragdiv.storage.migrations import UNKNOWN_IMAGES

LOCATION_FEATURES = 7
UNKNOWN_TRAINING = frozenset([UNKNOWN_IMAGES])


@contextmanager
def naming_all_unreadable(referents: Iterable[Referent]) -> Iterator[None]:
    """After a first failure, try every picture, so that one run names them all."""
    try:
        yield
    except UnreadableImage as first:
        unreadable = []
        for path in progress(
            "Checking pictures", items=list(dict.fromkeys(r.image for r in referents if r.image))
        ):
            try:
                open_image(path)
            except UnreadableImage as error:
                unreadable.append(f"{path} ({str(error.__cause__).strip()})")
        if len(unreadable) < 2:
            raise
        heading = (
            f"Cannot read {len(unreadable):,} images. Replace them with whole JPEG, PNG, WebP or HEIC files:"
        )
        raise UnreadableImage("\n  ".join([heading, *unreadable])) from first


def referent_image(referent: Referent) -> Image.Image:
    """Return the whole image, the box's crop, or the patch of colour."""
    return referent.content.picture(open_image)


def whole_image(referent: Referent) -> Referent:
    return Referent(referent.image_id, referent.image, referent.image_id, size=referent.size)


def locations(referents: Sequence[Referent], wanted: bool) -> list[list[float]]:
    return [location(referent) if wanted else [] for referent in referents]


def location(referent: Referent) -> list[float]:
    """Return the seven features of a box's place and size. A referent without a box fills its image."""
    width, height = referent.size or (1, 1)
    x, y, w, h = referent.box or (0, 0, width, height)
    off_centre = math.hypot(x + w / 2 - width / 2, y + h / 2 - height / 2) / (math.hypot(width, height) / 2)
    corners = [x / width, y / height, (x + w) / width, (y + h) / height]
    return [*corners, w * h / (width * height), width / height, off_centre]


def content_keys(referents: Sequence[Referent], cache: Cache) -> list[str]:
    """Return a cache key for each referent that follows its content, and not its name or id."""
    contents = [referent.content for referent in referents]
    digests = cache.digests(file for content in contents for file in content.files)
    return [content.key(digests) for content in contents]


def game_keys(games: Sequence[Game], cache: Cache) -> str:
    """Return a hash of all that a speaker or a decoder may know of these games."""
    referents = shown_referents(games)
    keys = dict(zip(referents, content_keys(referents, cache), strict=True))

    def shown(trial: Game | Turn) -> list[object]:
        return [(keys[r], r.id, r.image_id, r.size, r.category) for r in (trial.target, *trial.distractors)]

    said = {id(t): fingerprint(shown(t), t.text, t.choice, t.partner)[:20] for t in distinct_turns(games)}
    histories = [(game.partner, "".join(said[id(turn)] for turn in game.history)) for game in games]
    return fingerprint([(game.id, shown(game), game.references) for game in games], histories)


def image_identities(referents: Sequence[Referent], cache: Cache) -> list[tuple[str, ...]]:
    """Return the marks by which each referent's picture or text is known again. One equal mark is enough.

    They are its content and, since that survives downsizing, COCO's file name. Colours recur by chance, so
    only the same patch of the same round counts as seen.
    """
    digests = cache.digests(file for referent in referents for file in referent.content.files)

    def marks(referent: Referent) -> tuple[str, ...]:
        if is_colour(referent.image):
            return (f"{referent.id} {referent.image}",)
        if not (files := referent.content.files):
            return (referent.content.key(digests),)
        name = Path(files[0]).name
        return digests[files[0]][:16], *[name] * name.startswith("COCO_")

    return list(map(marks, referents))


def images_seen(
    training_images: frozenset[str], referents: Sequence[Referent], cache: Cache
) -> list[bool | None]:
    """Return whether a model was trained on each referent's picture, with None where that cannot be known."""
    if training_images <= UNKNOWN_TRAINING:
        return [None] * len(referents)
    # COCO 2017 names a picture by its number alone. With other bytes, that may be a downsized copy or not.
    numbered = {name.rpartition("_")[2] for name in training_images if name.startswith("COCO_")}

    def seen(referent: Referent, marks: tuple[str, ...]) -> bool | None:
        if training_images.intersection(marks):
            return True
        return None if UNKNOWN_IMAGES in training_images or Path(referent.image).name in numbered else False

    return list(map(seen, referents, image_identities(referents, cache)))
