"""Finds what the metrics need besides Python packages, and downloads it from its publishers."""

import importlib.util
import logging
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NamedTuple

import nltk
from platformdirs import user_cache_path

from pragdiv.data.download import fetch, locked, unpack
from pragdiv.errors import UserError
from pragdiv.metrics.java import INSTALL_JAVA, java_version
from pragdiv.metrics.tagger import DEFAULT_TAGGER, Tagger
from pragdiv.metrics.wordnet import WordNet, is_wordnet_3_0

SYSTEM_WORDNETS = (Path("/usr/share/wordnet"), Path("/usr/share/wordnet-3.0/dict"))
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
CORENLP_RELEASE = "stanford-corenlp-full-2015-12-09"
TAGGER_VERSION = "3.8.0"
TAGGER_RELEASE = f"{DEFAULT_TAGGER}-{TAGGER_VERSION}"
TAGGER_URL = (
    "https://github.com/explosion/spacy-models/releases/download/"
    f"{TAGGER_RELEASE}/{TAGGER_RELEASE}-py3-none-any.whl"
)
WORDNET_URL = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/wordnet.zip"

logger = logging.getLogger(__name__)


class ResourceStatus(NamedTuple):
    name: str
    present: bool
    detail: str  # which one and where, or how to get it


def resource_folder() -> Path:
    return Path(os.environ.get("PRAGDIV_RESOURCES") or user_cache_path("pragdiv")).expanduser().absolute()


def find_tagger(name: str = DEFAULT_TAGGER) -> Tagger | None:
    """Find a pipeline by its folder, or by its name in the resource folder or among installed packages."""
    roots = [Path(name).expanduser().absolute()]
    if name.isidentifier():
        package = importlib.util.find_spec(name)
        installed = map(Path, package.submodule_search_locations or ()) if package else ()
        roots = [resource_folder() / name, *installed, *roots]
    return next(filter(None, map(Tagger.under, roots)), None)


def find_wordnet() -> WordNet | None:
    return next((WordNet(folder) for folder in _wordnet_folders() if is_wordnet_3_0(folder)), None)


def find_corenlp(folder: Path | None = None) -> list[Path] | None:
    """Find both jars, directly in the folder or in the one that their archive unpacks to."""
    root = folder or resource_folder()
    for place in (root, root / CORENLP_RELEASE):
        if all(zipfile.is_zipfile(place / name) for name in CORENLP_JARS):
            return [place / name for name in CORENLP_JARS]
    return None


def resource_status() -> list[ResourceStatus]:
    try:
        java = ResourceStatus("Java", True, f"version {java_version()}, {shutil.which('java')}")
    except UserError as error:
        java = ResourceStatus("Java", False, f"{error}. {INSTALL_JAVA} for METEOR, SPICE and tokeniser=ptb.")
    jars, tagger, wordnet, remedy = find_corenlp(), find_tagger(), find_wordnet(), "Run `pragdiv setup`."
    corenlp = str(jars[0].parent) if jars else "Only SPICE needs it, and downloads it when first used."
    described = f"{tagger.name} {tagger.version}, {tagger.folder}" if tagger else remedy
    return [
        java,
        ResourceStatus("Tagger", bool(tagger), described),
        ResourceStatus("WordNet 3.0", bool(wordnet), str(wordnet.folder) if wordnet else remedy),
        ResourceStatus("CoreNLP 3.6.0", bool(jars), corenlp),
    ]


def obtain_resources() -> list[ResourceStatus]:
    """Get the tagger and WordNet if they are missing. Failure is a warning, since other metrics work."""
    if find_tagger() is None:
        _download(DEFAULT_TAGGER, TAGGER_URL, Tagger.under, f"python -m spacy download {DEFAULT_TAGGER}")
    if find_wordnet() is None:
        _download("wordnet", WORDNET_URL, is_wordnet_3_0, "python -m nltk.downloader wordnet")
    return resource_status()


def _wordnet_folders() -> Iterator[Traversable]:
    yield resource_folder() / "wordnet"
    for root in nltk.data.path:
        yield Path(root, "corpora", "wordnet")
        if zipfile.is_zipfile(archive := Path(root, "corpora", "wordnet.zip")):
            yield zipfile.Path(archive, "wordnet/")
    yield from SYSTEM_WORDNETS


def _download(name: str, url: str, is_sound: Callable[[Path], object], command: str) -> None:
    def from_publisher(folder: Path) -> Path:
        fetch(url, folder / f"{name}.zip")
        unpack(folder / f"{name}.zip", folder)
        return folder / name

    try:
        install(name, from_publisher, is_sound)
    except (UserError, OSError) as error:
        logger.warning(
            f"Could not get {name}, so the scores that need it stay null. {error} When online, run "
            f"`pragdiv setup` or `{command}`. Or fetch {url} elsewhere, and unzip it into "
            f"{resource_folder()}. PRAGDIV_RESOURCES names another folder."
        )


def install(name: str, source: Callable[[Path], Path], is_sound: Callable[[Path], object]) -> None:
    """Install a resource whole or not at all. `source` fills an empty folder, and says where it lies."""
    destination = resource_folder() / name
    with locked(destination.parent, name):
        if is_sound(destination):  # another job was quicker
            return
        with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=destination.parent) as folder:
            obtained = source(Path(folder))
            if not is_sound(obtained):
                raise UserError("What arrived is incomplete or of another version.")
            if destination.exists():
                destination.rename(Path(folder, "replaced"))
            obtained.rename(destination)
