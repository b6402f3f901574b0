"""Every setting as a typed field, checked once and before torch is imported. The defaults are in conf/."""

import ast
import importlib.util
import logging
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ValidationError

from pragdiv.errors import UserError, check_number, nearest, similar
from pragdiv.hydra_internals import CHOSEN_LATER, Catalogue, Node, key_of, without_hydra
from pragdiv.progress import say_once
from pragdiv.storage.results import flattened

log = logging.getLogger(__name__)

Number = int | float  # kept as it was typed, so that results say 1 and not 1.0
PICTURES = "pictures"  # the data set of images=
TRAINER = "pytorch_lightning.trainer.trainer.Trainer"


def key(meaning: str, span: tuple[int, int] | None = None, choices: tuple[str, ...] = ()) -> Any:
    return field(metadata={"meaning": meaning, "span": span, "choices": choices})


@dataclass
class PretrainedSettings:
    prompt: str | None = key("What the speaker is asked about an image. null leaves it to the preset")
    reg_prompt: str | None = key("What it is asked about an object")
    region: str | None = key("How it is shown an object", choices=("crop", "box"))
    processor: Any = key("Options of its processor, as in '{do_image_splitting:false}'")
    trust_remote_code: bool = key("Run the code that comes with the model")


@dataclass
class Settings:
    """The schema of all three commands. A key that a command lacks is None there."""

    dataset: Any = key("The data set. In evaluation, null is the checkpoint's")
    data_root: str = key("The folder of the data sets")
    output_root: str = key("The folder of runs, offline W&B files and the cache")
    cache_root: str = key("A folder that jobs can share. Deleting it loses only time")
    download: bool | None = key("null fetches what is missing, true also makes a data_root, false is offline")
    columns: Any = key("Which column of your files is the id, image, text and so on, as in columns.text=pred")
    backbone: str | None = key("tiny, resnet152, a timm name or a weights file. null is the data set's")
    listener: Any = key("Who judges the texts, and is trained if need be. null is the data set's")
    logger: Any = key("Where runs are recorded")
    seed: int = key("For training, sampling, random distractors and the human row", (0, 2**63 - 1))
    limit: int | None = key("Take a fixed random subset of this many items", (1, 10**9))
    device: str = key("auto, cpu, mps, cuda or cuda:1. auto takes a GPU that works")
    batch_size: int | None = key("Rows on the device at once. null suits the device", (1, 10**6))
    precision: str = key("Of backbones, listeners, training and decoding", choices=("fp32", "bf16"))
    as_authors: bool = key("Follow the authors' code where it departs from the papers' formulas")
    count_restval: bool | None = key("Count restval's words. null is the opposite of as_authors")
    allow_unknown: bool = key("Let the speaker say the unknown token, and delete it afterwards")

    model: str | None = key("Train only this one of the models: adaptive, vse or mcn")
    models: Any = key("Each model's sizes and recipe, as in models.adaptive.recipe.lr=1e-3")
    trainer: Any = key("Any argument of Lightning's Trainer, as in trainer.max_epochs=3")
    optimizer: Any = key("adam, adamw or sgd, at each recipe's lr")
    scheduler: Any = key("cosine, plateau or step. null is each recipe's half_life")
    callbacks: Any = key("A list of Lightning's callbacks, as in 'callbacks=[early_stopping,lr_monitor]'")
    ckpt_path: str | None = key("A finished run or a .ckpt file, to continue or, with changes, to fine-tune")
    resume: bool = key("Go on with an interrupted run of the same settings")
    save_seconds: Number = key("The most work that a kill can cost", (0, 10**7))
    workers: int = key("Processes that load batches", (0, 256))

    checkpoint: str | None = key("A run's folder or its .ckpt file. null is the newest under output_root")
    predictions: str | None = key("A file of anyone's output, to score in place of a speaker's")
    speaker: str | None = key("A file of conf/speakers, or a pretrained model's name or folder")
    pretrained: PretrainedSettings = key("")
    sentinel_reset: bool = key("Give the sentinel gate zeros while decoding, as the authors' code does")
    listener_checkpoint: str | None = key("A trained listener. null is the one of the speaker's run")
    images: Any = key("Your own pictures, to be told from each other: a folder, a glob or a list of files")
    split: Any = key("A split, a list of splits to pool, or all")
    distractors: int | str | None = key("A count, or all. null is 2 for captions and all for objects")
    distractor_source: str | None = key(
        "jaccard or random; for objects referred, annotated or category; visual; given"
    )
    distractor_encoder: str | None = key(
        "The backbone that finds visual distractors. null is DINOv2, or tiny"
    )
    keep_single: bool = key("Keep objects that have no distractor, for the text metrics")
    metrics: Any = key("A list of the metrics to compute")
    tokeniser: str = key("Of the overlap scores: nltk, or ptb, which needs Java")
    export: str | None = key("A folder for the items, shuffled and blind, for outside listeners")
    export_task: str = key("What outside listeners give", choices=("choice", "box"))

    decoder: Any = key("How texts are found. It takes those of the following keys that its file names")
    alpha: Number = key("RSA: the listener's weight. 0 is the literal speaker")
    lambda_: Number = key("ES: 1 is the literal speaker, and 0 suppresses most")
    k: int = key("Top-k: how many tokens to sample from")
    p: Number = key("Nucleus and typical sampling: the mass to sample from")
    min_p: Number = key("Min-p: the share of the best token's probability that a token needs")
    temperature: Number = key("Of sampling")
    beam_width: int = key("Hypotheses in a beam")
    max_length: int = key("Words at which a text is cut")
    plausibility: Number = key("Keep only tokens with this share of the best one's literal probability")
    carry_belief: bool = key("RSA: carry the listener's belief from word to word")
    rsa_softmax: bool = key("RSA: take a softmax of probabilities, as the authors' code does")
    samples: int = key("Texts to rerank")
    candidates: int = key("Continuations that a guide chooses among at each word")
    guide: str = key("The listener that steers: vse, siglip or clip")
    guide_checkpoint: str | None = key("A trained guide. null is the one of the speaker's run")
    guide_weight: Number = key("The guide's share of the score")
    guide_fit: Number = key("The weight of the guide's fit to the target alone")

    grid: str | None = key("A file of conf/grids. null, without decoder=, is that of the data set's paper")
    separate_splits: bool = key("Evaluate pooled splits, such as testA and testB, one by one")
    baseline: bool = key("Set by the sweep, for what it computes only to compare with")


KEYS = {
    **{own.name.removesuffix("_"): own for own in fields(Settings) if own.name != "pretrained"},
    **{f"pretrained.{own.name}": own for own in fields(PretrainedSettings)},
}


@dataclass(kw_only=True)
class Config(Settings):
    """One job's checked settings, and where they came from."""

    command: str
    resolved: Node  # as results record it
    written: Node  # with its interpolations
    choices: dict[str, Any]  # the file chosen for each group
    given: frozenset[str]  # the keys that the user typed
    catalogue: Catalogue

    @classmethod
    def of(cls, config: DictConfig, catalogue: Catalogue | None = None) -> "Config":
        """Takes a job's config, or a whole one with its `hydra` node."""
        hydra, own = config.hydra if "hydra" in config else HydraConfig.get(), without_hydra(config)
        resolved: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
        written: Any = OmegaConf.to_container(own)
        catalogue = catalogue or Catalogue.of(hydra)
        added = [key_of(override) for override in hydra.overrides.task if override.startswith("+")]
        choices = dict(hydra.runtime.choices)
        command = "sweep" if "baseline" in written else "evaluate" if "decoder" in written else "train"
        _refuse_unknown(written, [name for name in added if name not in choices], catalogue, command)
        values = {name: _checked(name, resolved) for name in KEYS}
        nested = {own.name: values.pop(f"pretrained.{own.name}") for own in fields(PretrainedSettings)}
        return cls(
            **{KEYS[name].name: value for name, value in values.items()},
            pretrained=PretrainedSettings(**nested),
            command=command,
            resolved=resolved,
            written=written,
            choices=choices,
            given=frozenset(map(key_of, hydra.overrides.task)),
            catalogue=catalogue,
        )

    def __post_init__(self) -> None:
        if self.speaker and self.checkpoint:
            raise UserError("speaker= and checkpoint= each name what to evaluate. Give one of them.")
        if self.predictions and "decoder" in self.given:
            raise UserError("predictions= scores a file, so there is nothing to decode. Remove decoder=.")
        if self.images is not None and (name := self.choices.get("dataset")) not in (None, PICTURES):
            raise UserError(
                f"images= needs no data set, so dataset={name} has no effect. Did you mean dataset.images=?"
            )
        misfits = ("backbone", "sentinel_reset") if self.speaker else ("pretrained",)
        if unused := sorted(name for name in self.given if _within(name, misfits)):
            raise UserError(
                f"{unused[0]} does not apply to this kind of speaker. Remove it, or change speaker=."
            )

    def path(self, name: str) -> Path:
        return Path(getattr(self, name)).expanduser().absolute()

    def option(self, group: str, name: str) -> Node:
        """A group's file, resolved as if it had been chosen."""
        merged = OmegaConf.create(self.written | {group: self.catalogue.option(group, name)})
        return OmegaConf.to_container(merged[group], resolve=True)  # type: ignore[return-value]

    @cached_property
    def parameters(self) -> Node:
        """The decoder's own, as it gets them: the keys that its file names, and what was set inside it."""
        inner = {
            name: _select(self.resolved, name) for name in sorted(self.given) if name.startswith("decoder.")
        }
        named = {name: _select(self.resolved, name) for name in own_keys(self.written["decoder"])}
        named.pop("guide_checkpoint", None)
        return flattened(named | {name: inner[path] for path, name in self._replaced.items()} | inner)

    @cached_property
    def changed(self) -> list[str]:
        """The parameters that are not at their defaults."""
        preset = self.catalogue.file("decoder", self.choices["decoder"])
        usual = self.catalogue.file(None, "parameters") | {"allow_unknown": False, "rsa_softmax": False}
        usual |= {name: value for name, value in preset.items() if name in usual}
        own = {name: value for name, value in self.parameters.items() if name not in self._replaced}
        return [name for name, value in own.items() if name not in usual or usual[name] != value]

    @cached_property
    def _replaced(self) -> dict[str, str]:
        """`decoder.rule.lam=0.3` takes the place of `${lambda}`, and so is the value of lambda."""
        preset = flattened(self.catalogue.option("decoder", self.choices["decoder"]), "decoder.")
        places = {path: re.fullmatch(r"\$\{([\w.]+)\}", str(preset[path])) for path in self.given & {*preset}}
        return {path: found[1] for path, found in places.items() if found and found[1] != "seed"}


def interpolated(node: Any) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\$\{(?:oc\.select:)?(\w[\w.]*)[},]", str(node))))


def own_keys(decoder: Node) -> list[str]:
    """The keys that a decoder's file names."""
    names = [name for name in interpolated(decoder) if name != "seed"]
    return names + ["guide_checkpoint"] * ("guide" in names)


def parameter_keys(catalogue: Catalogue) -> set[str]:
    """The top-level keys that mean something only to a decoder."""
    return {*catalogue.file(None, "parameters"), "allow_unknown"}


def refuse_unused(given: Iterable[str], decoders: dict[str, Node], catalogue: Catalogue) -> None:
    used = {name for decoder in decoders.values() for name in own_keys(decoder)}
    if unused := sorted(set(given) & parameter_keys(catalogue) - used):
        takes = f"It takes: {', '.join(sorted(used))}." if used else "It takes no parameters."
        subject = f"decoder={','.join(decoders)}" if decoders else "predictions="
        raise UserError(
            f"{subject} does not use {unused[0]}. {takes} "
            f"Remove {unused[0]}, or choose a decoder that uses it."
        )


def describe_keys(config: DictConfig) -> str:
    """For --help: each of a command's keys, with its value and meaning."""
    written: Any = OmegaConf.to_container(without_hydra(config))
    lines = []
    for name, own in KEYS.items():
        if name.partition(".")[0] in (*written, *CHOSEN_LATER):
            value, choices = _select(written, name), " or ".join(own.metadata["choices"])
            shown = "…" if isinstance(value, dict) else "null" if value is None else str(value)
            shown = shown.lower() if isinstance(value, bool) else shown
            meaning = f"{own.metadata['meaning']}{': ' if choices else ''}{choices}."
            lines += [f"  {name}={shown}", *textwrap.wrap(meaning, 100, initial_indent=" " * 6)]
    return "\n".join(lines)


def _select(node: Any, name: str) -> Any:
    for step in name.split("."):
        node = node.get(step) if isinstance(node, Mapping) else None
    return node


def _checked(name: str, resolved: Node) -> Any:
    own, value = KEYS[name], _select(resolved, name)
    if own.type is Any or name.partition(".")[0] not in resolved:
        return value
    schema = _SCHEMAS["." in name]
    try:
        schema[own.name] = "" if "${" in str(value) and isinstance(value, str) else value
    except ValidationError as error:
        kinds = {bool: "true or false", float: "a number", int: "a whole number", str: "text"}
        wanted = next(
            text for kind, text in kinds.items() if kind in getattr(own.type, "__args__", [own.type])
        )
        raise UserError(f"{name}={value} is of the wrong kind. Give {wanted}.") from error
    value = value if schema[own.name] == "" else schema[own.name]
    if value is not None and (span := own.metadata["span"]):
        check_number(name, value, *span)
    if value is not None and (choices := own.metadata["choices"]) and value not in choices:
        raise UserError(f"{name}={value} is unknown. Choose {' or '.join(choices)}.")
    return value


def _refuse_unknown(written: Node, added: list[str], catalogue: Catalogue, command: str) -> None:
    """A key is known if it is in the schema, something interpolates it, or its node's class takes it."""
    named = interpolated(written)
    for name in (name for name in flattened(written) if not _within(name, named)):
        place, target = _class_above(name, written)
        if target and (_within(name, added) or target == TRAINER):
            own = _arguments(target) if target == TRAINER or target.startswith("pragdiv.") else None
            taken = [f"{place}.{argument}" for argument in (*(own or ()), "_target_", "trained")]
            if own is not None and not _within(name, taken):
                raise UserError(f"{name} is not an argument of {target}. {nearest(name, taken)}")
            if target == TRAINER and command != "train":
                say_once(log, f"{name} has no effect, since nothing is trained here.", logging.WARNING)
        elif _within(name, added):
            is_setting = name in KEYS or _within(name, ["pretrained.processor"])
            if not is_setting or name.partition(".")[0] not in catalogue.file(None, command):
                raise UserError(f"+{name} adds a key that nothing uses. {nearest(name, [*KEYS, *named])}")
        elif not _within(name, KEYS):
            # A file may set a key for a decoder that another job uses.
            if _within(
                name, interpolated([catalogue.option("decoder", d) for d in catalogue.names("decoder")])
            ):
                continue
            if similar(name, [*KEYS, *named]):
                raise UserError(
                    f"A config file sets {name}, which is no key. {nearest(name, [*KEYS, *named])}"
                )
            say_once(log, f"A config file sets {name}, which nothing uses.", logging.WARNING)


def _class_above(name: str, written: Node) -> tuple[str, str | None]:
    """The nearest node above a key that is built, and its class."""
    place = name.rpartition(".")[0] if name.partition(".")[0] in KEYS else ""
    while place and not (target := TRAINER if place == "trainer" else _select(written, f"{place}._target_")):
        place = place.rpartition(".")[0]
    return place, target if place else None


def _arguments(target: str) -> list[str] | None:
    """Read from the source, since importing it takes as long as torch. None if that does not tell."""
    package, *modules, name = target.split(".")
    spec = importlib.util.find_spec(package)
    file = Path(str(spec and spec.origin)).parent.joinpath(*modules).with_suffix(".py")
    body = ast.parse(file.read_bytes()).body if file.is_file() else []
    for own in (own for own in body if isinstance(own, ast.ClassDef) and own.name == name):
        for member in own.body:
            if isinstance(member, ast.FunctionDef) and member.name == "__init__":
                taken = member.args
                return None if taken.kwarg else [one.arg for one in (*taken.args[1:], *taken.kwonlyargs)]
        if own.decorator_list and {ast.unparse(base) for base in own.bases} <= {"Rule"}:  # a dataclass
            return [ast.unparse(member.target) for member in own.body if isinstance(member, ast.AnnAssign)]
    return None


def _within(name: str, parents: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{parent}.") for parent in parents)


_SCHEMAS = OmegaConf.structured(Settings), OmegaConf.structured(PretrainedSettings)
