"""Downloads that resume and are checked, and archives that unpack only inside their folder."""

import io
import logging
import os
import shutil
import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

import requests
from PIL import Image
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

PAUSES = (0.5, 1.5, 4.0)  # seconds before each further attempt
LONGEST_WAIT = 300  # seconds of a server's Retry-After that are waited out
TIMEOUTS = (10, 60)  # seconds to connect, and of silence afterwards
MAX_REPEATED_BYTES = 10**9  # a larger file that arrives wrong is not fetched again unasked
CHUNK = 1 << 16
RETRIED_STATUSES = (408, 416, 425, 429)  # besides the 500s
CONNECTIONS = 16


class DownloadError(UserError):
    """The network or the server failed, so the file has to come some other way."""


class BadAnswer(Exception):
    """An attempt failed in a way that the next one may not."""

    wait = 0.0  # seconds that the server asked for


def fetch(url: str, path: Path, sha256: str | None = None, size: int | None = None) -> None:
    """Download to `path` unless it exists, going on from where an earlier attempt stopped.

    `size` serves the disk check, and tells whether the file is whole if there is no checksum.
    """
    if path.exists():
        return
    partial = path.with_name(f".{path.name}.{fingerprint(url)[:8]}{PARTIAL_SUFFIX}")
    with locked(path.parent, path.name):
        if path.exists():
            return
        require_free_space(path.parent, (size or 0) - _length(partial), f"the download of {path.name}")

        def attempt() -> None:
            _transfer(url, partial, path.name)
            _verify(url, partial, sha256, size)

        with_retries(url, attempt, received=lambda: _length(partial))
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
    """The lock lies beside the data, since jobs that share a data root may not share a cache."""
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(holding(folder / f".{name}.lock", f"that is downloading into {folder}"))
        except OSError as error:
            raise DownloadError(f"Cannot download into {folder}: {error.strerror}.") from error
        yield


def with_retries(url: str, attempt: Callable[[], None], received: Callable[[], int] = lambda: 0) -> None:
    """An attempt that got further than any before it does not count as a failure."""
    failures, furthest = 0, received()
    while True:
        try:
            return attempt()
        except (BadAnswer, requests.RequestException) as error:
            if received() > furthest:
                failures, furthest = 0, received()
            if (isinstance(error, ValueError) and not furthest) or failures == len(PAUSES):  # a bad address
                raise DownloadError(f"Cannot download {url}: {_cause(error)}.") from error
            if (wait := error.wait if isinstance(error, BadAnswer) else 0) > LONGEST_WAIT:
                raise DownloadError(
                    f"Cannot download {url}: {error}. Try again in {wait / 60:.0f} minutes."
                ) from error
        if wait > PAUSES[-1]:
            log.info("The server of %s asks for a pause of %.0f seconds.", url, wait)
        time.sleep(max(PAUSES[failures], wait))
        failures += 1


def check_status(url: str, response: requests.Response) -> None:
    if response.status_code >= 500 or response.status_code in RETRIED_STATUSES:
        failure = BadAnswer(f"the server answered {response.status_code} {response.reason}")
        with suppress(InvalidHeader):
            failure.wait = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
        raise failure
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
        check_status(url, response)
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
    if sha256 and (found := file_digest(partial)) != sha256.lower():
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
    """The first image that fails for good ends the step. Those that arrived are kept."""
    own = threading.local()
    stopped = threading.Event()

    def fetch_one(path: Path, url: str) -> None:
        if not hasattr(own, "session"):
            own.session = requests.Session()

        def attempt() -> None:
            if not stopped.is_set():
                write_bytes(path, _whole_image(own.session, url))

        with_retries(url, attempt)

    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        jobs = [pool.submit(fetch_one, path, url) for path, url in addresses.items()]
        for job in progress("Downloading images", len(jobs), as_completed(jobs), unit="image"):
            job.result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)


def _whole_image(session: requests.Session, url: str) -> bytes:
    response = session.get(url, timeout=TIMEOUTS)
    check_status(url, response)
    # Nobody publishes checksums of single images, so decoding one is the test.
    try:
        with Image.open(io.BytesIO(response.content)) as image:
            image.load()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadAnswer("what arrived is not a whole image") from error
    return response.content
