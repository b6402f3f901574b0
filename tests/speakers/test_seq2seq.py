"""The trained models of text, on an invented corpus."""

import math
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning import Trainer

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.control import ContextFreeSuppressor
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.guided import GuidedBeam
from pragdiv.decoding.rerank import Reranker
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.trace import trace
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent
from pragdiv.placeholders import Placeholders, learn_vocabulary
from pragdiv.runtime import Runtime
from pragdiv.speakers.seq2seq import Seq2SeqSpeaker
from pragdiv.text import words
from pragdiv.training.text import NgramModule, ReconstructorModule, Seq2SeqModule
from tests.pets import Pets, pet

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::pytorch_lightning")]
SMALL = {Seq2SeqModule: {"embedding": 24, "hidden": 32}, ReconstructorModule: {"width": 24}, NgramModule: {}}
NEW = ("Émile van Dyke", "dog", "grey", "St. Ives")
BEAM = Decoder(Literal(), Beam())


@pytest.fixture(scope="module")
def trained(session_cache, tmp_path_factory):
    runtime, folder = Runtime(session_cache, torch.device("cpu")), tmp_path_factory.mktemp("pets")

    @cache
    def trained(kind=Seq2SeqModule, as_list=True):
        data = kind.data_class(Pets(session_cache, as_list), batch_size=32, runtime=runtime)
        module = kind(lr=1e-2, decay_after=1, half_life=0.5, dropout=0.0, **SMALL[kind])
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = Trainer(accelerator="cpu", max_epochs=2, enable_model_summary=False, **quiet)
        trainer.fit(module, data)
        trainer.save_checkpoint(path := folder / f"{kind.name}-{as_list}.ckpt")
        return getattr(kind, "listener_class", Seq2SeqSpeaker).load(path, runtime)

    return trained


def game(*described, as_list=True):
    inputs = [pet(*each, as_list) for each in described]
    target, *others = (Referent(number, text=text) for number, (text, _) in enumerate(inputs))
    return Game(target, tuple(others), inputs[0][1])


@pytest.mark.parametrize("as_list", [True, False])
def test_new_names_and_places_come_out_as_they_were_written(trained, as_list):
    for described in (NEW, ("Red Cat", "dog", "grey", None)):
        played = game(described, as_list=as_list)
        assert BEAM.decode(trained(as_list=as_list), [played])[0].text in played.references


def test_a_new_value_of_a_closed_slot_is_copied(trained):
    played = game(("Zed", "llama", "red", None))
    assert BEAM.decode(trained(), [played])[0].text in played.references


def test_the_order_of_slots_and_the_batch_change_nothing(trained):
    played = game(NEW)
    turned = Game(Referent(1, text=", ".join(reversed(played.target.text.split(", ")))))
    alone = trained().log_likelihoods([played], played.references[:1])
    others = [game(("Zed", "cat", "red", None)), turned]
    assert trained().log_likelihoods(others, played.references[:1] * 2)[1] == pytest.approx(
        alone[0], abs=1e-4
    )
    assert alone[0] == pytest.approx(math.log(0.5), abs=0.4)  # people say one of two texts


def test_a_distractor_with_another_name_is_unlikely_to_say_the_targets(trained):
    speaker, renamed, alike = trained(), game(NEW, ("Zed", *NEW[1:])), game(NEW, NEW)
    tokens = BEAM.decode(speaker, [renamed])[0].tokens
    first, second = trace(speaker, [renamed, alike], [tokens] * 2)
    assert (first[0]["token"].strip(), first[0]["belief"]) == (NEW[0], pytest.approx(0.999, abs=5e-4))
    assert second[-1]["belief"] == pytest.approx(0.5)


def test_every_decoder_says_the_target_and_no_placeholder(trained):
    guide = trained(ReconstructorModule)
    played = game(NEW, ("Zed", "dog", "red", None), ("Zed", "cat", "grey", "Ely"))
    decoders = [
        Decoder(EmitterSuppressor(0.8), Beam(), plausibility=0.1),
        Decoder(RationalSpeechActs(0, carry_belief=True), Beam()),
        Decoder(RationalSpeechActs(1), Sampling(temperature=0.3)),
        Decoder(ContextFreeSuppressor(0.9), Beam()),
        Decoder(Literal(), GuidedBeam(guide=guide, weight=0.5)),
        Reranker(Decoder(Literal(), Sampling(samples=5)), guide, weight=0.5),
    ]
    for decoder in decoders:
        assert decoder.decode(trained(), [played])[0].text in played.references, decoder
    hot = Decoder(Literal(), Sampling(temperature=5, samples=50, max_length=6))
    for said in hot.propose(trained(), [game(("Zed", "cat", "red", None))])[0]:
        assert "{" not in said.text
        assert len(words(said.text)) <= 6


@pytest.mark.parametrize("kind", [ReconstructorModule, NgramModule])
def test_a_listener_tells_inputs_apart_by_any_slot(trained, kind):
    rivals = [(*NEW[:at], other, *NEW[at + 1 :]) for at, other in enumerate(("Zed", "cat", "red", None))]
    games = [game(*pair) for rival in rivals for pair in ((NEW, rival), (rival, NEW))] + [game(NEW, NEW)]
    verdicts = trained(kind).judge(games, [played.references[0] for played in games])
    assert [verdict.correct for verdict in verdicts] == [True] * 8 + [False]


@pytest.mark.parametrize(
    ("text", "as_list", "cause"),
    [
        ("name[Zed], age[3]", True, "age[3], a slot that the model has never seen"),
        ("name[Zed", True, "the attribute list breaks"),
        ("Zed is a cat.", True, "is a sentence"),
        ("the cat " * 101, False, "202 slots or words"),
        ("A the B the C the D the E", False, "5 names or new words"),
    ],
)
def test_an_input_beyond_the_model_is_named(trained, text, as_list, cause):
    with pytest.raises(UserError, match="Item row-7") as refusal:
        BEAM.decode(trained(as_list=as_list), [Game(Referent("row-7", text=text))])
    assert cause in str(refusal.value)


@given(
    st.lists(st.sampled_from(["Zed", "Zed Inn", " ", " ", "'s", "-", "£20", "(", "猫", "é", "."]), min_size=1)
)
def test_tokens_spell_the_text_again(pieces):
    described = [(Referent(0, text="name[Zed], near[Zed Inn]"), ["".join(pieces), "Zed by Zed Inn"])]
    placeholders = Placeholders(learn_vocabulary(described, min_count=1))
    copied = placeholders.read(described[0][0]).copied
    spelt = "".join(placeholders.tokens[token] for token in placeholders.encode("".join(pieces), copied))
    assert copied == {"{name}": "Zed", "{near}": "Zed Inn"}
    assert placeholders.fill(spelt, copied).strip() == " ".join("".join(pieces).split())
