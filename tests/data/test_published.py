import hashlib
import io
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from pragdiv.data.karpathy import KarpathyDataModule
from pragdiv.data.locations import data_files
from pragdiv.data.refcoco import RefCocoDataModule
from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.storage.cache import Cache

REFS = [
    {"ref_id": n, "ann_id": 100 + n, "image_id": n, "split": "testA", "sentences": [{"sent": f"cafe {n}"}]}
    for n in range(10)
]
INSTANCES = {
    "images": [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 48} for n in range(10)],
    "annotations": [
        *({"id": 100 + n, "image_id": n, "bbox": [1, 2, 3, 4], "category_id": 5} for n in range(10)),
        {"id": 200, "image_id": 0, "bbox": [5, 5, 9, 9], "category_id": 6, "iscrowd": 0},
        {"id": 201, "image_id": 0, "bbox": [0, 0, 60, 40], "category_id": 6, "iscrowd": 1},
    ],
}
ANNOTATIONS = {"refcoco/refs(unc).p": pickle.dumps(REFS, 2), "refcoco/instances.json": json.dumps(INSTANCES)}
PICTURE = {"imgid": 0, "filename": "a.jpg", "split": "test", "sentences": [{"raw": "A Dog.", "tokens": []}]}


def read_karpathy(annotations, images, cache):
    return KarpathyDataModule("coco", cache, annotations, images).read()


def read_refcoco(refs, instances, images, cache):
    return RefCocoDataModule("refcoco", cache, "unc", refs, instances, images).read()


@pytest.fixture
def images():
    buffer = io.BytesIO()
    Image.effect_noise((64, 48), 50).save(buffer, "JPEG")
    return {f"train2014/{n}.jpg": buffer.getvalue() for n in range(10)}


@pytest.fixture
def refcoco(mirror, zipped, images, configured, tmp_path, cache):
    mirror.files |= {f"/{name}": content for name, content in images.items()}
    mirror.files |= {"/refcoco.zip": zipped(ANNOTATIONS), "/train2014.zip": zipped(images)}

    def archive(path):
        content = mirror.files[path]
        return {"url": mirror.url + path, "sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}

    sources = {
        "archive": archive("/refcoco.zip"),
        "image_url": mirror.url,
        "image_archives": {"train2014": archive("/train2014.zip") | {"images": 10}},
    }

    def build(download=None, cache=cache, **overrides):
        return configured("refcoco", tmp_path / "root", cache, download, **sources, **overrides)

    return build


def fetch_first(module, count):
    referents = [item.referent for item in module.corpus.items("test")[:count]]
    module.fetch_images(referents)
    return referents


def requested(mirror):
    return sorted(path for path, _ in mirror.requests)


def test_a_subset_fetches_only_its_images_and_only_once(refcoco, mirror, caplog):
    fetch_first(refcoco(), 2)
    assert all(Path(referent.image).exists() for referent in fetch_first(refcoco(), 2))
    assert requested(mirror) == ["/refcoco.zip", "/train2014/0.jpg", "/train2014/1.jpg"]
    assert "refcoco.zip (" in caplog.text and "2 images (about 330.0 kB)" in caplog.text


def test_most_images_come_as_one_archive_which_is_then_deleted(refcoco, mirror, tmp_path):
    fetch_first(refcoco(), 6)
    assert requested(mirror) == ["/refcoco.zip", "/train2014.zip"]
    assert len(list(tmp_path.glob("root/coco/train2014/*.jpg"))) == 6
    assert not list(tmp_path.rglob("*.zip"))


@pytest.mark.parametrize("fault", ["503", "disguised html", "half", "cut"])
def test_a_bad_image_is_retried_then_named(refcoco, mirror, images, tmp_path, fault):
    mirror.faults["/train2014/0.jpg"] = [fault] * 5
    with pytest.raises(UserError, match=r"Cannot download .*train2014/0.jpg"):
        fetch_first(refcoco(), 2)
    path = tmp_path / "root/coco/train2014/0.jpg"
    assert not path.exists()
    fetch_first(refcoco(), 2)
    assert path.read_bytes() == images["train2014/0.jpg"]


def test_two_jobs_with_their_own_caches_share_the_downloads(refcoco, mirror, tmp_path):
    modules = [refcoco(cache=Cache(tmp_path / name)) for name in "ab"]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda module: fetch_first(module, 1), modules))
    assert requested(mirror) == ["/refcoco.zip", "/train2014/0.jpg"]


@pytest.mark.parametrize("cause", ["download=false", "offline", "Cannot download into"])
def test_what_cannot_be_fetched_is_listed(refcoco, mirror, write, tmp_path, monkeypatch, cause):
    def offline(*_):
        raise OSError("Network is unreachable")

    if cause == "offline":
        monkeypatch.setattr("socket.socket.connect", offline)
    if cause == "Cannot download into":
        write("root", "no folder can be made here")
    with pytest.raises(UserError, match=cause) as raised:
        refcoco(download=cause != "download=false").read()
    for expected in ("/refcoco.zip", "/train2014.zip"):
        assert mirror.url + expected in str(raised.value)
    for expected in (*ANNOTATIONS, "coco/train2014"):
        assert str(tmp_path / "root" / expected) in str(raised.value)
    assert not mirror.requests


def test_the_api_layout_is_used_in_place_and_never_written_to(refcoco, mirror, images, write, tmp_path):
    assert [file.present for file in data_files(refcoco())] == [False] * 3
    for name, content in (ANNOTATIONS | {f"images/mscoco/images/{n}": c for n, c in images.items()}).items():
        write(f"root/{name}", content)
    before = set(tmp_path.glob("root/**/*"))
    assert "images/mscoco" in fetch_first(refcoco(), 10)[0].image
    assert [file.present for file in data_files(refcoco())] == [True] * 3
    assert set(tmp_path.glob("root/**/*")) == before and not mirror.requests


def test_zip_files_that_the_user_brought_are_unpacked_and_kept(refcoco, mirror, write):
    brought = [
        write(f"root/{n}", mirror.files[f"/{Path(n).name}"]) for n in ("refcoco.zip", "coco/train2014.zip")
    ]
    assert Path(fetch_first(refcoco(download=False), 1)[0].image).exists()
    assert all(path.exists() for path in brought) and not mirror.requests


@pytest.mark.parametrize(
    ("overrides", "cause"), [({"refs": "typo.p"}, "refs="), ({"split_by": "umd"}, "unc")]
)
def test_a_mistyped_option_starts_no_download(refcoco, mirror, overrides, cause):
    with pytest.raises(UserError, match=cause):
        refcoco(**overrides).read()
    assert not mirror.requests


def test_refs_of_python_2_are_joined_to_their_boxes(write, cache, tmp_path):
    old = pickle.dumps(REFS, 2).replace(b"X\x06\x00\x00\x00cafe 0", b"U\x07caf\xc3\xa9 0")
    corpus = read_refcoco(write("refs.p", old), write("instances.json", INSTANCES), tmp_path, cache)
    first = corpus.items("test")[0]
    assert first.references == ("café 0",)
    assert first.referent == Referent(0, str(tmp_path / "0.jpg"), 0, (1, 2, 3, 4), (64, 48), 5)
    assert {image: [r.id for r in found] for image, found in corpus.unreferred.items()} == {0: ["ann200"]}


def test_a_pickle_that_names_a_class_is_refused_without_calling_it(write, cache, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    with pytest.raises(UserError, match="names the class"):
        read_refcoco(write("refs.p", pickle.dumps([Trap()])), write("i.json", INSTANCES), tmp_path, cache)
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(
    ("refs", "instances", "cause"),
    [
        (pickle.dumps(REFS)[:99], INSTANCES, "not a RefCOCO refs file"),
        (pickle.dumps(REFS * 2), INSTANCES, "repeats"),
        (pickle.dumps(REFS), {"images": []}, "lacks 'annotations'"),
        (pickle.dumps(REFS), INSTANCES | {"annotations": []}, "lacks annotation 100"),
    ],
    ids=range(4),
)
def test_malformed_refcoco_files_are_named(write, cache, tmp_path, refs, instances, cause):
    with pytest.raises(UserError, match=cause):
        read_refcoco(write("refs.p", refs), write("instances.json", instances), tmp_path, cache)


def test_the_parse_follows_the_content_and_not_the_place(write, cache, tmp_path):
    content = {"images": [PICTURE | {"cocoid": 42, "filepath": "val2014"}]}
    for root in ("first", "second"):
        (item,) = read_karpathy(write(f"{root}/a.json", content), tmp_path / root, cache).items("test")
        assert item.referent == Referent(42, str(tmp_path / root / "val2014/a.jpg"), 42)
    assert len(list((cache.root / "annotations").iterdir())) == 1
    (item,) = read_karpathy(write("first/a.json", {"images": [PICTURE]}), tmp_path, cache).items("test")
    assert (item.referent.id, item.references) == (0, ("A Dog.",))


@pytest.mark.parametrize(
    "content",
    [
        "{",
        [],
        {"images": []},
        {"images": [PICTURE] * 2},
        {"images": [PICTURE | {"sentences": [{}]}]},
        {"images": [PICTURE | {"filepath": ".."}]},
    ],
)
def test_a_malformed_karpathy_file_is_named(write, cache, tmp_path, content):
    with pytest.raises(UserError, match=r"a.json is not a Karpathy split file"):
        read_karpathy(write("a.json", content), tmp_path, cache)


@pytest.mark.parametrize("name", ["flickr8k", "flickr30k"])
def test_flickr_images_are_asked_of_the_user(configured, write, cache, tmp_path, name):
    write(f"{name}/dataset_{name}.json", {"images": [PICTURE]})
    module = configured(name, tmp_path, cache)
    with pytest.raises(UserError, match=f"missing from .*{name}/images"):
        fetch_first(module, 1)
    assert [Path(referent.image) for referent in (module.corpus.items("test")[0].referent,)] == [
        write(f"{name}/images/a.jpg", "pixels")
    ]
    fetch_first(module, 1)


def test_a_data_set_is_a_lightning_data_module_under_its_released_name(cache):
    from pytorch_lightning import LightningDataModule

    from pragdiv.data.module import GameDataModule
    from pragdiv.data.shapes import ShapesDataModule

    data = ShapesDataModule("shapes", cache, train=3, val=1, test=2)
    assert all(isinstance(data, base) for base in (LightningDataModule, GameDataModule, KarpathyDataModule))
    assert data.trainer is None and len(next(iter(data.test_dataloader()))) == 2
    assert pickle.loads(pickle.dumps(ShapesDataModule)) is ShapesDataModule
    assert dict(data.corpus.splits) == dict(ShapesDataModule("shapes", cache, 3, 1, 2).corpus.splits)
