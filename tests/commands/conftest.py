import shutil

import pytest

from tests.running import run

SMALL = {
    "shapes": (
        "dataset.train=240",
        "dataset.val=30",
        "dataset.test=40",
        "models.adaptive.recipe.batch_size=60",
    ),
    "shapes_reg": ("dataset.train=60", "dataset.val=8", "dataset.test=10"),
}


@pytest.fixture(scope="session")
def trained(session_folder, session_cache):
    """A folder whose outputs hold a small run of each built-in data set, `shapes` being the newer."""
    folder = session_folder / "trained"
    with session_cache.lock("trained"):
        if not (folder / "done").exists():
            folder.mkdir(exist_ok=True)
            for name in ("shapes_reg", "shapes"):
                arguments = (f"dataset={name}", *SMALL[name], "trainer.max_epochs=3", "logger=csv")
                run(folder, "train", *arguments, f"hydra.run.dir=outputs/train/{name}")
            (folder / "done").touch()
    return folder


@pytest.fixture(scope="session")
def demo(session_folder, session_cache):
    """A folder whose outputs hold the run that `make demo` trains."""
    folder = session_folder / "demo"
    with session_cache.lock("demo"):
        if not (folder / "done").exists():
            folder.mkdir(exist_ok=True)
            run(folder, "train", "dataset=shapes", "logger=csv")
            (folder / "done").touch()
    return folder


@pytest.fixture
def home(trained, tmp_path):
    """A working folder of one's own, as it is after training."""
    shutil.copytree(trained / "outputs", tmp_path / "outputs")
    return tmp_path


@pytest.fixture
def own_data(tmp_path):
    """A custom data set with images that a test may change."""
    import json
    import random

    from pragdiv.data import scenes

    rng, lines = random.Random(0), []
    for number, split in enumerate(["train"] * 30 + ["val"] * 6 + ["test"] * 20):
        scene = scenes.single_scene(rng)
        scenes.draw(scene).save(tmp_path / f"{number}.png")
        captions = [scenes.caption(scene, rng) for _ in range(3)]
        lines.append(
            json.dumps({"id": number, "image": f"{number}.png", "split": split, "captions": captions})
        )
    (tmp_path / "mine.jsonl").write_text("\n".join(lines))
    return ("dataset=custom", "dataset.file=mine.jsonl")
