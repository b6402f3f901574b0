"""A user's own images with captions, boxes with expressions, or inputs with their texts."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from pragdiv.data.corpus import Corpus
from pragdiv.data.locations import DataFile, absolute, missing_images
from pragdiv.data.module import GameDataModule
from pragdiv.data.user_files.columns import Named
from pragdiv.data.user_files.dataset import image_folder, read_custom
from pragdiv.data.user_files.entries import Entry, has_turns, read_entries
from pragdiv.data.user_files.turns import name_turns
from pragdiv.errors import UserError
from pragdiv.games import Id, Referent
from pragdiv.pictures import is_colour
from pragdiv.progress import examples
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
        columns: Named | None = None,
        where: str | None = None,
        box_unit: str | None = None,
        keep_dialogues: bool = True,
    ) -> None:
        super().__init__(name, cache, min_count, count_restval)
        self.file = absolute(file) if file else None
        self.images = absolute(images) if images else None
        self.columns = {**(columns or {}), "where": where}
        self.box_unit, self.keep_dialogues = box_unit, keep_dialogues
        if self.columns.get("input"):
            self.use_text_defaults()
        if has_turns(self.columns):
            self.use_dialogue_defaults()

    @cached_property
    def default_backbone(self) -> str:  # type: ignore[override]
        return "fourier" if self._has_colours else super().default_backbone

    @cached_property
    def default_listener(self) -> str | None:  # type: ignore[override]
        return "l0" if self._has_colours else None

    @property
    def default_cluster(self) -> str | None:  # type: ignore[override]
        return next(iter(self.corpus.properties), None)

    def files(self) -> list[DataFile]:
        if self.file is None:
            return []
        return [DataFile("file", self.file), DataFile("images", image_folder(self.file, self.images))]

    def read(self) -> Corpus:
        return read_custom(
            self._checked_file(), self.images, self.columns, self.box_unit, self.keep_dialogues
        )

    def item_property(self, key: str) -> Mapping[Id, str]:
        """Return each item's value in any column of the file."""
        if key in self.corpus.properties:
            return self.corpus.properties[key]
        if self.has_dialogues and key in ("dialogue", "repetition"):
            return super().item_property(key)
        rows = (row for entry in self._entries for row in (entry.row, *entry.later))
        if key in (columns := dict.fromkeys(name for row in rows for name in row.cells)):
            return {entry.id: entry.label(key) for entry in self._entries}
        if key not in ("split", "category"):
            raise UserError(f"{self.file} has no column {key} to group by. It has: {examples(columns, 20)}.")
        return super().item_property(key)

    def fetch_images(self, referents: Sequence[Referent]) -> None:
        if missing := missing_images(referents):
            raise UserError(
                f"{len(missing):,} images that {self.file} names are missing ({examples(missing, 20)}). "
                "Set dataset.images= to the folder that their names start from, or columns.input= if the "
                "referents are texts."
            )

    @cached_property
    def _entries(self) -> list[Entry]:
        entries, roles = read_entries(self._checked_file(), self.columns)
        if roles.has_turns:
            name_turns(entries, roles)
        return entries

    @cached_property
    def _has_colours(self) -> bool:
        return all(is_colour(target.image) for target in self.corpus.targets().values())

    def _checked_file(self) -> Path:
        if self.file is None:
            raise UserError("dataset=custom needs dataset.file=, a table, a JSON file or a folder.")
        if not self.file.exists():
            raise UserError(f"There is no file {self.file}. Correct dataset.file=.")
        if self.images and not self.images.is_dir():
            raise UserError(f"There is no folder {self.images}. Correct dataset.images=.")
        return self.file
