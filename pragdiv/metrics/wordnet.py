"""The depth of nouns in WordNet 3.0, as NLTK gives it.

NLTK's reader needs files that Debian's copy lacks, and takes seconds to load all four parts of speech.
"""

import hashlib
from functools import cached_property
from importlib.resources.abc import Traversable

FILES = ("index.noun", "data.noun", "noun.exc")
# In the order in which NLTK tries them.
PLURALS = {
    "s": "",
    "ses": "s",
    "ves": "f",
    "xes": "x",
    "zes": "z",
    "ches": "ch",
    "shes": "sh",
    "men": "man",
    "ies": "y",
}


def is_wordnet_3_0(folder: Traversable) -> bool:
    if not all((folder / name).is_file() for name in FILES):
        return False
    with (folder / "data.noun").open("rb") as file:
        return b"WordNet 3.0 Copyright" in file.read(4096)


class WordNet:
    def __init__(self, folder: Traversable) -> None:
        self.folder = folder
        self._depths: dict[str, int] = {}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join((self.folder / name).read_bytes() for name in FILES)).hexdigest()

    def depth(self, noun: str) -> int | None:
        """The nodes on the shortest hypernym path of the first synset, or None for an unknown noun."""
        lemmas, _, irregular = self._tables
        stems = [noun.removesuffix(end) + new for end, new in PLURALS.items() if noun.endswith(end)]
        for form in (noun, *(irregular[noun].split() if noun in irregular else stems)):
            if form in lemmas:
                # The part of speech and the number of synsets come first, and the synsets last.
                fields = lemmas[form].split()
                return self._synset_depth(fields[-int(fields[1])])
        return None

    def _synset_depth(self, offset: str) -> int:
        if offset not in self._depths:
            fields = self._tables[1][offset].partition(" | ")[0].split()
            hypernyms = [fields[at + 1] for at, field in enumerate(fields) if field in ("@", "@i")]
            self._depths[offset] = 1 + min(map(self._synset_depth, hypernyms), default=0)
        return self._depths[offset]

    @cached_property
    def _tables(self) -> list[dict[str, str]]:
        """The lines of each of FILES, by their first field. The licence's lines are indented."""
        files = ((self.folder / name).read_text("utf-8").splitlines() for name in FILES)
        return [{key: rest for key, _, rest in (line.partition(" ") for line in own) if key} for own in files]
