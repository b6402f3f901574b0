import importlib.util
import shutil
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from textwrap import dedent
from types import SimpleNamespace

import pytest

from pragdiv.data.corpus import TrainingText
from pragdiv.games import Game, Referent
from pragdiv.metrics import resources
from pragdiv.metrics.base import Submission
from pragdiv.metrics.tagger import DEFAULT_TAGGER
from pragdiv.progress import forget_notices
from pragdiv.storage.cache import Cache

NO_TRAINING = TrainingText([], [], frozenset())


@pytest.fixture(scope="session")
def submit(tmp_path_factory):
    """Makes a submission, with a cache of its own unless it is given one."""

    def submit(texts, references=None, training=NO_TRAINING, cache=None, **options):
        groups = references or [()] * len(texts)
        games = [Game(Referent(n, f"{n}.jpg", n), (), tuple(group)) for n, group in enumerate(groups)]
        cache = cache or Cache(tmp_path_factory.mktemp("cache"))
        return Submission(games, texts, cache, lambda: training, **options)

    return submit


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Empties the PATH, and puts Python scripts on it."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))

    def program(name, source):
        path = folder / name
        path.write_text(f"#!{sys.executable} -S\nimport os, sys\nfrom pathlib import Path\n{dedent(source)}")
        path.chmod(0o755)

    return program


@pytest.fixture
def no_resources(tmp_path, monkeypatch):
    """A machine without a tagger, WordNet or CoreNLP. Gives its resource folder."""
    monkeypatch.setenv("PRAGDIV_RESOURCES", str(tmp_path / "resources"))
    monkeypatch.setattr("nltk.data.path", [str(tmp_path / "nltk_data")])
    monkeypatch.setattr(resources, "SYSTEM_WORDNETS", (tmp_path / "system",))
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        "importlib.util.find_spec",
        lambda name, *rest: None if name == DEFAULT_TAGGER else find_spec(name, *rest),
    )
    forget_notices()
    return tmp_path / "resources"


@pytest.fixture
def write_wordnet():
    """Entity, animal below it, dog below that, and mouse below both dog and entity."""

    def write(folder, version="3.0"):
        folder.mkdir(parents=True)
        licence = f"  1 WordNet {version} Copyright\n"
        entity, animal, dog, mouse = (f"{100 * line:08d}" for line in range(1, 5))  # offsets in bytes
        lines = [
            licence.rstrip(),
            f"{entity} 03 n 01 entity 0 000 | anything",
            f"{animal} 05 n 01 animal 0 001 @ {entity} n 0000 | a beast",
            f"{dog} 05 n 01 dog 0 001 @ {animal} n 0000 | a pet",
            f"{mouse} 05 n 01 mouse 0 002 @ {dog} n 0000 @i {entity} n 0000 | a rodent",
        ]
        (folder / "data.noun").write_text("".join(f"{line:99}\n" for line in lines))
        senses = {"entity": [entity], "animal": [animal], "dog": [dog, entity], "mouse": [mouse]}
        index = (f"{noun} n {len(at)} 0 {len(at)} 0 {' '.join(at)}\n" for noun, at in senses.items())
        (folder / "index.noun").write_text(licence + "".join(index))
        (folder / "noun.exc").write_text("mice mouse\n")
        return folder

    return write


@pytest.fixture(scope="session")
def toy_tagger(tmp_path_factory):
    """A real spaCy pipeline that tags by a word list, laid out as the package of the default one."""
    import spacy

    pipeline = spacy.blank("en")
    pipeline.meta.update(name="core_web_sm", version="0.0.1")
    ruler = pipeline.add_pipe("attribute_ruler")
    ruler.add([[{}]], {"POS": "X"})
    for tag, words in {"ADJ": ["red"], "NOUN": ["dog", "dogs", "mice", "wug"], "VERB": ["run"]}.items():
        ruler.add([[{"ORTH": {"IN": words}}]], {"POS": tag})
    package = tmp_path_factory.mktemp("tagger") / DEFAULT_TAGGER
    package.mkdir()
    (package / "__init__.py").touch()
    pipeline.to_disk(package / "en_core_web_sm-0.0.1")
    return package


@pytest.fixture
def served(tmp_path):
    """A folder, its loopback address and the paths that were asked for."""
    folder, requests = tmp_path / "served", []
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        server.shutdown()


@pytest.fixture
def java():
    if not shutil.which("java"):
        pytest.skip("Java is absent")


@pytest.fixture
def language_resources():
    if not (resources.find_tagger() and resources.find_wordnet()):
        pytest.skip("the tagger or WordNet is absent: run `pragdiv setup`")
