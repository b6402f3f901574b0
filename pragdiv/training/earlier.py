"""What a train command takes from the run that `ckpt_path=` names: its models and its settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pragdiv.config.hydra_internals import Node, quoted
from pragdiv.config.job import Config
from pragdiv.errors import UserError
from pragdiv.trained import Checkpoint
from pragdiv.training.saving import TORCH_CLASS

# What `ckpt_path=` takes from its run, besides the data set and the model's own settings.
INHERITED = ("seed", "limit", "precision")
INHERITED_BY_TRAINER = ("accumulate_grad_batches", "gradient_clip_val", "limit_train_batches")
OPTIMISERS = ("optimizer", "scheduler")
USUAL_DATASET = "shapes"  # as in conf/train.yaml


def model_kinds(config: Config) -> list[str]:
    return list(dict.fromkeys([*config.models, *config.catalogue.names("models")]))


def starting_models(config: Config) -> dict[str, Checkpoint]:
    """Return the models that `ckpt_path=` names: one file's, or those of a run's folder."""
    if not config.ckpt_path:
        return {}
    path = config.path("ckpt_path")
    if not path.is_dir():
        stored = Checkpoint.load(path, config.model)
        if stored.model not in model_kinds(config):
            raise UserError(f"{path} holds a model of kind '{stored.model}', which conf/models lacks.")
        return {stored.model: stored}
    files = {
        model: path / f"{model}.ckpt" for model in ([config.model] if config.model else model_kinds(config))
    }
    if not (
        found := {model: Checkpoint.load(file, model) for model, file in files.items() if file.is_file()}
    ):
        names = " or ".join(file.name for file in files.values())
        raise UserError(
            f"ckpt_path={config.ckpt_path} has no {names}. Give a finished run's folder or a file."
        )
    return found


def with_earlier_settings(config: Config, earlier: dict[str, Any]) -> Config:
    """Return the config with what the user has not set as it was in the run of `ckpt_path=`."""
    # An experiment with rewards suits any data set, so it goes on with the speaker's unless it names one.
    if "experiment" in config.given and not (config.rewards and config.choices["dataset"] == USUAL_DATASET):
        return config
    if "dataset" not in config.given and earlier.get("dataset") != config.choices["dataset"]:
        if earlier.get("dataset") not in config.catalogue.names("dataset"):
            raise UserError(f"{config.ckpt_path} names no data set that pragdiv knows. Give dataset=.")
        overrides = [f"dataset={quoted(earlier['dataset'])}", *config.overrides]
        config = Config.of(config.catalogue.compose(config.config_name, overrides), config.catalogue)
    if earlier.get("dataset") != config.choices["dataset"]:
        return config
    settings = earlier.get("config", {})
    inherited = {key: settings[key] for key in INHERITED if key in settings and key not in config.given}
    trainer = {
        key: value for key, value in settings.get("trainer", {}).items() if key in INHERITED_BY_TRAINER
    }
    numbers = {key: value for key, value in trainer.items() if isinstance(value, int | float)}
    return replace(config, **inherited, trainer=numbers | config.trainer)


def with_earlier_rewards(config: Config, earlier: Mapping[str, Any]) -> Config:
    """Return the config with the rewards and the tuning of the run of `ckpt_path=`, unless it has its own."""
    if "rewards" not in earlier or "experiment" in config.given:
        return config
    stored = earlier.get("config", {})
    tuning = _inherited(config.tuning, stored.get("tuning", {}), "tuning", config.given)
    typed = {key.partition(".")[0] for key in config.given}
    optimisation = {
        key: stored[key]
        for key in OPTIMISERS
        if key not in typed and TORCH_CLASS.fullmatch(str((stored.get(key) or {}).get("_target_")))
    }
    config = replace(config, tuning=tuning, **optimisation)
    if config.rewards or "rewards" in config.given:
        return config
    rewards = {}
    for name in stored.get("rewards") or earlier["rewards"]:
        # Classes come from the config's own files, since a checkpoint must not choose what is imported.
        node = (
            config.option("rewards", name).get(name, {}) if name in config.catalogue.names("rewards") else {}
        )
        before = stored.get("rewards", {}).get(name, {})
        if not node or node["_target_"] != before.get("_target_"):
            raise UserError(
                f"{config.ckpt_path} was tuned on the reward {name}, which conf/rewards lacks. Name the "
                "rewards with rewards=, or give 'rewards=[]' to go on with people's texts instead."
            )
        rewards[name] = _inherited(node, before, f"rewards.{name}", config.given)
    return replace(config, rewards=rewards)


def _inherited(node: Node, earlier: Node, place: str, given: frozenset[str]) -> Node:
    """Return the node with the earlier run's plain values, except for those that the user has set."""
    merged = dict(node)
    for key in earlier.keys() - {"_target_"}:
        if isinstance(earlier[key], Mapping) and isinstance(node.get(key), Mapping):
            merged[key] = _inherited(node[key], earlier[key], f"{place}.{key}", given)
        elif not isinstance(earlier[key], Mapping) and f"{place}.{key}" not in given:
            merged[key] = earlier[key]
    return merged
