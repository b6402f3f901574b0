"""The rule of `choose=`, on cells with exactly known scores."""

import pytest

from pragdiv.errors import UserError
from pragdiv.reporting.analysis.choice import Choice, Rule, choose
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.tables.choice import choice_sentences


@pytest.fixture
def sections(point):
    cells = [point("beam", 1, 50), point("greedy", 0.5, 40), point("es", 0.6, 90, lambda_=0.3)]
    settings = {0.5: (0.99, 60), 1: (0.95, 70), 2: (0.9, 70), 3: (0.9, 65), 5: (0.899, 99)}
    return build_sections(cells + [point("rsa", *at, alpha=alpha) for alpha, at in settings.items()])


@pytest.mark.parametrize(
    ("rule", "within", "kept"),
    [
        ("accuracy", 90, ["RSA α=1"]),  # the tie goes to the higher CIDEr
        ("highest accuracy", 96, ["RSA α=0.5"]),
        ("accuracy", 0, ["ES λ=0.3", "RSA α=5"]),
        ("lowest cider", 90, ["RSA α=2"]),  # the bound itself is allowed
    ],
)
def test_each_decoder_keeps_its_best_setting_within_the_bound(sections, rule, within, kept):
    _, rows = choose(sections, Rule.of(rule, within, "val"))
    assert [row.label for row in rows] == ["Greedy", "Beam", *kept]


def test_the_record_holds_the_rule_and_the_decoders_that_fail_it(sections, tmp_path):
    choice, _ = choose(sections, Rule.of("accuracy", 90, "val"))
    choice.write(tmp_path)
    rule, chosen, lacking = choice_sentences(Choice.read(tmp_path))
    assert "val split" in rule and "highest accuracy" in rule and "90% of beam's CIDEr" in rule
    assert chosen == "The choice is RSA α=1." and lacking.startswith("No setting of ES met")


def test_a_rule_that_cannot_be_followed_is_refused(sections):
    assert Rule.of("slot_error", 90, "val").lowest
    with pytest.raises(UserError, match="Did you mean 90"):
        Rule.of("accuracy", 0.9, "val")
    with pytest.raises(UserError, match="choose from: accuracy, cider"):
        choose(sections, Rule.of("true_accuracy", 90, "val"))
