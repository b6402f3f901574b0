"""Texts as referents: E2E, a user's inputs, their distractors, and predictions that are keyed by input."""

import csv
import hashlib
import random
from fractions import Fraction

import pandas as pd
import pytest

from pragdiv.attributes import parse_slots
from pragdiv.config.hydra_internals import Catalogue, as_override
from pragdiv.config.job import Config
from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.distractors import build_games
from pragdiv.data.e2e import FILES, E2EDataModule
from pragdiv.data.user_files.dataset import read_custom
from pragdiv.data.user_files.predictions import Predictions
from pragdiv.errors import UserError
from pragdiv.evaluation.session import Session
from pragdiv.games import Referent
from pragdiv.listeners.export import export_items
from pragdiv.listeners.outside import FileListener

MILL, OWL = "name[The Mill], food[Thai], price[£5]", "name[Owl], food[Greek]"
ROWS = [(MILL, "The Mill has Thai food. It costs £5!"), (OWL, "Owl is Greek."), (MILL, "Thai, at The Mill.")]
BY_INPUT = {"input": "mr"}


def table(header, rows, separator=","):
    return pd.DataFrame(rows, columns=header.split()).to_csv(index=False, sep=separator)


def texts_for(path, corpus, **columns):
    games = [item.game() for item in corpus.items("all")]
    return [said.text for said in Predictions(path, corpus.targets(), columns).utterances(games)]


@pytest.fixture
def corpus(write):
    return read_custom(write("d.csv", table("mr ref", ROWS)), columns=BY_INPUT)


@pytest.fixture
def e2e(mirror, tmp_path, cache):
    content = table("mr ref", ROWS).encode()
    mirror.files |= {f"/e2e/{name}": content for name in FILES.values()}
    checks = {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}

    def build(address="/e2e", download=None):
        archive = {
            "url": mirror.url + address,
            "zipped": False,
            "files": dict.fromkeys(FILES.values(), checks),
        }
        return E2EDataModule("e2e", cache, root=tmp_path / "root", download=download, archive=archive)

    return build


def test_e2e_fetches_only_what_is_missing_and_keeps_its_texts_as_written(e2e, mirror, tmp_path):
    with pytest.raises(UserError, match=r"devset.csv, from http://127.0.0.1:\d+/e2e/devset.csv"):
        e2e(download=False).read()
    mill, owl = e2e().corpus.items("val")
    assert (mill.referent.text, mill.references, owl.id) == (MILL, (ROWS[0][1], ROWS[2][1]), "val-2")
    (tmp_path / "root/e2e/devset.csv").unlink()
    mirror.requests.clear()
    mirror.files["/e2e/devset.csv"] = mirror.files["/e2e/devset.csv"].replace(b"Owl", b"Fox")
    with pytest.raises(UserError, match=r"SHA-256|checksum"):
        e2e().read()
    assert {path for path, _ in mirror.requests} == {"/e2e/devset.csv"}


def test_e2e_from_a_mirror_s_zip_file(e2e, mirror, zipped):
    mirror.files["/all.zip"] = zipped({path[1:]: content for path, content in mirror.files.items()})
    assert len(e2e("/all.zip").corpus.items("all")) == 6 and len(mirror.requests) == 1


@pytest.mark.external
def test_e2e_is_the_publisher_s(sample_root, configured, cache):
    data, folder = configured("e2e", sample_root, cache), sample_root / "e2e"
    sizes = [(len(items), sum(len(i.references) for i in items)) for items in data.corpus.splits.values()]
    assert sizes == [(4862, 42061), (547, 4672), (630, 4693)]
    for name, checks in data.archive.files.items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == checks["sha256"]


def test_an_item_is_an_input_with_all_its_rows(write, corpus):
    mill, _ = corpus.items("all")
    assert (corpus.task, mill.referent.text, mill.references) == ("text", MILL, (ROWS[0][1], ROWS[2][1]))
    assert mill.id.startswith("row1-") and not mill.referent.content.files
    saved = "My data\n\n" + table("MR Ref", ROWS, ";")
    assert read_custom(write("e.csv", saved), columns=BY_INPUT) == corpus
    with pytest.raises(UserError, match=r"columns\.input="):
        read_custom(write("e.csv", saved))


def test_an_automatic_split_keeps_an_input_together(write):
    rows = [(f"{case(f'Set x[i] to {n}')} now.", f"text {n}") for n in range(30) for case in (str, str.upper)]
    splits = read_custom(write("d.csv", table("source text", rows)), columns={"input": "source"}).splits
    assert {name: [len(item.references) for item in items] for name, items in splits.items()} == {
        "train": [2] * 24,
        "val": [2] * 3,
        "test": [2] * 3,
    }


@pytest.mark.parametrize(
    "broken", ["", " ", "name[Owl, food[Thai]", "name[Owl], food[]", "name[Owl], food Thai", "name Owl]"]
)
def test_a_broken_input_is_named_by_its_row(write, broken):
    with pytest.raises(UserError, match=r"d\.csv, line 5: the (input|attribute list|slot) "):
        read_custom(write("d.csv", table("mr ref", [*ROWS, (broken, "it")])), columns=BY_INPUT)


def test_predictions_are_matched_by_their_input_and_not_by_a_row_number(write, corpus):
    rows = [(OWL, 'It is "Owl".'), ("price[£5],food[thai], name[The Mill]", "The Mill. Thai.")]
    expected = [rows[1][1], rows[0][1]]
    assert texts_for(write("p.tsv", table("MR output", rows, "\t")), corpus) == expected
    numbered = table("id input prediction", [(n, *row) for n, row in enumerate(rows)])
    assert texts_for(write("p.csv", numbered), corpus) == expected
    assert texts_for(write("p.csv", table("src text", rows)), corpus, input="src") == expected
    with pytest.raises(UserError, match=r"columns\.input="):
        texts_for(write("p.csv", table("src text", rows)), corpus)
    with pytest.raises(UserError, match=r"no text for 1 of the 2 items \(row1-"):
        texts_for(write("p.tsv", table("MR output", rows[:1], "\t")), corpus)
    with pytest.raises(UserError, match="line 4: the input is empty"):
        texts_for(write("p.tsv", table("MR output", [*rows, ("", "it")], "\t")), corpus)


def test_ids_that_number_the_texts_and_inputs_that_recur(write):
    rows = [(1, MILL, "a", "test"), (2, MILL, "b", "test"), (3, OWL, "c", "test"), (4, OWL, "d", "val")]
    corpus = read_custom(write("d.csv", table("id mr ref split", rows)), columns=BY_INPUT)
    assert [item.references for item in corpus.items("all")] == [("a", "b"), ("c",), ("d",)]
    assert texts_for(write("p.json", {2: "x", 3: "y", 4: "z"}), corpus) == ["x", "y", "z"]
    assert texts_for(write("p.csv", table("mr output", [(MILL, "x"), (OWL, "y")])), corpus) == ["x", "y", "y"]
    prompted = table("id input output", [(n, f"Describe name[{n}", "x") for n in (1, 3, 4)])
    assert texts_for(write("p.csv", prompted), corpus) == ["x"] * 3


def test_stored_texts_do_not_fit_an_edited_file(write, corpus):
    stored = write("p.json", {item.id: "it" for item in corpus.items("all")})
    with pytest.raises(UserError, match="fit no item"):
        texts_for(stored, read_custom(write("d.csv", table("mr ref", ROWS[1:])), columns=BY_INPUT))


def test_given_distractors_may_be_inputs(write, cache):
    records = [{"mr": MILL, "text": "it", "options": [MILL, OWL]}, {"mr": OWL, "text": ""}]
    (game,) = build_games(read_custom(write("d.json", records), columns=BY_INPUT), cache)
    assert [referent.text for referent in game.referents] == [MILL, OWL]


@pytest.fixture
def lists():
    draw = random.Random(0)
    slots = [[f"{name}[v {draw.randrange(3)}]" for name in draw.sample("abcde", 3)] for _ in range(150)]
    items = [Item(Referent(n, text=", ".join(parts)), ("it",)) for n, parts in enumerate(slots)]
    return Corpus("text", {"test": items}, "lists")


def test_the_nearest_inputs_share_most_slots_and_differ(lists, cache):
    sets = {item.id: frozenset(parse_slots(item.referent.text)) for item in lists.items("test")}
    assert len(set(sets.values())) < len(sets)
    for game in build_games(lists, cache, distractors=3):
        target = sets[game.id]
        likeness = {other: Fraction(len(target & other), len(target | other)) for other in sets.values()}
        del likeness[target]
        assert [likeness[sets[r.id]] for r in game.distractors] == sorted(likeness.values())[:-4:-1]


def test_the_nearest_sentence_shares_most_words(cache):
    inputs = ["A dog barks.", "The train is late.", "Why is the train late?", "The dog sleeps."]
    corpus = Corpus("text", {"test": [Item(Referent(n, text=t), ()) for n, t in enumerate(inputs)]}, "")
    assert [game.distractors[0].id for game in build_games(corpus, cache, distractors=1)] == [3, 2, 1, 0]
    with pytest.raises(UserError, match=r"Item 0 .*distractor_source=jaccard"):
        build_games(corpus, cache, source="changed")


@pytest.mark.parametrize(("source", "gained"), [("changed", 1), ("omitted", 0)])
def test_an_edit_touches_one_slot(lists, cache, source, gained):
    games = build_games(lists, cache, source=source)
    for game in games:
        target, *others = (set(parse_slots(referent.text)) for referent in game.referents)
        assert sorted(slot for other in others for slot in target - other) == sorted(target)
        for other in others:
            assert [name for name, _ in other - target] == [name for name, _ in target - other] * gained
    assert len({referent.id for game in games for referent in game.referents}) == 4 * len(games)
    for game in build_games(lists, cache, distractors=2, source=source, limit=20):
        assert game.distractors == games[game.id].distractors[:2]
    assert build_games(lists, cache, source=source, seed=1) != games
    with pytest.raises(UserError, match="Use distractors=3, or all"):
        build_games(lists, cache, distractors=4, source=source)


def test_inputs_are_exported_and_answered(write, cache, tmp_path):
    corpus = read_custom(write("d.csv", table("mr ref", [ROWS[0], ("=1+1", "Two.")])), columns=BY_INPUT)
    games, texts = build_games(corpus, cache), ["Thai", "Two"]
    with (export_items(games, texts, tmp_path / "out") / "items.csv").open(encoding="utf-8-sig") as sheet:
        rows = list(csv.DictReader(sheet))
    assert all({row["input_A"], row["input_B"]} == {MILL, "'=1+1"} for row in rows)
    answers = [row | {"choice": "A" if row["input_A"] == MILL else "B"} for row in rows]
    assert [v.correct for v in FileListener(write("a.json", answers)).judge(games, texts)] == [True, False]


@pytest.mark.parametrize(
    ("arguments", "length", "is_in_label"),
    [
        ("dataset=e2e", 80, False),
        ("dataset=e2e max_length=20", 20, True),
        ("dataset=e2e decoder.search.max_length=30", 30, True),
        ("dataset=custom dataset.file=d.csv columns.input=mr", 80, False),
        ("dataset=coco", 20, False),
    ],
)
def test_texts_may_be_longer_by_default(corpus, tmp_path, monkeypatch, arguments, length, is_in_label):
    monkeypatch.chdir(tmp_path)
    catalogue = Catalogue()
    composed = catalogue.compose("evaluate", list(map(as_override, arguments.split())))
    session = Session(Config.of(composed, catalogue))
    assert session.config.decoder["search"]["max_length"] == length
    assert bool(session.config.changed) == is_in_label
    if not is_in_label:
        assert session.with_decoder("rsa").config.parameters["max_length"] == length
