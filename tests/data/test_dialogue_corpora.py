"""Refbank's tables and PhotoBook's pickles."""

import json
import pickle
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from omegaconf import OmegaConf
from PIL import Image

from pragdiv.api import Lab
from pragdiv.data.distractors import build_games
from pragdiv.data.photobook import PICKLES
from pragdiv.errors import UserError
from pragdiv.text import plain_text
from tests.dialogues import refbank_trial as trial
from tests.dialogues import write_refbank

MANY = [trial(game, n, "ABC"[n % 3], f"text {game} {n}", {2: "A"}) for game in range(20) for n in range(1, 4)]


@pytest.fixture
def tangrams(configured, tmp_path, cache):
    def build(trials, train="many", **options):
        write_refbank(tmp_path, "many", MANY)
        write_refbank(tmp_path, "mine", trials)
        return configured("tangrams", tmp_path, cache, train=train, test="mine", **options)

    return build


def texts(turns):
    return [turn.text for turn in turns]


def test_a_trial_is_what_its_describer_said_and_each_matcher_chose(tangrams):
    chat = [("describer", "hello", "TRUE"), ("describer", "a red", "FALSE"), ("matcher", "the bird?", "NA")]
    corpus = tangrams(
        [
            trial(7, 10, "A", "bird", {2: "A", 3: "timed_out", 4: "NA"}, rep_num=2),
            trial(7, 1, "A", [*chat, ("describer", "bird, yes", "NA")], {2: "A", 3: "B", 4: "B"}),
            trial(7, 2, "B", chat[:1], {2: "B"}),
            trial(7, 3, "C", "excluded", {2: "no option"}, exclude="TRUE"),
        ]
    ).corpus
    first, second = corpus.items("test")
    assert (first.id, first.references, first.distractors) == (
        "mine/007/001",
        ("a red bird, yes",),
        ("B", "C"),
    )
    assert [(turn.text, turn.choice) for turn in second.history] == [("a red bird, yes", "B")]
    assert (first.history, second.place.turn, second.place.repetition) == ((), 2, 2)
    assert [[each.choice for each in corpus.trials[item.id]] for item in (first, second)] == [[*"ABB"], ["A"]]
    assert first.referent is second.referent and Path(first.referent.image).name == "red.svg"


def test_a_describer_knows_their_own_turns_and_a_listener_those_of_the_pair(tangrams, cache):
    rooms = [(1, 1, 1, 2), (1, 2, 3, 4), (2, 1, 1, 3), (2, 2, 4, 2)]
    trials = [
        trial(1, 2 * stage + n, "A", f"{who[n]}>{who[1 - n]}", {who[1 - n]: "A"}, describer=who[n], **place)
        for stage, room, *who in rooms
        for n in (0, 1)
        for place in [{"stage_num": stage, "room_num": room}]
    ]
    games = {game.references[0]: game for game in build_games(tangrams(trials).corpus, cache)}
    assert texts(games["4>3"].history) == texts(games["4>3"].shared_history) == ["3>4"]
    assert (texts(games["1>3"].history), games["1>3"].shared_history) == (["1>2", "2>1"], ())
    assert (texts(games["3>1"].history), texts(games["3>1"].shared_history)) == (
        ["3>4", "4>3", "1>3"],
        ["1>3"],
    )


def test_a_matcher_who_misses_a_trial_or_leaves_makes_no_new_partner(tangrams):
    heard = [({2: "A"}, 1), ({2: "A", 3: "A"}, 1), ({3: "A"}, 2), ({3: "A", 9: "A"}, 3)]
    trials = [trial(1, n, "A", "it", choices, stage_num=stage) for n, (choices, stage) in enumerate(heard)]
    assert [item.partner for item in tangrams(trials).corpus.items("test")] == [1, 1, 1, 2]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (trial(5, 1, "B", "again"), "line 3: dialogue 5 has the trial 1 here and in line 2"),
        (trial(5, 2, "B", "it", {2: "D"}), "choices.csv, line 2: in dialogue 5, the choice D is none"),
    ],
)
def test_a_fault_in_refbanks_tables_names_its_dialogue(tangrams, second, message):
    with pytest.raises(UserError, match=message):
        tangrams([trial(5, 1, "A", "it"), second]).read()


def test_splits_go_by_dialogue_and_validation_comes_from_the_training_corpus(tangrams):
    def dialogues(corpus):
        return {split: {item.dialogue for item in items} for split, items in corpus.splits.items()}

    apart, same = dialogues(tangrams(MANY).corpus), dialogues(tangrams(MANY, train="mine").corpus)
    assert {split: len(names) for split, names in apart.items()} == {"train": 18, "val": 2, "test": 20}
    assert all(name.startswith("many/") for name in apart["val"])
    assert {split: len(names) for split, names in same.items()} == {"train": 16, "val": 2, "test": 2}
    assert len(set.union(*same.values())) == 20


def test_unseen_shapes_occur_nowhere_in_training(tangrams):
    corpus = tangrams([trial(1, 1, "A", "it", option_set="A;D")], unseen=True).corpus
    trained_on = [
        item.game(map(corpus.referents().get, item.distractors)) for item in corpus.items(["train", "val"])
    ]
    turns = [turn for game in trained_on for turn in (game, *game.history)]
    assert {shape.id for turn in turns for shape in (turn.target, *turn.distractors)} == {"B", "C"}
    assert len(trained_on) == 40
    with pytest.raises(UserError, match="leaves no trial"):
        tangrams(MANY, unseen=True).read()


def test_a_corpus_without_pictures_gives_peoples_scores_and_no_accuracy(tmp_path):
    shown = {"option_set": "unseen/1.png;unlisted"}
    write_refbank(tmp_path, "many", MANY)
    write_refbank(
        tmp_path, "mine", [trial(1, 1, "unlisted", "a b", {2: "unlisted", 3: "unseen/1.png"}, **shown)]
    )
    names = {"dataset.train": "many", "dataset.test": "mine", "data_root": tmp_path, "download": False}
    lab = Lab(dataset="tangrams", output_root=tmp_path / "outputs", **names)
    games = lab.games()
    scores = lab.score(games, ["a b"], human=True, metrics=["informativity", "dialogue"])
    assert (scores["people_accuracy"], scores["accuracy"]) == (50, None)


def write_photobook(root, mentions):
    folder, said = root / "photobook", defaultdict(dict)
    for game, round_number, message, target, text, *images in mentions:
        shown = [str(image) for image in images or (1, 2, 3, 10 + round_number)]
        said[str(game), round_number, message, str(target)] = {"utterance": text.split(), "image_set": shown}
    for number, name in enumerate(PICKLES):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        part = defaultdict(dict, list(said.items())[number :: len(PICKLES)])
        (folder / name).write_bytes(pickle.dumps(part, protocol=3))
    (folder / "data_splits.json").write_text(json.dumps({"train": [5], "test": [8, 9]}))
    return folder


MENTIONS = [
    (8, 2, 10, 1, "the dog again"),
    (8, 1, 9, 1, "a dog and a cat"),
    (8, 1, 9, 2, "a dog and a cat"),
    (8, 2, 11, 2, "that cat"),
    (9, 1, 1, 1, "puppy"),
    (5, 1, 1, 3, "a fox"),
]


def test_photobook_is_split_by_game_and_no_message_is_in_its_own_history(configured, tmp_path, cache):
    write_photobook(tmp_path, MENTIONS)
    corpus = configured("photobook", tmp_path, cache).corpus
    assert [item.references for item in corpus.items("train")] == [("a fox",)]
    assert [(item.id, item.place.repetition, len(item.history)) for item in corpus.items("test")] == [
        ("0008/1/009", 1, 0),
        ("0008/1/009/2", 1, 0),
        ("0008/2/010", 2, 2),
        ("0008/2/011", 2, 3),
        ("0009/1/001", 1, 0),
    ]


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_of_photobook_runs_no_code(configured, tmp_path, cache):
    (write_photobook(tmp_path, MENTIONS) / PICKLES[3]).write_bytes(pickle.dumps(Touching(tmp_path / "ran")))
    with pytest.raises(UserError, match="could run code"):
        configured("photobook", tmp_path, cache).read()
    assert not (tmp_path / "ran").exists()


def test_published_chains_get_their_whole_game_as_history_or_no_listeners_memory(tmp_path, write):
    write_photobook(tmp_path, MENTIONS)
    chains = {1: ["a dog, and a cat", "doggy"], 2: ["kitten", "that cat"], 3: ["lost fox", "the fox"]}
    lines = [
        {
            "images": [1, 2, 3, 11 + n],
            "target": target,
            "text": text,
            "references": chain,
            "ours": f"{target}{n}",
        }
        | {"previous": chain[0] if n else None}
        for target, chain in chains.items()
        for n, text in enumerate(chain)
    ]
    file = write("items.jsonl", "\n".join(map(json.dumps, lines)))
    options = {"dataset.items": file, "data_root": tmp_path, "download": False}
    lab = Lab(dataset="photobook", output_root=tmp_path / "outputs", **options)
    games = lab.games()
    assert [said.text for said in lab.decode(games, "human")] == [line["text"] for line in lines]
    assert games[1].references == ("doggy", "a dog, and a cat")
    assert texts(games[3].shared_history) == ["a dog, and a cat", "kitten"]
    assert (texts(games[5].history), games[5].shared_history) == (["lost fox"], ())
    with lab._session(predictions=file, **{"columns.text": "ours"}) as session:
        assert [said.text for said in session.read_predictions(games)] == [line["ours"] for line in lines]


def test_the_references_of_a_published_item_are_its_chain_which_spells_out_rare_words(
    configured, tmp_path, cache, write
):
    write_photobook(tmp_path, MENTIONS)
    chain = ["that cat", "thta cat", "tabby cat", "that cat"]

    def items(references):
        said = [None, "that cat", "<unk> cat", "<unk> cat", "that cat"]
        shared = {"images": [1, 2, 3, 11], "target": 2, "references": references}
        lines = [shared | {"previous": previous, "text": text} for previous, text in pairwise(said)]
        file = write("items.jsonl", "\n".join(map(json.dumps, lines)))
        return configured("photobook", tmp_path, cache, items=str(file)).corpus.items("test")

    found = items(chain)
    assert [item.references[0] for item in found] == chain and texts(found[-1].history) == chain[:-1]
    assert all(sorted(item.references) == sorted(chain) for item in found)
    for references in (chain[:1], ["that cat", "thta dog", *chain[2:]]):
        with pytest.raises(UserError, match=r"line 2: it is mention 2 of its chain.*List the whole chain"):
            items(references)


def published(mirror, folder, prefix=""):
    files = (path for path in folder.rglob("*") if path.is_file())
    mirror.files |= {f"{prefix}/{path.relative_to(folder)}": path.read_bytes() for path in files}


def test_tangrams_are_downloaded_when_they_are_needed(configured, mirror, tmp_path, cache):
    write_refbank(tmp_path / "source", "many", MANY)
    published(mirror, tmp_path / "source" / "refbank")
    options = {"archive": {"url": mirror.url, "files": None}, "train": "many", "download": True}
    data = configured("tangrams", tmp_path / "root", cache, test="many", **options)
    shape = data.corpus.items("test")[0].referent
    assert len(mirror.requests) == 4
    mirror.faults[f"/image_data/images/{Path(shape.image).name}"] = ["half", "disguised html"]
    data.fetch_images([shape])
    assert Path(shape.image).read_text().endswith("</svg>")
    with pytest.raises(UserError, match=r"(?s)harmonized_data/mnay/trials.csv.*404.*at hand are: many"):
        configured("tangrams", tmp_path / "root", cache, test="mnay", **options).read()


def test_a_table_that_is_not_the_pinned_commit_s_is_not_kept(configured, mirror, tmp_path, cache):
    write_refbank(tmp_path / "source", "boyce2024_interaction", MANY)
    published(mirror, tmp_path / "source" / "refbank")
    with pytest.raises(UserError, match=r"boyce2024_interaction/trials.csv.*checksum") as raised:
        configured("tangrams", tmp_path / "root", cache, True, archive={"url": mirror.url}).read()
    assert not list((tmp_path / "root").rglob("*.csv"))
    assert "dataset.archive.files=null" in str(raised.value) and "archive.sha256" not in str(raised.value)


@pytest.mark.external
def test_refbank_s_own_files_pass_the_checks(configured, mirror, sample_root, tmp_path, cache):
    published(mirror, sample_root / "refbank")
    corpora = sorted(folder.name for folder in (sample_root / "refbank/harmonized_data").iterdir())
    for corpus in corpora:
        data = configured("tangrams", tmp_path, cache, True, archive={"url": mirror.url}, test=corpus)
        data.fetch_annotations()
        assert all(data.source_of(file).sha256 for file in data.annotation_files)
    assert len(mirror.requests) == len(data.archive.files) == 13


def test_photobook_is_downloaded_from_its_two_repositories(configured, mirror, tmp_path, cache):
    folder = write_photobook(tmp_path / "source", MENTIONS)
    Image.new("RGB", (8, 8)).save(folder / "a.jpg")
    published(mirror, folder, "/first")
    mirror.files["/second/data_splits.json"] = mirror.files.pop("/first/data_splits.json")
    mirror.files["/models/photobook_coco_images/COCO_train2014_000000000003.jpg"] = mirror.files[
        "/first/a.jpg"
    ]
    urls = {"splits_url": f"{mirror.url}/second", "image_url": f"{mirror.url}/models"}
    data = configured(
        "photobook", tmp_path / "root", cache, True, archive={"url": f"{mirror.url}/first"}, **urls
    )
    data.fetch_images([fox := data.corpus.items("train")[0].referent])
    assert Path(fox.image).parent == tmp_path / "root" / "photobook" / "images" and Path(fox.image).is_file()


@pytest.mark.parametrize("name", ["tangrams", "photobook"])
def test_every_address_names_a_commit(name):
    node = OmegaConf.load(Path(__file__).parents[2] / "conf" / "dataset" / f"{name}.yaml").dataset
    for address in filter(None, (node.archive.url, node.image_url, node.get("splits_url"))):
        assert len(address.split("/")[5]) == 40


PEOPLE = {
    "hawkins2020_characterizing_cued": (83, "15.5 9.5 6.2 4.5 4.0 3.5", "78.4 87.1 91.4 93.4 95.8 95.7"),
    "boyce2024_interaction": (164, "19.4 15.4 12.3 9.8 7.8 7.2", "74.6 80.9 83.8 85.5 88.2 89.3"),
    "eliav2023_semantic": (270, "8.0 6.9 5.5 4.7 4.4 7.2", "81.9 90.7 95.4 96.6 97.1 88.6"),
    "hawkins2023_frompartners": (
        23,
        "7.9 6.2 4.9 4.1 6.3 4.6 4.2 3.3",
        "84.8 91.3 93.5 96.7 90.8 92.9 97.8 96.2",
    ),
}


def assert_peoples_curves(lab, dialogues, words, accuracy):
    games = lab.games()
    items = lab.items(games, lab.decode(games, "human"), human=True, metrics=["dialogue"])
    assert items.dialogue.nunique() == dialogues
    for number, (length, right) in enumerate(zip(words.split(), accuracy.split(), strict=True), 1):
        repetition = items[items.by_repetition == str(number)]
        choices = [correct for trials in repetition.people_accuracy_trials for _, correct in trials]
        assert repetition.length.mean() == pytest.approx(float(length), abs=0.1)
        assert 100 * sum(choices) / len(choices) == pytest.approx(float(right), abs=0.1)


@pytest.mark.external
@pytest.mark.parametrize("corpus", PEOPLE)
def test_peoples_words_and_accuracy_by_repetition(corpus, sample_root, session_folder):
    options = {"dataset.test": corpus, "data_root": sample_root, "download": False}
    if corpus.startswith(("eliav", "hawkins2020")):  # a small corpus to train on is read sooner
        options["dataset.train"] = "hawkins2023_frompartners"
    lab = Lab(dataset="tangrams", output_root=session_folder / "people", **options)
    assert_peoples_curves(lab, *PEOPLE[corpus])


@pytest.mark.external
@pytest.mark.parametrize("order", [{}, {"columns.turn": "id"}])
def test_peoples_curves_in_the_photo_games(order, reference_data, tmp_path):
    options = {"dataset.file": reference_data / "people" / "photo_games.csv", "columns.dialogue": "pair"}
    lab = Lab(dataset="custom", output_root=tmp_path, split="all", **options, **order)
    assert_peoples_curves(lab, 54, "7.9 5.3 4.2 3.7 3.5 3.2", "96.8 98.6 99.1 98.6 99.1 99.5")


@pytest.mark.external
def test_photobooks_splits_and_takmaz_et_als_items(configured, sample_root, reference_data, session_cache):
    splits = configured("photobook", sample_root, session_cache).corpus.splits
    sizes = {"train": 30_849, "val": 6_947, "test": 6_805, "dev": 1_140}
    assert {name: len(items) for name, items in splits.items()} == sizes
    file = reference_data / "published" / "photobook_takmaz2020.jsonl.gz"
    items = configured("photobook", sample_root, session_cache, items=str(file)).corpus.items("test")
    for item, chain in zip(items, pd.read_json(file, lines=True).references, strict=True):
        mentions = [turn.text for turn in item.history if turn.target == item.referent]
        chain = list(map(plain_text, chain))
        assert [*mentions, item.references[0]] == chain[: item.place.repetition]
        assert sorted(item.references) == sorted(chain)


def test_a_distractor_without_a_picture_is_left_out_if_every_target_has_one(tangrams):
    corpus = tangrams([trial(1, 1, "A", "a dancer", {2: "lost"}, option_set="A;B;lost")]).corpus
    (item,) = corpus.items("test")
    assert item.distractors == ("B",) and [heard.choice for heard in corpus.trials[item.id]] == ["lost"]
