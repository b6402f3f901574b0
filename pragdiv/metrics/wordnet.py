"""The depth of nouns in WordNet 3.0, through NLTK's reader."""

import hashlib
import io
import warnings
from functools import cached_property
from importlib.resources.abc import Traversable
from typing import Any

import nltk
from nltk.corpus.reader.wordnet import WordNetCorpusReader

FILES = ("index.noun", "data.noun", "noun.exc")


def is_wordnet_3_0(folder: Traversable) -> bool:
    if not all((folder / name).is_file() for name in FILES):
        return False
    with (folder / "data.noun").open("rb") as file:
        return b"WordNet 3.0 Copyright" in file.read(4096)


class NounReader(WordNetCorpusReader):
    """Reads nouns alone. Debian's copy lacks `lexnames` and `index.sense`, and neither affects depth."""

    def open(self, file: str) -> Any:
        if file == "lexnames":
            return io.StringIO("".join(f"{number} unnamed 0\n" for number in range(45)))
        return super().open(file) if file in FILES else io.StringIO()

    def map_wn(self, version: str = "wordnet") -> None:
        """Map no synsets between versions, which would need `index.sense`."""


class WordNet:
    def __init__(self, folder: Traversable) -> None:
        self.folder = folder

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join((self.folder / name).read_bytes() for name in FILES)).hexdigest()

    def depth(self, noun: str) -> int | None:
        """Count the nodes on the shortest hypernym path of the first synset. An unknown noun has None."""
        synsets = self._reader.synsets(noun, "n")
        return synsets[0].min_depth() + 1 if synsets else None

    @cached_property
    def _reader(self) -> NounReader:
        nltk.data.path.append(str(self.folder))  # NLTK reads only from the folders in this list
        with warnings.catch_warnings(action="ignore"):  # about the other languages' data
            return NounReader(str(self.folder), None)
