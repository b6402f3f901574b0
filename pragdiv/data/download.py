"""Downloads that resume and are checked, and archives that unpack only inside their folder."""

import codecs
import functools
import io
import logging
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from xml.etree import ElementTree

import requests
from PIL import Image
from requests.adapters import HTTPAdapter
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from pragdiv.errors import UserError
from pragdiv.progress import progress
from pragdiv.storage.files import (
    PARTIAL_SUFFIX,
    atomic_file,
    file_digest,
    fingerprint,
    holding,
    require_free_space,
    write_bytes,
)

log = logging.getLogger(__name__)

RETRY = Retry(total=3, backoff_factor=1, retry_after_max=300)
TIMEOUTS = (10, 60)  # seconds to connect, and of silence afterwards
MAX_REPEATED_BYTES = 10**9  # a larger file that arrives wrong is not fetched again unasked
CHUNK = 1 << 16
RETRIED_STATUSES = (408, 416, 425, 429)  # besides the 500s
CONNECTIONS = 16
# The first bytes of what servers send in place of a file, whatever type they state.
SUBSTITUTES = {
    b"<!doctype html": "a web page",
    b"<html": "a web page",
    b"version https://git-lfs": "a Git LFS pointer",
}


class DownloadError(UserError):
    """The network or the server failed, so the file has to come some other way."""


class BadAnswer(requests.RequestException):
    """An attempt failed in a way that the next one may not."""


def fetch(url: str, path: Path, sha256: str | None = None, size: int | None = None) -> None:
    """Download to `path` unless it exists, going on from where an earlier attempt stopped.

    `size` serves the disk check, and tells whether the file is whole if there is no checksum.
    """
    if path.exists():  # checked before locking, since the folder may be read-only
        return
    partial = path.with_name(f".{path.name}.{fingerprint(url)[:8]}{PARTIAL_SUFFIX}")
    with locked(path.parent, path.name):
        if path.exists():
            return
        require_free_space(path.parent, (size or 0) - _length(partial), f"the download of {path.name}")

        def attempt() -> None:
            _transfer(url, partial, path.name)
            _verify(url, partial, sha256, size)

        _with_retries(url, attempt, received=lambda: _length(partial))
        partial.replace(path)


def unpack(archive: Path, folder: Path, names: Collection[str] | None = None) -> None:
    """Unpack a zip file, one whole file at a time. Links become plain files.

    With `names`, only the files of those base names are taken, and go directly into `folder`.
    """
    try:
        with zipfile.ZipFile(archive) as source:
            members = _chosen_members(source, archive, names)
            size = sum(member.file_size for member in members.values())
            require_free_space(folder, size, f"the contents of {archive.name}")
            for place, member in progress(f"Unpacking {archive.name}", items=members.items(), unit="file"):
                with source.open(member) as packed, atomic_file(folder / place) as file:
                    shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{archive} is not a whole zip file ({error}). Delete it and run again.") from error


@contextmanager
def locked(folder: Path, name: str) -> Iterator[None]:
    """Hold a lock that lies beside the data, since jobs that share a data root may not share a cache."""
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(holding(folder / f".{name}.lock", f"that is downloading into {folder}"))
        except OSError as error:
            raise DownloadError(f"Cannot download into {folder}: {error.strerror}.") from error
        yield


def _with_retries(url: str, attempt: Callable[[], None], received: Callable[[], int] = lambda: 0) -> None:
    """Retry a whole attempt, since a file can fail after its headers. Getting further renews the count."""
    retry, furthest = RETRY, received()
    while True:
        try:
            return attempt()
        except requests.RequestException as error:
            if received() > furthest:
                retry, furthest = RETRY, received()
            if not retry.total or (isinstance(error, ValueError) and not furthest):  # or a bad address
                raise DownloadError(f"Cannot download {url}: {_cause(error)}.") from error
            log.info("Trying %s again, since %s.", url, _cause(error))
            retry = retry.increment()
            with suppress(InvalidHeader):
                retry.sleep(None if error.response is None else error.response.raw)


def _check_status(url: str, response: requests.Response) -> None:
    if response.status_code >= 500 or response.status_code in RETRIED_STATUSES:
        raise BadAnswer(f"the server answered {response.status_code} {response.reason}", response=response)
    if response.status_code not in (200, 206):
        raise DownloadError(f"Cannot download {url}: the server answered {response.status_code}.")
    if "text/html" in response.headers.get("Content-Type", ""):
        raise BadAnswer("the server sent a web page in place of the file")


def _transfer(url: str, partial: Path, name: str) -> None:
    start = _length(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUTS) as response:
        if start and response.status_code == 416:  # nothing is left to send
            return
        _check_status(url, response)
        start = start if response.status_code == 206 else 0
        length = response.headers.get("Content-Length", "")
        total = start + int(length) if length.isdecimal() else None
        bar = progress(f"Downloading {name}", total, initial=start, unit="B", unit_scale=True)
        try:
            with bar, partial.open("ab" if start else "wb") as file:
                for chunk in response.iter_content(CHUNK):
                    bar.update(file.write(chunk))
                file.flush()
                os.fsync(file.fileno())
        except requests.RequestException:  # which is an OSError too
            raise
        except OSError as error:
            raise UserError(
                f"Cannot write {name} in {partial.parent}: {error.strerror}. "
                "Free some space and run the same command again: the download goes on where it stopped."
            ) from error


def _verify(url: str, partial: Path, sha256: str | None, size: int | None) -> None:
    with partial.open("rb") as file:
        start = file.read(1024).removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if kind := next((kind for sign, kind in SUBSTITUTES.items() if start.startswith(sign)), None):
        problem = f"the server sent {kind} in place of the file"
    elif not _length(partial):
        problem = "what arrived is empty"
    elif sha256 and (found := file_digest(partial)) != sha256.lower():
        problem = f"what arrived has the checksum (SHA-256) {found}, not {sha256}"
    elif not sha256 and size and _length(partial) != size:
        problem = f"what arrived has the size {_length(partial)} bytes, not {size}"
    else:
        return
    costly = _length(partial) > MAX_REPEATED_BYTES
    partial.unlink()
    raise DownloadError(f"Cannot download {url}: {problem}.") if costly else BadAnswer(problem)


def _chosen_members(
    source: zipfile.ZipFile, archive: Path, names: Collection[str] | None
) -> dict[str, zipfile.ZipInfo]:
    for name in source.namelist():
        # Windows paths split at both kinds of slash, and know drives.
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise UserError(
                f"{archive} holds '{name}', which leads outside its folder, so nothing was unpacked. "
                "Delete it and get it from its publisher."
            )
    files = [member for member in source.infolist() if not member.is_dir()]
    if names is None:
        return {member.filename: member for member in files}
    by_name = {PurePosixPath(member.filename).name: member for member in files}
    if absent := sorted(set(names) - by_name.keys()):
        raise UserError(f"{archive} holds no {absent[0]}. Delete it, and check the address it came from.")
    return {name: by_name[name] for name in names}


def _length(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _cause(error: Exception) -> str:
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke before the whole file had arrived"
    if isinstance(error, requests.exceptions.SSLError):
        return "the secure connection failed"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server cannot be reached, and this machine may be offline"
    return str(error)


def fetch_each(addresses: Mapping[Path, str]) -> None:
    """Download images. The first that fails for good ends the step, and those that arrived are kept."""
    session, pool = requests.Session(), ThreadPoolExecutor(CONNECTIONS)
    session.mount("http://", HTTPAdapter(pool_maxsize=CONNECTIONS))
    session.mount("https://", HTTPAdapter(pool_maxsize=CONNECTIONS))
    try:
        jobs = [
            pool.submit(_with_retries, url, functools.partial(_fetch_image, session, url, path))
            for path, url in addresses.items()
        ]
        for job in progress("Downloading images", len(jobs), as_completed(jobs), unit="image"):
            job.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _fetch_image(session: requests.Session, url: str, path: Path) -> None:
    response = session.get(url, timeout=TIMEOUTS)
    _check_status(url, response)
    # Nobody publishes checksums of single images, so decoding one is the test.
    try:
        if path.suffix.lower() == ".svg":
            if ElementTree.fromstring(response.content).tag.rpartition("}")[2] != "svg":
                raise ValueError("an error page may be XML too")
        else:
            with Image.open(io.BytesIO(response.content)) as image:
                image.load()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadAnswer("what arrived is not a whole image") from error
    write_bytes(path, response.content)
