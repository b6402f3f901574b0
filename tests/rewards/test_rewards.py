"""Each reward against its formula, and `Lab.reward` as TRL calls it."""

import math
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pycocoevalcap.cider.cider import Cider
from safetensors.torch import load_file

from pragdiv.api import Game, Lab, Referent, Reward, ScoringListener, UserError
from pragdiv.listeners.detector import Detector, DetectorNetwork, DetectorSizes
from pragdiv.rewards.base import Rewards
from pragdiv.rewards.cider import CiderReward
from pragdiv.rewards.listener import ListenerReward
from pragdiv.rewards.repeats import RepeatCost
from pragdiv.rewards.support import SupportReward
from pragdiv.rewards.word_cost import WordCost
from pragdiv.vision.backbone_sources import load_backbone
from pragdiv.vision.features import Features, PooledFeatures
from pragdiv.vocabulary import Vocabulary
from tests import tiny_models

DOG, CAT, FOX = (Referent(name, text=name) for name in ("dog", "cat", "fox"))
GAMES = [
    Game(DOG, (CAT, FOX), ("A dog on the lawn.", "a brown dog")),
    Game(CAT, (DOG,), ("a cat on a mat",)),
    Game(FOX, (CAT,), ("the red fox",)),
]


class Naming(ScoringListener):
    digest = "naming"

    def logits(self, games, texts, keep=False):
        pairs = zip(games, texts, strict=True)
        return [
            np.array([[2.0 * (r.text in t) for r in game.referents] for t in said]) for game, said in pairs
        ]


class Shouting(Reward):
    def __init__(self, mark="!"):
        self.mark = mark

    def __call__(self, games, texts):
        return np.array([[text.count(self.mark) for text in said] for said in texts])


def test_cider_is_pycocoevalcaps_with_the_end_as_a_word():
    reward, texts = CiderReward(), [["a dog on the", "A brown dog."], ["a cat", "a fox"], ["the red fox", ""]]
    reward.prepare(GAMES)

    def ended(said):
        return [f"{text.lower().strip('.')} end" for text in said]

    references = {game.id: ended(game.references) for game in GAMES}
    for column, paid in enumerate(reward(GAMES, texts).T):
        said = {game.id: ended([each[column]]) for game, each in zip(GAMES, texts, strict=True)}
        assert paid == pytest.approx(Cider().compute_score(references, said)[1])
    assert not reward([Game(DOG)], [["a brown dog"]]).any()


def test_a_listener_pays_its_probability_of_the_target_and_nothing_for_silence():
    texts = [["dog", "dog or cat", "..."], ["dog", "hm", ""]]
    e = math.e  # a logit of 2 at a temperature of 2
    expected = [[e / (e + 2), e / (2 * e + 1), 0], [1 / (e + 1), 0.5, 0]]
    assert ListenerReward(Naming(), temperature=2)(GAMES[:2], texts) == pytest.approx(np.array(expected))


def test_support_charges_once_for_each_word_that_the_detector_doubts(runtime):
    network = DetectorNetwork(DetectorSizes(7, 54, width=2)).eval()
    prior, agreement = torch.tensor([0.1] * 4 + [0.9, 0.1, 0.1]), torch.tensor([0.1] * 4 + [0.9, 0.55, 0.55])
    network.begin_at(torch.randn(9, 54), prior, agreement)
    with torch.no_grad():
        network.to_logits.bias[5:] = torch.tensor([0.8, 0.05]).logit()
    features = PooledFeatures(Features(load_backbone("fourier"), runtime))
    reward = SupportReward(Detector(network, Vocabulary(["a", "red", "blue"]), features, runtime))
    paid = reward([Game(Referent(1, "hsl(0,90%,50%)"))], [["a red", "a blue", "blue blue red"]])
    doubt = (0.55 - 0.1) / (1 - 0.1) * math.log(0.55 / 0.05)
    assert paid[0] == pytest.approx([0, -doubt, -doubt], abs=1e-4)


def test_each_return_of_a_content_word_costs_one():
    texts = [["a dog on a mat on the floor", "A wall, a painting of a painting of a Painting.", ""]]
    assert RepeatCost()(GAMES[:1], texts).tolist() == [[0, -2, 0]]


def test_rewards_add_up_by_weight_and_know_their_listeners():
    listener = Naming()
    rewards = Rewards([WordCost(0.5), WordCost(2), ListenerReward(listener, 3), ListenerReward(Naming(), 0)])
    paid = rewards.total(rewards.each(GAMES[1:2], [["so, what?"]]))
    assert paid.tolist() == [[-2 * 2.5 + 3 * 0.5]] and rewards.listeners == [listener]


@pytest.mark.parametrize("values", [[1.0], [[1.0, math.nan]], [[1.0], [2.0]]])
def test_a_reward_of_the_wrong_shape_or_without_a_value_is_refused(values):
    class Careless(Reward):
        def __call__(self, games, texts):
            return values

    with pytest.raises(UserError, match=r"Careless must give finite numbers, as an array of shape \(1, 2\)"):
        Rewards([Careless()]).each(GAMES[:1], [["a", "b"]])


@pytest.fixture
def e2e(tmp_path, monkeypatch):
    (tmp_path / "data/e2e").mkdir(parents=True)
    rows = [f'"name[N{n}], food[{food}]","N{n} is {food}."' for n in range(12) for food in ("thai", "greek")]
    for name in ("trainset", "devset", "testset_w_refs"):
        (tmp_path / f"data/e2e/{name}.csv").write_text("\n".join(["mr,ref", *rows]))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_labs_reward_takes_completions_in_any_order_and_form_and_a_users_class(e2e, monkeypatch):
    (e2e / "conf/rewards").mkdir(parents=True)
    monkeypatch.setitem(sys.modules, "shouting", sys.modules[__name__])
    (e2e / "conf/rewards/loud.yaml").write_text("loud: {_target_: shouting.Shouting, weight: 10}")
    lab = Lab(dataset="e2e", config_dir="conf")
    first, second, *_ = games = lab.games()
    reward = lab.reward(games, {"cider": 1, "word_cost": 0.5, "loud": 3})
    right = first.references[0]
    chat = [{"role": "assistant", "content": f"<think>hm hm</think> {right}"}]
    paid = reward(
        prompts=[""] * 4,
        completions=[right, "No!", chat, ""],
        id=[first.id, second.id, first.id, first.id],
        extra=1,
    )
    assert paid == pytest.approx([10 - 1.5, 3 - 0.5, 10 - 1.5, 0]) and {type(each) for each in paid} == {
        float
    }
    with pytest.raises(UserError, match="column named id"):
        reward(prompts=[""], completions=[right])
    with pytest.raises(UserError, match="No game has the id nobody"):
        reward(prompts=[""], completions=[right], id=["nobody"])
    with pytest.raises(UserError, match="model=reconstructor"):
        lab.reward(games)


@pytest.mark.slow
def test_the_docs_example_tunes_a_model_with_trls_grpo_trainer(e2e, monkeypatch):
    Lab(dataset="e2e").train(model="reconstructor", logger="csv", **{"trainer.max_epochs": 1})
    base = tiny_models.saved(e2e / "base", tiny_models.llama)[0]
    monkeypatch.setattr(sys, "argv", ["grpo.py", "--model", str(base), "--steps", "3"])
    trainer = runpy.run_path(str(Path(__file__).parents[2] / "docs/example/grpo.py"))["trainer"]
    steps = [entry for entry in trainer.state.log_history if "reward" in entry]
    assert len(steps) == 3 and any(entry["reward_std"] > 0 for entry in steps)
    before, after = (load_file(Path(folder) / "model.safetensors") for folder in (base, "outputs/grpo"))
    assert any(not torch.equal(before[name], after[name]) for name in before)
    lab = Lab(dataset="e2e", speaker="outputs/grpo")
    assert len(lab.decode(lab.games(limit=1), "greedy", max_length=2)) == 1
