"""Sampling and scoring with gradients, and the reward module, on speakers small enough to enumerate."""

import itertools
import shutil
import signal
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback, Trainer

from pragdiv.api import Lab
from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.module import GameDataModule
from pragdiv.errors import UserError
from pragdiv.games import Referent, Turn
from pragdiv.rewards.base import Reward
from pragdiv.rewards.word_cost import WordCost
from pragdiv.speakers.adaptive import network_inputs
from pragdiv.speakers.base import ScoredText
from pragdiv.trained import Checkpoint
from pragdiv.training.collapse import Signs, symptoms
from pragdiv.training.dialogue import DialogueDataModule, DialogueModule
from pragdiv.training.fit import Run
from pragdiv.training.language_model import LanguageModelModule
from pragdiv.training.ranks import Ranks
from pragdiv.training.recipe import Recipe
from pragdiv.training.reward import RewardDataModule, RewardModule
from pragdiv.training.speaker import SpeakerDataModule, SpeakerModule
from pragdiv.training.text import Seq2SeqModule
from pragdiv.vocabulary import END, START
from tests import tiny_models
from tests.rewards.test_rewards import Naming

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")
QUIET = dict.fromkeys(
    ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False
)
WORDS = (4, 5)  # the toy's only two, after the special tokens
PAY = {"red": 1.0, "blue": -0.5, "red red": 0.3, "red blue": 2.0, "blue red": 0.0, "blue blue": -1.0}


class TwoColours(GameDataModule):
    default_backbone = "fourier"

    def read(self):
        def items(split):
            hues = {f"{split}{hue}": hue for hue in (0, 10, 20, 220, 230, 240)}
            return [
                Item(Referent(name, f"hsl({hue},90%,50%)"), ("red" if hue < 99 else "blue",), (other,))
                for (name, hue), other in zip(hues.items(), reversed(hues), strict=True)
            ]

        splits = {split: items(split) for split in ("train", "val", "test")}
        return Corpus("captioning", splits, "two colours", fixed_contexts=True)


class Table(Reward):
    def __call__(self, games, texts):
        return np.array([[PAY[text] for text in said] for said in texts])


def shaken(module, seed, size=0.3):
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in module.network.parameters():
            weight += size * torch.randn(weight.shape, generator=generator) * (1 if weight.dim() else 0.05)
    return module


@pytest.fixture
def toy(runtime):
    def toy(rewards=None, sees=True, **settings):
        data = SpeakerDataModule(TwoColours("two", runtime.cache, min_count=1), runtime=runtime)
        speaker = SpeakerModule(data, embedding=4, hidden=6, attention=2, sees_distractors=sees)
        module = RewardModule(shaken(speaker, 0), rewards or [Table()], **{"max_length": 2} | settings)
        module.attach(RewardDataModule(data, batch_size=2))
        module.data.prepare_features()
        return module

    return toy


def exact_probabilities(speaker, game, temperature):
    """Every text of at most two words, by the chain rule over the plain network."""
    network, features = speaker.network.eval(), speaker.data.features
    values, summary = network.encode(*network_inputs(features, [game], network.sizes))

    def following(prefix, allowed):
        read = torch.tensor([[START, *prefix]])
        logits = network(values, summary, torch.tensor([0]), read, torch.ones_like(read).bool())[-1]
        return dict(zip(allowed, (logits[list(allowed)] / temperature).softmax(dim=0), strict=True))

    found = {}
    for first, chance in following((), WORDS).items():
        for second, then in following((first,), (END, *WORDS)).items():
            tokens = (first,) if second == END else (first, second)
            found[ScoredText(speaker.vocabulary.decode(tokens), 0, second != END, tokens)] = chance * then
    network.train()
    return found


def gradient(value, module):
    weights = list(module.network.parameters())
    return torch.cat([each.flatten() for each in torch.autograd.grad(value, weights)])


def exact_objective(module, game, temperature, anchor):
    now, before = (exact_probabilities(each, game, temperature) for each in (module.tuned, module.start))
    return sum(p * (PAY[said.text] - anchor * (p / before[said]).log()) for said, p in now.items())


@pytest.mark.parametrize(
    ("samples", "temperature", "anchor"),
    [(2, 1, 0), (2, 0.7, 0.4), pytest.param(3, 1, 0.4, marks=pytest.mark.slow)],
)
def test_the_mean_of_all_possible_estimates_is_the_exact_gradient(toy, samples, temperature, anchor):
    module = toy(samples=samples, temperature=temperature, anchor=anchor)
    shaken(module, 1)  # away from where it started, so that the anchor pulls
    game = module.data.games("train")[0]
    chances = exact_probabilities(module.tuned, game, temperature)
    expected = 0
    for drawn in itertools.product(chances, repeat=samples):
        paid = torch.tensor([[PAY[said.text] for said in drawn]])
        chance = np.prod([chances[said].item() for said in drawn])
        expected = expected - chance * module.loss(([game], [list(drawn)], paid))
    exact = exact_objective(module, game, temperature, anchor)
    assert expected.item() == pytest.approx(exact.item(), abs=1e-5)
    wanted = gradient(exact, module)
    assert wanted.norm() > 0.1 and torch.allclose(gradient(expected, module), wanted, atol=1e-5)


def test_real_samples_follow_their_probabilities_and_estimate_the_gradient(toy):
    module = shaken(toy(samples=1000, temperature=0.8, anchor=0.2), 1)
    game = module.data.games("train")[0]
    games = [replace(game, id=number) for number in range(20)]
    samples, log_probs = module.tuned.sample(games, 1000, seed=3, temperature=0.8, max_length=2)
    chances = {said.text: p.item() for said, p in exact_probabilities(module.tuned, game, 0.8).items()}
    counts = Counter(said.text for drawn in samples for said in drawn)
    assert {text: counts[text] / 20_000 for text in chances} == pytest.approx(chances, abs=0.012)
    assert log_probs[0].exp().tolist() == pytest.approx([chances[said.text] for said in samples[0]], abs=1e-5)
    paid = torch.tensor([[PAY[said.text] for said in drawn] for drawn in samples])
    estimate = gradient(-module.loss((games, samples, paid)), module)
    wanted = gradient(exact_objective(module, game, 0.8, 0.2), module)
    assert (estimate - wanted).norm() < 0.05 * wanted.norm()


def test_a_step_draws_scores_and_anchors_with_the_same_features_hidden(toy):
    module, scored = toy(samples=1000, feature_dropout=0.5, anchor=0.5), []

    def log_probs(games, samples, *settings):
        scored.append((games, samples, SpeakerModule.log_probs(module.tuned, games, samples, *settings)))
        return scored[-1][2]

    module.tuned.log_probs = log_probs
    trainer = Trainer(accelerator="cpu", max_steps=1, limit_val_batches=0, **QUIET)
    trainer.fit(module, module.data)
    [(games, samples, hidden)] = scored
    counts = [Counter(said.text for said in drawn) for drawn in samples]
    shares = torch.tensor([[counts[at][said.text] / 1000 for said in samples[at]] for at in range(2)])
    whole = module.start.log_probs(games, samples, 1, 2)
    assert (hidden.exp() - shares).abs().max() < 0.04 and (whole.exp() - shares).abs().max() > 0.1
    assert trainer.callback_metrics["divergence"].item() == pytest.approx(0, abs=1e-6)


class Panel(Table):
    def prepare(self, games):
        self.judges = {"strict": [Naming()]}


class Fleeting(Table):
    def __call__(self, games, texts):
        Naming().logits([], [])
        return super().__call__(games, texts)


@pytest.mark.parametrize("reward", [Panel, Fleeting])
def test_a_listener_that_a_reward_holds_or_builds_is_recorded_as_having_paid(toy, tmp_path, reward):
    module = toy([reward()])
    trainer = Trainer(accelerator="cpu", max_steps=1, **QUIET)
    trainer.fit(module, module.data)
    trainer.save_checkpoint(path := tmp_path / "tuned.ckpt")
    assert Checkpoint.load(path).training["paid_by"] == [Naming.digest]


def test_the_parts_of_a_batch_add_up_to_its_gradient(toy):
    module = shaken(toy(anchor=0.3), 1)
    games, module.passes = module.data.games("train")[:5], 2
    samples, _ = module.tuned.sample(games, 5, max_length=2)
    batch = games, samples, torch.tensor([[PAY[said.text] for said in drawn] for drawn in samples])
    in_parts = sum(share * module.loss(part) for share, part in module.parts(batch))
    assert torch.allclose(gradient(in_parts, module), gradient(module.loss(batch), module), atol=1e-6)


@pytest.fixture
def text_lab(tmp_path):
    (tmp_path / "e2e").mkdir()
    rows = [f'"name[N{n}]{", near[P]" * (n % 2)}, food[{"ab"[n % 3 > 0]}]","N{n} is red."' for n in range(12)]
    rows += [f'"name[M{n}], near[Q{n}]","M{n}, by Q{n}!"' for n in range(12)]
    for name in ("trainset", "devset", "testset_w_refs"):
        (tmp_path / f"e2e/{name}.csv").write_text("\n".join(["mr,ref", *rows]))
    return Lab(dataset="e2e", data_root=tmp_path, output_root=tmp_path / "outputs")


@pytest.mark.parametrize("kind", ["seq2seq", "t5", "llama"])
def test_speakers_of_text_score_as_they_decode_and_as_they_sample(kind, text_lab, tmp_path):
    if kind == "seq2seq":
        module = Seq2SeqModule(text_lab.datamodule("seq2seq"), embedding=8, hidden=8)
        assert module.see_distractors()
    else:
        base = tiny_models.saved(tmp_path / "base", getattr(tiny_models, kind))[0]
        module = LanguageModelModule(text_lab.datamodule("language_model"), base=base)
    games, texts = text_lab.games()[-2:], ["N8 is red.", "the dog"]
    scores = shaken(module, 0).train().log_likelihoods(games, texts)
    assert scores.requires_grad and module.network.training
    assert scores.tolist() == pytest.approx(module.eval().speaker().log_likelihoods(games, texts), abs=1e-3)
    # One word is so few that most texts are cut, which is an outcome with a probability of its own.
    temperature = 1 if kind == "seq2seq" else 0.05
    [samples], [log_probs] = module.sample(games[:1], 400, temperature=temperature, max_length=1)
    outcomes = [(said.tokens, said.truncated) for said in samples]
    chances = dict(zip(outcomes, log_probs.exp().tolist(), strict=True))
    assert any(cut for _, cut in outcomes) and 0.3 < sum(chances.values()) < 1.0001
    for outcome, count in Counter(outcomes).most_common(5):
        assert abs(count - 400 * chances[outcome]) < 4 * (400 * chances[outcome]) ** 0.5 + 2


@pytest.mark.slow
def test_a_language_model_is_fine_tuned_and_then_tuned_by_one_command(text_lab, tmp_path):
    base = tiny_models.saved(tmp_path / "base", tiny_models.t5)[0]
    brief = {"trainer.max_epochs": 1, "trainer.limit_train_batches": 1, "tuning.max_length": 2, "limit": 4}
    folder = text_lab.train(
        speaker=base, model="language_model", rewards=["word_cost"], logger="csv", **brief
    )
    before, after = (Checkpoint.load(folder / f"language_model{role}.ckpt") for role in ("-untuned", ""))
    assert any(not torch.equal(weight, after.weights[name]) for name, weight in before.weights.items())
    assert text_lab.speaker.settings["tuned_on"] == "word_cost"


@pytest.mark.slow
def test_a_trial_tunes_in_bfloat16_among_visual_distractors_and_saves_nothing(tmp_path, caplog):
    small = {"dataset.train": 12, "dataset.val": 4, "dataset.test": 4, "dataset.min_count": 1}
    trial = {"trainer.fast_dev_run": True, "tuning.distractor_source": "visual", "tuning.max_length": 3}
    lab = Lab(dataset="shapes", output_root=tmp_path, precision="bf16", **small)
    with caplog.at_level("INFO", "pragdiv"):
        lab.train(experiment="discriminative", logger="csv", **trial)
    assert "val_reward" in caplog.text and not list(tmp_path.rglob("*.ckpt"))


def test_the_speaker_for_dialogues_scores_as_it_decodes_and_can_be_tuned(runtime):
    data = DialogueDataModule(TwoColours("two", runtime.cache, min_count=1), runtime=runtime)
    module = shaken(DialogueModule(data, embedding=4, hidden=4), 0)
    first, second, *_ = data.games("val")
    games = [replace(first, history=(Turn(first.target, (), "rusty red"),)), second]
    texts = ["rusty", "blue red"]
    expected = module.eval().speaker().log_likelihoods(games, texts)
    assert module.log_likelihoods(games, texts).tolist() == pytest.approx(expected, abs=1e-4)
    tuning = RewardModule(module, [WordCost()], max_length=3, lr=0.1)
    Trainer(accelerator="cpu", max_epochs=1, **QUIET).fit(tuning, RewardDataModule(data, batch_size=3))
    assert module.log_likelihoods(games, texts).tolist() != pytest.approx(expected, abs=1e-4)


def test_a_speaker_that_gains_sight_is_unchanged_until_it_learns_and_ignores_the_order(toy):
    speaker = toy(sees=False).tuned
    first, second, third, *_ = (game.target for game in speaker.data.games("val"))
    game = speaker.data.games("val")[0]
    games = [
        replace(game, distractors=others) for others in ((), (second,), (second, third), (third, second))
    ]

    def likelihoods():
        return speaker.speaker().log_likelihoods(games, ["red blue"] * 4)

    blind = likelihoods()
    assert not speaker.speaker().sees_context and speaker.see_distractors() and speaker.speaker().sees_context
    assert likelihoods() == pytest.approx(blind)
    torch.nn.init.normal_(speaker.network.comparison.output.weight, std=5)
    torch.nn.init.constant_(speaker.network.comparison.exaggeration, 0.02)
    alone, one, two, swapped = likelihoods()
    assert alone == pytest.approx(blind[0]) and len({alone, one, two}) == 3 and two == swapped
    assert speaker.log_likelihoods(games, ["red blue"] * 4).tolist() == pytest.approx(likelihoods(), abs=1e-5)
    assert speaker.speaker().log_likelihoods(games[1:2], ["red blue"]) == pytest.approx([one], abs=1e-5)
    assert first == game.target


def test_an_ordinary_trainer_raises_the_reward_and_saves_an_ordinary_speaker(toy, tmp_path):
    module = toy(sees=False, sees_distractors=True, lr=0.02, samples=30)
    games = module.data.games("val")
    before = sum(exact_objective(module, game, 1, 0) for game in games)
    trainer = Trainer(accelerator="cpu", max_epochs=4, **QUIET)
    trainer.fit(module, module.data)
    assert sum(exact_objective(module, game, 1, 0) for game in games) > before + 0.1 * len(games)
    trainer.save_checkpoint(path := tmp_path / "tuned.ckpt")
    opened = SpeakerModule.load_from_checkpoint(path, data=module.data.speaker_data)
    assert opened.hparams["sees_distractors"] and opened.network.average_summary.any()
    paid = np.mean([PAY[said.text] for said in opened.greedy(games, 2)])
    assert trainer.callback_metrics["val_reward"].item() == pytest.approx(paid)
    with pytest.raises(UserError, match="opens with its own class"):
        RewardModule.load_from_checkpoint(path)


class SignalOnce(Callback):
    def on_train_batch_start(self, *_):
        signal.raise_signal(signal.SIGTERM)


def test_a_run_that_is_interrupted_after_every_step_ends_as_an_unbroken_one(toy, tmp_path):
    def train(folder, *callbacks):
        module = toy(sees=False, sees_distractors=True, anchor=0.5, recipe=Recipe(2, 2, 0.05, half_life=1))
        run = Run(module, tmp_path / folder, Ranks.find("cpu", {}), {}, callbacks)
        run.fit(None, run.starting_state(resume=True), tmp_path)
        return [Checkpoint.load(path).weights for path in (run.last, run.best)]

    unbroken = train("unbroken")
    for attempt in range(9):
        try:
            resumed = train(f"broken{attempt}", SignalOnce())
            break
        except KeyboardInterrupt:
            shutil.move(tmp_path / f"broken{attempt}", tmp_path / f"broken{attempt + 1}")
    assert attempt >= 5
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_a_speaker_that_is_paid_to_run_on_is_noticed_within_the_first_epoch(toy, caplog):
    module = toy([WordCost(-1)], max_length=8, anchor=0, lr=0.3)
    with torch.no_grad():
        for speaker in (module.tuned, module.start):
            speaker.network.to_logits.weight *= 0.1
            speaker.network.to_logits.bias.zero_()[END] = 0.5
    Trainer(accelerator="cpu", max_epochs=1, **QUIET).fit(module, module.data)
    assert "collapsing at step 3: its texts run on: 100% reach max_length" in caplog.text


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({"distinct": 0.6, "cut": 0.1, "words": 15, "likelihood": -3}, []),
        ({"distinct": 0.3}, ["distinct"]),
        ({"cut": 0.4}, ["length"]),
        ({"words": 23}, ["length"]),
        ({"likelihood": -4}, ["likelihood"]),
    ],
)
def test_each_sign_of_collapse_is_told_from_ordinary_change(change, kinds):
    before, people = Signs(0.9, 0, 9, -1.2), Signs(1, 0, 11, -2.5)
    assert [kind for kind, _ in symptoms(replace(before, **change), before, people)] == kinds


@pytest.mark.parametrize(
    "setting", [{"samples": 1}, {"anchor": -1}, {"temperature": 0}, {"max_length": 0}, {"feature_dropout": 1}]
)
def test_a_setting_out_of_range_is_refused(toy, setting):
    with pytest.raises(UserError, match=f"{next(iter(setting))}=.* is out of range"):
        toy(**setting)
