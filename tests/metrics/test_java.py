import pytest
from pycocoevalcap.meteor.meteor import Meteor as OracleMeteor

from pragdiv.errors import UserError
from pragdiv.metrics.java import shipped
from pragdiv.metrics.meteor import Meteor
from pragdiv.metrics.overlap import Overlap
from pragdiv.metrics.referenced import nltk_tokenise, ptb_tokenise
from pragdiv.metrics.spice import Spice

LINE_BREAKS = ["\n", "\r", "\r\n", "\v", "\f", "\x1c", "\x85", "\u2028", "\u2029"]
TOKENISED = {
    **{f"A dog{mark}runs.": "a dog runs" for mark in LINE_BREAKS},
    "": "",
    "The man's \"red\" hat isn't here. It is gone..": "the man 's red hat is n't here it is gone",
    "Crème brûlée (2), well-made; cannot!": "crème brûlée -lrb- 2 -rrb- well-made can not",
    "...": "",
    "A <unk> by the girl’s “big” ‘toy’ box—shut…": "a <unk> by the girl 's big toy box shut",
}
NEED_JAVA = [Meteor, lambda: Spice(download=False), lambda: Overlap("PTB")]
VERSION = """
if "-version" in sys.argv:
    sys.exit(print('openjdk version "17.0.2"'))
"""


@pytest.mark.parametrize("metric", NEED_JAVA)
def test_no_java_is_named_before_decoding(program, metric):
    with pytest.raises(UserError, match=r"needs Java, but there is no `java`.*Install Java"):
        metric().check()


@pytest.mark.parametrize("metric", NEED_JAVA)
def test_a_java_that_exits_1_is_named_before_decoding(program, metric):
    program("java", "sys.exit('No runtime present')")
    with pytest.raises(UserError, match=r"exited with status 1 \(No runtime present\)"):
        metric().check()


def test_the_default_overlap_needs_no_java(program, submit):
    Overlap().check()
    assert Overlap().score(submit(["a dog"], [["A dog."]])).values["rouge_l"] == 1


@pytest.mark.parametrize(
    ("metric", "behaviour", "message"),
    [
        (Meteor(), "sys.exit('OutOfMemoryError')", "METEOR failed.*OutOfMemoryError"),
        (Meteor(), "print('Error: lengths differ')", "METEOR gave no score.*lengths differ"),
        (Overlap("ptb"), "print('one line')", "gave 1 lines for 4 texts"),
    ],
)
def test_a_failure_halfway_gives_no_score(program, submit, metric, behaviour, message):
    program("java", VERSION + behaviour)
    with pytest.raises(UserError, match=message):
        metric.score(submit(["a dog", "a cat"], [["dog"], ["cat"]]))


def test_nltk_tokenises_as_java_does():
    assert nltk_tokenise(list(TOKENISED)) == list(TOKENISED.values())


@pytest.mark.external
def test_line_breaks_shift_no_text_in_javas_tokeniser(java):
    assert ptb_tokenise(list(TOKENISED)) == list(TOKENISED.values())


@pytest.mark.external
def test_meteor_equals_pycocoevalcaps_and_writes_nothing_beside_it(java, submit, cache, monkeypatch):
    texts = ["a man rides a horse", "", "crème ||| brûlée", "two dogs", "a kid\u2028running"]
    references = [
        ["a person riding a pony", "man on a horse", "a rider"],
        ["a cat"],
        ["crème brûlée on a ||| plate", "."],
        ["two dogs"],
        ["a child\rruns", "a kid"],
    ]
    package = shipped("eval.py").parent
    before = {path: path.stat().st_mtime_ns for path in package.rglob("*") if "__pycache__" not in path.parts}

    scores = Meteor().score(submit(texts, references, cache=cache))

    assert {path: path.stat().st_mtime_ns for path in before} == before

    def tokenise(texts):  # with bars apart, as Java's tokeniser leaves them
        return [text.replace("|||", "| | |") for text in nltk_tokenise(texts)]

    results = {n: [text] for n, text in enumerate(tokenise(texts))}
    expected = OracleMeteor().compute_score(dict(enumerate(map(tokenise, references))), results)[0]
    assert scores.values == {"meteor": pytest.approx(expected, abs=1e-9)}
    monkeypatch.setenv("PATH", "")  # so this can only come from the cache
    assert Meteor().score(submit(texts, references, cache=cache)) == scores
