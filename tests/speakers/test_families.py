"""Every family gives the scores of `generate`, and no shortcut is taken where it would change them."""

import json
import random
from dataclasses import replace

import pytest
import torch
import transformers

from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.pictures import open_image
from pragdiv.speakers.pretrained import PretrainedSpeaker, features, generation, sharing
from pragdiv.speakers.pretrained.generation import BatchedPrefixes, SeparatePrefixes
from pragdiv.speakers.pretrained.language import PretrainedLanguageSpeaker
from pragdiv.speakers.pretrained.sharing import SharedPrefixes
from tests import tiny_families, tiny_models

PROMPT, STEPS = "the left one", 5
SIZES = (64, 48), (40, 90), (64, 48), (100, 30)
WAYS = {
    tiny_models.idefics3: SharedPrefixes,
    tiny_models.llava: SharedPrefixes,
    tiny_models.qwen2_vl: SharedPrefixes,
    tiny_models.blip: BatchedPrefixes,
    tiny_families.deepstack: SharedPrefixes,
    tiny_families.linear_attention: BatchedPrefixes,
    tiny_families.sliding_window: BatchedPrefixes,
    tiny_families.two_way_prompt: SharedPrefixes,
    tiny_families.queries: SharedPrefixes,
    tiny_families.queries_into_t5: BatchedPrefixes,
    tiny_families.unmarked_picture: (SharedPrefixes, BatchedPrefixes),
    tiny_families.encoder_decoder: BatchedPrefixes,
    tiny_families.cross_attention: BatchedPrefixes,
}


@pytest.fixture
def referents(tmp_path):
    with torch.inference_mode():
        yield tiny_models.pictures(tmp_path, SIZES)


def inputs_of(processor, referent):
    image = open_image(referent.image)
    if not processor.chat_template:
        inputs = processor(images=image, text=PROMPT, return_tensors="pt")
        if isinstance(processor, transformers.GitProcessor):  # whose `generate` refuses them
            inputs.pop("token_type_ids", None)
        return inputs
    chat = [
        {"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": PROMPT}]}
    ]
    return processor.apply_chat_template(chat, tokenize=True, return_dict=True, return_tensors="pt")


def generated_scores(network, inputs, tokens):
    """The log-probabilities that `generate` has before each of these tokens, when it is made to say them."""
    waiting = list(tokens)

    def force(_, scores):
        return torch.full_like(scores, -torch.inf).index_fill(1, torch.tensor([waiting.pop(0)]), 0)

    options = {"max_new_tokens": len(tokens), "output_logits": True, "return_dict_in_generate": True}
    return torch.cat(network.generate(**inputs, logits_processor=[force], **options).logits).log_softmax(1)


@torch.inference_mode()
def check_random_search(prefixes, network, inputs):
    """Shuffle, repeat and drop rows, give each its own tokens, and compare all that the last rows saw."""
    draw, rows = random.Random(0), [(source, [], []) for source in range(len(inputs))]
    for step in range(STEPS):
        scores = prefixes.logits().float().log_softmax(1)
        prefixes.logits().zero_()
        parents = draw.sample(range(len(rows)), len(rows) - (step == 3)) + [0] * (step < 2)
        tokens = [draw.randrange(5, 60) for _ in parents]
        rows = [
            (rows[parent][0], [*rows[parent][1], token], [*rows[parent][2], scores[parent]])
            for parent, token in zip(parents, tokens, strict=True)
        ]
        prefixes = prefixes.extend(torch.tensor(parents), torch.tensor(tokens))
    for source, tokens, seen in rows:
        expected = generated_scores(network, inputs[source], tokens)
        torch.testing.assert_close(torch.stack(seen), expected, atol=1e-4, rtol=0)
    return prefixes


def checked_way(family, folder, runtime, referents):
    folder, network, processor = tiny_models.saved(folder / "model", family)
    inputs = [inputs_of(processor, referent) for referent in referents]
    # The second speaker finds the first one's features on the disk.
    first, second = (PretrainedSpeaker(folder, runtime, PROMPT).begin(referents) for _ in range(2))
    assert (first.logits()[0] - first.logits()[2]).abs().max() > 1e-3, "The picture must matter"
    torch.testing.assert_close(first.logits(), second.logits())
    return check_random_search(second, network, inputs).prefixes


@pytest.mark.slow
@pytest.mark.parametrize("family", WAYS, ids=lambda family: family.__name__)
def test_reordered_rows_of_mixed_pictures_have_the_scores_of_generate(
    family, tmp_path, runtime, referents, monkeypatch
):
    monkeypatch.setattr(sharing, "SPARE_COLUMNS", 2)
    assert isinstance(checked_way(family, tmp_path, runtime, referents), WAYS[family])


def test_a_language_model_without_attention_has_the_scores_of_generate(tmp_path, runtime):
    folder, network, tokenizer = tiny_models.saved(tmp_path, tiny_families.state_space)
    texts = ["a dog", "a man on the grass", "a red"]
    with torch.inference_mode():
        speaker = PretrainedLanguageSpeaker(folder, runtime, "")
        prefixes = speaker.begin([Referent(text, text=text) for text in texts])
        check_random_search(prefixes, network, [tokenizer(text, return_tensors="pt") for text in texts])


def test_shortcuts_that_change_the_scores_are_passed_over(tmp_path, runtime, referents, monkeypatch):
    position, select = sharing._next_position, generation.Generation.select
    monkeypatch.setattr(sharing, "_next_position", lambda prompt: position(prompt) + 1)
    monkeypatch.setattr(generation.Generation, "select", lambda state, rows: select(state, sorted(rows)))
    monkeypatch.setattr(features, "LAYERS", (*features.LAYERS, "deepstack_features"))
    assert isinstance(checked_way(tiny_families.deepstack, tmp_path, runtime, referents), SeparatePrefixes)
    assert not (runtime.cache.root / "speaker-features").exists()


@pytest.mark.parametrize(("error", "way"), [(0, SharedPrefixes), (0.002, BatchedPrefixes)])
def test_the_check_is_as_strict_in_bf16(error, way, tmp_path, runtime, referents, monkeypatch):
    stacked = sharing._stacked
    monkeypatch.setattr(sharing, "_stacked", lambda *given: stacked(*given) * (1 + error))
    folder = tiny_models.saved(tmp_path / "model", tiny_families.deepstack)[0]
    prefixes = PretrainedSpeaker(folder, replace(runtime, precision="bf16")).begin(referents)
    assert isinstance(prefixes.prefixes, way) and prefixes.logits().dtype == torch.bfloat16


def test_a_model_whose_steps_are_not_those_of_generate_is_refused(tmp_path, runtime, referents, monkeypatch):
    step = generation.Generation.step
    monkeypatch.setattr(generation.Generation, "step", lambda state, tokens: step(state, tokens // 2))
    with pytest.raises(UserError, match="scores are off"):
        PretrainedSpeaker(tiny_models.saved(tmp_path / "model", tiny_models.llava)[0], runtime).begin(
            referents
        )


def test_a_captioner_that_was_saved_without_a_processor_speaks(tmp_path, runtime, referents):
    tokenizer, images = tiny_models.byte_tokenizer(), transformers.ViTImageProcessor(size=tiny_models.SQUARE)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        transformers.ViTConfig(**tiny_models.VISION),
        transformers.GPT2Config(**tiny_models.text_config(tokenizer)),
        decoder_start_token_id=tokenizer.bos_token_id,
    )
    network = transformers.VisionEncoderDecoderModel(config).eval()
    for part in (network, tokenizer, images):
        part.save_pretrained(tmp_path / "model")
    images = transformers.AutoImageProcessor.from_pretrained(tmp_path / "model")
    inputs = [images(open_image(referent.image), return_tensors="pt") for referent in referents]
    check_random_search(PretrainedSpeaker(str(tmp_path / "model"), runtime).begin(referents), network, inputs)


@pytest.mark.parametrize("kind", ["clip", "siglip", "not_invented_yet"])
def test_what_cannot_write_is_refused_from_its_config_alone(kind, tmp_path, runtime):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind, "vision_config": {}}))
    with pytest.raises(UserError, match=f"is a {kind} model"):
        PretrainedSpeaker(str(tmp_path), runtime)
