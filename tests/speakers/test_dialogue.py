"""The speaker for dialogues, with random weights and then trained on made-up pairs."""

import math
import random
from dataclasses import replace

import pytest
import torch
from pytorch_lightning import Trainer

from pragdiv.data.custom import CustomDataModule
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.control import ContextFreeSuppressor
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.trace import trace
from pragdiv.games import Game, Referent, Turn, seed_of
from pragdiv.speakers.dialogue import DialogueSpeaker, Spelling
from pragdiv.speakers.dialogue_network import DialogueNetwork, DialogueSizes, padded_mentions
from pragdiv.training.dialogue import DialogueDataModule, DialogueModule
from pragdiv.vocabulary import END, START, Vocabulary
from tests.dialogues import draw_blobs, played_rows, write_rows

DOG, CAT = Referent("dog", "dog.jpg"), Referent("cat", "cat.jpg")
HISTORY = (Turn(DOG, (CAT,), "a dog called Rex", "dog"), Turn(CAT, (DOG,), "Tiddles, a cat", "dog"))
GAME = Game(DOG, (CAT,), history=HISTORY)
BEAM = Decoder(Literal(), Beam())


class Pooled:
    def prepare(self, referents):
        pass

    def read(self, referents):
        return torch.tensor(
            [[random.Random(seed_of(r.image, n)).random() for n in range(5)] for r in referents]
        )


@pytest.fixture
def speaker(runtime):
    torch.manual_seed(0)
    vocabulary = Vocabulary(["a", "dog", "cat", "called"])
    network = DialogueNetwork(DialogueSizes(len(vocabulary), 5, 0, 8, 12)).eval()
    network.scale.fill_(1)
    return DialogueSpeaker(network, vocabulary, Pooled(), runtime)


def test_step_by_step_and_in_any_batch_it_gives_what_training_computes(speaker):
    text, spelling = "rex a dog rex called", Spelling(speaker.vocabulary, GAME)
    tokens = torch.tensor([[START, *spelling.encode(text.split()), END]])
    state = speaker.network.begin(Pooled().read([DOG]), padded_mentions([spelling.mentions]))
    probabilities = speaker.network(state, tokens[:, :-1])[0]
    assert probabilities.sum(dim=2).flatten().tolist() == pytest.approx([1] * 6, abs=0.01)
    expected = probabilities.gather(2, tokens[:, 1:, None]).log().sum().item()
    longer = replace(GAME, history=HISTORY * 4)
    found = speaker.log_likelihoods([longer, GAME, Game(CAT)], ["a", text, "cat cat"])
    assert found[1] == pytest.approx(expected, abs=1e-3)


def test_only_the_mentions_of_the_target_that_the_partner_heard_count(speaker):
    def score(history, partner=None):
        return speaker.log_likelihoods([replace(GAME, history=history, partner=partner)], ["a dog"])[0]

    assert score(HISTORY) == pytest.approx(score(HISTORY[:1]), abs=1e-3)
    assert score(HISTORY, partner="new") == score(())
    assert abs(score(HISTORY) - score(())) > 0.01
    assert abs(score(HISTORY) - score((replace(HISTORY[0], choice="cat"),))) > 1e-3


def test_a_distractor_is_scored_with_its_earlier_mentions(speaker):
    """Each name is unknown to the vocabulary, so only a copy can make it likely."""
    spelling = Spelling(speaker.vocabulary, GAME)
    rex, tiddles = trace(speaker, [GAME] * 2, [spelling.encode([name]) for name in ("rex", "tiddles")])
    assert (rex[0]["token"], tiddles[0]["token"]) == ("rex", "tiddles")
    assert rex[0]["belief"] > 0.99 and tiddles[0]["belief"] < 0.01


def test_es_contrasts_what_the_speaker_would_say_of_each_referent(speaker):
    [[found, *_]] = Decoder(EmitterSuppressor(0.3), Beam(3, 4)).propose(speaker, [GAME])
    said = [(found.tokens, found.truncated)] * 2
    target, distractor = speaker.token_log_likelihoods([GAME, GAME.about(CAT)], said)
    assert found.score == pytest.approx(target - 0.7 * distractor, abs=1e-3) and "rex" in found.text


@pytest.mark.parametrize(
    "rule", [Literal(), EmitterSuppressor(0.1), RationalSpeechActs(5), ContextFreeSuppressor(0.5)], ids=str
)
def test_every_rule_says_only_words_of_the_vocabulary_or_the_history(speaker, rule):
    decoder = Decoder(rule, Sampling(temperature=3, samples=30, max_length=5))
    first, later = decoder.propose(speaker, [Game(DOG, (CAT,)), GAME])
    assert {word for said in first for word in said.text.split()} == {*speaker.vocabulary.words}
    assert {word for said in later for word in said.text.split()} <= {
        *speaker.vocabulary.words,
        "rex",
        "tiddles",
    }
    assert all(
        len(said.text.split()) == len(said.tokens) and math.isfinite(said.score) for said in first + later
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::pytorch_lightning")
def test_it_learns_to_shorten_a_pairs_own_words_and_to_copy_a_new_one(runtime, tmp_path):
    draw_blobs(tmp_path)
    rows, rng = played_rows(pairs=40), random.Random(0)
    names = {(row["pair"], row["image"]): f"name{rng.randrange(10**6)}" for row in rows}
    rows = [row | {"text": row["text"].replace("blob", names[row["pair"], row["image"]])} for row in rows]
    file = write_rows(tmp_path / "games.csv", rows)
    dataset = CustomDataModule("custom", runtime.cache, file=file, columns={"dialogue": "pair"}, min_count=1)
    assert (dataset.default_speaker, dataset.decoder_defaults["guide"]) == ("dialogue", "bag")
    data = DialogueDataModule(dataset, "tiny", 32, runtime=runtime)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = Trainer(accelerator="cpu", max_epochs=2, enable_model_summary=False, **quiet)
    trainer.fit(DialogueModule(lr=1e-2, embedding=24, hidden=32, dropout=0.0), data)
    trainer.save_checkpoint(tmp_path / "dialogue.ckpt")
    speaker, items = DialogueSpeaker.load(tmp_path / "dialogue.ckpt", runtime), dataset.corpus.items("test")
    said = BEAM.decode(speaker, [item.game() for item in items])
    later = [
        u.text == item.references[0] for u, item in zip(said, items, strict=True) if item.place.repetition > 1
    ]
    assert sum(later) >= 0.9 * len(later)
    assert all(item.referent.image.split("/")[-1][:-4] in u.text for u, item in zip(said, items, strict=True))
