"""Ways to get the tagger and WordNet without root. Each works in an empty folder and installs nothing."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from pragdiv.errors import UserError
from pragdiv.metrics import wordnet
from pragdiv.metrics.tagger import DEFAULT_TAGGER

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


def tagger_sources() -> dict[str, Source]:
    managers = [name for name in ("micromamba", "mamba", "conda") if shutil.which(name)]
    sources: dict[str, Source] = {name: partial(_tagger_from_conda, name) for name in managers[:1]}
    return sources | {"spaCy's download": _tagger_from_spacy}


def wordnet_sources() -> dict[str, Source]:
    has_apt = shutil.which("apt-get") and shutil.which("dpkg-deb")
    return ({"apt": _wordnet_from_apt} if has_apt else {}) | {"NLTK's download": _wordnet_from_nltk}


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
    _run([program, "create", "--prefix", str(folder / "prefix"), *options, package], folder, settings)
    return next(folder.glob(f"packages/**/site-packages/{DEFAULT_TAGGER}"), folder / "packages")


def _tagger_from_spacy(folder: Path) -> Path:
    return _download(TAGGER_URL, folder) / DEFAULT_TAGGER


def _wordnet_from_apt(folder: Path) -> Path:
    (folder / "apt.conf").write_text(APT_SETTINGS)
    apt = ["apt-get", "-qq", "-c", str(folder / "apt.conf")]
    try:
        _run([*apt, "download", "wordnet-base"], folder)
    except UserError:  # the system's lists are empty or stale, and only root may refresh them
        (folder / "lists" / "partial").mkdir(parents=True)
        apt += ["-o", f"Dir::State::Lists={folder / 'lists'}"]
        # One unreachable repository fails the update, though another may well have the package.
        _run([*apt, "update"], folder, may_fail=True)
        _run([*apt, "download", "wordnet-base"], folder)
    for package in folder.glob("*.deb"):
        _run(["dpkg-deb", "-x", str(package), "unpacked"], folder)
    return folder / "unpacked/usr/share/wordnet"


def _wordnet_from_nltk(folder: Path) -> Path:
    return _download(WORDNET_URL, folder, wordnet.FILES)


def _download(url: str, folder: Path, names: Sequence[str] | None = None) -> Path:
    from pragdiv.data.download import fetch, unpack

    archive = folder / url.rpartition("/")[2]
    fetch(url, archive)
    unpack(archive, folder / "unpacked", names)
    return folder / "unpacked"


def _run(
    command: list[str], folder: Path, settings: Mapping[str, str] | None = None, may_fail: bool = False
) -> None:
    # A file, since a pipe that a child process inherits would outlast the time-out.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            status = subprocess.run(
                command,
                cwd=folder,
                env={**os.environ, **(settings or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=COMMAND_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired as error:
            raise UserError(f"no result within {COMMAND_SECONDS} seconds") from error
        if status and not may_fail:
            log.seek(0)
            raise UserError(log.read().strip().rpartition("\n")[2] or f"exit status {status}")
