"""Where a data set's files are, and whether they are there."""

import glob
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.progress import examples, say_once

log = logging.getLogger(__name__)

MAX_LISTED = 100  # pictures that are named one by one, since each is told from all the others
PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".heic", ".heif", ".hif", ".avif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".jp2", ".pgm", ".ppm", ".svg"),
)


@dataclass(frozen=True)
class DataFile:
    key: str  # the data set's option that moves it
    path: Path  # a file, or a folder of images
    url: str | None = None

    @property
    def present(self) -> bool:
        if self.path.is_dir():
            return any(not entry.name.startswith(".") for entry in self.path.iterdir())
        return self.path.exists()


def data_files(module: object) -> list[DataFile]:
    """Return the files that a data module reads, without parsing them or using the network."""
    return module.files() if hasattr(module, "files") else []


def absolute(path: Path | str) -> Path:
    # Hydra turns a name like 2024 into a number.
    return Path(str(path)).expanduser().absolute()


def missing_images(referents: Sequence[Referent]) -> list[Path]:
    paths = map(Path, dict.fromkeys(file for referent in referents for file in referent.content.files))
    return [path for path in paths if not path.is_file()]


def is_picture(name: object) -> bool:
    return str(name).lower().endswith(PICTURE_SUFFIXES)


def files_under(folder: Path) -> list[Path]:
    """Return the files at any depth, but for hidden ones such as macOS's ._ copies."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "@eaDir"))]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)


def names_files(images: object) -> bool:
    """Return whether `images=` names each picture, as opposed to folders and globs."""
    return not any(map(_is_many, _names(images)))


def picture_files(images: object) -> dict[str, Path]:
    """Return the pictures by id, which is the name as typed, or else the path from their common folder."""
    if images is None:
        raise UserError("dataset=pictures needs images=, a folder, a glob or a list of files.")
    names = _names(images)
    if not names_files(images):
        return _gathered(names)
    if not 1 <= len(names) <= MAX_LISTED:
        raise UserError(
            f"images= takes 1 to {MAX_LISTED} pictures, not {len(names)}. For more, give their folder."
        )
    files: dict[str, Path] = {}
    for name in names:
        if (path := absolute(name).resolve()) in files.values():
            raise UserError(
                f"images= names {name} twice, and no picture can be told from itself. Remove one."
            )
        if not path.is_file():
            raise UserError(f"images= names {name}, and there is no file {path}. Check the path.")
        files[name] = path
    return files


def _names(images: object) -> list[str]:
    return [str(name) for name in (images if isinstance(images, list | tuple) else [images])]


def _is_many(name: str) -> bool:
    return absolute(name).is_dir() or (not absolute(name).exists() and glob.escape(name) != name)


def _gathered(names: list[str]) -> dict[str, Path]:
    found: set[Path] = set()
    for name in names:
        path, pattern = absolute(name), os.path.expanduser(name)  # noqa: PTH111
        matches = [path] if path.exists() else map(absolute, glob.glob(pattern, recursive=True))  # noqa: PTH207
        files = [file for match in matches for file in (files_under(match) if match.is_dir() else [match])]
        if not any(map(is_picture, files)):
            raise UserError(
                f"images={name} finds no picture, such as a JPEG, PNG, WebP or HEIC. Check the path."
            )
        found.update(Path(os.path.normpath(file)) for file in files)
    if others := sorted(file.name for file in found if not is_picture(file)):
        say_once(log, f"Passed over {len(others):,} files that are not pictures ({examples(others)}).")
    pictures = sorted(filter(is_picture, found))
    top = os.path.commonpath([picture.parent for picture in pictures])
    return {picture.relative_to(top).as_posix(): picture for picture in pictures}
