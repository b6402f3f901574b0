"""Data sets that are single files in repositories, each at a fixed commit."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pragdiv.data.locations import DataFile, absolute
from pragdiv.data.published import Archive, PublishedDataModule
from pragdiv.storage.cache import Cache


class RepositoryDataModule(PublishedDataModule):
    """`archive.url` is the folder that the annotations come from, and `images` moves the pictures."""

    def __init__(self, name: str, cache: Cache, images: Path | str | None = None, **settings: Any) -> None:
        super().__init__(name, cache, **settings)
        self.images = absolute(images) if images else None

    def published_files(self, folder: Path, names: Sequence[str], url: str | None = None) -> list[Path]:
        """Register files that have the same names under `folder` as under the address."""
        url = url or (self.archive.url if self.archive else None)
        files = [DataFile("root", folder / name, url and f"{url.rstrip('/')}/{name}") for name in names]
        self.annotation_files += [file for file in files if file not in self.annotation_files]
        return [file.path for file in files]

    @property
    def checksums(self) -> Mapping[str, Mapping[str, Any]]:
        return (self.archive and self.archive.files) or {}

    def source_of(self, file: DataFile) -> Archive:
        known = (checks for name, checks in self.checksums.items() if file.path.match(name))
        return Archive(str(file.url), **next(known, {}), zipped=False)

    def remedy(self) -> str:
        unchecked = ", with dataset.archive.files=null if it is at another commit" if self.checksums else ""
        return f"Put the files there, or set data_root=. For a mirror, set dataset.archive.url={unchecked}."
