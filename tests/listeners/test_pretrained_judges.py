"""A local model as a chat listener and as a Bayesian one, beside transformers' own forward pass."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import log_softmax

from pragdiv.api import Game, Lab, Turn, UserError
from pragdiv.listeners.chat import LocalChat
from pragdiv.listeners.reasoning import Bayes
from pragdiv.speakers.pretrained import CAPTION_PROMPT, PretrainedSpeaker
from pragdiv.storage.team import TEAM
from tests import tiny_models

pytestmark = pytest.mark.slow

TEMPLATE = (
    "{% for message in messages %}{{ message['role'] }}: {% for part in message['content'] %}"
    "{{ part['text'] if part['type'] == 'text' else '<image>' }}{% endfor %}<end_of_utterance>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
QUESTION = 'Someone described one of these options as "a dog". Which one? Answer with its letter alone.'


@pytest.fixture
def model(tmp_path):
    def build():
        network, processor = tiny_models.idefics3()
        processor.chat_template = TEMPLATE
        return network, processor

    return tiny_models.saved(tmp_path / "model", build)


@pytest.fixture
def pair(tmp_path):
    return tiny_models.pictures(tmp_path, [(32, 32)] * 2)


def log_probs(model, text, shown):
    _, network, processor = model
    inputs = processor(text=text, images=[Image.open(each.image) for each in shown], return_tensors="pt")
    return network(**inputs).logits[0].log_softmax(dim=1), inputs["input_ids"][0]


def test_a_local_chat_listener_averages_the_letters_log_probabilities_over_the_orders(model, pair, runtime):
    listener = LocalChat("chat", PretrainedSpeaker(model[0], runtime), runtime, None, "box")
    letters = model[2].tokenizer.convert_tokens_to_ids(["A", "B", "ĠA", "ĠB"])
    letters = [token for token in letters if token is not None]
    assert len(letters) == 2, "The tiny tokeniser spells the space apart"
    text = f"user: Option A: <image>\nOption B: <image>\n{QUESTION}<end_of_utterance>assistant: Option"
    first, second = (log_probs(model, text, shown)[0][-1, letters] for shown in (pair, pair[::-1]))
    expected = ((first + second.flip(0)) / 2).log_softmax(dim=0)
    (verdict,) = listener.judge([Game(pair[0], (pair[1],))], ["a dog"])
    assert verdict.log_probs == pytest.approx(expected.tolist(), abs=1e-4)
    assert listener.diagnostics([Game(pair[0], (pair[1],))], ["a dog"])["nonsense"] == [100]


def test_a_named_model_judges_other_texts_by_its_probability_of_them(model, pair, tmp_path):
    prompt = f"user: <image>{CAPTION_PROMPT}<end_of_utterance>assistant: "
    totals = []
    for referent in pair:
        read = len(log_probs(model, prompt, [referent])[1])
        said = model[2].tokenizer.encode("a dog<end_of_utterance>", add_special_tokens=False)
        inputs = model[2](text=prompt, images=[Image.open(referent.image)], return_tensors="pt")
        tokens = torch.cat([inputs.pop("input_ids"), torch.tensor([said])], dim=1)
        logits = model[1](
            input_ids=tokens, **{k: v for k, v in inputs.items() if k != "attention_mask"}
        ).logits
        totals.append(float(logits[0, read - 1 : -1].log_softmax(dim=1)[range(len(said)), said].sum()))
    lab, options = Lab(output_root=tmp_path, metrics=["informativity"]), {"listener.speaker": model[0]}
    items = lab.items([Game(pair[0], (pair[1],))], ["a dog"], listener="bayes", **options)
    assert items["p_target"][0] == pytest.approx(np.exp(log_softmax(totals)[0]), abs=1e-4)


@pytest.mark.parametrize(("listener", "key"), [("chat", "listener.model"), ("bayes", "listener.speaker")])
def test_both_take_memory_and_are_marked_on_their_own_models_texts(model, pair, tmp_path, listener, key):
    lab = Lab(
        output_root=tmp_path,
        metrics=["informativity"],
        speaker=model[0],
        listener=listener,
        **{key: model[0]},
    )
    games = [
        Game(target, (other,), history=(Turn(target, (other,), "Rex"),))
        for target, other in (pair, pair[::-1])
    ]
    assert lab.score(games, ["Rex", "Rex"], self_judging=True)["accuracy"] == 100
    said = lab.decode(games, "greedy", max_length=1)
    assert lab.score(games, said, self_judging=True)["listener_steered"] is True


@pytest.mark.parametrize("method", ["reply_logits", "log_likelihoods"], ids=["chat", "bayes"])
def test_a_rank_leaves_anothers_part_until_last_and_loses_no_finished_one(
    model, pair, runtime, monkeypatch, method
):
    speaker, calls = PretrainedSpeaker(model[0], runtime), []
    compute, speaker.games_per_part = getattr(speaker, method), 1

    def dying_at_the_second_call(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return compute(*arguments)

    def judge():
        listener = Bayes("bayes", speaker, runtime)
        listener = LocalChat("chat", speaker, runtime, None, "box") if method == "reply_logits" else listener
        return listener.judge([Game(pair[0], (pair[1],), id=n) for n in range(3)], ["a", "dog", "man"])

    monkeypatch.setattr(speaker, method, dying_at_the_second_call)
    monkeypatch.setattr(TEAM, "size", 2)
    with pytest.raises(KeyboardInterrupt):
        judge()
    assert len(judge()) == 3
    assert calls.count(calls[0]) == 1 and calls[2] != calls[1] == calls[-1]


def test_a_run_that_does_not_exist_is_not_looked_for_on_the_hub(pair, tmp_path):
    lab = Lab(output_root=tmp_path, metrics=["informativity"], listener="bayes")
    with pytest.raises(UserError, match="there is no file"):
        lab.score([Game(pair[0], (pair[1],))], ["a dog"], **{"listener.speaker": "outputs/train/gone"})
