import inspect
import json
import unicodedata
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from more_itertools import interleave_longest
from omegaconf import OmegaConf
from PIL import Image

from pragdiv.api import Lab
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.control import ContextFreeSuppressor
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.faithful import Faithful
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, Turn
from pragdiv.listeners.detector import Detector, DetectorNetwork, DetectorSizes
from pragdiv.listeners.reasoning import Bayes
from pragdiv.pictures import open_image
from pragdiv.runtime import Runtime
from pragdiv.speakers.base import MAX_TOKENS_PER_WORD
from pragdiv.speakers.history import with_history
from pragdiv.speakers.pretrained import PretrainedSpeaker, prompts
from pragdiv.speakers.pretrained.language import PretrainedLanguageSpeaker
from pragdiv.speakers.pretrained.sharing import SharedPrefixes
from pragdiv.speakers.pretrained.subwords import space_after, subword_lexicon
from pragdiv.speakers.pretrained.views import picture
from pragdiv.text import spaced_words
from pragdiv.vocabulary import Vocabulary
from tests import tiny_models
from tests.decoding.test_faithful import Pooled

PROMPT = "a photo of"
CPU = torch.device("cpu")
every_family = pytest.mark.parametrize("family", ["idefics3", "qwen2_vl", "blip"])
main_families = pytest.mark.parametrize("family", ["idefics3", "blip"])


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.inference_mode():
        yield


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    models = {}

    def build(family):
        if family not in models:
            models[family] = tiny_models.saved(tmp_path_factory.mktemp(family), getattr(tiny_models, family))
        return models[family]

    return build


@pytest.fixture
def referents(tmp_path):
    return tiny_models.pictures(tmp_path)


@pytest.fixture
def games(referents):
    return [Game(target, (referents[at - 1], referents[at - 2])) for at, target in enumerate(referents)]


def plain_inputs(processor, image, prompt=PROMPT, **options):
    if not processor.chat_template:
        return processor(images=image, text=prompt, return_tensors="pt")
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    return processor(images=[image], text=text, return_tensors="pt", **options)


def plain_logits(network, processor, image, tokens, prompt=PROMPT):
    """One pass over the picture, the prompt and the tokens, with no cache."""
    inputs = dict(plain_inputs(processor, image, prompt))
    ids = inputs.pop("input_ids")[0].tolist()
    if network.config.model_type == "blip":
        ids = [network.config.text_config.bos_token_id, *ids[1:-1]]
    del inputs["attention_mask"]
    if "mm_token_type_ids" in inputs:
        inputs["mm_token_type_ids"] = torch.nn.functional.pad(inputs["mm_token_type_ids"], (0, len(tokens)))
    return network(input_ids=torch.tensor([ids + tokens]), **inputs).logits[0, -1]


def generated(network, inputs, count, **options):
    start = inputs["input_ids"].shape[1] - (network.config.model_type == "blip")
    return network.generate(**inputs, max_new_tokens=count, do_sample=False, **options)[0, start:].tolist()


def counted_words(lexicon, tokens):
    count, inside = 0, 0
    for token in tokens:
        count, inside = (
            count + int(lexicon.words_begun[inside, token]),
            int(lexicon.inside_word[inside, token]),
        )
    return count


@every_family
def test_greedy_equals_generate(family, built, runtime, games):
    folder, network, processor = built(family)
    speaker = PretrainedSpeaker(folder, runtime, prompt=PROMPT)
    for game, said in zip(games, Decoder(Literal(), Beam(1, 3)).decode(speaker, games), strict=True):
        inputs = plain_inputs(processor, open_image(game.target.image))
        # Random weights favour special tokens as much as words.
        expected = generated(
            network, inputs, len(said.tokens) + 1, suppress_tokens=list(speaker.lexicon.banned)
        )
        assert list(said.tokens) == expected[:-1]
        at_limit = counted_words(speaker.lexicon, expected) > 3 or len(said.tokens) == 3 * MAX_TOKENS_PER_WORD
        assert at_limit or expected[-1] in speaker.lexicon.ends
        assert said.truncated == at_limit


@main_families
@pytest.mark.parametrize(
    "decoder",
    [
        Decoder(Literal(), Beam(3, 3)),
        Decoder(EmitterSuppressor(0.5), Beam(3, 3)),
        Decoder(RationalSpeechActs(3), Beam(3, 3)),
        Decoder(ContextFreeSuppressor(0.5), Beam(2, 3)),
        Decoder(RationalSpeechActs(1), Sampling(max_length=3)),
    ],
    ids=["beam", "es", "rsa", "control", "sampling"],
)
def test_a_batch_equals_one_game_at_a_time_and_keeps_to_the_word_limit(
    family, decoder, built, runtime, games
):
    speaker = PretrainedSpeaker(built(family)[0], runtime)
    together = decoder.decode(speaker, games)
    assert together == [decoder.decode(speaker, [game])[0] for game in games]
    assert max(len(spaced_words(said.text)) for said in together) == 3
    assert all(said.text == " ".join(said.text.split()) for said in together)


def test_the_limit_counts_words_and_not_tokens(built, runtime, games):
    utterances = Decoder(Literal(), Beam(1, 2)).decode(
        PretrainedSpeaker(built("idefics3")[0], runtime), games
    )
    assert (
        max(len(said.tokens) for said in utterances)
        > 2
        == max(len(spaced_words(said.text)) for said in utterances)
    )


@main_families
def test_bf16_is_close_to_fp32(family, built, runtime, referents):
    exact, rounded = (
        PretrainedSpeaker(built(family)[0], replace(runtime, precision=precision))
        .begin(referents)
        .extend(torch.tensor([2, 0, 0]), torch.tensor([5, 6, 7]))
        .logits()
        for precision in ("fp32", "bf16")
    )
    assert rounded.dtype == torch.bfloat16
    assert (exact - rounded).std() < 0.1 * exact.std()


@pytest.mark.parametrize("make", [tiny_models.byte_tokenizer, tiny_models.wordpiece_tokenizer])
def test_word_tables_count_the_words_between_spaces(make):
    check_word_tables(make())


def check_word_tables(tokenizer):
    lexicon = subword_lexicon(tokenizer, len(tokenizer), [], CPU)
    allowed = sorted(set(range(len(tokenizer))) - set(lexicon.banned))
    typed = st.text("ab é猫🙂,.-'\n").map(lambda text: tokenizer.encode(text, add_special_tokens=False))
    drawn = st.lists(st.sampled_from(allowed[:70]) | st.sampled_from(allowed), max_size=12)

    @settings(max_examples=150)
    @given(typed | drawn)
    def check(tokens):
        tokens = [token for token in tokens if token not in lexicon.banned]
        text = tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        # A character that is spelt over several tokens is taken for a letter, as the docs say.
        assume(all(spaced_words(character) for character in text if not character.isascii()))
        assume(unicodedata.is_normalized("NFC", text))
        assert counted_words(lexicon, tokens) == len(spaced_words(text))

    check()


@pytest.mark.parametrize(("prompt", "space"), [("Assistant:", " "), ("Bot\n", ""), ("Say it<start>", "")])
def test_a_given_text_begins_with_a_space_only_after_a_word(prompt, space):
    tokenizer = tiny_models.byte_tokenizer()
    assert space_after(tokenizer, tokenizer.encode(prompt)) == space


def test_special_tokens_are_banned_and_never_shown(built, runtime):
    folder, _, processor = built("idefics3")
    speaker, tokenizer = PretrainedSpeaker(folder, runtime), processor.tokenizer
    assert speaker.lexicon.ends == (tokenizer.eos_token_id,)
    added = range(tokenizer.pad_token_id, len(tokenizer) + 3)
    assert set(speaker.lexicon.banned) == set(added) - {tokenizer.eos_token_id}
    assert speaker.text(tokenizer.encode(" a café\n\nby<image> 猫 <end_of_utterance>")) == "a café by 猫"
    assert [speaker.token_text(token) for token in tokenizer.encode(" dog\n")] == [" dog", "Ċ"]


@pytest.mark.parametrize("family", ["idefics3", "qwen2_vl"])
def test_each_picture_is_encoded_and_read_once(family, built, runtime, referents, games, calls_of):
    folder, network, processor = built(family)
    speaker, encoder = PretrainedSpeaker(folder, runtime), type(network.model).get_image_features
    with calls_of(inspect.unwrap(encoder), prompts.Prompts._read) as calls:
        for rule in (Literal(), EmitterSuppressor(0.5)):
            Decoder(rule, Beam(2, 1)).decode(speaker, games)
        assert sum("referent" in call for call in calls) == 4
        stored = PretrainedSpeaker(folder, runtime, prompt=PROMPT).begin(referents).logits()
    assert sum("pixel_values" in call for call in calls) == 4
    expected = [plain_logits(network, processor, open_image(each.image), []) for each in referents]
    torch.testing.assert_close(stored, torch.stack(expected), atol=1e-4, rtol=0)

    speaker.reply_logits([*referents[:2], "Which?"])  # the first message checks that features can be joined
    with calls_of(inspect.unwrap(encoder)) as encoded:
        logits = speaker.reply_logits(["A", referents[3], "B", referents[1], "Which?"])
    images = [{"type": "image", "image": open_image(referents[at].image)} for at in (3, 1)]
    texts = [{"type": "text", "text": text} for text in ("A", "B", "Which?")]
    chat = [{"role": "user", "content": list(interleave_longest(texts, images))}]
    inputs = processor.apply_chat_template(chat, tokenize=True, return_dict=True, return_tensors="pt")
    torch.testing.assert_close(logits, network(**inputs).logits[0, -1], atol=1e-4, rtol=0)
    assert not encoded


def test_states_that_do_not_fit_in_memory_are_read_again(built, runtime, referents, monkeypatch, calls_of):
    monkeypatch.setattr(prompts, "KEPT_BYTES", 1)
    speaker = PretrainedSpeaker(built("idefics3")[0], runtime)
    with calls_of(prompts.Prompts._read) as calls:
        assert torch.equal(speaker.begin(referents).logits(), speaker.begin(referents).logits())
    assert len(calls) == 8


def test_a_chat_model_is_told_what_the_partner_has_heard(built, runtime, games):
    folder, network, processor = built("idefics3")
    speaker, game = PretrainedSpeaker(folder, runtime, prompt=PROMPT), games[0]
    later = replace(game, history=(Turn(game.target, game.distractors, "the dog", game.target.id),))
    assert speaker.sees_context_of([game, later]) and not speaker.sees_context_of([game])
    rows = [game, later, later.about(game.distractors[0])]
    asked = [with_history(PROMPT, row) for row in rows]
    assert len(set(asked)) == 3
    expected = [
        plain_logits(network, processor, open_image(row.target.image), [], prompt)
        for row, prompt in zip(rows, asked, strict=True)
    ]
    torch.testing.assert_close(speaker.begin_games(rows).logits(), torch.stack(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("build", [tiny_models.idefics3, tiny_models.llama])
def test_a_prompt_does_not_hold_the_date_of_the_run(build, tmp_path, runtime, referents):
    def logits(name, day):
        folder = tiny_models.saved(tmp_path / name, build)[0]
        template = Path(folder, "chat_template.jinja")
        template.write_text(day + template.read_text())
        if build is tiny_models.llama:
            return PretrainedLanguageSpeaker(folder, runtime).begin([Referent(0, text="a")]).logits()
        return PretrainedSpeaker(folder, runtime).begin(referents[:1]).logits()

    assert torch.equal(logits("asks", '{{ strftime_now("%d %b %Y") }}'), logits("fixed", "01 Jan 2025"))


def test_nothing_stale_is_used(built, runtime, referents):
    folder, box = built("idefics3")[0], replace(referents[0], box=(4, 4, 30, 20))
    options = [{}, {"reg_prompt": "x"}, {"region": "box"}, {"processor": {"do_image_splitting": False}}]
    speakers = [PretrainedSpeaker(folder, runtime, **{"reg_prompt": PROMPT} | changed) for changed in options]
    logits = [speaker.begin([box]).logits() for speaker in speakers]
    Image.new("RGB", (64, 48), "blue").save(box.image)
    logits.append(speakers[0].begin([box]).logits())
    assert len({tuple(row[0].tolist()) for row in logits}) == 5
    assert len({json.dumps(speaker.settings) for speaker in speakers}) == 4


def test_boxes_and_the_blank_beside_them_get_the_reg_prompt(built, runtime, referents):
    folder, network, processor = built("idefics3")
    speaker = PretrainedSpeaker(folder, runtime, reg_prompt="the left one")
    box = replace(referents[0], box=(8, 8, 60, 40), size=(128, 96))  # annotated at twice the file's size
    shown = [open_image(box.image).crop((4, 4, 34, 24)), Image.new("RGB", (512, 512), "grey")]
    expected = torch.stack([plain_logits(network, processor, image, [], "the left one") for image in shown])
    torch.testing.assert_close(
        speaker.begin([box, Referent(0, "", 0)]).logits(), expected, atol=1e-4, rtol=1e-4
    )


def test_a_marked_box_is_outlined_on_the_whole_image(referents):
    marked = picture(replace(referents[0], box=(8, 8, 60, 40), size=(128, 96)), "box")
    assert marked.getpixel((4, 4)) == marked.getpixel((33, 23)) == (255, 0, 0)
    for untouched in ((3, 3), (20, 12), (34, 24)):
        assert marked.getpixel(untouched) == open_image(referents[0].image).getpixel(untouched)


@pytest.mark.parametrize("part", ["vision_model", "text_model"])
def test_a_lab_uses_a_network_that_was_changed_after_decoding(part, built, games, tmp_path):
    def said(lab):
        return [utterance.tokens for utterance in lab.decode(games, "rsa", max_length=3)]

    def change(lab):
        for weight in getattr(lab.speaker.network.model, part).parameters():
            weight.data = weight.data.flip(0)

    used, fresh = (Lab(speaker=built("idefics3")[0], output_root=tmp_path / name) for name in "ab")
    before = said(used)
    change(used), change(fresh)
    assert said(used) == said(fresh) != before
    assert said(Lab(speaker=built("idefics3")[0], output_root=tmp_path / "a")) == before


def test_a_text_referent_is_refused_and_not_taken_for_a_blank_picture(built, runtime):
    with pytest.raises(UserError, match="this model needs pictures"):
        PretrainedSpeaker(built("blip")[0], runtime).prepare([Referent(1, text="a pub")])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": "circle"}, "crop or box"),
        ({"prompt": ["a", "b"]}, "Quote it"),
        ({"trust_remote_code": "no"}, "true or false"),
        ({"prompt": "<image> Describe it"}, "special token <image>"),
        ({"processor": OmegaConf.create({"do_image_spliting": False})}, "do_image_splitting"),
    ],
)
def test_bad_options_are_named(options, message, built, runtime, referents):
    with pytest.raises(UserError, match=message):
        PretrainedSpeaker(built("idefics3")[0], runtime, **options).prepare(referents)


def test_a_text_beyond_the_context_is_refused(tmp_path, runtime, games):
    folder = tiny_models.saved(tmp_path / "model", tiny_models.llava, max_position_embeddings=40)[0]
    with pytest.raises(UserError, match="outgrown the model's context"):
        Decoder(Literal(), Beam(1, 100)).decode(PretrainedSpeaker(folder, runtime, prompt="a"), games)


def test_a_models_own_code_does_not_run_untrusted(tmp_path, runtime, referents):
    folder = Path(tiny_models.saved(tmp_path / "model", tiny_models.llava)[0])
    config = {
        "model_type": "custom",
        "auto_map": {"AutoConfig": "custom.Config", "AutoModelForImageTextToText": "custom.Model"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match=r"pretrained\.trust_remote_code=true"):
        PretrainedSpeaker(str(folder), runtime).prepare(referents)
    assert not (tmp_path / "ran").exists()


@pytest.mark.external
@pytest.mark.parametrize(
    "name", ["SmolVLM-256M-Instruct", "SmolVLM2-256M-Video-Instruct", "SmolVLM-500M-Instruct"]
)
def test_smolvlm_greedy_equals_generate(name, sample_root, cache):
    options = {"do_image_splitting": False}
    speaker = PretrainedSpeaker(f"HuggingFaceTB/{name}", Runtime(cache, CPU), processor=options)
    paths = sorted((sample_root / "coco" / "train2014").iterdir())[:1]
    games = [Game(Referent(path.name, str(path), path.name)) for path in paths]
    folder = speaker._model.folder
    network = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    for path, said in zip(paths, Decoder(Literal(), Beam(1, 40)).decode(speaker, games), strict=True):
        inputs = plain_inputs(processor, open_image(path), speaker.settings["prompt"], **options)
        assert [*said.tokens, *speaker.lexicon.ends] == generated(network, inputs, 60)
        assert said.text == processor.decode(said.tokens).strip()
    assert isinstance(speaker.begin_games(games).prefixes, SharedPrefixes)
    check_word_tables(processor.tokenizer)


@main_families
def test_bayes_hears_a_text_as_the_models_own_forward_pass_scores_it(family, built, runtime, games):
    folder, network, processor = built(family)
    speaker, game = PretrainedSpeaker(folder, runtime, prompt=PROMPT), games[0]
    tokens = speaker.encode("a dog")
    assert speaker.text(tokens) == "a dog"
    totals = []
    for image in (open_image(referent.image) for referent in game.referents):
        steps = [
            plain_logits(network, processor, image, tokens[:n]).log_softmax(0) for n in range(len(tokens) + 1)
        ]
        end = steps.pop()[list(speaker.lexicon.ends)].logsumexp(0)
        totals.append(end + sum(step[token] for step, token in zip(steps, tokens, strict=True)))
    [verdict] = Bayes("bayes", speaker, runtime).judge([game], ["a dog"])
    assert verdict.log_probs == pytest.approx(torch.stack(totals).log_softmax(0).tolist(), abs=1e-3)


def test_the_faithful_decoder_supports_a_subword_speakers_whole_words(built, runtime, games):
    speaker = PretrainedSpeaker(built("blip")[0], runtime, prompt=PROMPT)
    network = DetectorNetwork(DetectorSizes(5, 4)).eval()
    network.begin_at(torch.randn(3, 4), torch.full((5,), 0.01), torch.zeros(5))
    network.to_logits.bias[4] = 9
    guide, greedy = Detector(network, Vocabulary(["dog"]), Pooled(), runtime), Decoder(Literal(), Beam(1, 3))
    assert Faithful(greedy, guide, support=0, veto=0).decode(speaker, games) == greedy.decode(speaker, games)
    assert all(
        spaced_words(said.text)[0] == "dog"
        for said in Faithful(greedy, guide, support=20).decode(speaker, games)
    )
