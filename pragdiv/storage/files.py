"""Atomic writes, locks, free space and content hashes."""

import errno
import hashlib
import json
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from pragdiv.errors import UserError

log = logging.getLogger(__name__)

PARTIAL_SUFFIX = ".partial"
QUIET_SECONDS = 5


@contextmanager
def holding(path: Path, rival: str) -> Iterator[None]:
    """A lock that the system releases when its holder dies. `rival` completes "another job …"."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=QUIET_SECONDS)
    except TimeoutError:
        log.info("Waiting for another job %s.", rival)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Give a file that replaces `path` once it is whole. On any failure `path` stays as it was."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UserError(
                f"Cannot write {path}: the disk or your quota is full ({error.strerror}). "
                "What was saved before is whole. Free some space and run the same command again."
            ) from error
        if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            raise UserError(f"Cannot write {path}: {error.strerror}. Choose a writable folder.") from error
        raise
    finally:
        if partial.exists():
            partial.unlink()


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic_file(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def file_digest(path: Path | str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: Any) -> str:
    """The SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def require_free_space(folder: Path, needed_bytes: int, purpose: str) -> None:
    """`folder` need not exist yet. `purpose` is a noun phrase, such as "the feature cache"."""
    folder = folder.absolute()
    free = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free
    if free < needed_bytes:
        raise UserError(
            f"Not enough disk space for {purpose}: it needs {readable_size(needed_bytes)} in {folder}, "
            f"and {readable_size(free)} is free. Free some space, or choose a folder on another disk."
        )


def readable_size(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} bytes"
