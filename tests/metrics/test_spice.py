"""All of SPICE but CoreNLP 3.6.0's parsing, for which stand-ins serve."""

import shutil
import subprocess
import zipfile

import pytest

from pragdiv.errors import UserError
from pragdiv.metrics import spice
from pragdiv.metrics.java import shipped
from pragdiv.metrics.resources import CORENLP_JARS, CORENLP_RELEASE
from pragdiv.metrics.spice import Spice

TEXTS, REFERENCES = ["Dog, table.", "", "sky"], [["dog", "grass\u2028sky"], ["dog"], ["sky"]]
JAVA_11 = """
import json
if "-version" in sys.argv:
    sys.exit(print('openjdk version "11.0.2"'))
given, option, written = sys.argv[-3:]
assert option == "-out" and "-cache" not in sys.argv
items = json.loads(Path(given).read_text())
scores = [{"scores": {"All": {"f": float(item["test"] in item["refs"])}}} for item in items]
Path(written).write_text(json.dumps(scores))
"""
# Takes the place of the jar's parser, and makes an object of every word.
WORD_PARSER = """
package edu.anu.spice;
import edu.cmu.meteor.aligner.SynonymDictionary;
import edu.cmu.meteor.util.Constants;
import java.net.URL;
import java.util.*;

public class SpiceParser {
    SynonymDictionary synonyms;
    public SpiceParser(String cache, int threads, Boolean merge) throws Exception {
        String stem = Constants.DEFAULT_SYN_DIR_URL + "/english.";
        synonyms = new SynonymDictionary(
            new URL(stem + "exceptions"), new URL(stem + "synsets"), new URL(stem + "relations"));
    }
    public List<SceneGraph> parseCaptions(List<String> texts) {
        return parseCaptions(texts, Collections.nCopies(texts.size(), 1));
    }
    public List<SceneGraph> parseCaptions(List<String> texts, List<Integer> sizes) {
        List<SceneGraph> graphs = new ArrayList<>();
        Iterator<String> text = texts.iterator();
        for (int size : sizes) {
            SceneGraph graph = new SceneGraph(synonyms);
            for (int n = 0; n < size; n++)
                for (String word : text.next().split(" ")) if (!word.isEmpty()) graph.addObject(word);
            graphs.add(graph);
        }
        return graphs;
    }
}
"""


@pytest.fixture(autouse=True)
def no_rhino(no_resources, tmp_path, monkeypatch):
    monkeypatch.setattr(spice, "RHINO", tmp_path / "js.jar")


@pytest.fixture
def corenlp(tmp_path):
    folder = tmp_path / "made" / CORENLP_RELEASE
    folder.mkdir(parents=True)
    for name in CORENLP_JARS:
        with zipfile.ZipFile(folder / name, "w") as jar:
            jar.writestr("empty", "")
    return folder


@pytest.fixture
def address(corenlp, served, program):
    shutil.make_archive(str(served.folder / "corenlp"), "zip", corenlp.parent)
    program("java", JAVA_11)
    return f"{served.url}/corenlp.zip"


def test_corenlp_is_downloaded_once_into_the_users_cache(address, served, no_resources, submit):
    Spice(url=address).check()
    assert {path.name for path in no_resources.glob("*/*")} == set(CORENLP_JARS)
    assert not list(no_resources.glob("*.zip"))
    assert Spice(url=address).score(submit(TEXTS, REFERENCES)).values == {"spice": pytest.approx(1 / 3)}
    assert served.requests == ["/corenlp.zip"]


def test_download_false_forbids_the_network(address, served):
    with pytest.raises(UserError, match=r"download=false.*corenlp.zip.*metrics.spice.corenlp="):
        Spice(url=address, download=False).check()
    assert served.requests == []


def test_a_failed_download_says_how_to_do_it_by_hand(address):
    with pytest.raises(UserError, match=r"answered 404.*metrics.spice.corenlp="):
        Spice(url=address + ".gone").check()


def test_a_given_folder_is_used_in_place_and_a_truncated_jar_is_refused(address, corenlp, served):
    for folder in (corenlp, corenlp.parent):
        Spice(corenlp=str(folder), url=address).check()
    (corenlp / CORENLP_JARS[1]).write_bytes(b"PK")
    with pytest.raises(UserError, match=f"{corenlp} does not hold both"):
        Spice(corenlp=str(corenlp), url=address).check()
    assert served.requests == []


def test_scores_are_cached(address, submit, cache, program):
    expected = Spice(url=address).score(submit(TEXTS, REFERENCES, cache=cache))
    program("java", "sys.exit(1)")
    assert Spice(url=address).score(submit(TEXTS, REFERENCES, cache=cache)) == expected


@pytest.mark.external
def test_jars_that_do_not_work_are_named_before_decoding(java, corenlp):
    with pytest.raises(UserError, match=r"edu.stanford.nlp.*Java 8 to 13 and CoreNLP 3.6.0"):
        Spice(corenlp=str(corenlp)).check()


@pytest.mark.external
def test_the_real_scorer_works_on_this_java(java, corenlp, submit, tmp_path):
    if not shutil.which("javac"):
        pytest.skip("Java's compiler is absent")
    (tmp_path / "SpiceParser.java").write_text(WORD_PARSER)
    compiler = ["javac", "-nowarn", "-cp", shipped("spice/spice-1.0.jar"), "-sourcepath", ".", "-d", "."]
    subprocess.run([*compiler, "SpiceParser.java"], cwd=tmp_path, check=True)
    with zipfile.ZipFile(corenlp / CORENLP_JARS[0], "w") as jar:
        jar.write(tmp_path / "edu/anu/spice/SpiceParser.class", "edu/anu/spice/SpiceParser.class")
    # The scorer's graphs are CoreNLP's, and the tokeniser's older release has them too.
    shutil.copy(shipped("tokenizer/stanford-corenlp-3.4.1.jar"), corenlp / CORENLP_JARS[1])

    metric = Spice(corenlp=str(corenlp))
    metric.check()

    # Precision 1/2 and recall 1/3 give F = 0.4.
    assert metric.score(submit(TEXTS, REFERENCES)).values == {
        "spice": pytest.approx((0.4 + 0 + 1) / 3, abs=5e-4)
    }
