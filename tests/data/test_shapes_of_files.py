"""What other tools write gives the items and texts that a plain file gives."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.distractors import build_games
from pragdiv.data.user_files.columns import share_out
from pragdiv.data.user_files.dataset import read_custom
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent
from pragdiv.storage.results import write_predictions
from tests.data.files import default_split, read_predictions

SAID = {31: "an owl's nest", 58: 'a "wet" fox'}
GAMES = [Game(Referent(n, f"/here/val/COCO_val2014_{n:012}.jpg", n), (), (f"seen by {n}",)) for n in SAID]
FRAME = pd.DataFrame({"image_id": list(SAID), "caption": list(SAID.values())})
REFERENCES = {"owl": ("an owl", "a bird at dusk"), "fox": ("a fox", "it's red")}
PAIRS = [(name, text) for name, texts in REFERENCES.items() for text in texts]


def rows(key="id", text="text", name=lambda n: n, wrap=lambda said: said, **others):
    return [{key: name(n), text: wrap(said)} | others for n, said in SAID.items()]


def as_csv(records):
    return pd.DataFrame(records).to_csv()


@pytest.mark.parametrize(
    "content",
    [
        SAID,
        {n: [said] for n, said in SAID.items()},
        {n: [{"image_id": n, "caption": said}] for n, said in SAID.items()},
        {n: {"caption": said, "seconds": 2} for n, said in SAID.items()},
        {"model": "a b", "outputs": rows()},
        {"predictions": SAID},
        *(FRAME.to_json(orient=way) for way in ("columns", "index", "split", "table")),
        FRAME.to_dict("list"),
        rows(wrap=lambda said: [said]),
        as_csv(rows(wrap=lambda said: [said])),
        as_csv(rows(text="output", wrap=lambda said: [{"generated_text": said}])),
        rows("question_id", prompt="Say what it is.", answer_id="a1"),
        rows(text="generated_caption", caption_length=3),
        [row | {"gt_caption": f"seen by {row['id']}"} for row in rows(text="pred")],
        rows(text="result", wrap=lambda said: {"caption": said}),
        rows("filename", name=lambda n: f"COCO_val2014_{n:012}.jpg"),
        rows("image_path", name=lambda n: f"D:\\there\\COCO_val2014_{n:012}.jpg"),
        rows(name=lambda n: f"COCO_val2014_{n:012}"),
        rows("image", name=lambda n: f"val2017/{n:012}.jpg"),
        "".join(f"COCO_val2014_{n:012}.jpg\t{said}\n" for n, said in SAID.items()),
    ],
    ids=lambda _: "",
)
def test_shapes_of_predictions(write, content):
    assert read_predictions(write("said", content), GAMES) == list(SAID.values())


@pytest.mark.parametrize(
    "content",
    [
        REFERENCES,
        {"data": [{"image_name": n, "caption_str": t, "reference_strs": REFERENCES[n]} for n, t in PAIRS]},
        [
            {"file": f"{n}.jpg", "captions": [{"caption": t} for t in texts]}
            for n, texts in REFERENCES.items()
        ],
        as_csv({"image": f"{n}.jpg", "captions": list(texts)} for n, texts in REFERENCES.items()),
        as_csv({"image": f"{n}.jpg", "captions": np.array(texts)} for n, texts in REFERENCES.items()),
        "".join(f"{name}.jpg#{len(text)}\t{text}\n" for name, text in PAIRS),
        "filepath\ttitle\n" + "".join(f"{name}.jpg\t{text}\n" for name, text in PAIRS),
        [{"image": f"{n}.jpg", "caption": t, "generated_caption": f"not {t}"} for n, t in PAIRS],
        {
            "images": [{"id": name} for name in REFERENCES],
            "annotations": [
                {"id": len(t), "image_id": n, "caption": t, "is_rejected": False} for n, t in PAIRS
            ]
            + [{"id": 0, "image_id": "owl", "caption": "spam", "is_rejected": True}],
        },
        None,
    ],
    ids=lambda _: "",
)
def test_shapes_of_references(write, tmp_path, content):
    for name, texts in REFERENCES.items():
        write(f"{name}.jpg", b"")
        write(f"{name}.txt", "\r\n".join(texts))
    corpus = read_custom(tmp_path if content is None else write("references", content))
    assert {item.referent.image: item.references for item in corpus.items("all")} == {
        str(tmp_path / f"{name}.jpg"): texts for name, texts in REFERENCES.items()
    }


SENTENCES = [("left cup", [1, 1, 4, 4]), ("the blue one", [1, 1, 4, 4]), ("right cup", [6, 1, 3, 4])]
SIDES = ("x", "y", "width", "height")


@pytest.mark.parametrize(
    "content",
    [
        [{"id": n, "image": "7.png", "sent": text, "bbox": box} for n, (text, box) in enumerate(SENTENCES)],
        {
            "images": [{"id": n, "file_name": "7.png", "caption": t} for n, (t, _) in enumerate(SENTENCES)],
            "annotations": [{"id": n, "image_id": n, "bbox": box} for n, (_, box) in enumerate(SENTENCES)],
        },
        [
            {
                "id": 7,
                "regions": [
                    {"region_id": n, "phrase": text} | dict(zip(SIDES, box, strict=True))
                    for n, (text, box) in enumerate(SENTENCES)
                ],
            }
        ],
    ],
    ids=["a row per sentence", "MDETR", "Visual Genome"],
)
def test_one_box_is_one_item(write, tmp_path, caplog, content):
    Image.new("RGB", (10, 8)).save(tmp_path / "7.png")
    items = read_custom(write("a.json", content)).items("all")
    assert [(i.referent.id, i.referent.size, i.references) for i in items] == [
        (0, (10, 8), ("left cup", "the blue one")),
        (2, (10, 8), ("right cup",)),
    ]
    assert "same box" in caplog.text


def test_named_columns_read_anything_else(write):
    data = write("a.csv", 'foto,Was ist das,wo,image_width,image_height\na.jpg,ein Hut,"[2, 2, 5, 9]",9,9')
    with pytest.raises(UserError, match=r"foto,was_ist_das.*columns.text="):
        read_custom(data)
    named = {"image": "foto", "text": "Was ist das", "corners": "wo"}
    (item,) = read_custom(data, columns=named).items("all")
    assert (item.referent.box, item.references) == ((2, 2, 3, 7), ("ein Hut",))
    said = write("said.json", rows("nr", "a", wrap=lambda said: {"b": said}, caption="no"))
    assert read_predictions(said, GAMES, {"id": "nr", "text": "a.b"}) == list(SAID.values())


def test_a_named_column_goes_to_the_file_that_has_it(write):
    data, said = write("a.csv", "foto,caption,mine\na,b,c"), write("b.csv", "id,mine\na,b")
    files = {"dataset": data, "predictions": said}
    shares = share_out({"image": "foto", "text": "mine", "id": None}, files)
    assert shares == {"dataset": {"image": "foto"}, "predictions": {"text": "mine"}}
    with pytest.raises(UserError, match=r"columns.text=mien names no column.*id, mine"):
        share_out({"text": "mien"}, files)


@pytest.mark.parametrize("other", ["generated_caption", "model_output", "caption_2", "answer", "blip2"])
def test_two_columns_that_could_be_the_text_are_both_named(write, other):
    path = write("a.json", [row | {"caption": f"seen by {row['id']}"} for row in rows(text=other)])
    with pytest.raises(UserError, match=rf"(?=.*'caption')(?=.*columns.text={other})"):
        read_predictions(path, GAMES)
    assert read_predictions(path, GAMES, {"text": other}) == list(SAID.values())


def test_our_own_predictions_always_read_back(tmp_path):
    texts = ["['a', 'b']", "#NAME?"]
    more = [{"literal": f"a {n}", "label": f"RSA α={n}", "cell": "3f", "truncated": False} for n in SAID]
    write_predictions(tmp_path, [{"id": n, "text": t} | m for n, t, m in zip(SAID, texts, more, strict=True)])
    assert read_predictions(tmp_path / "predictions.jsonl", GAMES) == texts


def corpus_of(**splits):
    items = {
        s: [Item(Referent(n, file, n), ("it",)) for n, file in files.items()] for s, files in splits.items()
    }
    return Corpus("captioning", items, "")


def test_numbers_are_read_in_the_one_way_that_fits_the_whole_file(write):
    corpus = corpus_of(train={1: "0.jpg"}, test={2: "1.jpg"}, val={3: "2.jpg"})
    games = [Game(corpus.items("test")[0].referent)]
    assert read_predictions(write("a.json", {1: "a", 2: "b", 3: "c"}), games, corpus=corpus) == ["b"]
    assert read_predictions(write("a.json", {0: "a", 1: "b", 2: "c"}), games, corpus=corpus) == ["b"]
    assert read_predictions(write("a.csv", "file,text\n1,a\n2,b"), games, corpus=corpus) == ["a"]


def test_a_name_that_fits_two_pictures_finds_neither(write):
    corpus = corpus_of(train={1: "/x/cats/a.jpg"}, test={2: "/x/dogs/a.jpg"})
    games = [Game(corpus.items("test")[0].referent)]
    assert read_predictions(write("a.json", {"dogs/a.jpg": "a", "cats/a.jpg": "b"}), games, None, corpus) == [
        "a"
    ]
    for name in ("a.jpg", "a", "cats/a.jpg"):
        with pytest.raises(UserError, match="no text for 1"):
            read_predictions(write("a.json", {name: "a"}), games, None, corpus)


@pytest.mark.parametrize("key", ["image_id", "ann_id", "id"])
def test_an_object_goes_by_its_annotation_s_id_too(write, key):
    games = [Game(Referent(n, "a.jpg", 5, (n, 0, 1, 1), aliases=(item,))) for n, item in enumerate(SAID)]
    assert read_predictions(write("a.json", rows(key)), games) == list(SAID.values())


def test_predictions_beyond_the_held_out_part_get_the_whole_unsplit_file(write):
    corpus = read_custom(write("a.json", dict.fromkeys(range(40), "it")))
    held_out = {item.referent.id: "a" for item in corpus.items("test")}
    assert (len(held_out), len(corpus.items("all"))) == (4, 40)
    assert default_split(write("b.json", held_out), corpus) == "test"
    assert default_split(write("b.json", dict.fromkeys(range(39), "a")), corpus) == "all"
    assert (
        default_split(write("b.json", {1: "a", 2: "b"}), corpus_of(train={1: "a"}, test={2: "b"})) == "test"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("image|n|comment\na.jpg|0|a hat\na.jpg|1 a cap", r"line 3: 'comment' is missing.*'\|'"),
        ("a.jpg#0\ta hat\na cap", "line 2"),
        ("image,captions\na.jpg,\"['a hat' ... 'a cap']\"", "list that is cut"),
        ({"image": ["a.jpg", "b.jpg"], "text": ["a hat"]}, "differ in length"),
        ("image,caption,caption_de\na.jpg,a hat,ein Hut", "both 'caption' and 'caption_de'"),
        ("image,file,text\na.jpg,b.jpg,a hat", "columns.image=file"),
    ],
)
def test_what_could_be_misread_is_refused(write, content, cause):
    with pytest.raises(UserError, match=cause):
        read_custom(write("data", content))


@pytest.mark.parametrize(
    ("row", "notice"),
    [
        ("a.jpg,<start> a hat <end>,", "markers such as <start>"),
        ("a.jpg a hat,blurred", "(line 2) have fewer cells"),
        ("a.jpg,桌子上有一顶帽子,", None),
    ],
)
def test_what_could_surprise_is_said(write, caplog, row, notice):
    read_custom(write("a.csv", f"split,image,text,notes\n{'test,' + row}"))
    assert notice in caplog.text if notice else len(caplog.messages) == 1  # which columns were taken


TRIALS = [("a.jpg", "b.jpg;c.jpg", "round"), ("b.jpg", "a;c.jpg", "flat"), ("a.jpg", "d.jpg", "red")]


@pytest.mark.parametrize("ids", [True, False])
def test_a_picture_is_the_target_of_many_trials(write, cache, ids):
    write("c.jpg", b"")
    write("d.jpg", b"")
    records = [
        {"image": image, "distractors": others, "text": text} | ({"id": n} if ids else {})
        for n, (image, others, text) in enumerate(TRIALS)
    ]
    corpus = read_custom(write("trials.jsonl", "\n".join(map(json.dumps, records))))

    def played(**settings):
        games = build_games(corpus, cache, "all", **settings)
        assert len({game.id for game in games}) == 3
        return {game.references[0]: "".join(r.image[-5] for r in game.referents) for game in games}

    assert played() == {"round": "abc", "flat": "bac", "red": "ad"}
    for source in ("jaccard", "random"):
        assert played(distractors=1, source=source) == {"round": "ab", "flat": "ba", "red": "ab"}
