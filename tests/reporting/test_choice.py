"""The rule of `choose=`, on cells with exactly known scores."""

from statistics import fmean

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


@pytest.fixture
def served(point):
    """A cell of a server, whose first `right` items are right and whose last `refused` have no text."""

    def make(temperature, right, refused):
        cell = point("nucleus", 1, right, temperature=temperature)
        answered = cell.items[: 100 - refused]
        for number, item in enumerate(cell.items):
            item |= {"length": 4 if refused else 5 + number % 2, "refused": number >= len(answered)}
            item |= dict.fromkeys(("correct", "cider", "length") if item["refused"] else ())
        cell.metrics |= {"accuracy": 100 * right / len(answered), "refused": refused, "ttr1": 0.5}
        cell.metrics |= {"length": fmean(item["length"] for item in answered), "cider": 1 + refused / 100}
        cell.scores = ["accuracy", "cider", "length", "ttr1", "refused"]
        return cell

    return make


@pytest.mark.parametrize(
    ("rule", "right", "values", "chosen"),
    [
        ("accuracy", 80, [60, 80], [False, True]),  # though the first has all its answers right
        ("accuracy", 60, [60, 60], [False, True]),
        ("accuracy", 59, [60, 59], [True, False]),
        ("lowest length", 80, [0.6 * 4 + 0.4 * 6, 5.5], [True, False]),
        ("refused", 80, [40, 0], [False, True]),
    ],
)
def test_a_refused_item_counts_with_the_worst_score(served, rule, right, values, chosen):
    choice, _ = choose(build_sections([served(0.7, 60, 40), served(1, right, 0)]), Rule.of(rule, 0, "val"))
    assert [setting["value"] for setting in choice.settings] == pytest.approx(values)
    assert [setting["chosen"] for setting in choice.settings] == chosen and "refused" in choice.statement


def test_a_score_of_the_whole_corpus_cannot_weigh_refusals(served):
    with pytest.raises(UserError, match="choose= one of: accuracy"):
        choose(build_sections([served(0.7, 60, 40), served(1, 80, 0)]), Rule.of("ttr1", 0, "val"))
