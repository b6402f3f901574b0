"""Gets the tagger from conda-forge and WordNet from Debian, where their publishers cannot be reached.

Run it before `pragdiv setup`, which then has nothing to wait for. It needs no root, and leaves whatever it
cannot get to that command.
"""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import requests

from pragdiv.errors import UserError
from pragdiv.metrics import resources
from pragdiv.metrics.tagger import DEFAULT_TAGGER, Tagger
from pragdiv.metrics.wordnet import is_wordnet_3_0

COMMAND_SECONDS = 120
# apt keeps its lists in a temporary folder. Its hooks would change the system's own caches.
APT_SETTINGS = """
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
Dir::State::Lists "{folder}/lists";
Dir::Cache::pkgcache "";
Dir::Cache::srcpkgcache "";
Acquire::Languages "none";
Acquire::Retries "0";
Acquire::http::Timeout "5";
"""

run = partial(subprocess.run, stdin=subprocess.DEVNULL, timeout=COMMAND_SECONDS, check=True)


def tagger_from_conda(folder: Path) -> Path:
    program = shutil.which("micromamba") or shutil.which("mamba") or "conda"
    settings = {
        "CONDA_PKGS_DIRS": str(folder / "packages"),
        "CONDA_REGISTER_ENVS": "false",
        "MAMBA_REGISTER_ENVS": "false",
        "CONDA_REMOTE_CONNECT_TIMEOUT_SECS": "5",
        "CONDA_REMOTE_MAX_RETRIES": "1",
    }
    options = ["--yes", "--quiet", "--no-deps", "--download-only", "--override-channels", "-c", "conda-forge"]
    package = f"spacy-model-{DEFAULT_TAGGER}={resources.TAGGER_VERSION}"
    run([program, "create", "--prefix", str(folder / "prefix"), *options, package], env=os.environ | settings)
    return next(folder.glob(f"packages/**/site-packages/{DEFAULT_TAGGER}"), folder / "packages")


def wordnet_from_apt(folder: Path) -> Path:
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "apt.conf").write_text(APT_SETTINGS.format(folder=folder))
    apt = ["apt-get", "-qq", "-c", str(folder / "apt.conf")]
    run([*apt, "update"], check=False)  # one repository may fail, though another has the package
    run([*apt, "download", "wordnet-base"], cwd=folder)
    run(["dpkg-deb", "-x", *folder.glob("*.deb"), folder / "unpacked"])
    return folder / "unpacked/usr/share/wordnet"


def is_reachable(url: str) -> bool:
    try:
        return requests.head(url, timeout=3).ok
    except requests.RequestException:
        return False


def main() -> None:
    for name, find, url, source, is_sound in (
        (DEFAULT_TAGGER, resources.find_tagger, resources.TAGGER_URL, tagger_from_conda, Tagger.under),
        ("wordnet", resources.find_wordnet, resources.WORDNET_URL, wordnet_from_apt, is_wordnet_3_0),
    ):
        if find() is None and not is_reachable(url):
            print(f"Getting {name} through a package manager, since its publisher cannot be reached.")
            try:
                resources.install(name, source, is_sound)
            except (UserError, OSError, subprocess.SubprocessError) as error:
                print(f"Could not get {name} that way: {error}")


if __name__ == "__main__":
    main()
