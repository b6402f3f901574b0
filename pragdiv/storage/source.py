"""Digests of pragdiv's source, for the keys of the cache and the provenance of results."""

import subprocess
import uuid
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pragdiv
from pragdiv.storage.files import file_digest, fingerprint

PACKAGE = Path(pragdiv.__file__).parent
COMPUTE_NO_RESULT = ("commands", "conf", "reporting", "tracking", "training", "web")
LIBRARIES = ("nltk", "numpy", "pillow", "pycocoevalcap", "spacy", "timm", "torch", "transformers")


def _files(without: tuple[str, ...]) -> list[Path]:
    found = (file for pattern in ("*.py", "*.txt") for file in PACKAGE.rglob(pattern))
    return sorted(file for file in found if file.relative_to(PACKAGE).parts[0] not in without)


def _times() -> list[int]:
    return [file.stat().st_mtime_ns if file.exists() else 0 for file in _FILES]


_FILES = _files(COMPUTE_NO_RESULT)
_TIMES_AT_IMPORT, _PROCESS = _times(), uuid.uuid4().hex
SOURCE_DIGEST = fingerprint([file_digest(file) for file in _FILES])


def code_digest() -> str:
    """Return a digest of the source that computes results, and of the main libraries' versions.

    After an edit, a running process may hold either version of a file, so it shares its digest with none.
    """
    times = _times()
    return fingerprint(SOURCE_DIGEST, _versions(), times != _TIMES_AT_IMPORT and [times, _PROCESS])[:12]


@cache
def code_version() -> str:
    """Return the release, the commit if this is a checkout, and a hash of all the source."""
    commit = ""
    if (PACKAGE.parent / ".git").exists():
        command = ["git", "-C", str(PACKAGE), "rev-parse", "--short=10", "HEAD"]
        with suppress(OSError, subprocess.CalledProcessError):  # the hash identifies the code without git
            commit = f"g{subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()}."
    return f"{pragdiv.__version__}+{commit}s{fingerprint(list(map(file_digest, _files(('conf',)))))[:10]}"


@cache
def _versions() -> list[str]:
    return [version(name) for name in LIBRARIES]
