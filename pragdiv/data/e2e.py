"""E2E (Novikova et al. 2017): people describe a restaurant from a list of its attributes."""

from pathlib import Path
from typing import Any

from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.published import PublishedDataModule
from pragdiv.data.user_files.tables import read_table
from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint

FILES = {"train": "trainset.csv", "val": "devset.csv", "test": "testset_w_refs.csv"}
COLUMNS = ("mr", "ref")


class E2EDataModule(PublishedDataModule):
    """An item is an input with all its rows. Its id, such as test-001, counts a split's inputs in order."""

    def __init__(self, name: str, cache: Cache, **settings: Any) -> None:
        given = {split: settings.pop(split, None) for split in FILES}
        super().__init__(name, cache, **settings)
        self.use_text_defaults()
        self.paths = {split: self.annotation_file(split, given[split], FILES[split]) for split in FILES}

    def read(self) -> Corpus:
        self.fetch_annotations()
        inputs = self.cache.get(
            "e2e-inputs",
            list(self.paths.values()),
            lambda: {split: _inputs(path) for split, path in self.paths.items()},
        )
        splits = {
            split: [
                Item(Referent(f"{split}-{number:0{len(str(len(rows)))}}", text=text), tuple(references))
                for number, (text, references) in enumerate(rows, 1)
            ]
            for split, rows in inputs.items()
        }
        return Corpus("text", splits, fingerprint("e2e", inputs))


def _inputs(path: Path) -> list[list[Any]]:
    """Return each input with its references, in the order of the file."""
    table = read_table(path, COLUMNS)
    if lacking := [name for name in COLUMNS if name not in table.columns]:
        raise UserError(f"{path} has no column {lacking[0]}. Replace it with the publisher's file.")
    references: dict[str, list[str]] = {}
    for row in table.rows:
        if not row.text("ref"):
            raise row.error("the text is empty. Fill it in, or delete the row.")
        references.setdefault(row.input("mr"), []).append(row.text("ref"))
    return [[text, texts] for text, texts in references.items()]
