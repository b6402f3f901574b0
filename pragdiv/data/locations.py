"""Where a data set's files are, and whether they are there."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pragdiv.games import Referent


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
    """What a data module reads, found without parsing anything and without the network."""
    return module.files() if hasattr(module, "files") else []


def absolute(path: Path | str) -> Path:
    # Hydra turns a name like 2024 into a number.
    return Path(str(path)).expanduser().absolute()


def missing_images(referents: Sequence[Referent]) -> list[Path]:
    paths = map(Path, dict.fromkeys(referent.image for referent in referents))
    return [path for path in paths if not path.is_file()]
