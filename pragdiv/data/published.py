"""Data sets that live under the data root and fetch what is missing there."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from more_itertools import map_reduce

from pragdiv.data.download import DownloadError, fetch, fetch_each, locked, unpack
from pragdiv.data.locations import DataFile, absolute, missing_images
from pragdiv.data.module import GameDataModule
from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.progress import examples
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import readable_size, require_free_space

log = logging.getLogger(__name__)

MEAN_IMAGE_BYTES = 165_000  # in COCO
REFCOCO_API_IMAGES = "images/mscoco/images"


@dataclass(frozen=True)
class Archive:
    url: str
    sha256: str | None = None
    size: int | None = None
    images: int | None = None  # how many it holds
    zipped: bool = True  # or else it is the one file that is needed, or a folder of `files`
    files: Mapping[str, Mapping[str, Any]] | None = None  # the sha256 and size of each, by name

    def source_of(self, name: str) -> "Archive":
        """Return what has to be downloaded for the file of this name."""
        if self.files is None:
            return self
        if self.file_name.endswith(".zip"):
            return replace(self, zipped=True)
        return Archive(f"{self.url.rstrip('/')}/{name}", **self.files[name], zipped=False)

    @property
    def file_name(self) -> str:
        return Path(urlsplit(self.url).path).name or "archive.zip"

    def __str__(self) -> str:
        return f"{self.url} ({readable_size(self.size)})" if self.size else self.url


class PublishedDataModule(GameDataModule):
    """A data set that is downloaded. `image_archives` has an archive for each of the publisher's folders."""

    def __init__(
        self,
        name: str,
        cache: Cache,
        root: Path | str = "data",
        download: bool | None = None,
        min_count: int = 5,
        count_restval: bool = True,
        archive: Mapping[str, Any] | None = None,
        image_url: str | None = None,
        image_archives: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        super().__init__(name, cache, min_count, count_restval)
        self.root = absolute(root)
        self.download = download
        self.archive = Archive(**archive) if archive else None
        self.image_url = image_url
        self.image_archives = {folder: Archive(**found) for folder, found in (image_archives or {}).items()}
        self.annotation_files: list[DataFile] = []

    def image_folders(self) -> dict[str, Path]:
        """Return where each of the publisher's folders is on this machine."""
        return {}

    def files(self) -> list[DataFile]:
        urls = {name: archive.url for name, archive in self.image_archives.items()}
        folders = self.image_folders().items()
        return self.annotation_files + [
            DataFile("images", path, urls.get(name, self.image_url)) for name, path in folders
        ]

    def annotation_file(self, key: str, override: Path | str | None, file_name: str) -> Path:
        """Register a file. A path that the user chose is never downloaded to: it is more likely a typo."""
        path = absolute(override) if override else self.root / self.name / file_name
        url = self.archive.source_of(file_name).url if self.archive and not override else None
        self.annotation_files.append(DataFile(key, path, url))
        return path

    def source_of(self, file: DataFile) -> Archive:
        assert self.archive is not None
        return self.archive.source_of(file.path.name)

    def sources(self) -> list[Path] | None:
        self.fetch_annotations()
        return [file.path for file in self.annotation_files]

    def fetch_annotations(self) -> None:
        if not (missing := [file for file in self.annotation_files if not file.path.is_file()]):
            return
        for file in missing:
            if file.url is None:
                raise UserError(f"There is no file {file.path}. Correct dataset.{file.key}= or data_root=.")
        sources = {file.path: self.source_of(file) for file in missing}
        needs = [f"{path}, from {source}" for path, source in sources.items()] + [
            f"once a step needs pixels, its images in {path}: at most {self.image_archives[name]}"
            for name, path in self.image_folders().items()
            if name in self.image_archives and not path.exists()
        ]
        with self._listing(needs):
            for paths in map_reduce(sources, lambda path: sources[path].url).values():
                self._take_from(sources[paths[0]], paths[0].parent, paths)

    def fetch_images(self, referents: Sequence[Referent]) -> None:
        by_folder = map_reduce(missing_images(referents), lambda path: path.parent)
        names = {path: name for name, path in self.image_folders().items()}
        for folder, paths in by_folder.items():
            if folder not in names or not (self.image_url or names[folder] in self.image_archives):
                raise UserError(
                    f"{len(paths):,} images of {self.name} are missing from {folder} "
                    f"({examples(path.name for path in paths)}), and pragdiv has no address for them. "
                    "Put them there, or set dataset.images= to their folder."
                )
        if not (missing := {names[folder]: paths for folder, paths in by_folder.items()}):
            return
        needs = [self._describe_images(name, paths) for name, paths in missing.items()]
        with self._listing(needs):
            # Archives are deleted one by one, so only the largest lies beside the images.
            archives = {name: self._whole_archive(name, paths) for name, paths in missing.items()}
            size = sum(map(len, missing.values())) * MEAN_IMAGE_BYTES
            size += max(_bytes_to_come(archives[name], paths[0].parent) for name, paths in missing.items())
            if self.download is not False:
                require_free_space(next(iter(by_folder)), size, "the images")
            for name, paths in missing.items():
                if archive := archives[name]:
                    self._take_from(archive, paths[0].parent, paths)
                else:
                    self._take_singly(name, paths)

    def _whole_archive(self, name: str, paths: list[Path]) -> Archive | None:
        archive = self.image_archives.get(name)
        if archive is None or not self.image_url or _local_copy(archive, paths[0].parent):
            return archive
        return archive if archive.images and len(paths) > archive.images / 2 else None

    def _take_from(self, archive: Archive, folder: Path, paths: list[Path]) -> None:
        if not archive.zipped:
            self._require_network()
            fetch(archive.url, paths[0], archive.sha256, archive.size)
            return
        if not (brought := _local_copy(archive, folder)):
            self._require_network()
        with locked(folder, "download"):
            if names := [path.name for path in paths if not path.exists()]:  # another job may have come first
                source = brought or folder / f".{archive.file_name}"
                fetch(archive.url, source, archive.sha256, archive.size)
                unpack(source, folder, names)
                if not brought:
                    source.unlink()

    def _take_singly(self, name: str, paths: list[Path]) -> None:
        self._require_network()
        with locked(paths[0].parent, "download"):
            if paths := [path for path in paths if not path.exists()]:
                log.info("Downloading them singly from %s", self._address(name))
                fetch_each({path: self._address(name, path.name) for path in paths})

    def _address(self, name: str, file_name: str = "") -> str:
        return f"{str(self.image_url).rstrip('/')}/{name}/{quote(file_name)}"

    def _describe_images(self, name: str, paths: list[Path]) -> str:
        sources = [f"singly, like {self._address(name, paths[0].name)}"] if self.image_url else []
        sources += [f"from {self.image_archives[name]}"] if name in self.image_archives else []
        size = readable_size(len(paths) * MEAN_IMAGE_BYTES)
        return f"{len(paths):,} images (about {size}) in {paths[0].parent}: {', or '.join(sources)}"

    def _require_network(self) -> None:
        if self.download is False:
            raise DownloadError(f"Files of {self.name} are missing, and download=false forbids the network.")

    @contextmanager
    def _listing(self, needs: list[str]) -> Iterator[None]:
        """Announce what is missing, and list it again if it cannot be had."""
        listing = "\n  ".join([f"The data set {self.name} needs:", *needs])
        if self.download is not False:
            log.info(listing)
        try:
            yield
        except DownloadError as error:
            raise DownloadError(f"{error}\n{listing}\n{self.remedy()}") from error

    def remedy(self) -> str:
        """Say how else the files can be had. Not every data set has every key."""
        images = ", or dataset.image_url=" if self.image_url else ""
        return (
            "Put the files there (a zip file may stay unopened), or set data_root=. "
            f"For a mirror, set dataset.archive.url= and dataset.archive.sha256={images}."
        )


def _local_copy(archive: Archive, folder: Path) -> Path | None:
    """Return the zip file, if the user has fetched it. That one is never deleted."""
    places = (place / archive.file_name for place in (folder, folder.parent))
    return next((place for place in places if place.is_file()), None)


def _bytes_to_come(archive: Archive | None, folder: Path) -> int:
    if archive is None or _local_copy(archive, folder):
        return 0
    arrived = sum(part.stat().st_size for part in folder.glob(f".*{archive.file_name}*"))
    return max((archive.size or 0) - arrived, 0)
