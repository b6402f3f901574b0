"""Pictures without captions: a folder, a glob or a list of files."""

from collections.abc import Sequence

from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.locations import names_files, picture_files
from pragdiv.data.module import GameDataModule
from pragdiv.games import Referent
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint


class FolderDataModule(GameDataModule):
    """Every picture is a test item without references."""

    def __init__(self, name: str, cache: Cache, images: str | Sequence[str] | None = None) -> None:
        super().__init__(name, cache)
        self.images = images

    def read(self) -> Corpus:
        files = picture_files(self.images)
        digests = self.cache.digests(map(str, files.values()))
        listed = names_files(self.images)
        others = {name: tuple(other for other in files if other != name) for name in files if listed}
        items = [Item(Referent(name, str(path)), (), others.get(name)) for name, path in files.items()]
        content = [[name, digests[str(path)]] for name, path in files.items()]
        return Corpus("captioning", {"test": items}, fingerprint("pictures", content))
