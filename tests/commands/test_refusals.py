"""Bad input is refused before any long work, with its cause and without a traceback."""

import pytest
import torch

from tests.running import refusal

pytestmark = pytest.mark.slow

EVALUATE = [
    ("data_root=nowhere", "data_root=nowhere is not a folder"),
    ("alpah=2", "Did you mean alpha?"),
    ("+alpah=2 decoder=rsa", "adds a key that nothing uses"),
    ("decoder=rsa alpha=-1", "alpha=-1 is out of range"),
    ("decoder=es lambda=1.5", "lambda=1.5 is out of range"),
    ("decoder=es alpha=2", "decoder=es does not use alpha"),
    ("decoder=rsa alpha=1,2", "use python sweep.py"),
    ("decoder=rssa", "decoder=rssa is unknown"),
    ("distractors=40", "the split has 40 images"),
    ("dataset=shapes_reg checkpoint=outputs/train/shapes", "is for captions"),
    ("checkpoint=outputs/train/shapes/vse.ckpt", "where a speaker is needed"),
    ("checkpoint=outputs/none", "there is no file"),
    ("listener_checkpoint=outputs/train/shapes_reg", "is for referring expressions"),
    ("listener=siglip listener_checkpoint=outputs/train/shapes", "is for a trained listener"),
    ("backbone=resnet50", "was trained on tiny"),
    ("output_root=empty", "python train.py dataset=shapes"),
    ("predictions=none.json", "none.json"),
    ("predictions=none.json decoder=rsa", "Remove decoder="),
    ("split=dev", "no split 'dev'"),
    ("precision=fp8", "Choose fp32 or bf16"),
    ("pretrained.prompt=Describe", "does not apply"),
    ("dataset=coco data_root=. download=false decoder=human", "caption_datasets.zip"),
]
SWEEP = [
    ("decoder=greedy,es alpha=1,2", "does not use alpha"),
    ("decoder=rsa alpha=1,-1", "alpha=-1 is out of range"),
    ("decoder=rsa distractors=2,400", "distractors=400 is too many"),
    ("decoder=rsa alpha=interval(0,1)", "no fixed values"),
    ("decoder=rsa,es hydra.sweep.subdir=same", "several cells one folder"),
]
TRAIN = [
    ("dataset=coco data_root=nowhere", "download=true"),
    ("dataset=refcocog download=false", "refcocog.zip"),
    ("trainer.max_epoch=1", "trainer.max_epoch is not an argument"),
    ("trainer.max_epochs=0", "epochs=0 is out of range"),
    ("alpha=1", "alpha is not a key"),
    ("model=speaker", "Choose from: adaptive, dialogue, vse"),
    ("model=mcn dataset.train=9", "finds boxes"),
    ("backbone=resnet5 dataset.train=9", "unknown to timm"),
    ("backbone=resnet26 dataset.train=9 download=false", "download=false forbids fetching it"),
    ("models.mcn.width=8 dataset.train=9", "has no effect"),
]


@pytest.mark.parametrize(
    ("command", "arguments", "cause"),
    [
        (name, *case)
        for name, cases in {"evaluate": EVALUATE, "sweep": SWEEP, "train": TRAIN}.items()
        for case in cases
    ],
)
def test_bad_input_is_named(home, command, arguments, cause):
    output = refusal(home, command, *arguments.split(), "logger=csv")
    assert cause in " ".join(output.split())
    assert not (home / "outputs/cache/predictions").exists()
    assert "Epoch" not in output


class Bomb:
    def __reduce__(self):
        return open, ("exploded", "w")


def test_a_checkpoint_that_names_a_function_is_refused_without_calling_it(home):
    torch.save({"format_version": 1, "model": Bomb()}, home / "bomb.ckpt")
    assert "which loading would call" in refusal(home, "evaluate", "checkpoint=bomb.ckpt")
    assert not (home / "exploded").exists()


def test_a_checkpoints_record_of_its_data_selects_no_code(home):
    path = home / "outputs/train/shapes/adaptive.ckpt"
    content = torch.load(path)
    content["training"]["data"] |= {
        "_target_": "os.mkdir",
        "train": "${oc.create:{_target_:os.mkdir,path:exploded}}",
    }
    torch.save(content, path)
    assert "dataset.train=${oc.create" in refusal(home, "evaluate")
    assert not (home / "exploded").exists()


def test_a_newer_checkpoint_is_refused(home):
    path = home / "outputs/train/shapes/adaptive.ckpt"
    torch.save(torch.load(path) | {"format_version": 99}, path)
    assert "Upgrade pragdiv" in refusal(home, "evaluate")


def test_a_missing_java_is_reported_before_decoding(home):
    assert "Java" in refusal(home, "evaluate", "metrics=[overlap,meteor]", env={"PATH": str(home)})
    assert not (home / "outputs/cache/predictions").exists()
