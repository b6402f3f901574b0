import subprocess
import sys
from pathlib import Path

import pytest
from hydra.utils import get_object

from pragdiv.config.building import build, classes
from pragdiv.config.hydra_internals import Catalogue, as_override, explanation
from pragdiv.config.job import Config
from pragdiv.config.schema import KEYS
from pragdiv.errors import UserError
from pragdiv.evaluation import grid as planning

CONF = Path(__file__).parents[2] / "conf"
COMMANDS = {
    "callbacks": ("train",),
    "optimizer": ("train",),
    "scheduler": ("train",),
    "dataset": ("train", "sweep"),
    "decoder": ("evaluate",),
    "experiment": ("train", "evaluate", "sweep"),
    "listener": ("evaluate",),
    "logger": ("train", "evaluate"),
    "metrics": ("evaluate",),
    "models": ("train",),
    "rewards": ("train",),
    "tuning": ("train",),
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


@pytest.mark.parametrize("name", [name for name in names("experiment/tuned_on") if "_" in name])
def test_an_experiment_takes_its_settings_for_a_data_set(name):
    experiment, _, dataset = name.rpartition("_")
    here, elsewhere = (
        Config.of(compose("train", [f"experiment={experiment}", f"dataset={each}"]))
        for each in (dataset, "refcoco")
    )
    assert here.rewards.keys() == elsewhere.rewards.keys() and here.tuning != elsewhere.tuning


def test_no_group_escapes_the_test_above():
    groups = {str(path.parent.relative_to(CONF)) for path in CONF.rglob("*.yaml")}
    others = {
        ".",
        "experiment/tuned_on",
        "grids",
        "speakers",
        "trained_speakers",
        "hydra/sweeper",
        "hydra/job_logging",
        "hydra/hydra_logging",
    }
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
    assert (recipe.finetune_after, recipe.epochs) == (20, epochs)
    assert [recipe.lr * recipe.share(n - 1) for n in (1, 20, 70)] == pytest.approx([lr, lr, lr / 2])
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


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        ("evaluate", "alpah=2", "Did you mean alpha?"),
        ("evaluate", "datset=coco", "Did you mean dataset?"),
        ("evaluate", "decoder.serch.width=2", "Did you mean decoder.search.width?"),
        ("evaluate", "dataset=coco dataset.archive.ulr=x", "Did you mean dataset.archive.url?"),
        ("evaluate", "+callbacks.x=1", "adds a key that nothing uses"),
        ("evaluate", "+metrics.x=1", "adds a key that nothing uses"),
        ("evaluate", "+dataset.file=x", "adds a key that nothing uses"),
        ("evaluate", "+pretrained.promt=x", "Did you mean pretrained.prompt?"),
        ("evaluate", "decoder=es +decoder.rule.lamb=1", "Did you mean decoder.rule.lam?"),
        ("evaluate", "beam_width=wide", "Give a whole number"),
        ("evaluate", "keep_single=maybe", "Give true or false"),
        ("evaluate", "limit=0", "out of range"),
        ("train", "+alpha=1", "adds a key that nothing uses"),
        ("train", "trainer.max_epoch=1", "Did you mean trainer.max_epochs?"),
        ("train", "+models.vse.recipe.epoch=1", "Did you mean models.vse.recipe.epochs?"),
    ],
)
def test_a_mistyped_key_or_value_is_named_with_the_nearest_key(command, arguments, message):
    with pytest.raises(Exception) as raised:
        Config.of(compose(command, map(as_override, arguments.split())))
    assert message in explanation(raised.value)


def test_a_files_key_is_refused_if_it_is_a_slip_and_noted_if_it_is_unused(tmp_path, caplog):
    (tmp_path / "experiment").mkdir()
    for name, line in {"slip": "alhpa: 3", "noted": "owner: me"}.items():
        (tmp_path / f"experiment/{name}.yaml").write_text(f"# @package _global_\n{line}")
    catalogue = Catalogue([*CATALOGUE.sources, f"file://{tmp_path}"])
    with pytest.raises(UserError, match="Did you mean alpha"):
        Config.of(catalogue.compose("evaluate", ["experiment=slip"]))
    Config.of(catalogue.compose("evaluate", ["experiment=noted"]))
    assert "sets owner, which nothing uses" in caplog.text


def test_added_keys_that_something_reads_are_taken():
    added = ["++limit=3", "+decoder.search.finish_all=true", "speaker=x", "+pretrained.processor={size:1}"]
    config = Config.of(compose("evaluate", added))
    assert (config.limit, config.pretrained.processor) == (3, {"size": 1})


def test_mistakes_and_help_import_no_torch(tmp_path):
    script = """
import contextlib, importlib, sys
for command, *arguments in map(str.split, sys.argv[1:]):
    sys.argv = [command, *arguments]
    with contextlib.suppress(SystemExit):
        importlib.import_module(f"pragdiv.commands.{command}").main()
print("torch" in sys.modules)
"""
    slips = [
        "evaluate +callbacks.x=1",
        "sweep limt=1,2",
        "sweep decoder=es lamda=1",
    ]
    command = [sys.executable, "-c", script, *slips, "train --help", "evaluate --help", "sweep --help"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.stderr.count("Error: ") == len(slips) and done.stdout.endswith("False\n")
    assert done.stdout.count("Examples:") == 3
    assert [name for name, own in KEYS.items() if own.metadata["meaning"][:30] not in done.stdout] == []
