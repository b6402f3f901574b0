"""`pretrained.*` reaches a user's own speaker class, or is refused."""

import pytest

from pragdiv.api import Lab, ScoredText, TextSpeaker, UserError
from tests.commands.test_objects import GAMES, any_true_word


class Echo(TextSpeaker):
    def __init__(self, prompt="nothing"):
        self.prompt = prompt

    def sample(self, games, count, seed, temperature, max_length):
        return [[ScoredText(self.prompt, 0.0)] * count for _ in games]

    def log_likelihoods(self, games, texts):
        return [0.0] * len(games)


@pytest.fixture
def lab(tmp_path):
    (folder := tmp_path / "conf/speakers").mkdir(parents=True)
    (folder / "echo.yaml").write_text(f"_target_: {__name__}.Echo\nprompt: usual")
    (folder / "framed.yaml").write_text(f"_target_: {__name__}.Echo\nprompt: in a ${{pretrained.region}}")
    return Lab(config_dir=folder.parent, output_root=tmp_path, logger="csv", decoder="nucleus", p=1)


@pytest.mark.parametrize(
    ("speaker", "options", "text"),
    [
        (Echo, {"pretrained.prompt": "hello"}, "hello"),
        ("echo", {"pretrained.prompt": "hello"}, "hello"),
        ("echo", {}, "usual"),
        ("framed", {"pretrained.region": "box"}, "in a box"),
    ],
)
def test_a_key_reaches_the_parameter_of_its_name(lab, speaker, options, text):
    assert lab.decode(GAMES, speaker=speaker, **options)[0].text == text


@pytest.mark.parametrize(
    ("speaker", "key"),
    [(Echo, "adapter"), ("echo", "adapter"), (Echo(), "prompt"), (any_true_word, "prompt")],
)
def test_a_key_that_would_have_no_effect_is_refused(lab, speaker, key):
    with pytest.raises(UserError, match=f"pretrained.{key} has no effect"):
        lab.decode(GAMES, speaker=speaker, **{f"pretrained.{key}": "hello"})


@pytest.mark.slow
def test_each_value_of_a_sweep_gets_its_own_speaker(lab):
    options = {"pretrained.prompt": ["one", "two words"], "metrics": [lambda text: len(text)]}
    results = lab.sweep(GAMES, speaker=Echo, decoder="nucleus", **options)
    assert list(results.table.my_metric[results.table.decoder == "nucleus"]) == [3, 9]
