"""What the readers of the publishers' files share."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from pragdiv.errors import UserError
from pragdiv.games import Id


@contextmanager
def expecting(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a malformed file raises into a message."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, EOFError, pickle.UnpicklingError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(
            f"{path} is not {kind}: {cause}. Check the path, or replace the file with a whole copy."
        ) from error


def checked_ids(ids: Iterable[Id]) -> None:
    counts = Counter(ids)
    if not counts:
        raise ValueError("it holds no annotations")
    for item_id, count in counts.items():
        if count > 1 or not isinstance(item_id, int | str):
            raise ValueError(f"the id {item_id!r} " + ("repeats" if count > 1 else "is no number or name"))


def checked_texts(texts: list[str], item_id: Id) -> list[str]:
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"item {item_id} lacks the text of its sentences")
    return texts


def inner_path(name: str) -> str:
    """Missing images are downloaded to the path that the annotations give, so it must stay in its folder."""
    if name.startswith("/") or (".." in name and ".." in PurePosixPath(name).parts):
        raise ValueError(f"the image '{name}' lies outside the image folder")
    return name
