"""Adapters, revisions, types, device maps and quantisation, against transformers' and PEFT's own loading."""

import json
from pathlib import Path

import peft
import pytest
import torch
import transformers

from pragdiv.api import Lab
from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.speakers.pretrained import PretrainedSpeaker
from tests import tiny_models
from tests.speakers.test_families import PROMPT, check_random_search, inputs_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_models.saved(tmp_path_factory.mktemp("base"), tiny_models.llava)


@pytest.fixture
def referents(tmp_path):
    return tiny_models.pictures(tmp_path)


def loaded(folder, **options):
    return transformers.AutoModelForImageTextToText.from_pretrained(folder, **options)


def adapter(base, folder, config=None):
    """It changes the image encoder too, so the base's stored features would be wrong for it."""
    config = config or peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(loaded(base[0]), config).eval()
    adapted.save_pretrained(folder)
    return str(folder), adapted


def test_an_adapter_gives_pefts_scores_whether_it_or_its_base_is_named(base, tmp_path, runtime, referents):
    folder, adapted = adapter(base, tmp_path / "adapter")
    plain = PretrainedSpeaker(base[0], runtime, PROMPT)
    plain.begin(referents)
    added = PretrainedSpeaker(base[0], runtime, PROMPT, adapter=folder)
    named = PretrainedSpeaker(folder, runtime, PROMPT)
    for speaker in (added, named):
        check_random_search(speaker.begin(referents), adapted, [inputs_of(base[2], r) for r in referents])
    adapter(base, folder)  # as after more training
    assert added.digest == named.digest not in (plain.digest, PretrainedSpeaker(folder, runtime).digest)


@pytest.mark.filterwarnings("ignore:.*missing adapter keys")
def test_adapters_that_would_be_left_out_are_refused(base, tmp_path, runtime, referents):
    folder = Path(adapter(base, tmp_path / "adapter")[0])
    config = json.loads((folder / "adapter_config.json").read_text())
    for changes, message in [
        ({"target_modules": ["q_proj"]}, "does not fit"),
        ({"peft_type": "PROMPT_TUNING", "num_virtual_tokens": 4}, "works on the prompt"),
    ]:
        (folder / "adapter_config.json").write_text(json.dumps(config | changes))
        with pytest.raises(UserError, match=message):
            PretrainedSpeaker(base[0], runtime, adapter=folder).begin(referents)


def test_a_model_partly_on_the_disk_gives_the_same_scores(base, runtime, referents):
    places = dict.fromkeys(["model.vision_tower", "model.multi_modal_projector", "lm_head"], "cpu")
    speaker = PretrainedSpeaker(
        base[0], runtime, PROMPT, device_map=places | {"model.language_model": "disk"}
    )
    check_random_search(speaker.begin(referents), base[1], [inputs_of(base[2], r) for r in referents])
    assert speaker.network.hf_device_map["model.language_model"] == "disk"


@pytest.mark.parametrize("kind", ["dtype", "quantization_config"])
def test_a_rounded_model_is_the_one_that_transformers_loads(kind, base, runtime, referents):
    ours, theirs = "float16", torch.float16
    if kind == "quantization_config":
        ours = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
        theirs = transformers.BitsAndBytesConfig(**ours)
    exact = PretrainedSpeaker(base[0], runtime, PROMPT).begin(referents).logits()
    prefixes = PretrainedSpeaker(base[0], runtime, PROMPT, **{kind: ours}).begin(referents)
    network, inputs = loaded(base[0], **{kind: theirs}), inputs_of(base[2], referents[0])
    with torch.inference_mode():
        expected = network(**inputs.to(network.dtype)).logits[0, -1]
    torch.testing.assert_close(prefixes.logits()[0], expected, atol=0.02, rtol=0)
    assert not torch.allclose(prefixes.logits().float(), exact, atol=1e-3)
    assert prefixes.extend(torch.tensor([1, 0, 0]), torch.tensor([5, 6, 7])).logits().isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"revision": "abc"}, "is a folder, which has no revision"),
        ({"dtype": "int8"}, "Choose from: float32"),
        ({"adapter_revision": "abc"}, "needs pretrained.adapter"),
        ({"quantization_config": "4bit"}, "load_in_4bit"),
        ({"quantization_config": {"load_in_4bit": True, "bnb_4bit_typ": "nf4"}}, "no option bnb_4bit_typ"),
        (
            {"quantization_config": {"quant_method": "gptq", "bits": 4}},
            "cannot be loaded with the quantisation",
        ),
    ],
)
def test_options_that_cannot_work_are_named(options, message, base, runtime):
    with pytest.raises(UserError, match=message):
        PretrainedSpeaker(base[0], runtime, **options)


def test_each_option_reaches_the_settings_that_identify_a_cell(base, tmp_path):
    given = {"adapter": adapter(base, tmp_path / "adapter")[0], "dtype": "float16", "device_map": "cpu"}
    keys = {f"pretrained.{name}": value for name, value in given.items()}
    keys["pretrained.quantization_config"] = {"load_in_4bit": True}
    settings = Lab(speaker=base[0], output_root=tmp_path, **keys).speaker.settings
    assert settings.items() >= (given | {"quantization_config": '{"load_in_4bit": true}'}).items()


def test_a_model_that_sees_pictures_also_speaks_about_text(tmp_path, runtime):
    folder, network, processor = tiny_models.saved(tmp_path / "model", tiny_models.qwen2_vl)
    (tmp_path / "rows.csv").write_text("input,text,split\na dog,one dog,test\na man,one man,test\n")
    keys = {"dataset.file": tmp_path / "rows.csv", "columns.input": "input"}
    lab = Lab(speaker=folder, dataset="custom", output_root=tmp_path, **keys)
    chat = [{"role": "user", "content": [{"type": "text", "text": lab.speaker.settings["prompt"]}]}]
    template = processor.apply_chat_template(chat)
    texts = ["a dog", "the man on the left"]
    inputs = [processor.tokenizer(template.replace("{input}", text), return_tensors="pt") for text in texts]
    with torch.inference_mode():
        check_random_search(lab.speaker.begin([Referent(text, text=text) for text in texts]), network, inputs)
