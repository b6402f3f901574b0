import inspect
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
os.environ.pop("PRAGDIV_DATA", None)
os.environ.pop("PRAGDIV_CACHE", None)

settings.register_profile("pragdiv", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("pragdiv")

pytest_plugins = ["tests.cluster", "tests.servers"]

REFERENCE_DATA = Path(os.environ.get("PRAGDIV_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("PRAGDIV_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped, which PRAGDIV_NO_SKIPS forbids: {report.longrepr}"
    return report


@contextmanager
def watched(*functions):
    """The arguments of each call. A patch would be other code, and so change the keys under test."""
    codes, calls = [inspect.unwrap(function).__code__ for function in functions], {}

    def watch(frame, event, _):
        if event == "call" and any(frame.f_code is code for code in codes) and frame not in calls:
            calls[frame] = dict(frame.f_locals)  # a generator's frame is entered many times
            arguments.append(calls[frame])

    arguments = []
    sys.setprofile(watch)
    try:
        yield arguments
    finally:
        sys.setprofile(None)


@pytest.fixture
def calls_of():
    return watched


@pytest.fixture
def cache(tmp_path):
    from pragdiv.storage.cache import Cache

    return Cache(tmp_path / "cache")


@pytest.fixture
def runtime(cache):
    import torch

    from pragdiv.runtime import Runtime

    return Runtime(cache, torch.device("cpu"))


@pytest.fixture(scope="session")
def session_folder(tmp_path_factory):
    """One folder for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base


@pytest.fixture(scope="session")
def session_cache(session_folder):
    from pragdiv.storage.cache import Cache

    return Cache(session_folder / "cache")


@pytest.fixture(scope="session")
def reference_data():
    if not (REFERENCE_DATA / "lay_out.py").exists():
        pytest.skip("the reference data is absent")
    return REFERENCE_DATA


def laid_out(scale, reference_data, session_folder, session_cache):
    root = Path(os.environ.get("PRAGDIV_TEST_ROOTS", session_folder)) / scale
    with session_cache.lock(scale):
        if not (root / "refcocog" / "instances.json").exists():
            subprocess.run([sys.executable, reference_data / "lay_out.py", scale, root], check=True)
    return root


@pytest.fixture(scope="session")
def sample_root(reference_data, session_folder, session_cache):
    return laid_out("sample", reference_data, session_folder, session_cache)


@pytest.fixture(scope="session")
def full_root(reference_data, session_folder, session_cache):
    return laid_out("full", reference_data, session_folder, session_cache)
