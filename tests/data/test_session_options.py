"""What a session takes from `where=`, `partial=`, `cluster=` and a checkpoint."""

import pytest

from pragdiv.config.hydra_internals import Catalogue, as_override
from pragdiv.config.job import Config
from pragdiv.errors import UserError
from pragdiv.evaluation.data_options import inherited_node
from pragdiv.evaluation.data_session import DataSession
from pragdiv.evaluation.groups import groups

CATALOGUE = Catalogue()


@pytest.fixture
def session(tmp_path, write, monkeypatch):
    """A session in a folder with d.csv and p.csv. `trained` holds a checkpoint's data options."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{n},{n}.jpg,{word} {n},{word},g{n // 3},{n % 2}" for n in range(30) for word in ("en", "de")]
    write("d.csv", "\n".join(["id,image,text,language,pair,block", *rows]))
    write("p.csv", "id,system,text\n" + "".join(f"{n},{s},by {s}\n" for n in range(4) for s in "ab"))

    def make(*arguments, trained=None, dataset="custom"):
        composed = CATALOGUE.compose("evaluate", list(map(as_override, arguments)))
        made = DataSession(Config.of(composed, CATALOGUE))
        made.run = {"dataset": dataset, "data": trained} if trained else {}
        return made

    return make


FILES = ("dataset=custom", "dataset.file=d.csv", "predictions=p.csv")


@pytest.mark.parametrize(
    "where",
    ["[system:b,language:de]", "{system:b,language:de}", "system=b & language!=en", "[system=b,language=de]"],
)
def test_each_condition_goes_to_the_file_that_has_its_column(session, where):
    made = session(*FILES, f"where={where}", "partial=true")
    assert [game.references for game in made.games] == [(f"de {n}",) for n in range(4)]
    assert [said.text for said in made.read_predictions(made.games)] == ["by b"] * 4
    assert made.predictions_settings["where"][:6] == "system" and made.predictions_settings["partial"]
    assert made.data_options["where"][:8] == "language"


def test_pins_give_the_same_data(session):
    made = session(*FILES, "where=[system:b,language:de]", "columns.image=id")
    pins = [f"{key}={value}" for key, value in made.data_pins.items()]
    assert session("dataset=custom", *pins).data.corpus == made.data.corpus


def test_clusters(session):
    def clusters(*arguments):
        made = session(*FILES[:2], "split=all", *arguments)
        return made.cluster, groups(made, made.games[:4]).get("cluster")

    assert clusters() == ("pair", ["g0", "g0", "g0", "g1"])
    assert clusters("cluster=Block") == ("block", ["0", "1", "0", "1"])
    assert clusters("cluster=null") == (None, None)
    with pytest.raises(UserError, match="no column nobody"):
        clusters("cluster=nobody")


def test_a_checkpoint_hands_down_its_rows(session, tmp_path):
    trained = session(*FILES[:2], "where=language:de").data_options
    assert session(trained=trained).games[0].references[0][:2] == "de"
    assert session("where=language:en", trained=trained).games[0].references[0][:2] == "en"
    (tmp_path / "e.csv").write_text("image,text\na.jpg,it")
    assert len(session("dataset=custom", "dataset.file=e.csv", trained=trained).games) == 1


def test_a_checkpoint_of_the_first_release_keeps_its_division(session, tmp_path):
    def tested(trained):
        return [game.id for game in session(trained=trained).games]

    assert tested({"file": str(tmp_path / "d.csv"), "min_count": 1}) == [10, 22, 29]  # as it gave them
    assert len({n // 3 for n in tested(session(*FILES[:2]).data_options)}) * 3 == 9


@pytest.mark.parametrize("texts", ["predictions=p.csv", "speaker=mine"])
def test_an_unrelated_run_hands_down_only_locations(session, tmp_path, texts):
    trained = {"root": str(tmp_path), "refs": "r.p", "split_by": "google", "min_count": 9}
    node = session("dataset=refcoco", texts, trained=trained, dataset="refcoco").data_node
    assert [node[key] for key in trained] == [str(tmp_path), "r.p", "unc", 3]
    assert session(texts, trained=trained, dataset="refcoco").data_node["split_by"] == "google"
    trained = {"file": "other.csv", "images": "elsewhere", "columns": {"text": "de"}, "min_count": 9}
    node = session(*FILES[:2], texts, trained=trained).data_node
    assert [node[key] for key in trained] == ["d.csv", None, {}, 1]


def test_a_corpus_that_the_run_learnt_from_is_no_test_of_its_speaker_and_is_otherwise_taken_whole(caplog):
    run = {"dataset": "tangrams", "data": {"train": "first", "test": "second"}}

    def node(*overrides, run=run):
        composed = CATALOGUE.compose("evaluate", ["dataset=tangrams", *overrides])
        return inherited_node(Config.of(composed, CATALOGUE), "tangrams", run)

    assert node()["train"] == node("dataset.test=third")["train"] == "first"
    with pytest.raises(UserError, match="trained on first, so that is no test"):
        node("dataset.test=first")
    assert node("dataset.test=first", "decoder=human")["train"] is None
    assert "listeners were trained on first" in caplog.text
    divided = {"dataset": "tangrams", "data": {"train": "first", "test": "first"}}
    assert node("dataset.test=first", run=divided)["train"] == "first"
