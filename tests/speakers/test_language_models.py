import json
import random
from dataclasses import replace

import pytest
import torch
import transformers

from pragdiv.api import Lab
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.control import ContextFreeSuppressor
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, Turn
from pragdiv.speakers.history import with_history
from pragdiv.speakers.pretrained.language import PROMPT, PretrainedLanguageSpeaker
from tests import tiny_models

INPUTS = ["name[Zizzi], eatType[pub]", "A dog.", "name[The Mill], near[a small horse], area[{riverside}]"]
REFERENTS = [Referent(number, text=text) for number, text in enumerate(INPUTS)]
GAMES = [Game(target, tuple(r for r in REFERENTS if r is not target)) for target in REFERENTS]
TEMPLATE = "Say {input} now:"
every_family = pytest.mark.parametrize("family", ["t5", "llama", "gpt2"])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    families = ("t5", "llama", "gpt2")
    return {
        name: tiny_models.saved(tmp_path_factory.mktemp(name), getattr(tiny_models, name))
        for name in families
    }


def asked(tokenizer, text, template=TEMPLATE):
    """The inputs of `generate`, as transformers' own guides make them."""
    content = template.replace("{input}", text)
    if not tokenizer.chat_template:
        return tokenizer(content, return_tensors="pt", return_token_type_ids=False)
    message = [{"role": "user", "content": content}]
    return tokenizer.apply_chat_template(message, add_generation_prompt=True, return_tensors="pt")


def generated(network, inputs, **options):
    tokens = network.generate(**inputs, do_sample=False, **options)[0].tolist()
    return tokens[1 if network.config.is_encoder_decoder else inputs["input_ids"].shape[1] :]


def whole_pass(network, inputs, said):
    """The log-probabilities of each token of `said`, and of the next."""
    if network.config.is_encoder_decoder:
        logits = network(**inputs, decoder_input_ids=torch.tensor([[0, *said]])).logits
    else:
        logits = network(torch.tensor([inputs["input_ids"][0].tolist() + said])).logits
    return logits[0, -len(said) - 1 :].log_softmax(dim=1)


@every_family
def test_greedy_equals_generate(family, built, runtime):
    folder, network, tokenizer = built[family]
    speaker = PretrainedLanguageSpeaker(folder, runtime, TEMPLATE)
    for text, said in zip(INPUTS, Decoder(Literal(), Beam(1, 3)).decode(speaker, GAMES), strict=True):
        banned = {"suppress_tokens": list(speaker.lexicon.banned), "max_new_tokens": len(said.tokens)}
        assert said.tokens and list(said.tokens) == generated(network, asked(tokenizer, text), **banned)


@every_family
@torch.inference_mode()
def test_scores_after_any_reordering_equal_a_whole_pass(family, built, runtime):
    folder, network, tokenizer = built[family]
    speaker, rng = PretrainedLanguageSpeaker(folder, runtime, TEMPLATE), random.Random(0)
    rows = [(referent, []) for referent in [*REFERENTS, REFERENTS[1]]]
    prefixes = speaker.begin([referent for referent, _ in rows])
    for count in (4, 7, 2, 3, 1):
        expected = [whole_pass(network, asked(tokenizer, r.text), said)[-1] for r, said in rows]
        torch.testing.assert_close(prefixes.logits().log_softmax(1), torch.stack(expected), atol=1e-4, rtol=0)
        parents, tokens = rng.choices(range(len(rows)), k=count), rng.choices(range(3, 90), k=count)
        rows = [
            (rows[parent][0], [*rows[parent][1], token])
            for parent, token in zip(parents, tokens, strict=True)
        ]
        prefixes = prefixes.extend(torch.tensor(parents), torch.tensor(tokens))


@every_family
def test_a_texts_likelihood_is_the_models_own(family, built, runtime):
    folder, network, tokenizer = built[family]
    said = tokenizer.encode(" a red pub" if family == "gpt2" else "a red pub", add_special_tokens=False)
    log_probs = whole_pass(network, asked(tokenizer, INPUTS[0]), said)
    expected = sum(row[token] for row, token in zip(log_probs, [*said, tokenizer.eos_token_id], strict=True))
    speaker = PretrainedLanguageSpeaker(folder, runtime, TEMPLATE)
    assert speaker.log_likelihoods(GAMES[:2], ["a red pub", "a"])[0] == pytest.approx(
        float(expected), abs=1e-3
    )


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_a_batch_equals_one_game_at_a_time_under_every_rule(family, built, runtime):
    speaker = PretrainedLanguageSpeaker(built[family][0], runtime, "Say:")
    rules = EmitterSuppressor(0.5), RationalSpeechActs(2.0), ContextFreeSuppressor(0.5)
    for decoder in [
        *(Decoder(rule, Beam(2, 1)) for rule in rules),
        Decoder(Literal(), Sampling(max_length=1)),
    ]:
        assert decoder.decode(speaker, GAMES) == [decoder.decode(speaker, [game])[0] for game in GAMES]


@pytest.mark.parametrize(
    ("family", "text", "cause"),
    [
        ("t5", "dog " * 200, "holds 160"),
        ("llama", "dog " * 200, "holds 160"),
        ("gpt2", "x" * 150, "takes 161 tokens with its prompt and its text"),
        ("t5", "name[北京]", "cannot spell"),
        ("llama", "a pub<end_of_utterance>", "special token <end_of_utterance>"),
    ],
)
def test_an_input_that_cannot_be_read_whole_is_named(family, text, cause, built, runtime):
    speaker = PretrainedLanguageSpeaker(built[family][0], runtime, "")
    with pytest.raises(UserError, match=f"The input row-7 .*{cause}"):
        Decoder(Literal(), Beam(1, 100)).decode(speaker, [Game(Referent("row-7", text=text))])


def test_the_last_input_is_refused_before_the_first_is_described(built, tmp_path, calls_of):
    games = [Game(Referent(number, text="dog " * (200 if number == 150 else 1))) for number in range(151)]
    lab = Lab(speaker=built["t5"][0], output_root=tmp_path)
    with calls_of(Decoder.decode) as calls, pytest.raises(UserError, match="The input 150"):
        lab.decode(games)
    assert not calls


def test_a_model_whose_padded_batches_are_wrong_takes_another_way(built, runtime, monkeypatch):
    def said():
        return Decoder(Literal(), Beam(3, 3)).decode(
            PretrainedLanguageSpeaker(built["llama"][0], runtime), GAMES
        )

    expected = said()
    monkeypatch.setattr(
        "transformers.Cache.reorder_cache", lambda cache, rows: cache.batch_select_indices(0 * rows)
    )
    assert said() == expected


def test_a_chat_model_is_told_what_the_partner_has_heard(built, runtime):
    folder, network, tokenizer = built["llama"]
    speaker, game = PretrainedLanguageSpeaker(folder, runtime, "{input}"), Game(Referent(1, text="a dog"))
    later = replace(game, history=(Turn(game.target, (), "{input}", 1),))
    assert speaker.sees_context_of([later]) and not speaker.sees_context_of([game])
    message = with_history("a dog", later)
    expected = network(**asked(tokenizer, message, "{input}")).logits[0, -1]
    torch.testing.assert_close(speaker.begin_games([game, later]).logits()[1], expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(speaker.reply_logits([message]), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("config", "game", "message"),
    [
        ({"architectures": ["LlamaForCausalLM"]}, Game(Referent(1, "red")), "is a language model"),
        ({"architectures": ["LlavaForConditionalGeneration"], "vision_config": {}}, GAMES[0], "are text"),
        ({"architectures": ["BertForMaskedLM"]}, GAMES[0], "no language model"),
        ({"architectures": ["BertForMaskedLM"]}, Game(Referent(1, "red")), "neither describes pictures"),
    ],
)
def test_the_wrong_kind_of_model_is_refused_from_its_config_alone(config, game, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        Lab(speaker=str(tmp_path), output_root=tmp_path).decode([game])


def test_a_lab_decodes_its_own_games_with_a_prompt(built, runtime, tmp_path):
    folder = built["t5"][0]
    lab = Lab(speaker=folder, output_root=tmp_path, **{"pretrained.prompt": TEMPLATE})
    expected = Decoder(Literal(), Beam(1, 2)).decode(
        PretrainedLanguageSpeaker(folder, runtime, TEMPLATE), GAMES
    )
    assert lab.decode(GAMES, "greedy", max_length=2) == expected
    with pytest.raises(UserError, match=r"pretrained\.region is for pictures"):
        Lab(speaker=folder, output_root=tmp_path, **{"pretrained.region": "box"}).decode(GAMES)


@pytest.mark.external
@pytest.mark.parametrize("preset", ["flan_t5", "smollm"])
def test_real_models_greedy_texts_equal_generate(preset, full_root, tmp_path):
    lab = Lab(speaker=preset, dataset="e2e", data_root=full_root, output_root=tmp_path)
    games = lab.games(split="val", limit=3, distractors=0)
    name, is_t5 = lab.speaker.name, preset == "flan_t5"
    kind = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    network = kind.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for game, said in zip(games, lab.decode(games, "greedy", max_length=40), strict=True):
        expected = [*said.tokens, *[tokenizer.eos_token_id] * (not said.truncated)]
        inputs = asked(tokenizer, game.target.text, PROMPT)
        assert len(expected) > 3 and generated(network, inputs, max_new_tokens=len(expected)) == expected
