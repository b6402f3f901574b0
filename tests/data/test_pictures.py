"""Pictures without captions: finding, reading and pairing them."""

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from pragdiv.data import neighbours
from pragdiv.data.distractors import build_games, resolve_context
from pragdiv.data.folder import FolderDataModule, picture_files
from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.pictures import open_image
from pragdiv.vision.images import naming_all_unreadable


@pytest.mark.parametrize(("size", "count"), [(2, 1), (17, 16), (50, 9), (49, 3)])
def test_visual_neighbours_equal_brute_force(monkeypatch, size, count):
    monkeypatch.setattr(neighbours, "VECTORS_PER_BLOCK", 8)
    vectors = np.random.default_rng(size).normal(size=(size, 6))
    expected = cdist(vectors, vectors, "cosine").argsort(axis=1)[:, 1 : count + 1]
    assert neighbours.nearest_vectors(vectors, count) == expected.tolist()


def test_a_folder_s_pictures_meet_their_nearest_but_never_a_copy(tmp_path, cache, caplog):
    colours = {
        "red.png": (200, 0, 0),
        "copy.png": (200, 0, 0),
        "rust.png": (200, 60, 0),
        "teal.png": (0, 90, 99),
    }
    (folder := tmp_path / "shop").mkdir()
    for name, colour in colours.items():
        Image.new("RGB", (4, 4), colour).save(folder / name)

    def nearest():
        corpus = FolderDataModule("pictures", cache, str(folder)).corpus
        assert resolve_context(corpus, "test") == (2, "visual")
        games = build_games(
            corpus,
            cache,
            distractors=1,
            embed=lambda rs: np.array([open_image(r.image).getpixel((0, 0)) for r in rs]),
        )
        return {game.id: game.distractors[0].id for game in games}

    assert nearest() == {
        "copy.png": "rust.png",
        "red.png": "rust.png",
        "rust.png": "copy.png",
        "teal.png": "rust.png",
    }
    assert "(red.png) are copies" in caplog.text
    Image.new("RGB", (4, 4), (0, 99, 90)).save(folder / "red.png")
    assert nearest()["teal.png"] == "red.png"


def test_folders_and_globs_find_pictures_only(write, tmp_path, caplog):
    for name in ("a.JPG", "deep/b.heic", "._a.JPG", ".ipynb_checkpoints/a.JPG", "list.txt"):
        write(f"shop [1]/{name}", b"")
    assert list(picture_files(tmp_path / "shop [1]")) == ["a.JPG", "deep/b.heic"]
    assert "(list.txt)" in caplog.text
    assert list(picture_files(f"{tmp_path}/**/*.heic")) == ["b.heic"]
    with pytest.raises(UserError, match="finds no picture"):
        picture_files(f"{tmp_path}/*.png")


def test_a_phone_s_photograph_is_read_upright(tmp_path):
    on_its_side = Image.Exif()
    on_its_side[0x0112] = 6
    Image.new("RGB", (64, 32), "blue").save(tmp_path / "a.heic", exif=on_its_side.tobytes())
    image = open_image(tmp_path / "a.heic")
    assert image.size == (32, 64) and image.getpixel((9, 9)) == pytest.approx((0, 0, 255), abs=4)


@pytest.mark.parametrize(
    ("name", "kind", "white"),
    [
        ("a.png", np.uint16, 65535),
        ("a.pgm", np.uint16, 65535),
        ("a.tif", np.uint16, 4095),
        ("a.tif", np.int32, 10**6),
        ("a.tif", np.float32, 1),
        ("a.tif", np.float32, 255),
    ],
)
def test_deep_greys_keep_their_contrast(tmp_path, name, kind, white):
    Image.fromarray((np.array([[0, 0.2, 0.6, 1]]) * white).astype(kind)).save(tmp_path / name)
    assert np.asarray(open_image(tmp_path / name))[0, :, 0] == pytest.approx([0, 51, 153, 255], abs=1)


def test_one_run_names_every_unreadable_picture(write, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "sound.png")
    paths = [write("cut.jpg", b"\xff\xd8"), tmp_path / "sound.png", write("page.png", "<html>")]
    referents = [Referent(n, str(path), n) for n, path in enumerate(paths)]
    with (
        pytest.raises(UserError, match=r"2 images.*\n.*cut.jpg.*\n.*page.png"),
        naming_all_unreadable(referents),
    ):
        open_image(paths[0])
