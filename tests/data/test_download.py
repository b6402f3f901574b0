import hashlib
import random
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import requests

from pragdiv.data.download import DownloadError, fetch, unpack
from pragdiv.errors import UserError

CONTENT = random.Random(0).randbytes(1_000_000)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def url(mirror):
    mirror.files["/file"] = CONTENT
    return f"{mirror.url}/file"


@pytest.mark.parametrize("faults", [[], ["503"], ["html"], ["disguised html"], ["half"], ["cut", "html"]])
def test_a_passing_fault_is_retried(mirror, url, tmp_path, faults):
    mirror.faults["/file"] = list(faults)
    fetch(url, tmp_path / "new" / "file", SHA256.upper(), len(CONTENT))
    assert (tmp_path / "new" / "file").read_bytes() == CONTENT
    assert len(mirror.requests) == len(faults) + 1
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    ("fault", "sha256", "cause"),
    [
        ("503", SHA256, "503"),
        ("html", None, "web page"),
        ("disguised html", SHA256, "web page"),
        ("half", SHA256, "checksum"),
        ("half", None, "size 500000"),
    ],
)
def test_a_lasting_fault_is_named_and_leaves_no_file(mirror, url, tmp_path, fault, sha256, cause):
    mirror.faults["/file"] = [fault] * 9
    with pytest.raises(DownloadError, match=f"{url}.*{cause}"):
        fetch(url, tmp_path / "file", sha256, len(CONTENT))
    assert len(mirror.requests) == 4
    assert not (tmp_path / "file").exists()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("disguised html", "web page"),
        ("doctype", "web page"),
        ("pointer", "Git LFS pointer"),
        ("empty", "empty"),
    ],
)
def test_without_a_checksum_a_wrong_file_is_not_kept_either(mirror, url, tmp_path, fault, cause):
    mirror.faults["/file"] = [fault] * 4
    with pytest.raises(DownloadError, match=cause):
        fetch(url, tmp_path / "file")
    fetch(url, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == CONTENT


@pytest.mark.parametrize("manner", ["", "chunked", "gzip", "gzip chunked", "chunked cut", "gzip chunked cut"])
def test_a_file_may_come_without_its_length(mirror, url, tmp_path, manner):
    mirror.faults["/file"] = [f"no length {manner}"]
    fetch(url, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == CONTENT
    assert len(mirror.requests) == (2 if "cut" in manner else 1)


def test_a_later_run_goes_on_where_the_last_stopped(mirror, url, tmp_path):
    mirror.faults["/file"] = ["cut", "503", "503", "503"]
    with pytest.raises(DownloadError):
        fetch(url, tmp_path / "file", SHA256)
    (partial,) = tmp_path.glob("*.partial")
    kept = partial.stat().st_size
    fetch(url, tmp_path / "file", SHA256)
    assert kept > 400_000 and mirror.requests[-1][1] == f"bytes={kept}-"
    assert (tmp_path / "file").read_bytes() == CONTENT


def test_a_server_that_cannot_resume_starts_the_file_again(mirror, url, tmp_path):
    mirror.faults["/file"] = ["cut", "no ranges"]
    fetch(url, tmp_path / "file")
    assert [bool(asked_range) for _, asked_range in mirror.requests] == [False, True]
    assert (tmp_path / "file").read_bytes() == CONTENT


def test_breaks_that_make_progress_do_not_use_up_the_attempts(mirror, url, tmp_path):
    mirror.faults["/file"] = ["cut", "503", "503", "cut", "503", "503"]
    fetch(url, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == CONTENT


def test_an_absent_file_is_not_retried(mirror, tmp_path):
    with pytest.raises(DownloadError, match="404"):
        fetch(f"{mirror.url}/absent", tmp_path / "file")
    assert len(mirror.requests) == 1


def test_jobs_at_once_download_once(mirror, url, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: fetch(url, tmp_path / "file", SHA256), range(4)))
    assert len(mirror.requests) == 1


def test_too_little_space_is_refused_before_any_request(mirror, url, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2_000))
    with pytest.raises(UserError, match=r"needs 1.0 MB .* 2.0 kB is free"):
        fetch(url, tmp_path / "file", SHA256, len(CONTENT))
    assert not mirror.requests


@pytest.mark.parametrize("name", ["../out", "a/../../out", "{folder}/out", "..\\out", "C:/out"])
def test_an_archive_that_leads_outside_unpacks_nothing(write, zipped, tmp_path, name):
    archive = write("a.zip", zipped({"fine": "1", name.format(folder=tmp_path): "2"}))
    with pytest.raises(UserError, match="leads outside"):
        unpack(archive, tmp_path / "inside")
    assert list(tmp_path.iterdir()) == [archive]


def test_unpacking_all_or_named_files(write, zipped, tmp_path):
    link = zipfile.ZipInfo("top/link")
    link.external_attr = 0o120777 << 16
    archive = write("a.zip", zipped({"top/one": "1", "top/two": "2", link: "one"}))
    unpack(archive, tmp_path / "all")
    unpack(archive, tmp_path / "some", ["two"])
    assert (tmp_path / "all/top/link").read_text() == "one"
    assert [(path.name, path.read_text()) for path in (tmp_path / "some").iterdir()] == [("two", "2")]
    with pytest.raises(UserError, match="holds no three"):
        unpack(archive, tmp_path / "some", ["three"])
    with pytest.raises(UserError, match="not a whole zip"):
        unpack(write("half.zip", archive.read_bytes()[:50]), tmp_path / "half")


def test_a_server_s_pause_is_kept_for_up_to_five_minutes(mirror, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", (slept := []).append)
    mirror.files["/a"], mirror.faults["/a"] = b"whole", ["wait 40", "wait soon", "wait 3600"]
    fetch(f"{mirror.url}/a", tmp_path / "a")
    assert slept == [40, 300] and (tmp_path / "a").read_bytes() == b"whole"


def test_a_connect_timeout_is_tried_again(mirror, tmp_path, monkeypatch):
    timeouts, get = [requests.ConnectTimeout()] * 2, requests.get

    def slow_at_first(*arguments, **options):
        if timeouts:
            raise timeouts.pop()
        return get(*arguments, **options)

    monkeypatch.setattr(requests, "get", slow_at_first)
    mirror.files["/a"] = b"whole"
    fetch(f"{mirror.url}/a", tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == b"whole"
