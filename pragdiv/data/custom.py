"""The data module of a user's own data set."""

from collections.abc import Sequence
from pathlib import Path

from pragdiv.data.corpus import Corpus
from pragdiv.data.custom_corpus import read_custom
from pragdiv.data.locations import DataFile, absolute, missing_images
from pragdiv.data.module import GameDataModule
from pragdiv.data.notices import examples
from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.storage.cache import Cache


class CustomDataModule(GameDataModule):
    def __init__(
        self,
        name: str,
        cache: Cache,
        file: Path | str | None = None,
        images: Path | str | None = None,
        min_count: int = 1,
        count_restval: bool = True,
    ) -> None:
        super().__init__(name, cache, min_count, count_restval)
        self.file = absolute(file) if file else None
        self.images = absolute(images) if images else None

    def files(self) -> list[DataFile]:
        if self.file is None:
            return []
        return [DataFile("file", self.file), DataFile("images", self.images or self.file.parent)]

    def read(self) -> Corpus:
        if self.file is None:
            raise UserError("dataset=custom needs dataset.file=, a JSON Lines, CSV or COCO caption file.")
        if self.images and not self.images.is_dir():
            raise UserError(f"There is no folder {self.images}. Correct dataset.images=.")
        return read_custom(self.file, self.images)

    def fetch_images(self, referents: Sequence[Referent]) -> None:
        if missing := missing_images(referents):
            raise UserError(
                f"{len(missing):,} images that {self.file} names are missing ({examples(missing)}). "
                "Set dataset.images= to the folder that their names start from."
            )
