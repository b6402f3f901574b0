"""Finds what the metrics need besides Python packages, and obtains it without root."""

import importlib.util
import logging
import os
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from pragdiv.errors import UserError
from pragdiv.metrics.java import INSTALL_JAVA, java_version
from pragdiv.metrics.tagger import DEFAULT_TAGGER, Tagger
from pragdiv.metrics.wordnet import FILES, WordNet, is_wordnet_3_0

SYSTEM_WORDNETS = (Path("/usr/share/wordnet"), Path("/usr/share/wordnet-3.0/dict"))
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
CORENLP_RELEASE = "stanford-corenlp-full-2015-12-09"

logger = logging.getLogger(__name__)
Source = Callable[[Path], Path]  # from the empty folder to the one that holds the resource

TAGGER_VERSION = "3.8.0"
TAGGER_RELEASE = f"{DEFAULT_TAGGER}-{TAGGER_VERSION}"
TAGGER_URL = (
    "https://github.com/explosion/spacy-models/releases/download/"
    f"{TAGGER_RELEASE}/{TAGGER_RELEASE}-py3-none-any.whl"
)
WORDNET_URL = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/wordnet.zip"
COMMAND_SECONDS = 120
# The hooks that run around `apt-get update` would change the system's own caches.
APT_SETTINGS = """
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
Dir::Cache::pkgcache "";
Dir::Cache::srcpkgcache "";
Acquire::Languages "none";
Acquire::Retries "0";
Acquire::http::Timeout "5";
"""


class ResourceStatus(NamedTuple):
    name: str
    present: bool
    detail: str  # which one and where, or how to get it


def resource_folder() -> Path:
    return Path(os.environ.get("PRAGDIV_RESOURCES") or user_cache_path("pragdiv")).expanduser().absolute()


def find_tagger(name: str = DEFAULT_TAGGER) -> Tagger | None:
    """By its name, in the resource folder or among the installed packages, or by its folder."""
    roots = [Path(name).expanduser().absolute()]
    if name.isidentifier():
        package = importlib.util.find_spec(name)
        installed = map(Path, package.submodule_search_locations or ()) if package else ()
        roots = [resource_folder() / name, *installed, *roots]
    return next(filter(None, map(Tagger.under, roots)), None)


def find_wordnet() -> WordNet | None:
    return next((WordNet(folder) for folder in _wordnet_folders() if is_wordnet_3_0(folder)), None)


def find_corenlp(folder: Path | None = None) -> list[Path] | None:
    """Both jars, directly in the folder or in the one that their archive unpacks to."""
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
    jars = find_corenlp()
    corenlp = str(jars[0].parent) if jars else "Only SPICE needs it, and downloads it when first used."
    return [java, *_linguistic_status(), ResourceStatus("CoreNLP 3.6.0", bool(jars), corenlp)]


def obtain_resources() -> list[ResourceStatus]:
    """Get the tagger and WordNet if they are missing. Failure is a warning, since other metrics work."""
    if find_tagger() is None:
        _obtain(DEFAULT_TAGGER, tagger_sources(), Tagger.under, f"python -m spacy download {DEFAULT_TAGGER}")
    if find_wordnet() is None:
        _obtain("wordnet", wordnet_sources(), is_wordnet_3_0, "python -m nltk.downloader wordnet")
    return _linguistic_status()


def _linguistic_status() -> list[ResourceStatus]:
    tagger, wordnet, remedy = find_tagger(), find_wordnet(), "Run `pragdiv setup`."
    described = f"{tagger.name} {tagger.version}, {tagger.folder}" if tagger else remedy
    return [
        ResourceStatus("Tagger", bool(tagger), described),
        ResourceStatus("WordNet 3.0", bool(wordnet), str(wordnet.folder) if wordnet else remedy),
    ]


def _wordnet_folders() -> Iterator[Traversable]:
    yield resource_folder() / "wordnet"
    import nltk

    for root in nltk.data.path:
        yield Path(root, "corpora", "wordnet")
        if zipfile.is_zipfile(archive := Path(root, "corpora", "wordnet.zip")):
            yield zipfile.Path(archive, "wordnet/")
    yield from SYSTEM_WORDNETS


def _obtain(name: str, sources: dict[str, Source], is_sound: Callable[[Path], object], by_hand: str) -> None:
    failures = []
    for label, source in sources.items():
        logger.info(f"Getting {name} through {label}.")
        try:
            return _install(resource_folder() / name, source, is_sound)
        except (UserError, OSError) as error:
            failures.append(f"{label}: {str(error).rstrip('.')}")
    logger.warning(
        f"Could not get {name} ({'; '.join(failures)}). The scores that need it stay null. When online, "
        f"run `pragdiv setup` or `{by_hand}`. PRAGDIV_RESOURCES names another folder to keep it in."
    )
    return None


def _install(destination: Path, source: Source, is_sound: Callable[[Path], object]) -> None:
    from pragdiv.data.download import locked

    with locked(destination.parent, destination.name):
        if is_sound(destination):  # another job was quicker
            return
        with tempfile.TemporaryDirectory(prefix=f".{destination.name}-", dir=destination.parent) as folder:
            obtained = source(Path(folder))
            if not is_sound(obtained):
                raise UserError("what arrived is incomplete or of another version")
            if destination.exists():
                destination.rename(Path(folder, "replaced"))
            obtained.rename(destination)


def tagger_sources() -> dict[str, Source]:
    managers = [name for name in ("micromamba", "mamba", "conda") if shutil.which(name)]
    sources: dict[str, Source] = {name: partial(_tagger_from_conda, name) for name in managers[:1]}
    return sources | {"spaCy's download": lambda folder: _download(TAGGER_URL, None, folder) / DEFAULT_TAGGER}


def wordnet_sources() -> dict[str, Source]:
    has_apt = shutil.which("apt-get") and shutil.which("dpkg-deb")
    sources: dict[str, Source] = {"apt": _wordnet_from_apt} if has_apt else {}
    return sources | {"NLTK's download": partial(_download, WORDNET_URL, FILES)}


def _tagger_from_conda(program: str, folder: Path) -> Path:
    settings = {
        "CONDA_PKGS_DIRS": str(folder / "packages"),
        "CONDA_REGISTER_ENVS": "false",
        "MAMBA_REGISTER_ENVS": "false",
        "CONDA_REMOTE_CONNECT_TIMEOUT_SECS": "5",
        "CONDA_REMOTE_MAX_RETRIES": "1",
    }
    options = ["--yes", "--quiet", "--no-deps", "--download-only", "--override-channels", "-c", "conda-forge"]
    package = f"spacy-model-{DEFAULT_TAGGER}={TAGGER_VERSION}"
    _run([program, "create", "--prefix", str(folder / "prefix"), *options, package], folder, **settings)
    return next(folder.glob(f"packages/**/site-packages/{DEFAULT_TAGGER}"), folder / "packages")


def _wordnet_from_apt(folder: Path) -> Path:
    (folder / "apt.conf").write_text(APT_SETTINGS)
    apt = ["apt-get", "-qq", "-c", str(folder / "apt.conf")]
    try:
        _run([*apt, "download", "wordnet-base"], folder)
    except UserError:  # the system's lists are empty or stale, and only root may refresh them
        (folder / "lists" / "partial").mkdir(parents=True)
        apt += ["-o", f"Dir::State::Lists={folder / 'lists'}"]
        # One unreachable repository fails the update, though another may well have the package.
        with suppress(UserError):
            _run([*apt, "update"], folder)
        _run([*apt, "download", "wordnet-base"], folder)
    for package in folder.glob("*.deb"):
        _run(["dpkg-deb", "-x", str(package), "unpacked"], folder)
    return folder / "unpacked/usr/share/wordnet"


def _download(url: str, names: Sequence[str] | None, folder: Path) -> Path:
    from pragdiv.data.download import fetch, unpack

    archive = folder / url.rpartition("/")[2]
    fetch(url, archive)
    unpack(archive, folder / "unpacked", names)
    return folder / "unpacked"


def _run(command: list[str], folder: Path, **settings: str) -> None:
    # A file, since a pipe that a child process inherits would outlast the time-out.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        run = partial(subprocess.run, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True)
        try:
            run(command, cwd=folder, env=os.environ | settings, timeout=COMMAND_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise UserError(f"no result within {COMMAND_SECONDS} seconds") from error
        except subprocess.CalledProcessError as error:
            log.seek(0)
            raise UserError(log.read().strip().rpartition("\n")[2] or str(error)) from error
