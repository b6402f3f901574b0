import importlib
import os
import subprocess
import sys
import textwrap

import pytest

from pragdiv.metrics.overlap import Overlap
from pragdiv.reporting import names
from pragdiv.vision import images
from pragdiv.vision.features import Features

# Each is a notebook's cell or a module. Its result depends on VALUE in another way.
PROGRAMS = {
    "a constant in a method": "class Mine:\n  def score(self): return VALUE",
    "a global": "FACTOR = VALUE\nclass Mine:\n  def score(self): return FACTOR",
    "a member of a global": "TABLE = {'a': [VALUE]}\nclass Mine:\n  def score(self): return TABLE",
    "a function that it calls": "def f(): return VALUE\nclass Mine:\n  def score(self): return f()",
    "a comprehension": "class Mine:\n  def score(self): return [n * VALUE for n in range(2)]",
    "a default": "class Mine:\n  def score(self, factor=VALUE): return factor",
    "a class attribute": "class Mine:\n  factor = VALUE",
    "a base class": "class Base:\n  def score(self): return VALUE\nclass Mine(Base): pass",
    "a property": "class Mine:\n  @property\n  def score(self): return VALUE",
    "a static method": "class Mine:\n  @staticmethod\n  def score(): return VALUE",
    "a closure": "def make(n):\n  return lambda: n\nMine = make(VALUE)",
    "a set": "class Mine:\n  def score(self, word): return word in {'a', 'b', VALUE}",
    "a dataclass's default": "import dataclasses\n@dataclasses.dataclass\nclass Mine:\n  factor: int = VALUE",
    "a decorated method": "import torch\nclass Mine:\n  @torch.no_grad()\n  def score(self): return VALUE",
    "a cached function": "import functools\n@functools.cache\ndef f(): return VALUE\ndef Mine(): return f()",
    "an array": "import numpy\nW = numpy.array([1, VALUE])\ndef Mine(): return W",
    "a network": "import torch\nN = torch.nn.Linear(1, 1, False)\nN.weight.data[:] = VALUE\ndef Mine(): N",
    "an object": "class Held: pass\nH = Held()\nH.me, H._factor = H, VALUE\ndef Mine(): return H",
    "a name looked up": "def f(): return VALUE\ndef Mine(): return globals()['f']",
}


def executed(program):
    namespace = {"__name__": "__main__"}
    exec(program, namespace)
    return namespace["Mine"]


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_a_key_follows_code_that_has_no_file(cache, program):
    first, same, other = (
        cache.key(executed(comment + program.replace("VALUE", value)))
        for comment, value in [("", "1"), ("# a comment\n\n", "1"), ("", "2")]
    )
    assert first == same != other


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    def write(name, source):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(source))
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "source",
    [
        "from lab_code import helper\ndef score(): return helper.factor()",
        "import lab_code.helper\ndef score(): return lab_code.helper.factor()",
        "def score():\n  from lab_code.helper import factor\n  return factor()",
        "def score():\n  from . import helper\n  return helper.factor()",
    ],
)
def test_a_key_follows_an_imported_module_as_it_is_loaded(cache, write_module, source):
    write_module("lab_code/__init__.py", "")
    write_module("lab_code/helper.py", "def factor(): return 1")
    write_module("lab_code/method.py", source)
    score = importlib.import_module("lab_code.method").score
    first = cache.key(score)
    assert score() == 1
    write_module("lab_code/helper.py", "def factor(): return 2")
    assert (score(), cache.key(score)) == (1, first)
    importlib.reload(sys.modules["lab_code.helper"])
    assert score() == 2 and cache.key(score) != first


def test_a_path_stands_for_its_content(cache, tmp_path):
    for name, content in {"a/words": "red", "b/words": "red", "c/words": "blue"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(content)
    for suffix in ("", "/words"):
        a, b, c = (cache.key(tmp_path / f"{name}{suffix}") for name in "abc")
        assert a == b != c


def test_an_objects_key_holds_its_attributes_and_the_files_that_they_name(cache, tmp_path):
    class Weighted(Overlap):
        def __init__(self, factor, file):
            super().__init__()
            self._factor, self.file = factor, str(file)

    (file := tmp_path / "weights").write_text("1")
    keys = [cache.key(metric) for metric in (Overlap(), Overlap("ptb"), Weighted(1, file), Weighted(2, file))]
    assert cache.key(Weighted(1, file)) == keys[2]
    file.write_text("2")
    assert len({*keys, cache.key(Weighted(1, file))}) == 5


def test_features_follow_the_code_that_reads_pictures_and_not_the_reports(cache, monkeypatch):
    first = cache.key(Features)
    monkeypatch.setattr(names, "MISSING", "?")
    assert cache.key(Features) == first
    monkeypatch.setattr(images, "_fits", lambda image, size: True)
    assert cache.key(Features) != first


def test_a_fresh_process_has_the_keys_of_one_that_has_worked(cache):
    targets = ["vision.features:Features", "metrics.overlap:Overlap", "decoding.decoder:Decoder"]
    targets += ["speakers.adaptive:AdaptiveSpeaker", "listeners.vse:VseListener"]
    script = (
        "from pkgutil import resolve_name; from pragdiv.storage.cache import Cache\n"
        f"key = Cache({str(cache.root)!r}).key(*(resolve_name('pragdiv.' + name) for name in {targets}))"
    )
    here = {}
    exec(script, here)
    command = [sys.executable, "-c", script + "\nprint(key)"]
    there = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert there.stdout.strip() == here["key"], there.stderr
