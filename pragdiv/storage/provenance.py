"""Which code made a result."""

import importlib.util
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pragdiv
from pragdiv.storage.files import file_digest, fingerprint

PACKAGE = Path(pragdiv.__file__).parent


@cache
def code_version() -> str:
    """The release, the commit if this is a checkout, and a hash of the source as it is."""
    parts = [pragdiv.__version__]
    if (PACKAGE.parent / ".git").exists():
        try:
            command = ["git", "-C", str(PACKAGE), "rev-parse", "--short=10", "HEAD"]
            parts.append(
                "g" + subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
            )
        except (OSError, subprocess.CalledProcessError):
            pass  # the hash below identifies the code without git
    return "+".join([parts[0], ".".join([*parts[1:], "s" + source_digest(["pragdiv"])[:10]])])


def source_digest(modules: Iterable[str]) -> str:
    """Of these modules' or packages' Python files, so that editing a decoder outdates its predictions."""
    return fingerprint([_module_digest(module) for module in sorted(set(modules))])


@cache
def _module_digest(module: str) -> str:
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None or not Path(spec.origin).is_file():
        return module
    origin = Path(spec.origin)
    files = sorted(origin.parent.rglob("*.py")) if spec.submodule_search_locations else [origin]
    return fingerprint([file_digest(file) for file in files])
