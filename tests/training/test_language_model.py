import json
import shutil

import pytest
import torch
from pytorch_lightning import Trainer

from pragdiv.api import Lab
from pragdiv.errors import UserError
from pragdiv.speakers.pretrained.tuned import TunedSpeaker
from pragdiv.training.language_model import LanguageModelModule
from tests import tiny_models
from tests.running import refusal, run

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")
TEXTS = {"name[A]": "A red dog.", "name[B], near[C]": "The small horse, by a café!"}
QUIET = dict.fromkeys(
    ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False
)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "e2e").mkdir()
    for name in ("trainset", "devset", "testset_w_refs"):
        rows = ["mr,ref", *(f'"{given}","{text}"' for given, text in TEXTS.items())]
        (tmp_path / f"e2e/{name}.csv").write_text("\n".join(rows))
    return {"dataset": "e2e", "data_root": tmp_path, "output_root": tmp_path / "outputs"}


def base_model(folder, family):
    return tiny_models.saved(folder / "base", getattr(tiny_models, family))[0]


def fitted(module, data, path, epochs):
    trainer = Trainer(accelerator="cpu", max_epochs=epochs, limit_val_batches=0, **QUIET)
    trainer.fit(module, Lab(**data).datamodule(module.name, batch_size=2))
    trainer.save_checkpoint(path)
    return path


@pytest.mark.parametrize("family", ["t5", "llama", "gpt2"])
def test_a_tuned_model_says_what_it_learnt_without_its_base(family, data, tmp_path):
    module = LanguageModelModule(base=base_model(tmp_path, family), prompt="Say {input}:", lr=0.01)
    path = fitted(module, data, tmp_path / "tuned.ckpt", 60)
    shutil.rmtree(tmp_path / "base")
    lab = Lab(checkpoint=path, metrics=["diversity"], **data)
    games = lab.games(distractors=0)
    said = lab.decode(games, "greedy")
    assert [utterance.text for utterance in said] == list(TEXTS.values())
    scores, others = lab.score(games, said), ["a cat", "the grass"]
    assert (scores["novel"], scores["speaker_saw_split"]) == (0, True)
    expected = module.eval().speaker().log_likelihoods(games, others)
    assert lab.speaker.log_likelihoods(games, others) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_the_loss_is_the_speakers_surprisal_whole_or_in_parts(family, data, tmp_path):
    batches = Lab(**data).datamodule("language_model")
    module = LanguageModelModule(batches, base=base_model(tmp_path, family)).eval()
    batch, tokens = batches.collate(batches.examples, 0), sum(len(reply) for _, reply in batches.examples)
    expected = -sum(module.speaker().log_likelihoods(batches.games("val"), list(TEXTS.values()))) / tokens
    module.passes = 2
    in_parts = sum(share * module.loss(part) for share, part in module.parts(batch))
    assert [module.loss(batch).item(), in_parts.item()] == pytest.approx([expected] * 2, abs=1e-4)


def test_a_checkpoint_names_no_code_and_must_be_whole(data, tmp_path, runtime):
    path = fitted(LanguageModelModule(base=base_model(tmp_path, "llama")), data, tmp_path / "tuned.ckpt", 1)
    content = torch.load(path)
    named = dict.fromkeys(("attn_implementation", "_attn_implementation_internal"), "no_such_attention")
    named["auto_map"] = {"AutoModelForCausalLM": "absent.Model"}
    content["sizes"]["config"] = json.dumps(json.loads(content["sizes"]["config"]) | named)
    torch.save(content, path)
    config = TunedSpeaker.load(path, runtime).network.config
    assert config._attn_implementation == "sdpa" and not hasattr(config, "auto_map")
    del content["state_dict"]["network.body.model.norm.weight"]
    torch.save(content, path)
    with pytest.raises(UserError, match=r"is damaged: it lacks the weight model\.norm"):
        TunedSpeaker.load(path, runtime)


def test_a_reference_beyond_the_context_is_named_before_training(data, tmp_path):
    with (tmp_path / "e2e/trainset.csv").open("a") as file:
        file.write("\nname[D]," + "dog " * 200)
    with pytest.raises(UserError, match=r"The input train-3 .* holds 160"):
        LanguageModelModule(Lab(**data).datamodule("language_model"), base=base_model(tmp_path, "t5"))


@pytest.mark.slow
def test_the_command_tunes_a_named_speaker_and_continues_to_the_weights_of_one_run(data, tmp_path):
    common = ("logger=csv", "dataset=e2e", f"data_root={tmp_path}", "model=language_model")
    speaker = (f"speaker={base_model(tmp_path, 't5')}", "pretrained.prompt='Say {input}'")
    run(tmp_path, "train", *common, *speaker, "trainer.max_epochs=2", "hydra.run.dir=whole")
    run(tmp_path, "train", *common, *speaker, "trainer.max_epochs=1", "hydra.run.dir=half")
    output = run(
        tmp_path, "train", *common, "ckpt_path=half", "trainer.max_epochs=2", "hydra.run.dir=rest"
    ).output
    whole, rest = (torch.load(tmp_path / name / "language_model.last.ckpt") for name in ("whole", "rest"))
    assert rest["training"]["backbone"] is None
    assert "Continuing language_model" in output and rest["sizes"]["wording"]["template"] == "Say {input}"
    torch.testing.assert_close(rest["weights"], whole["weights"], atol=0, rtol=0)
    metrics = run(
        tmp_path, "evaluate", "logger=csv", "metrics=[overlap]", "decoder=rsa", "max_length=2"
    ).metrics
    assert metrics["speaker"].endswith("base (fine-tuned)")
    assert "these referents are pictures" in refusal(tmp_path, "train", "dataset=shapes", speaker[0])
