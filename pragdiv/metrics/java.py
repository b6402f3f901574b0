"""Runs the jars that pycocoevalcap ships. Its own wrappers write in site-packages and ignore failures."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import pycocoevalcap

from pragdiv.errors import UserError

INSTALL_JAVA = "Install Java (`apt install default-jre-headless` or `conda install -c conda-forge openjdk`)"


def shipped(path: str) -> Path:
    file = Path(pycocoevalcap.__path__[0], path)
    if not file.exists():
        raise UserError(f"{file} is missing. Run `pip install --force-reinstall --no-deps pycocoevalcap`.")
    return file


def java_version() -> int:
    """Return the major version. A UserError gives only the cause, since the remedy depends on the caller."""
    if (program := shutil.which("java")) is None:
        raise UserError("there is no `java` on the PATH")
    return _version_of(program)


def require_java(purpose: str, alternative: str) -> int:
    try:
        return java_version()
    except UserError as error:
        raise UserError(f"{purpose} needs Java, but {error}. {INSTALL_JAVA}, or {alternative}.") from error


def run_java(purpose: str, arguments: Sequence[str | Path], stdin: str = "") -> str:
    """Return a program's output. Its temporary files and crash logs go in a folder that is then deleted."""
    with tempfile.TemporaryDirectory(prefix="pragdiv-java-") as folder:
        # Without a fixed locale, Java reads and writes decimal commas in much of the world.
        fixed = ["-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US"]
        command: list[str | Path] = ["java", *fixed, f"-Djava.io.tmpdir={folder}", *arguments]
        done = subprocess.run(command, input=stdin.encode(errors="replace"), capture_output=True, cwd=folder)
    if done.returncode:
        raise UserError(
            f"{purpose} failed: Java {_failure(done)}. Check that Java works and has enough memory, then run "
            "the same command again."
        )
    return done.stdout.decode(errors="replace")


@cache
def _version_of(program: str) -> int:
    try:
        done = subprocess.run([program, "-version"], capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"{program} does not run ({error})") from error
    if done.returncode:
        raise UserError(f"{program} {_failure(done)}")
    # Java 8 calls itself 1.8.
    if (found := re.search(rb'version "(?:1\.)?(\d+)', done.stderr + done.stdout)) is None:
        raise UserError(f"`{program} -version` names no version")
    return int(found[1])


def _failure(done: subprocess.CompletedProcess[bytes]) -> str:
    lines = (done.stderr or done.stdout).decode(errors="replace").splitlines()
    said = [line for line in lines if line.strip() and not line.startswith("\t")]  # without stack frames
    return f"exited with status {done.returncode}" + (f" ({' '.join(said[-3:])[-400:]})" if said else "")
