import json

import pytest
from PIL import Image

from pragdiv.data.corpus import Item
from pragdiv.data.distractors import build_games, resolve_context
from pragdiv.data.user_files.dataset import read_custom
from pragdiv.errors import UserError
from pragdiv.games import Referent

TEXTS = ["Größe", "猫"]
BOX_HEADER = "image,text,x,y,w,h,image_width,image_height\n"


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"id": 1, "image": "in/a.jpg", "captions": TEXTS, "split": "test"}),
        "\ufeffMy data\r\nID;File name;Caption;Split\r\n1;in\\a.jpg;Größe;Test.\r\n1.0;./in/a.jpg;猫;\r\n",
        "id,image,caption 1,caption 2,caption 3,comment\n1,in/a.jpg,Größe,猫,,blurred",
        'id,image,captions\n1,in/a.jpg,"[""Größe"", ""猫""]"',
        {
            "images": [{"id": 1.0, "file_name": "in/a.jpg", "width": 9, "height": 9}],
            "annotations": [{"id": 5 + n, "image_id": 1, "caption": text} for n, text in enumerate(TEXTS)],
        },
        {"images": [{"imgid": 1, "filename": "in/a.jpg", "sentences": [{"raw": text} for text in TEXTS]}]},
    ],
    ids=range(6),
)
def test_every_form_gives_the_same_captions(write, tmp_path, content):
    corpus = read_custom(write("data.txt", content))
    assert corpus.task == "captioning"
    assert corpus.splits == {"test": [Item(Referent(1, str(tmp_path / "in/a.jpg"), 1), tuple(TEXTS))]}


@pytest.mark.parametrize(
    "content",
    [
        '{"id": 1, "image": "a.jpg", "expression": "left", "bbox": [1.5, 2, 30, 40]}',
        'id,image,text,box,width,height\n1,a.jpg,left,"[1.5, 2, 30, 40]",48,64',
        "id;image;text;x;y;width;height\n1;a.jpg;left;1,5;2;30;40",
        "id,image,text,xmin,ymin,xmax,ymax\n1,a.jpg,left,1.5,2,31.5,42",
        {
            "images": [{"id": 9, "file_name": "a.jpg"}],
            "annotations": [{"id": 1, "image_id": 9, "caption": "left", "bbox": [1.5, 2, 30, 40]}],
        },
    ],
    ids=range(5),
)
def test_every_form_gives_the_same_box_in_the_upright_image(write, tmp_path, content):
    on_its_side = Image.Exif()
    on_its_side[0x0112] = 6
    Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg", exif=on_its_side)
    (item,) = read_custom(write("data.txt", content)).items("test")
    assert item.referent == Referent(1, str(tmp_path / "a.jpg"), "a.jpg", (1.5, 2, 30, 40), (48, 64))


@pytest.mark.parametrize("x", ["1100.5", "1100,5", "1 100,5", "1\xa0100.5", "1\u202f100,50", "１１００．５"])
def test_spellings_of_a_number(write, x):
    path = write("a.csv", BOX_HEADER.replace(",", ";") + f"a.jpg;the man’s;{x};1;5;5;2000;99")
    (item,) = read_custom(path).items("test")
    assert (item.referent.box, item.references) == ((1100.5, 1, 5, 5), ("the man's",))


def test_the_division_is_by_image_announced_and_blind_to_row_order(write, caplog):
    rows = [f"{image}.jpg,it,{left},0,5,5,99,99" for image in range(50) for left in (0, 9)]
    corpus, reverse = (read_custom(write("a.csv", BOX_HEADER + "\n".join(r))) for r in (rows, rows[::-1]))
    images = {name: {item.referent.image for item in items} for name, items in corpus.splits.items()}
    assert {name: len(found) for name, found in images.items()} == {"train": 40, "val": 5, "test": 5}
    assert corpus == reverse and "80 train" in caplog.text


def test_validation_images_come_from_training_when_there_are_none(write):
    rows = [{"image": f"{n}.jpg", "text": "it", "split": "test" if n < 5 else "Training"} for n in range(45)]
    sizes = {name: len(items) for name, items in read_custom(write("a.json", rows)).splits.items()}
    assert sizes == {"train": 36, "val": 4, "test": 5}


def test_given_sets_are_the_default_context(write, cache):
    rows = "id,image,text,split,distractors\n1,a.jpg,x,test,3 2\n2,b.jpg,y,test,a.jpg; 3\n3,c.jpg,,,\n"
    corpus = read_custom(write("a.csv", rows))
    assert resolve_context(corpus, "test", None, None) == ("all", "given")
    assert resolve_context(corpus, "test", 1, None) == (1, "jaccard")
    assert [[other.id for other in game.distractors] for game in build_games(corpus, cache)] == [
        [3, 2],
        [1, 3],
    ]


def test_the_digest_follows_sizes_that_were_read_from_the_images(write, tmp_path):
    digests = set()
    for side in (50, 60):
        Image.new("RGB", (side, side)).save(tmp_path / "a.jpg")
        digests.add(read_custom(write("a.csv", "image,text,box\na.jpg,it,1 2 3 4")).digest)
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,image,text\n1,a.jpg,x\n2,a.jpg,y", "line 3.*own distractor"),
        ("id,image,text\n1,a.jpg,x\n1,b.jpg,y", "line 3.*image b.jpg here"),
        ("image,text,split\na.jpg,x,train\na.jpg,y,test", "split test here"),
        ("image,text,split\na.jpg,x,train\nb.jpg,y,", "line 3: the split is empty"),
        ("image,text,distractors\na.jpg,x,b.jpg", "b.jpg is not in this file"),
        ("image,text,distractors\na.jpg,x,a.jpg", "its own distractor"),
        ("image,words\na.jpg,x", "no column or key 'text'"),
        ("image,text,x,y,width\na.jpg,x,1,2,3", "'height' to complete"),
        ("image,text,box\na.jpg,x,1 2 3 4", "Cannot read the size"),
        (BOX_HEADER + "a.jpg,x,60,60,90,90,99,99", "reaches outside"),
        (BOX_HEADER + "a.jpg,x,0.1,0.1,0.5,0.5,99,99", "box_unit=fraction"),
        (BOX_HEADER + "a.jpg,x,1,1,5,5,99,99\nb.jpg,y,,,,,99,99", "line 3: the box is empty"),
        (BOX_HEADER + 'a.jpg,x,"1,100",1,5,5,2000,99', "1.1000 or 1100"),
        (BOX_HEADER.replace(",", ";") + "a.jpg;x;1.100;1;5;5;2000;99", "1.1000 or 1100"),
        ({"images": [{"id": 1}], "annotations": [{"id": 1, "image_id": 2}]}, "image_id 2"),
    ],
)
def test_mistakes_are_named(write, content, cause):
    with pytest.raises(UserError, match=cause):
        read_custom(write("data.txt", content))


def test_the_module_needs_images_only_for_pixels(configured, write, cache, tmp_path):
    with pytest.raises(UserError, match=r"needs dataset.file="):
        configured("custom", tmp_path, cache).read()
    file = write("a.csv", "image,text,split\na.jpg,Größe 猫!,train")
    module = configured("custom", tmp_path, cache, file=str(file))
    assert module.training_text.vocabulary == ["größe", "猫"]
    with pytest.raises(UserError, match=r"a.jpg.*dataset.images="):
        module.fetch_images([item.referent for item in module.corpus.items("train")])
