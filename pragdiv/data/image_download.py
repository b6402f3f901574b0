"""Fetching single images in parallel."""

import io
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import requests
from PIL import Image

from pragdiv.data.download import TIMEOUTS, BadAnswer, check_status, with_retries
from pragdiv.progress import progress
from pragdiv.storage.files import write_bytes

CONNECTIONS = 16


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
