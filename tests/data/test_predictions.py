import csv
import gzip
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pragdiv.data.user_files import tables
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent
from pragdiv.storage.results import write_predictions
from tests.data.files import read_predictions

FIRST, SECOND = Referent(7, "/a/x.jpg", 7), Referent(42, "/a/y.jpg", 42)
GAMES = [Game(FIRST, (SECOND,)), Game(SECOND, (FIRST,))]
BOXES = [Game(Referent(n, "/a/x.jpg", 900 + n, (0, 0, 1, 1))) for n in (7, 42)]
TEXTS = ["a café, open", "NA"]
COCO = json.dumps([{"id": 7, "image_id": 42, "caption": "NA"}, {"id": 8, "image_id": 7, "caption": TEXTS[0]}])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", COCO),
        ("a.json.gz", gzip.compress(COCO.encode(), mtime=0)),
        ("a.txt", COCO),
        ("a.jsonl", '\ufeff{"ID": "42.0", "text": "NA"}\r\n\r\n{"id": 7.0,\n "text": "a café,\\nopen"}'),
        ("a.csv", "\ufeffRun 3, by id\r\n\r\nImage ID ; Caption;\r\n042;NA;\r\n;;\r\n7,0;a café, open;\r\n"),
        ("a.csv", ',id,text\r0, 42, NA\r1, 7, "a\xa0café, open"\r'),
        ("a.csv", "sep=|\nid|text\n42|NA\nid|text\n7|\x1b[32ma café, open\x1b[0m\x00\n"),
        ("a.tsv", "text\tfile_name\nNA\ty.jpg\na café, open\tx.jpg\n"),
    ],
    ids=range(8),
)
def test_every_form_gives_the_same_texts(write, name, content):
    assert read_predictions(write(name, content), GAMES) == TEXTS


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("aß猫,;|\"' \n=", max_size=12), min_size=2, max_size=2), st.sampled_from(",;\t"))
def test_what_a_csv_writer_saves_comes_back(write, texts, separator):
    saved = io.StringIO()
    csv.writer(saved, delimiter=separator).writerows([("id", "text"), *zip((7, 42), texts, strict=True)])
    assert read_predictions(write("a.csv", saved.getvalue()), GAMES) == [" ".join(t.split()) for t in texts]


def test_an_editors_punctuation_gives_the_typed_text(write):
    path = write("a.csv", "id,text\n7,the man’s “big” ‘toy’…\n42,red – or blue—bus")
    assert read_predictions(path, GAMES) == ["the man's \"big\" 'toy'...", "red – or blue--bus"]


def test_repeats_strangers_and_empty_texts_are_reported(write, caplog):
    rows = [(7, "old"), (7, "new"), (42, None), (42, ""), (1, "other")]
    path = write("a.json", {"predictions": [{"ref_id": item, "sent": text} for item, text in rows]})
    assert read_predictions(path, BOXES) == ["new", ""]
    for expected in ("Passed over 1 items", "1 items (7) have differing", "1 items (42) have no text"):
        assert expected in caplog.text


def test_our_own_file_warns_of_other_distractors(tmp_path, caplog):
    write_predictions(tmp_path, [{"id": n, "text": "a", "distractors": [49 - n]} for n in (7, 42)])
    path = tmp_path / "predictions.jsonl"
    assert read_predictions(path, GAMES) == ["a", "a"] and "distractors" not in caplog.text.replace(
        str(path), ""
    )
    read_predictions(path, [GAMES[0], Game(SECOND, (Referent(8),))])
    assert "(42) were decoded against other distractors" in caplog.text


@pytest.mark.parametrize(
    ("content", "games", "cause"),
    [
        ("id,text\n7,a\n8,b", GAMES, r"no text for 1 of the 2 items \(42\)"),
        (COCO.replace('"id"', '"n"'), BOXES, "keyed by image_id"),
        ("id,text\n907,a\n942,b", BOXES, "those of the images"),
        ("ref_id,text\n7,a\n42,b", GAMES, "keyed by ref_id"),
        ("id,text\n7,a, b\n42,c", GAMES, "line 2.*quotation marks"),
        ('id,text\n7,"a\n42,c', GAMES, "line 2.*do not pair up"),
        ('id\ttext\n7\t"a\n42\tc"', GAMES, "swallows"),
        ("id,text\n4.2E+01,a", GAMES, "shortened the id"),
        ("id,text\n7,#NAME?", GAMES, "replaced the text"),
        ("id,text,caption\n7,a,b", GAMES, "both 'text' and 'caption'"),
        ("id,text,Text\n7,a,b", GAMES, "two columns"),
        ("7,a\n42,b", GAMES, "no header"),
        ("id,text\n7,é".encode("cp1252"), GAMES, "not UTF-8"),
        ("id,text\n7,a".encode("utf-16-le"), GAMES, "not UTF-8"),
        ("", GAMES, "empty"),
        ('{"id": 7, "text": "a"}\n{"id": 42, "te', GAMES, "line 2"),
        ('{"id": 7, "text": "a"}\n{"id": 42}', GAMES, "line 2: 'text' is missing"),
        ('{"id": 7, "text": ["a", "b"]}', GAMES[:1], "one text's tokens"),
        ('{"id": 7, "text": "a", "format_version": 99}', GAMES, "Upgrade"),
        ('{"images": [], "annotations": []}', GAMES, "annotations"),
    ],
)
def test_mistakes_are_named(write, content, games, cause):
    with pytest.raises(UserError, match=cause):
        read_predictions(write("file.txt", content), games)


def test_the_size_limit_counts_unpacked_bytes(write, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 10**6)
    with pytest.raises(UserError, match="more than 1 MB"):
        read_predictions(write("a.json.gz", gzip.compress(b" " * 2 * 10**6)), GAMES)
