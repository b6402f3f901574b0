import json
import shutil

import pytest
from PIL import Image

from pragdiv.storage.files import file_digest
from tests import tiny_models
from tests.running import Running, read_lines, refusal, run

pytestmark = pytest.mark.slow

QUICK = ("logger=csv", "metrics=[overlap,diversity,informativity]")
SCORES = ("accuracy", "cider", "bleu4", "rouge_l", "types", "novel", "coverage", "token_rank", "length")
TRAIN_OWN = (
    "backbone=tiny",
    "trainer.max_epochs=2",
    "logger=csv",
    "model=adaptive",
    "models.adaptive.hidden=32",
)


def scores(result):
    return {key: result.metrics[key] for key in SCORES}


def test_the_newest_run_supplies_the_speaker_the_data_and_the_listener(home):
    result = run(home, "evaluate", "decoder=es", "lambda=0.3", env={"PATH": str(home)})  # and no Java
    folder, metrics = home / "outputs/train/shapes", result.metrics
    assert result.path_after("Speaker:") == folder / "adaptive.ckpt"
    expected = {
        "dataset": "shapes",
        "split": "test",
        "decoder": "es",
        "lambda": 0.3,
        "distractors": 2,
        "items": 40,
    }
    expected |= {
        "listener": "vse",
        "seed": 0,
        "precision": "fp32",
        "tokeniser": "nltk",
        "backbone_tuned": False,
    }
    expected |= {"speaker_saw_split": False, "listener_steered": False, "format_version": 2, "ttr1": None}
    assert {key: metrics[key] for key in expected} == expected
    assert "alpha" not in metrics
    assert not any(isinstance(value, dict | list) for value in metrics.values())
    assert metrics["checkpoint_sha256"] == file_digest(folder / "adaptive.ckpt")
    assert metrics["listener_sha256"] == file_digest(folder / "vse.ckpt")
    assert metrics["code_version"].startswith("0.") and len(metrics["data_sha256"]) == 64
    details = json.loads((result.path_after("Results:") / "details.json").read_text())
    assert details["config"]["decoder"]["rule"]["lam"] == 0.3
    assert [said["id"] for said in result.predictions] == list(range(270, 310))
    assert all(said["text"] and len(said["distractors"]) == 2 for said in result.predictions)
    items = read_lines(result.path_after("Results:") / "items.jsonl")
    assert metrics["accuracy"] == pytest.approx(100 * sum(item["correct"] for item in items) / 40)
    assert "wandb sync" in result.output


@pytest.mark.parametrize("dataset", ["shapes", "shapes_reg"])
def test_our_own_predictions_score_the_same_when_read_back(home, dataset):
    ours = run(home, "evaluate", f"dataset={dataset}", "decoder=rsa", *QUICK)
    file = shutil.copy(ours.path_after("Results:") / "predictions.jsonl", home / "résultats (1).jsonl")
    again = run(home, "evaluate", f"checkpoint=outputs/train/{dataset}", f"predictions={file}", *QUICK)
    assert scores(again) == scores(ours)
    assert again.metrics["decoder"] == "predictions"


def test_text_is_scored_without_images_or_a_speaker(tmp_path, own_data):
    for image in tmp_path.glob("*.png"):
        image.unlink()
    metrics = run(
        tmp_path, "evaluate", *own_data, "decoder=human", "metrics=[overlap,diversity]", "logger=csv"
    ).metrics
    assert metrics["cider"] is None and metrics["types"] > 10 and metrics["listener"] is None


def test_without_a_listener_accuracy_is_null_and_the_command_to_train_one_is_given(home):
    (home / "outputs/train/shapes/vse.ckpt").unlink()
    result = run(home, "evaluate", *QUICK)
    assert result.metrics["accuracy"] is None
    assert "python train.py dataset=shapes model=vse" in result.output


def test_a_limit_takes_the_same_items_whatever_the_seed(home):
    first, second = (
        run(home, "evaluate", "decoder=topk", "limit=9", f"seed={s}", *QUICK).predictions for s in (0, 1)
    )
    assert [(said["id"], said["distractors"]) for said in first] == [
        (s["id"], s["distractors"]) for s in second
    ]
    assert [said["text"] for said in first] != [said["text"] for said in second]


def test_one_item_is_decoded_once(home):
    result = run(home, "evaluate", "limit=1", *QUICK)
    assert len(result.predictions) == 1 and result.metrics["cider"] is None


def test_training_on_the_evaluated_split_and_steering_by_the_judge_are_flagged(home):
    result = run(home, "evaluate", "split=train", "limit=5", "decoder=rerank", "self_judging=true", *QUICK)
    assert all(result.metrics[key] for key in ("speaker_saw_split", "listener_saw_split", "listener_steered"))
    assert "was trained on 5 of the 5 images" in result.output and "inflates its accuracy" in result.output


def test_one_option_switches_on_the_authors_departures(home, own_data):
    arguments = (*own_data, "checkpoint=outputs/train/shapes", "decoder=rsa", "metrics=overlap", "logger=csv")
    keys = ("sentinel_reset", "rsa_softmax", "allow_unknown", "count_restval")
    plain, theirs = (run(home, "evaluate", *arguments, f"as_authors={on}") for on in (False, True))
    assert [plain.metrics[key] for key in keys] == [False, False, False, True]
    assert [theirs.metrics[key] for key in keys] == [True, True, True, False]
    assert plain.predictions != theirs.predictions


def test_bfloat16_is_recorded_and_mostly_agrees(home):
    full, half = (run(home, "evaluate", f"precision={precision}", *QUICK) for precision in ("fp32", "bf16"))
    assert half.metrics["precision"] == "bf16"
    assert sum(a == b for a, b in zip(full.texts, half.texts, strict=True)) >= 32


def test_an_old_checkpoint_decodes_alike_after_the_data_was_prepared_again(tmp_path, own_data):
    run(tmp_path, "train", *own_data, *TRAIN_OWN)
    before = run(tmp_path, "evaluate", "metrics=overlap", "logger=csv")
    lines = read_lines(tmp_path / "mine.jsonl")
    for line in lines[:30]:
        line["captions"] = [f"aardvark {caption} zebra" for caption in line["captions"]]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, reversed(lines))))
    shutil.rmtree(tmp_path / "outputs/cache")
    after = run(tmp_path, "evaluate", "metrics=overlap", "logger=csv")
    assert after.texts == before.texts
    assert after.metrics["data_sha256"] != before.metrics["data_sha256"]


def change_checkpoint(home):
    import torch

    path = home / "outputs/train/shapes/adaptive.ckpt"
    content = torch.load(path)
    content["weights"]["to_logits.bias"][4:] = content["weights"]["to_logits.bias"][4:].flip(0) * 30
    torch.save(content, path)


def change_backbone(home):
    import torch

    for name in ("adaptive", "vse"):
        content = torch.load(path := home / f"outputs/train/shapes/{name}.ckpt")
        content["backbone"]["weights"]["stages.0.0.weight"] *= -1
        torch.save(content, path)


def change_images(home):
    contents = [(home / f"{number}.png").read_bytes() for number in range(36, 56)]
    for number, content in enumerate(reversed(contents), 36):
        (home / f"{number}.png").write_bytes(content)


def change_annotations(home):
    (home / "mine.jsonl").write_text(
        (home / "mine.jsonl").read_text().replace("red", "blue").replace("a ", "one ")
    )


@pytest.mark.parametrize("change", [change_checkpoint, change_backbone, change_images, change_annotations])
def test_nothing_stale_is_used_after_a_change(home, own_data, change):
    models = ("checkpoint=outputs/train/shapes", "listener=vse", "listener_checkpoint=outputs/train/shapes")
    arguments = ("evaluate", *own_data, *models, "decoder=es", *QUICK)
    before = run(home, *arguments)
    change(home)
    after, fresh = run(home, *arguments), run(home, *arguments, "cache_root=fresh")
    assert (after.predictions, scores(after)) == (fresh.predictions, scores(fresh))
    assert scores(after) != scores(before)


def test_a_damaged_cache_is_rebuilt(home):
    before = run(home, "evaluate", "decoder=es", *QUICK)
    for path in (home / "outputs/cache").rglob("*"):
        if path.is_file() and "shapes" not in path.relative_to(home).parts:
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    after = run(home, "evaluate", "decoder=es", *QUICK)
    assert (after.predictions, scores(after)) == (before.predictions, scores(before))


def test_two_jobs_share_one_empty_cache(home):
    jobs = [Running(home, "evaluate", "decoder=es", "cache_root=shared", *QUICK) for _ in range(2)]
    first, second = (job.result() for job in jobs)
    assert (first.status, second.status) == (0, 0), first.output + second.output
    assert scores(first) == scores(second)
    assert first.path_after("Results:") != second.path_after("Results:")


def test_an_unreadable_image_is_named_and_finished_features_are_kept(tmp_path, own_data):
    whole = (tmp_path / "20.png").read_bytes()
    (tmp_path / "20.png").write_bytes(whole[:100])
    assert "20.png" in refusal(tmp_path, "train", *own_data, *TRAIN_OWN)
    kept = list((tmp_path / "outputs/cache/features").glob("*/*.json"))
    assert [len(json.loads(index.read_text())["keys"]) for index in kept] == [16]
    (tmp_path / "20.png").write_bytes(whole)
    run(tmp_path, "train", *own_data, *TRAIN_OWN)
    indexes = (tmp_path / "outputs/cache/features").glob("*/*.json")
    assert sorted(len(json.loads(index.read_text())["keys"]) for index in indexes) == [16, 20]


def test_exported_items_are_blind_and_answers_to_them_are_scored(home):
    result = run(home, "evaluate", "limit=6", "export=study", *QUICK)
    assert len(list(result.path_after("Items for outside listeners:").rglob("*.*"))) > 6
    answers = [
        f"{said['id']},{said['id'] if n < 3 else said['distractors'][0]}"
        for n, said in enumerate(result.predictions)
    ]
    (home / "answers.csv").write_text("\n".join(["id,choice", *answers]))
    texts = f"predictions={result.path_after('Results:') / 'predictions.jsonl'}"
    judged = run(home, "evaluate", "limit=6", texts, "listener=file", "listener.answers=answers.csv", *QUICK)
    assert judged.metrics["accuracy"] == 50


@pytest.fixture
def photos(home):
    from pragdiv.data import scenes

    def drawn(colour):
        return scenes.draw(
            scenes.Scene(
                "snow", (scenes.Figure("circle", colour, "big", "plain", (9, 9, 85, 85)),), (0, 0, 0)
            )
        )

    turned = Image.Exif()
    turned[0x0112] = 6
    drawn("red").save(home / "IMG (1).jpg", exif=turned)
    drawn("blue").convert("RGBA").save(home / "b.png")
    drawn("green").save(home / "c.webp")
    return "images=[IMG (1).jpg,b.png,c.webp]"


def test_own_pictures_get_two_captions_each_and_a_trace_page(home, photos):
    result = run(home, "evaluate", photos, "decoder=rsa", "alpha=5")
    page = result.path_after("Trace:")
    said = read_lines(page.with_name("predictions.jsonl"))
    assert [line["id"] for line in said] == ["IMG (1).jpg", "b.png", "c.webp"]
    assert len({line["text"] for line in said}) == 3
    assert all(
        line[key] in result.output and line[key] in page.read_text()
        for line in said
        for key in ("text", "literal")
    )


def test_a_file_that_is_no_image_is_named(home, photos):
    (home / "b.png").write_text("words")
    assert "b.png as an image" in refusal(home, "evaluate", photos, "decoder=rsa")


def test_a_pretrained_speaker_needs_no_training(home, photos):
    folder, *_ = tiny_models.saved(home / "blip", tiny_models.blip)
    arguments = (f"speaker={folder}", "decoder=es", "max_length=3", "output_root=untrained")
    assert run(home, "evaluate", photos, *arguments).path_after("Trace:").exists()
    result = run(
        home, "evaluate", "dataset=shapes_reg", "dataset.test=2", "dataset.train=9", *arguments, *QUICK
    )
    assert result.metrics["speaker"] == str(folder) and 0 < result.metrics["length"] <= 3


@pytest.mark.parametrize(("split", "items"), [("2017", 4), ("[2017,2018]", 7)])
def test_a_split_may_be_named_by_a_number(tmp_path, split, items):
    rows = [f"{number}.png,a dog,{2017 + number % 2}" for number in range(7)]
    (tmp_path / "years.csv").write_text("\n".join(["image,text,split", *rows]))
    data = ("dataset=custom", "dataset.file=years.csv", f"split={split}")
    result = run(tmp_path, "evaluate", *data, "decoder=human", "metrics=[diversity]", "logger=csv")
    assert result.metrics["items"] == items
