"""Users' speakers of both levels, with texts as referents."""

import math
import sys
from dataclasses import dataclass, replace
from types import ModuleType

import pytest
import torch

from pragdiv.api import Lab
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.faithful import Faithful
from pragdiv.decoding.rerank import Reranker
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.trace import trace
from pragdiv.decoding.truncations import Nucleus, TopK
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, Turn
from pragdiv.listeners.base import RankingListener
from pragdiv.listeners.detector import Detector
from pragdiv.speakers.base import ScoredText, Speaker, TextSpeaker, complete_speaker
from tests.decoding.world import World, games

WORDS = ("cheap", "pub", "cafe", "riverside")
PUB, CAFE, RIVER = (Referent(text, text=text) for text in ("cheap pub", "cheap cafe", "riverside pub"))
GAMES = [Game(PUB, (CAFE,), ("a secret",), id="first"), Game(PUB, (RIVER,), id="second")]


@dataclass
class OneWord:
    scores: torch.Tensor

    def logits(self):
        return self.scores.clone()

    def extend(self, parents, tokens):
        return OneWord(torch.tensor([0.0, 0, 0, 0, 50]).repeat(len(parents), 1))


def mentions(text):
    return torch.tensor([9.0 * (word in text) for word in WORDS] + [-50])


class Literally(Speaker):
    tokens = (*WORDS, "<end>")

    def begin(self, referents):
        return OneWord(torch.stack([mentions(referent.text) for referent in referents]))


class InContext(Speaker):
    """Says a word of the target that no distractor has and no earlier turn used."""

    tokens = Literally.tokens

    def prepare(self, referents):
        self.prepared = set(referents)

    def begin_games(self, games):
        assert not any(game.references for game in games)
        assert all(self.prepared >= set(game.referents) for game in games)
        taken = [" ".join(other.text for other in (*game.distractors, *game.history)) for game in games]
        rows = [
            mentions(game.target.text) - mentions(text).relu()
            for game, text in zip(games, taken, strict=True)
        ]
        return OneWord(torch.stack(rows))


class Writer(TextSpeaker):
    """Says one of the target's two words."""

    def sample(self, games, count, seed, temperature, max_length):
        self.asked = games, count, seed, temperature, max_length
        said = [game.target.text.split() for game in games]
        return [[ScoredText(words[(seed + n) % 2], math.log(0.5)) for n in range(count)] for words in said]

    def log_likelihoods(self, games, texts):
        pairs = zip(games, texts, strict=True)
        return [math.log(0.5) if text in game.target.text else -30.0 for game, text in pairs]


class Reader(RankingListener):
    def embed_referents(self, referents):
        return self.embed_texts([referent.text for referent in referents])

    def embed_texts(self, texts, keep=True):
        return torch.stack([mentions(text)[:-1] for text in texts]).numpy()


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "levels", module := ModuleType("levels"))
    (tmp_path / "conf/speakers").mkdir(parents=True)
    for kind in (Literally, InContext, Writer):
        setattr(module, kind.__name__, kind)
        (tmp_path / f"conf/speakers/{kind.__name__}.yaml").write_text(f"_target_: levels.{kind.__name__}")
    return lambda name: Lab(config_dir=tmp_path / "conf", output_root=tmp_path, speaker=name)


def texts(utterances):
    return [utterance.text for utterance in utterances]


def test_a_speaker_of_referents_describes_one_text_in_two_games(lab):
    said = lab("Literally").decode(GAMES, "rsa")
    assert [(one.id, one.text) for one in said] == [("first", "pub"), ("second", "cheap")]
    assert set(texts(lab("Literally").decode(GAMES, "es_control"))) <= {"cheap", "pub"}
    assert not Literally().sees_context


def test_a_speaker_of_games_sees_distractors_and_history_even_under_a_literal_decoder(lab):
    again = Game(PUB, id="again", history=(Turn(PUB, (), "cheap"),))
    assert texts(lab("InContext").decode([*GAMES, again], "beam")) == ["pub", "cheap", "pub"]


def test_each_referent_is_the_target_of_its_own_game_in_traces_and_likelihoods():
    speaker, pub = InContext(), WORDS.index("pub")
    # Beside the cafe only "pub" fits the pub, and beside the riverside pub it is one of three unlikely words.
    chances = [math.exp(9) / (math.exp(9) + 2 + math.exp(-9)), 1 / (math.exp(9) + 2 + math.exp(-9))]
    assert speaker.log_likelihoods(GAMES, ["pub", "pub"]) == pytest.approx(
        list(map(math.log, chances)), abs=1e-5
    )
    (first,), (second,) = trace(speaker, GAMES, [[pub], [pub]])
    assert [first["probability"], second["probability"]] == pytest.approx(chances, rel=1e-4)
    assert [first["belief"], second["belief"]] == pytest.approx([1, 0.5], abs=1e-4)


def test_games_with_one_target_draw_their_own_samples():
    target = games(1)[0].target
    repeats = [Game(target, id=number) for number in range(5)]
    assert len(set(World(end_bias=-100).tokens(Decoder(Literal(), Sampling()), repeats))) == 5


def test_a_token_speakers_likelihood_of_a_sample_is_the_samplers_score():
    speaker, played = World().speaker, games(6)
    samples = [sample for (sample,) in Decoder(Literal(), Sampling(max_length=99)).propose(speaker, played)]
    assert speaker.log_likelihoods(played, texts(samples)) == pytest.approx(
        [s.score for s in samples], abs=1e-4
    )


@pytest.mark.parametrize("truncation", [None, Nucleus(1.0)])
def test_a_text_speaker_samples_with_the_decoders_settings_and_sees_no_reference(truncation):
    speaker = Writer()
    assert texts(Decoder(Literal(), Sampling(truncation, 0.7, 3, 9)).decode(speaker, GAMES)) == ["pub", "pub"]
    assert speaker.asked == ([replace(game, references=()) for game in GAMES], 1, 3, 0.7, 9)


def test_a_text_speakers_samples_are_reranked():
    reranker = Reranker(Decoder(Literal(), Sampling(samples=4)), Reader())
    assert texts(reranker.decode(Writer(), GAMES)) == ["pub", "cheap"]


def test_a_lab_samples_from_a_text_speaker(lab):
    assert texts(lab("Writer").decode(GAMES, "nucleus", p=1, seed=1)) == ["pub", "pub"]


@pytest.mark.parametrize(
    "decoder",
    [
        Decoder(Literal(), Beam()),
        Decoder(Literal(), Sampling(TopK())),
        Decoder(Literal(), Sampling(Nucleus(0.9))),
        Decoder(Literal(), Sampling(), plausibility=0.1),
        Decoder(EmitterSuppressor(), Sampling()),
        Reranker(Decoder(RationalSpeechActs(), Sampling()), Reader()),
        Faithful(Decoder(Literal(), Sampling()), Detector.__new__(Detector)),
    ],
)
def test_a_decoder_of_tokens_refuses_a_text_speaker_and_names_those_that_work(decoder):
    with pytest.raises(UserError, match=r"decoder=rerank.*decoder=nucleus p=1"):
        decoder.decode(Writer(), GAMES)


@pytest.mark.parametrize(
    ("sampled", "message"),
    [
        ([["pub"], ["pub"]], "ScoredText for each game"),
        ([[ScoredText("pub", 0)]], "ScoredText for each game"),
        ([[ScoredText("a cheap pub", 0)]] * 2, "Raise max_length"),
    ],
)
def test_samples_that_break_the_settings_are_refused(sampled, message):
    speaker = Writer()
    speaker.sample = lambda *_: sampled
    with pytest.raises(UserError, match=message):
        Decoder(Literal(), Sampling(max_length=2)).decode(speaker, GAMES)


def test_what_a_speaker_lacks_is_named():
    with pytest.raises(UserError, match="lacks: sample, log_likelihoods"):
        complete_speaker(type("Mute", (TextSpeaker,), {})())
    with pytest.raises(UserError, match="must extend Speaker or TextSpeaker"):
        complete_speaker(OneWord(None))
