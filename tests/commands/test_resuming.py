"""`Lab.sweep` goes on after an interruption, and only with texts that it would decode again."""

import pytest

from pragdiv.api import Lab
from pragdiv.evaluation.texts import Generator
from pragdiv.reporting.figures import by_group, plots
from tests.commands.test_objects import Suppressor

pytestmark = pytest.mark.slow
GAMES, CELLS = 12, 3  # the decoder, greedy search and beam search


class Vouching(Suppressor):
    digest = "first"


@pytest.fixture
def options(home, monkeypatch):
    for module, name in ((plots, "main_figures"), (plots, "further_figures"), (by_group, "figures")):
        monkeypatch.setattr(module, name, lambda *_: [])
    return {"output_root": home / "outputs", "limit": GAMES, "logger": "csv"}


def interrupt(lab, decoder):
    """Stop a sweep when all its cells that decode have their texts."""
    scored = []

    def impatient(texts):
        scored.append(texts)
        if len(scored) == CELLS:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lab.sweep(decoder=decoder, metrics=[impatient])


@pytest.fixture
def sweep(monkeypatch):
    sizes, decode = [], Generator._decode_part
    monkeypatch.setattr(
        Generator, "_decode_part", lambda self, games: sizes.append(len(games)) or decode(self, games)
    )

    def sweep(lab, decoder):
        """Return the texts, and how many cells were decoded."""
        sizes.clear()
        items = lab.sweep(decoder=decoder, metrics=[lambda text: len(text)]).items
        return list(items.text), sizes.count(GAMES)

    return sweep


@pytest.mark.parametrize(("decoder", "missing"), [("rsa", 0), (Vouching(), 0), (Suppressor(), 1)])
def test_a_new_lab_decodes_only_what_is_missing_or_not_vouched_for(options, sweep, decoder, missing):
    interrupt(Lab(**options), decoder)
    texts, decoded = sweep(Lab(**options), decoder)
    assert decoded == missing
    assert not [*(options["output_root"] / "cache").glob("unfinished*")]
    assert sweep(Lab(**options), decoder) == (texts, CELLS)


def test_what_has_changed_since_the_interruption_is_decoded_again(options, sweep):
    interrupt(lab := Lab(**options), rule := Vouching())
    rule.strength += 1e-3
    assert sweep(lab, rule)[1] == 1
    interrupt(lab, "rsa")
    lab.speaker.network.to_logits.bias.data[4] += 0.05
    assert sweep(lab, "rsa")[1] == CELLS
