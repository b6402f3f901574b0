"""The package as pip installs it, used far from the checkout. Its dependencies are this environment's."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SMALL = ("dataset.train=40", "dataset.val=5", "dataset.test=8", "trainer.max_epochs=1", "logger=csv")

HYDRA_PROGRAM = """
import hydra
from pragdiv.api import Lab
from pragdiv.config.hydra_internals import CONF

@hydra.main("conf", "evaluate", version_base=None)
def main(config):
    lab = Lab()
    games = lab.games()
    said = lab.decode(games, "rsa", alpha=config.strength)
    print(CONF, len(lab.items(games, said)), lab.score(games, said)["cider"])

main()
"""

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
    for name, place in {"pragdiv": site, "conf": site / "pragdiv"}.items():
        files = [path.relative_to(source) for path in (source / name).rglob("*.*")]
        assert files and not [file for file in files if not (place / file).exists()]
    assert not (site / "conf").exists()

    home.mkdir()
    far = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}}
    (home / "conf").mkdir()
    (home / "conf/__init__.py").touch()
    (home / "conf/evaluate.yaml").write_text("strength: 2")
    (home / "mine.py").write_text(HYDRA_PROGRAM)
    installed = snapshot(site)
    untrained = subprocess.run(site / "bin/pragdiv-evaluate", capture_output=True, text=True, **far)
    assert "`pragdiv-train dataset=shapes`" in untrained.stderr
    call(site / "bin/pragdiv-train", *SMALL, **far)
    output = call(site / "bin/pragdiv-sweep", "decoder=rsa", "alpha=1,5", "logger=csv", **far)
    assert (report := Path(output.splitlines()[-1].removeprefix("Report: "))).is_relative_to(home)
    usage = call(site / "bin/pragdiv-evaluate", "--help", **far)
    assert "pragdiv-evaluate decoder=es" in usage and "python evaluate.py" not in usage
    assert "pragdiv-sweep decoder=rsa" in report.read_text()
    *_, where, items, cider = call(sys.executable, "mine.py", "strength=5", **far).split()
    assert (Path(where), items) == (site / "pragdiv/conf", "8") and float(cider) >= 0
    assert snapshot(site) == installed


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        line for name, lines in project["optional-dependencies"].items() for line in lines if name != "dev"
    ]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"] + extras}
    files = [*(ROOT / "pragdiv").rglob("*.py"), *(ROOT / "docs/example").glob("*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    libraries = {module.partition(".")[0] for module in modules} - {"pragdiv", *sys.stdlib_module_names}
    sources = packages_distributions()
    assert not [name for name in libraries if declared.isdisjoint(map(canonicalize_name, sources[name]))]
