import colorsys
import itertools
import math
from statistics import fmean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pragdiv.data.colors import ColorsDataModule
from pragdiv.data.distractors import build_games
from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.vision.backbone_sources import load_backbone
from pragdiv.vision.images import content_keys, image_identities, referent_image
from tests.colour_games import ROUNDS, colour_rows, write_colours


def read(root, cache, **options):
    return ColorsDataModule("colors", cache, root=root, **options).corpus


def test_a_round_is_a_game_with_its_own_patches_its_speakers_messages_and_the_click(tmp_path, cache):
    write_colours(tmp_path)
    corpus, rows = read(tmp_path, cache), [row for row in colour_rows() if row["gameid"] == "5913-4"]
    assert {name: len(items) / ROUNDS for name, items in corpus.splits.items()} == {
        "train": 12,
        "val": 2,
        "test": 3,
    }
    missed, close = build_games(corpus, cache)[:2]
    shown = [
        "hsl({},{}%,50%)".format(*(rows[0][f"{patch}Col{part}"] for part in "HS"))
        for patch in ("alt1", "click", "alt2")
    ]
    assert [referent.image for referent in missed.referents] == shown
    assert corpus.trials[missed.id][0].choice == missed.distractors[0].id
    assert corpus.trials[close.id][0].choice == close.id == "5913-4/02"
    assert close.references == (f"{rows[1]['contents']} ~ {rows[3]['contents']}",)
    assert corpus.properties["condition"][close.id] == "close"


def test_a_count_of_distractors_never_replaces_a_rounds_own(tmp_path, cache):
    write_colours(tmp_path)
    corpus = read(tmp_path, cache)
    assert build_games(corpus, cache, distractors=2) == build_games(corpus, cache)
    with pytest.raises(UserError, match="distractors=4 does not apply"):
        build_games(corpus, cache, distractors=4)


def test_the_file_reads_the_same_after_a_spreadsheet(tmp_path, cache):
    write_colours(tmp_path / "plain")
    typed = ("role", "condition", "clickStatus")
    rows = [{k.upper(): v.title() if k in typed else v for k, v in row.items()} for row in colour_rows()]
    write_colours(tmp_path / "saved", rows, "utf-8-sig", delimiter=";")
    assert read(tmp_path / "saved", cache) == read(tmp_path / "plain", cache)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[::-1], "another order"),
        (lambda rows: rows[:50], "2641-2"),
        (lambda rows: [row | {"alt1Status": "target"} for row in rows], "each once"),
        (lambda rows: [row | {"alt2ColS": 400} for row in rows], "line 2.*no colour"),
        (lambda rows: [row | {"role": "director"} for row in rows], "speaker or listener"),
        (
            lambda rows: [{k: v for k, v in row.items() if k != "condition"} for row in rows],
            "no column condition",
        ),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, cache, change, message):
    write_colours(tmp_path, change(list(colour_rows())))
    with pytest.raises(UserError, match=message):
        read(tmp_path, cache)


def test_it_fetches_itself_once(tmp_path, cache, mirror):
    mirror.files["/corpus.csv"] = write_colours(tmp_path / "publisher").read_bytes()
    archive = {"url": f"{mirror.url}/corpus.csv", "zipped": False}
    with pytest.raises(UserError, match=r"(?s)download=false.*filteredCorpus\.csv.*Put the files there"):
        read(tmp_path / "root", cache, archive=archive, download=False)
    for _ in range(2):
        assert read(tmp_path / "root", cache, archive=archive) == read(tmp_path / "publisher", cache)
    assert len(mirror.requests) == 1


@given(st.tuples(*[st.integers(0, 255)] * 3))
def test_the_encoder_gives_the_papers_fourier_features(rgb):
    hue, saturation, value = colorsys.rgb_to_hsv(*(channel / 255 for channel in rgb))
    phases = [
        -2 * math.pi * (j * hue + k * saturation / 2 + m * value / 2)
        for j, k, m in itertools.product(range(3), repeat=3)
    ]
    backbone = load_backbone("fourier")
    features = backbone.network()(backbone.pixels(Image.new("RGB", (9, 5), rgb))[None])
    expected = torch.tensor([[[*map(math.cos, phases), *map(math.sin, phases)]]])
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=0)


def test_a_patch_is_drawn_and_keyed_by_its_colour_and_seen_only_in_its_own_round(cache):
    first, again, other = (Referent(n, f"hsl({hue},100%,50%)", 0) for n, hue in enumerate((120, 120, 121)))
    assert referent_image(first).getcolors() == [(128**2, (0, 255, 0))]
    keys = content_keys([first, again, other], cache)
    assert keys[0] == keys[1] != keys[2]
    assert len(set(image_identities([first, again, other], cache))) == 3


@pytest.mark.external
def test_the_published_splits_and_peoples_accuracy(sample_root, cache):
    corpus = read(sample_root, cache, download=False)
    assert [len(corpus.splits[name]) for name in ("train", "val", "test")] == [15_665, 15_670, 15_659]

    def accuracy(ids):
        return round(fmean(100 * (corpus.trials[name][0].choice == name) for name in ids), 2)

    assert [accuracy(item.referent.id for item in corpus.items(name)) for name in ("val", "test")] == [
        90.40,
        91.07,
    ]
    conditions = corpus.properties["condition"]
    by_condition = [
        accuracy(k for k, v in conditions.items() if v == name) for name in ("far", "split", "close")
    ]
    assert by_condition == [96.96, 89.70, 83.32]
