"""Several texts for each item, through the commands and `Lab`."""

import json

import pytest

from pragdiv.api import Lab, UserError
from tests.running import read_lines, run, without_figures

QUICK = ("logger=csv", "limit=12", "metrics=[overlap,diversity,informativity]")
OF_SETS = ("self_bleu", "div1", "div2", "distinct_texts", "mean_cider", "best_cider")


@pytest.fixture
def lab(home):
    return Lab(output_root=home / "outputs", metrics=["overlap", "diversity", "informativity"])


def test_the_file_keeps_every_text_and_scores_again_as_lab_does(home, lab):
    first = run(home, "evaluate", "decoder=nucleus", "outputs=4", *QUICK)
    file = first.path_after("Results:") / "predictions.jsonl"
    sets, games = [line["texts"] for line in read_lines(file)], lab.games(limit=12)
    assert [list(said.texts) for said in lab.decode(games, "nucleus", outputs=4)] == sets
    for again in (run(home, "evaluate", f"predictions={file}", *QUICK).metrics, lab.score(games, sets)):
        assert [again[key] for key in OF_SETS] == [first.metrics[key] for key in OF_SETS]
    single = lab.score(games, lab.decode(games, "nucleus"))
    assert all(single[key] == first.metrics[key] for key in ("accuracy", "cider", "types"))


@pytest.mark.parametrize("decoder", ["beam", "rsa", "guided", "diverse_beam", "rerank", "es_sample"])
def test_each_kind_of_decoder_gives_several_texts_and_the_same_first(lab, decoder):
    games = lab.games(limit=4)
    for one, three in zip(lab.decode(games, decoder), lab.decode(games, decoder, outputs=3), strict=True):
        assert len(three.texts) == 3 and (three.text == one.text or decoder == "guided")


def test_copies_of_a_game_differ_and_greedy_search_refuses_several(lab):
    games = lab.games(limit=1) * 5
    assert len({said.text for said in lab.decode(games, "nucleus", p=1, temperature=3)}) == 5
    with pytest.raises(UserError, match="outputs=5 needs"):
        lab.decode(games, "greedy", outputs=5)


@pytest.mark.slow
def test_a_sweeps_baselines_give_as_many_texts_as_they_can(home):
    result = run(home, "sweep", "decoder=nucleus", "outputs=6", *QUICK, before=without_figures)
    folder = result.path_after("Results:").parent
    cells = {
        cell["decoder"]: cell for cell in (json.loads(p.read_text()) for p in folder.rglob("metrics.json"))
    }
    assert cells["beam"]["texts_per_item"] == cells["nucleus"]["texts_per_item"] == 6
    assert "self_bleu" not in cells["greedy"] and cells["human"]["self_bleu"] < 1
    assert "Self-BLEU" in next(folder.rglob("report.html")).read_text()
