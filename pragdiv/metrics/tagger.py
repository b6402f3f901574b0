"""A spaCy pipeline on disk. It is found by its files, and loaded only when a text has to be tagged."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from packaging.specifiers import SpecifierSet

from pragdiv.errors import UserError

DEFAULT_TAGGER = "en_core_web_sm"
# With the parser, spaCy retags forms of "be" and "have" as VERB, and the human row misses the published one.
UNUSED_COMPONENTS = ["parser", "senter", "ner", "lemmatizer"]


@dataclass(frozen=True)
class Tagger:
    folder: Path
    language: str
    name: str
    version: str

    @classmethod
    def under(cls, root: Path) -> Self | None:
        """Return the pipeline in a folder or a Python package, if it suits the installed spaCy."""
        packaged = sorted(root.glob("*/config.cfg")) if (root / "__init__.py").exists() else []
        for config in [*root.glob("config.cfg"), *packaged]:
            try:
                meta = json.loads(config.with_name("meta.json").read_bytes())
                if version("spacy") in SpecifierSet(meta["spacy_version"]):
                    return cls(config.parent, meta["lang"], f"{meta['lang']}_{meta['name']}", meta["version"])
            except (OSError, ValueError, KeyError):
                continue
        return None

    def tag(self, texts: Sequence[str]) -> Iterator[list[tuple[str, str]]]:
        """Yield each text's tokens, with their universal parts of speech."""
        for document in self._pipeline.pipe(texts, batch_size=128):
            if not document.has_annotation("POS"):
                raise UserError(
                    f"The spaCy pipeline in {self.folder} gives no parts of speech. "
                    f"Choose one that does, such as metrics.linguistic.tagger={DEFAULT_TAGGER}."
                )
            yield [(token.text, token.pos_) for token in document]

    @cached_property
    def _pipeline(self) -> Any:
        import spacy

        try:
            return spacy.load(self.folder, exclude=UNUSED_COMPONENTS)
        except (OSError, ValueError, ImportError) as error:
            raise UserError(
                f"spaCy cannot load the tagger in {self.folder} ({error}). Delete it and install it again; "
                f"`pragdiv setup` installs {DEFAULT_TAGGER}."
            ) from error
