"""What a pretrained speaker and `images=` get where the user says nothing."""

import pytest

from pragdiv.config.hydra_internals import Catalogue
from pragdiv.config.job import Config
from pragdiv.evaluation.session import Session
from pragdiv.evaluation.speaker_defaults import PLAUSIBILITY, with_pictures_decoder


@pytest.fixture
def session(tmp_path):
    def of(*overrides):
        catalogue = Catalogue()
        composed = catalogue.compose("evaluate", [f"output_root={tmp_path}", *overrides])
        return Session(with_pictures_decoder(Config.of(composed, catalogue)))

    return of


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            "speaker=smolvlm images=a",
            {"guide": "siglip2", "samples": 12, "plausibility": 0.1, "max_length": 60},
        ),
        ("speaker=smolvlm images=a samples=3 guide=siglip", {"guide": "siglip", "samples": 3}),
        ("speaker=smolvlm images=a decoder=beam", {"plausibility": 0, "beam_width": 5}),
        ("speaker=smolvlm images=a decoder=es", {"plausibility": PLAUSIBILITY["es"]}),
        (
            "speaker=smolvlm images=a decoder=es plausibility=0 max_length=20",
            {"plausibility": 0, "max_length": 20},
        ),
        ("speaker=smolvlm dataset=coco", {"plausibility": 0, "beam_width": 5, "max_length": 60}),
        ("speaker=smollm dataset=e2e decoder=rsa", {"plausibility": PLAUSIBILITY["rsa"], "max_length": 80}),
        ("images=a", {"alpha": 1, "plausibility": 0, "max_length": 20}),
    ],
)
def test_defaults_suit_the_speaker_and_yield_to_the_user(overrides, expected, session):
    assert session(*overrides.split()).config.parameters.items() >= expected.items()


def test_the_literal_text_is_unmasked_and_as_long(session):
    pragmatic = session("speaker=smolvlm", "images=a")
    assert pragmatic.config.choices["decoder"] == "rerank" and not pragmatic.config.changed
    literal = pragmatic.with_decoder("beam")
    assert literal.config.parameters.items() >= {"plausibility": 0, "max_length": 60}.items()
    assert literal.with_decoder("es").config.decoder["plausibility"] == PLAUSIBILITY["es"]
    unmasked = literal.with_decoder("es", plausibility=0).config
    assert unmasked.decoder["plausibility"] == 0 and unmasked.changed == ["plausibility"]
