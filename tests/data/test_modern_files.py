"""Files as chat models, data hubs and crowd platforms write them."""

import base64
import json
import shlex

import pandas as pd
import pytest
from PIL import Image

from pragdiv.data.custom import CustomDataModule
from pragdiv.data.distractors import build_games
from pragdiv.data.folder import FolderDataModule
from pragdiv.data.user_files.dataset import read_custom
from pragdiv.data.user_files.predictions import Predictions
from pragdiv.errors import UserError
from pragdiv.games import Game, Origin, Referent
from pragdiv.listeners.export import export_items
from pragdiv.listeners.outside import FileListener
from pragdiv.pictures import open_image
from tests.data.files import default_split, read_predictions

SAID = {3: "an owl", 8: "a wet fox"}
OWL, FOX = (Referent(n, f"{n}.jpg") for n in SAID)
GAMES = [Game(OWL, (FOX,), ("a bird",)), Game(FOX, (OWL,), ("a fox",))]
RECORDS = [{"id": n, "text": text} for n, text in SAID.items()]
TEXTS = list(SAID.values())


def offered_where(error):
    return next(word for word in shlex.split(str(error).rpartition("as with")[2])).removeprefix("where=")


def frame(rows):
    width = max(map(len, rows), default=0)
    return pd.DataFrame([[*row, *[""] * (width - len(row))] for row in rows], dtype=object)


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as book:
        for name, rows in sheets.items():
            frame(rows).to_excel(book, sheet_name=name, header=False, index=False)
    return path


@pytest.mark.parametrize(
    "wrap",
    [
        lambda ours, base: [r | {"Model": "Our Best"} for r in ours] + [r | {"Model": "b"} for r in base],
        lambda ours, base: [r | {"meta": {"run": n}} for n, rows in enumerate((ours, base)) for r in rows],
        lambda ours, base: {
            "predictions": [r | {"n": n} for n, rows in enumerate((ours, base)) for r in rows]
        },
        lambda ours, base: {"ours": ours, "base": base},
        lambda ours, base: [
            r | {"errors": int(system == "b" or r["id"] == 8), "system": system}
            for system, rows in zip("abc", (ours, base, base), strict=True)
            for r in rows
        ],
        lambda ours, base: [
            r | {"system": system, "seed": seed, "text": r["text"] + "s" * seed}
            for system, rows in (("ours", ours), ("base", base))
            for seed in range(3)
            for r in rows
        ],
    ],
)
def test_two_systems_are_refused_with_the_key_that_takes_the_first(write, wrap):
    path, where = write("a.json", wrap(RECORDS, [r | {"text": "a photo"} for r in RECORDS])), None
    for _ in range(3):
        try:
            texts = read_predictions(path, GAMES, {"where": where})
        except UserError as error:
            where = offered_where(error)
    assert where and texts == TEXTS


def test_repeats_that_nothing_tells_apart_are_refused_even_outside_the_split(write):
    with pytest.raises(UserError, match=r"\(5\) have differing texts.*where="):
        read_predictions(write("a.json", [*RECORDS, {"id": 5, "text": "a"}, {"id": 5, "text": "b"}]), GAMES)
    assert read_predictions(write("a.json", RECORDS * 2), GAMES) == TEXTS


LONG = "id,text,System,seed\n" + "".join(
    f"{n},{system} {seed},{system},{seed}\n" for n in SAID for system in ("Ours", "base") for seed in (1, 2)
)


@pytest.mark.parametrize(
    "where",
    [["system:ours", "seed=2"], {"System": "OURS", "seed": 2.0}, "system!=base|other & seed==02"],
)
def test_spellings_of_where(write, where):
    assert read_predictions(write("a.csv", LONG), GAMES, {"where": where}) == ["Ours 2"] * 2


@pytest.mark.parametrize(
    ("where", "cause"), [("ours", "COLUMN:VALUE"), ("model:a", "has only id"), ("system:x", "is: ours, base")]
)
def test_a_mistaken_where_is_named(write, where, cause):
    with pytest.raises(UserError, match=cause):
        read_predictions(write("a.csv", LONG), GAMES, {"where": where})


@pytest.mark.parametrize(
    "wrap",
    [
        lambda said: {
            "response": {"body": {"choices": [{"message": {"role": "assistant", "content": said}}]}}
        },
        lambda said: {"payload": {"Candidates": [{"content": {"parts": [{"text": said}]}}]}},
    ],
)
def test_a_refusal_shows_the_key_that_reaches_the_text(write, wrap):
    path = write("a.jsonl", "\n".join(json.dumps({"id": n} | wrap(said)) for n, said in SAID.items()))
    with pytest.raises(UserError, match=r"such as .*'an owl'") as raised:
        read_predictions(path, GAMES)
    key = str(raised.value).rpartition("such as ")[2].split()[0].removeprefix("columns.text=")
    assert read_predictions(path, GAMES, {"text": key}) == TEXTS


def test_a_key_reaches_into_a_cell_of_json(write):
    table = pd.DataFrame({"id": n, "Answer.all": json.dumps([{"Q0": said}])} for n, said in SAID.items())
    for key in ("Answer.all.0.Q0", "answer.all.q0"):
        assert read_predictions(write("a.csv", table.to_csv()), GAMES, {"text": key}) == TEXTS


@pytest.mark.parametrize(
    "content",
    [
        {"id": "run-7", "results": {"cider": 1}, "log": [{"step": 1}], "samples": {"coco": RECORDS}},
        {"a": {"b": {"c": {"d": RECORDS}}}},
        {"run": {"captions": SAID}},
        {"version": 1, "errors": [{"code": 5}], "items": RECORDS},
    ],
)
def test_the_records_are_found_wherever_they_lie(write, content):
    assert read_predictions(write("a.json", content), GAMES) == TEXTS


def test_a_list_for_each_split_gives_the_splits(write):
    lists = {name: [{"image": f"{name}.jpg", "caption": "it"}] for name in ("train", "dev", "test")}
    splits = read_custom(write("a.json", lists)).splits
    assert {name: items[0].id for name, items in splits.items()} == {
        "train": "train.jpg",
        "val": "dev.jpg",
        "test": "test.jpg",
    }


def test_parquet(tmp_path):
    rows = [
        {"image_id": n, "image": {"bytes": b"\xff", "path": f"{n}.jpg"}, "captions": [t]}
        for n, t in SAID.items()
    ]
    pd.DataFrame(rows).set_index("image_id").to_parquet(path := tmp_path / "a.parquet")
    assert read_predictions(path, GAMES) == TEXTS
    with pytest.raises(UserError, match=r"image\.path"):
        read_custom(path)
    assert [item.references for item in read_custom(path, columns={"image": "image.path"}).items("all")] == [
        (text,) for text in TEXTS
    ]


def test_a_workbook_s_sheets_and_errors(tmp_path):
    ours, base = [["id", "text"], *SAID.items()], [["id", "text"], [3, "NA"], [8, "#NAME?"]]
    path = workbook(tmp_path / "a.xlsx", Notes=[["Made on Monday"]], Empty=[], Ours=ours)
    assert read_predictions(path, GAMES) == TEXTS
    workbook(path, Ours=ours, Base=base)
    with pytest.raises(UserError, match="sheets Ours, Base") as raised:
        read_predictions(path, GAMES)
    assert read_predictions(path, GAMES, {"where": offered_where(raised.value)}) == TEXTS
    with pytest.raises(UserError, match="sheet Base, line 3: a spreadsheet has replaced"):
        read_predictions(path, GAMES, {"where": "sheet:base"})


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_a_damaged_container_is_named(write, name):
    with pytest.raises(UserError, match=f"Cannot read .*{name}"):
        read_predictions(write(name, b"PK\x03\x04 cut"), GAMES)


TABLES = {
    "data": (
        [
            ["id", "image", "text", "split", "distractors"],
            [3, "3.jpg", "a bird, seen", "test", 8],
            [8, "8.jpg", "NA", "test", 3],
        ],
        lambda path: read_custom(path),
    ),
    "predictions": ([["image_id", "caption"], *SAID.items()], lambda path: read_predictions(path, GAMES)),
    "answers": (
        [
            ["participant", "id", "text", "choice"],
            ["a", 3, "an owl", 3],
            ["b", 3, "an owl", ""],
            ["b", 8, "a wet fox", 3],
        ],
        lambda path: FileListener(path).judge(GAMES, TEXTS),
    ),
}
CHANGES = {
    "title": lambda rows: [["My results, final; text"], [], *rows],
    "empty rows": lambda rows: [[], rows[0], [""], *rows[1:2], [], *rows[2:], [""] * 3],
    "capitals": lambda rows: [[name.upper() for name in rows[0]], *rows[1:]],
    "margin": lambda rows: [["", *row] for row in rows],
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("saved", [";", "\t", "|", "xlsx"])
def test_a_file_gives_the_same_however_it_was_saved(write, tmp_path, kind, saved):
    def as_text(rows, separator):
        return write("a.csv", frame(rows).to_csv(sep=separator, header=False, index=False))

    rows, read = TABLES[kind]
    expected = read(as_text(rows, ","))
    for changed in (change(rows) for change in CHANGES.values()):
        path = workbook(tmp_path / "a.xlsx", One=changed) if saved == "xlsx" else as_text(changed, saved)
        assert read(path) == expected


def test_a_part_of_a_split_keeps_the_distractors_of_the_whole(write, cache):
    rows = [f"{n},{n}.jpg,w{n % 3} v{n % 4},{'test' if n < 9 else 'val'}" for n in range(12)]
    corpus = read_custom(write("a.csv", "\n".join(["id,image,text,split", *rows])))
    whole, path = build_games(corpus, cache), write("b.json", SAID)
    with pytest.raises(UserError, match="partial=true"):
        read_predictions(path, whole)
    assert build_games(corpus, cache, only=SAID) == [whole[3], whole[8]]
    splits = [
        default_split(write("b.json", dict.fromkeys(ids, "it")), corpus, True) for ids in ([1], [9], [1, 9])
    ]
    assert splits == ["test", "val", "all"]


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
def test_the_flags_of_a_stored_file_are_read(write, name):
    flags = {"truncated": True, "speaker_sha256": "0123", "guides_sha256": ["ab"], "speaker_saw_item": False}
    rows = [RECORDS[0] | flags, RECORDS[1]]
    path = write(name, pd.DataFrame(rows).to_csv() if name == "a.csv" else rows)
    said = Predictions(path, {3: OWL, 8: FOX}).utterances(GAMES)
    assert [(u.truncated, u.origin) for u in said] == [(True, Origin("0123", ("ab",), False)), (None, None)]


def test_an_unfinished_thought_is_refused(write):
    with pytest.raises(UserError, match="reasoning"):
        read_predictions(write("a.json", {3: "<think>Is it", 8: "a fox"}), GAMES)


ASKED = {"from": "human", "value": "Describe it."}


@pytest.mark.parametrize(
    ("turns", "key"),
    [
        ([ASKED, {"from": "gpt", "value": "an owl"}], None),
        ([ASKED, {"from": "gpt", "value": "an owl"}], "conversations.value"),
        ([{"role": "system", "content": "Hi"}, {"role": "assistant", "content": [{"text": "an owl"}]}], None),
        ([{"user": "Describe it.", "assistant": "an owl"}], None),
        (
            [ASKED, {"from": "gpt", "value": "an owl"}, ASKED, {"from": "gpt", "value": "no"}],
            "conversations.1",
        ),
    ],
)
def test_a_conversation_s_prompt_is_no_reference(write, turns, key):
    path = write("a.json", [{"image": "a.jpg", "conversations": turns}])
    assert read_custom(path, columns={"text": key}).items("all")[0].references == ("an owl",)
    if len(turns) > 2:
        with pytest.raises(UserError, match=r"several turns.*columns.text=conversations.1"):
            read_custom(path)


def test_options_may_include_the_target(write, cache, caplog):
    corpus = read_custom(write("a.csv", "image,text,options\na.jpg,x,a.jpg;b.jpg\nb.jpg,y,a.jpg;b.jpg"))
    assert [[r.id for r in g.referents] for g in build_games(corpus, cache)] == [
        ["a.jpg", "b.jpg"],
        ["b.jpg", "a.jpg"],
    ]
    assert "a.csv: text=text image=image distractors=options" in caplog.text


@pytest.mark.parametrize(("unit", "whole"), [("fraction", 1), ("percent", 100), ("thousandths", 1000)])
def test_relative_boxes_need_their_unit(write, unit, whole):
    box = [part * whole for part in (0.125, 0.5, 0.25, 0.25)]
    row = {
        "id": 1,
        "image": "a.jpg",
        "text": "it",
        "bbox": box,
        "original_width": 400,
        "original_height": 200,
    }
    path = write("a.json", [row])
    with pytest.raises(UserError, match=r"dataset.box_unit="):
        read_custom(path)
    (item,) = read_custom(path, box_unit=unit).items("all")
    assert item.referent.box == pytest.approx((50, 100, 100, 50))
    with pytest.raises(UserError, match=f"listener.box_unit={unit}"):
        FileListener(path).judge([item.game()], ["it"])
    assert FileListener(path, box_unit=unit).judge([item.game()], ["it"])[0].correct
    assert not FileListener(path, box_unit="pixels").judge([item.game()], ["it"])[0].correct


def test_a_crowd_platform_s_export(write, caplog):
    rows = [
        "a,Approved,,,0",
        "a,Approved,3,an owl,3",
        "a,Submitted,8,a wet fox,null",
        "b,Rejected,3,an owl,8",
    ]
    path = write("a.csv", "\n".join(["WorkerId,AssignmentStatus,id,text,response", *rows]))
    owl, fox = FileListener(path).judge(GAMES, TEXTS)
    assert (owl.trials, fox.trials, fox.blank) == ((("p0001", True),), (), 1)
    assert "1 rows" in caplog.text and "are no trials" in caplog.text and "marked as rejected" in caplog.text
    rejected = FileListener(path, where="assignmentstatus:rejected")
    assert rejected.judge(GAMES, TEXTS)[0].trials == (("p0001", False),)
    assert rejected.digest != FileListener(path).digest
    with pytest.raises(UserError, match="line 2") as raised:
        FileListener(write("b.csv", "id,text,choice\n3,an owl,too slow")).judge(GAMES[:1], TEXTS[:1])
    assert "'where=choice!=too slow'" in str(raised.value)


def test_a_reason_to_reject_and_a_timeout(write):
    rows = "rater,id,text,choice,Reject\na,3,an owl,3,\nb,3,an owl,8,Too fast\nc,3,an owl,timed_out,"
    (owl,) = FileListener(write("a.csv", rows)).judge(GAMES[:1], TEXTS[:1])
    assert (owl.trials, owl.blank) == ((("p0001", True),), 1)


def test_answers_to_two_systems_are_not_pooled(write):
    path = write("a.csv", "id,system,choice\n3,a,3\n3,b,8\n3,b,8")
    with pytest.raises(UserError, match="systems a, b") as raised:
        FileListener(path, one_cell=True)
    listener = FileListener(path, where=offered_where(raised.value), one_cell=True)
    assert listener.judge(GAMES[:1], TEXTS[:1])[0].correct


def test_a_user_s_colour_games(write, cache):
    rows = ['"HSL(0, 100%, 50%)",红,"#00FF00, rgb(0, 0, 255), hsl(0,100%,50%)",#00ff00']
    data = CustomDataModule("custom", cache, write("a.csv", "\n".join(["image,text,options,choice", *rows])))
    (game,) = build_games(data.corpus, cache)
    data.fetch_images(game.referents)
    assert [open_image(r.image).getpixel((0, 0)) for r in game.referents] == [
        (255, 0, 0),
        (0, 255, 0),
        (0, 0, 255),
    ]
    assert data.corpus.trials[game.id][0].choice == game.distractors[0].id
    assert (data.default_backbone, data.default_listener) == ("fourier", "l0")


@pytest.mark.parametrize("picture_sets", [1, 10, 20])
def test_an_automatic_split_keeps_a_dialogue_together(write, cache, picture_sets):
    rows = [
        f"{pair}-{n},p{pair},s{pair % picture_sets}-{n}.jpg,it,s{pair % picture_sets}-{(n + 1) % 3}.jpg"
        for pair in range(20)
        for n in range(3)
    ]
    data = CustomDataModule(
        "custom", cache, write("a.csv", "\n".join(["id,pair,image,text,distractors", *rows]))
    )
    pairs, splits = data.item_property("pair"), data.item_property("split")
    assert data.default_cluster == "pair" and set(splits.values()) == {"train", "val", "test"}
    assert len({(pairs[item], splits[item]) for item in splits}) == 20
    if picture_sets > 1:
        assert len({(r.image, splits[item]) for item, r in data.corpus.targets().items()}) == 3 * picture_sets


@pytest.mark.parametrize(("workers", "cluster"), [("aabb", "worker_id"), ("abab", None), ("aaaa", None)])
def test_a_participant_is_a_cluster_if_each_item_has_one(write, cache, workers, cluster):
    rows = [{"image": f"{n // 2}.jpg", "text": "it", "worker_id": who} for n, who in enumerate(workers)]
    assert CustomDataModule("custom", cache, write("a.json", rows)).default_cluster == cluster


def svg(body, size='viewBox="0 0 20 10"'):
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" xmlns:x="http://www.w3.org/1999/xlink" {size}>{body}</svg>'
    )


@pytest.mark.parametrize("size", ['viewBox="0 0 20 10"', 'width="20mm" height="10mm" viewBox="0 0 20 10"'])
def test_an_svg_is_drawn_on_white_in_folders_and_exports(write, cache, tmp_path, size):
    body = '<defs><rect id="r" width="10" height="10" fill="red"/></defs><use x:href="#r"/>'
    for name in ("in/a.svg", "in/b.SVG"):
        picture = open_image(write(name, svg(body, size)))
    assert picture.size == (768, 384)
    assert (picture.getpixel((9, 9)), picture.getpixel((700, 9))) == ((255, 0, 0), (255, 255, 255))
    corpus = FolderDataModule("pictures", cache, str(tmp_path / "in")).corpus
    folder = export_items(build_games(corpus, cache, source="random"), TEXTS, tmp_path / "out")
    assert [Image.open(file).size for file in folder.glob("images/*")] == [(768, 384)]


@pytest.mark.parametrize(
    "link", ['href="{}"', 'x:href="file://{}"', 'href="green.png"', 'href="http://127.0.0.1:9/a"']
)
def test_an_svg_that_links_to_another_file_is_refused(write, tmp_path, link):
    Image.new("RGB", (20, 10), "lime").save(green := tmp_path / "green.png")
    with pytest.raises(UserError, match="must be embedded"):
        open_image(write("a.svg", svg(f'<image width="20" height="10" {link.format(green)}/>')))


def test_an_embedded_svg_reads_no_file_either(write, tmp_path):
    Image.new("RGB", (20, 10), "lime").save(green := tmp_path / "green.png")
    inner = svg(f'<image width="20" height="10" href="{green}"/><rect width="5" height="5" fill="red"/>')
    link = "data:image/svg+xml;base64," + base64.b64encode(inner.encode()).decode()
    picture = open_image(write("a.svg", svg(f'<image width="20" height="10" href="{link}"/>')))
    assert (picture.getpixel((9, 9)), picture.getpixel((700, 9))) == ((255, 0, 0), (255, 255, 255))
    with pytest.raises(UserError, match="Cannot read"):
        open_image(write("b.svg", "<svg"))
