"""The package as pip installs it, used far from the checkout. Its dependencies are this environment's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SMALL = ("dataset.train=40", "dataset.val=5", "dataset.test=8", "trainer.max_epochs=1", "logger=csv")

pytestmark = pytest.mark.slow


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture
def source(tmp_path):
    """A repository of today's files, so that no build litters the checkout."""
    folder = tmp_path / "source"
    for name in ("pragdiv", "conf"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (("init",), ("add", "."), (*author, "commit", "-m", "Test")):
        call("git", *arguments, cwd=folder)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_trains_and_sweeps_and_never_writes_into_itself(source, tmp_path, origin):
    site, home, requirement = tmp_path / "site", tmp_path / "home", f"git+{source.as_uri()}"
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
        [requirement] = tmp_path.glob("*.whl")
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--target", site)
    call(sys.executable, "-m", "pip", "install", *options, requirement)
    for name in ("pragdiv", "conf"):
        files = [path.relative_to(source) for path in (source / name).rglob("*.*")]
        assert files and not [file for file in files if not (site / file).exists()]

    home.mkdir()
    far = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}}
    where = call(sys.executable, "-c", "import conf, pragdiv; print(conf.__file__, pragdiv.__file__)", **far)
    assert where.count(str(site)) == 2
    installed = snapshot(site)
    call(site / "bin/pragdiv-train", *SMALL, **far)
    output = call(site / "bin/pragdiv-sweep", "decoder=rsa", "alpha=1,5", "logger=csv", **far)
    assert Path(output.splitlines()[-1].removeprefix("Report: ")).is_relative_to(home)
    assert "decoder" in call(site / "bin/pragdiv-evaluate", "--help", **far)
    assert snapshot(site) == installed
