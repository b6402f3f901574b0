from pathlib import Path

import pytest
from hydra.utils import get_object

from pragdiv.commands import planning
from pragdiv.config import Config
from pragdiv.errors import UserError
from pragdiv.hydra_internals import Catalogue, as_override
from pragdiv.session import build, classes

CONF = Path(__file__).parents[2] / "conf"
COMMANDS = {
    "dataset": ("train", "sweep"),
    "decoder": ("evaluate",),
    "experiment": ("train", "evaluate", "sweep"),
    "listener": ("evaluate",),
    "logger": ("train", "evaluate"),
    "metrics": ("evaluate",),
    "models": ("train",),
    "hydra/launcher": ("sweep",),
}


CATALOGUE = Catalogue()
compose, written_option = CATALOGUE.compose, CATALOGUE.option


def grid(arguments):
    return planning.Grid(arguments, CATALOGUE)


def names(group):
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


@pytest.mark.parametrize(
    ("command", "choice"),
    [
        (command, f"{group}={name}")
        for group, own in COMMANDS.items()
        for name in names(group)
        for command in own
    ],
)
def test_every_file_composes_and_names_real_code(command, choice):
    targets = classes(Config.of(compose(command, [choice])).resolved)
    assert targets
    assert all(map(callable, targets))


def test_no_group_escapes_the_test_above():
    groups = {str(path.parent.relative_to(CONF)) for path in CONF.rglob("*.yaml")}
    others = {".", "grids", "speakers", "hydra/sweeper", "hydra/job_logging", "hydra/hydra_logging"}
    assert groups == set(COMMANDS) | others
    assert all(
        callable(get_object(written_option("speakers", name)["_target_"])) for name in names("speakers")
    )
    assert all(grid([]).decodings(written_option("grids", name)["cells"]) for name in names("grids"))


@pytest.mark.parametrize(
    ("experiment", "epochs", "lr", "backbone_lr"),
    [("paper_coco", 42, 4e-4, 1e-4), ("paper_reg", 50, 5e-4, 1e-5)],
)
def test_the_experiments_have_the_papers_recipes(experiment, epochs, lr, backbone_lr):
    config = compose("train", [f"experiment={experiment}"])
    recipe = build(config.models.adaptive.recipe)
    assert config.backbone == "resnet152"
    assert (recipe.batch_size, recipe.beta1, recipe.patience, recipe.backbone_lr) == (60, 0.8, 6, backbone_lr)
    assert recipe.stages() == [(20, False), (epochs, True)]
    assert [recipe.rate(epoch - 1) for epoch in (1, 20, 70)] == pytest.approx([lr, lr, lr / 2])
    assert compose("train").models.adaptive.recipe.finetune_after is None


def test_a_decoder_is_crossed_with_its_own_parameters_only():
    cells = grid(["decoder=greedy,rsa,es", "alpha=1,2", "lambda=0.3", "seed=0,1"]).decodings([])
    assert cells == [
        ("decoder=greedy",),
        ("decoder=rsa", "alpha=1"),
        ("decoder=rsa", "alpha=2"),
        ("decoder=es", "lambda=0.3"),
    ]


def test_the_commands_parameters_replace_the_grids():
    lines = written_option("grids", "captioning")["cells"]
    assert len(grid([]).decodings(lines)) == 17
    cells = grid(["alpha=2"]).decodings(lines)
    assert [cell for cell in cells if "decoder=rsa" in cell] == [("decoder=rsa", "alpha=2")]
    assert len(grid(["decoder=es"]).decodings(lines)) == 3


def test_a_sweep_that_is_too_large_is_refused():
    with pytest.raises(UserError, match="5,000 cells"):
        grid(["decoder=topk", "k=range(1,1000000000)", "temperature=0.5,1"]).decodings([])


@pytest.mark.parametrize(
    ("argument", "key", "value"),
    [
        ("predictions=résultats (1).json", "predictions", "résultats (1).json"),
        ("predictions=a=b.json", "predictions", "a=b.json"),
        ("predictions=Tom's.json", "predictions", "Tom's.json"),
        ("images=[IMG (1).jpg, é.png]", "images", ["IMG (1).jpg", "é.png"]),
        ("split=[val,testA]", "split", ["val", "testA"]),
    ],
)
def test_file_names_need_no_second_quoting(argument, key, value):
    assert compose("evaluate", [as_override(argument)])[key] == value
