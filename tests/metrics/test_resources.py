import json
import runpy
import shutil
from pathlib import Path

import pytest

from pragdiv.metrics import resources
from pragdiv.metrics.resources import find_tagger, find_wordnet, obtain_resources, resource_status


@pytest.fixture(autouse=True)
def publishers(no_resources, served, monkeypatch):
    """Their addresses answer 404 until a test serves something."""
    monkeypatch.setattr(resources, "TAGGER_URL", f"{served.url}/tagger.zip")
    monkeypatch.setattr(resources, "WORDNET_URL", f"{served.url}/wordnet.zip")


def zip_up(folder, archive):
    shutil.make_archive(str(archive.with_suffix("")), "zip", folder.parent, folder.name)


def run_fallback_script():
    runpy.run_path(str(Path(__file__).parents[2] / ".ci/resources.py"), run_name="__main__")


def present(statuses):
    return [status.present for status in statuses if status.name in ("Tagger", "WordNet 3.0")]


def test_wordnet_is_found_in_nltks_archive(tmp_path, write_wordnet):
    zip_up(write_wordnet(tmp_path / "made/wordnet"), tmp_path / "nltk_data/corpora/wordnet.zip")
    assert find_wordnet().depth("dog") == 3


@pytest.mark.parametrize("place", ["resources/wordnet", "nltk_data/corpora/wordnet", "system"])
@pytest.mark.parametrize(("version", "found"), [("3.0", True), ("3.1", False)])
def test_only_wordnet_3_0_is_taken(tmp_path, write_wordnet, place, version, found):
    write_wordnet(tmp_path / place, version)
    assert bool(find_wordnet()) == found


def test_an_installed_tagger_is_found_unless_it_is_for_another_spacy(tmp_path, toy_tagger, monkeypatch):
    package = shutil.copytree(toy_tagger, tmp_path / "site/xx_toy")
    monkeypatch.syspath_prepend(package.parent)
    meta = find_tagger("xx_toy").folder / "meta.json"
    meta.write_text(json.dumps(json.loads(meta.read_text()) | {"spacy_version": ">=2.0,<3.0"}))
    assert find_tagger("xx_toy") is None


def test_setup_downloads_once_from_the_publishers(served, toy_tagger, write_wordnet, tmp_path, no_resources):
    zip_up(toy_tagger, served.folder / "tagger.zip")
    zip_up(write_wordnet(tmp_path / "made/wordnet"), served.folder / "wordnet.zip")
    write_wordnet(no_resources / "wordnet", "3.1")

    assert present(obtain_resources()) == present(obtain_resources()) == [True, True]

    assert served.requests == ["/tagger.zip", "/wordnet.zip"]
    assert list(find_tagger().tag(["red dog"])) == [[("red", "ADJ"), ("dog", "NOUN")]]
    assert sorted(path.name for path in no_resources.iterdir() if path.is_dir()) == [
        "en_core_web_sm",
        "wordnet",
    ]


def test_the_script_uses_package_managers_where_the_publishers_do_not_answer(
    program, served, toy_tagger, write_wordnet, tmp_path
):
    unpacked = "os.environ['CONDA_PKGS_DIRS'] + '/model/site-packages/en_core_web_sm'"
    program("micromamba", f"import shutil; shutil.copytree({str(toy_tagger)!r}, {unpacked})")
    program(
        "apt-get",
        """
        lists = [Path(sys.argv[3]).with_name("lists")]
        if "update" in sys.argv:
            (lists[0] / "Packages").touch()
            sys.exit("E: one repository of two failed")
        if not (lists and (lists[0] / "Packages").exists()):
            sys.exit("E: Unable to locate package")
        Path("wordnet-base.deb").touch()
        """,
    )
    wordnet = str(write_wordnet(tmp_path / "made"))
    program("dpkg-deb", f"import shutil; shutil.copytree({wordnet!r}, sys.argv[3] + '/usr/share/wordnet')")
    run_fallback_script()
    served.requests.clear()
    run_fallback_script()
    assert present(obtain_resources()) == [True, True]
    assert served.requests == []


def test_the_script_leaves_the_rest_to_setup(program, served, toy_tagger, capsys):
    zip_up(toy_tagger, served.folder / "tagger.zip")
    run_fallback_script()
    said = capsys.readouterr().out
    assert "Could not get wordnet" in said and "en_core_web_sm" not in said
    assert present(obtain_resources()) == [True, False]


def test_failure_names_each_cause_and_the_way_by_hand(served, write_wordnet, tmp_path, caplog, no_resources):
    zip_up(write_wordnet(tmp_path / "made/wordnet", "3.1"), served.folder / "wordnet.zip")
    assert present(obtain_resources()) == [False, False]
    for cause in ("answered 404", "of another version", "spacy download", f"unzip it into {no_resources}"):
        assert cause in caplog.text
    assert not any(path.is_dir() for path in no_resources.iterdir())


def test_a_folder_that_cannot_be_written_is_a_warning(program, no_resources, caplog):
    no_resources.touch()
    assert present(obtain_resources()) == [False, False]
    assert "PRAGDIV_RESOURCES" in caplog.text


def test_status_says_what_is_missing_and_downloads_nothing(program, served):
    assert [status.present for status in resource_status()] == [False] * 4
    program("java", """print('openjdk version "1.8.0_412"', file=sys.stderr)""")
    java, tagger, *_ = resource_status()
    assert (java.present, java.detail) == (True, f"version 8, {shutil.which('java')}")
    assert "pragdiv setup" in tagger.detail
    assert served.requests == []
