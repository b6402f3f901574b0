"""The options of a session's data set: those that the user gave, and those that a checkpoint hands down."""

import logging
import os
from pathlib import Path

from pragdiv.config.hydra_internals import Node
from pragdiv.config.job import Config
from pragdiv.data.locations import absolute
from pragdiv.data.user_files.rows import AND, conditions
from pragdiv.errors import UserError
from pragdiv.progress import say_once
from pragdiv.storage.cells import Record

log = logging.getLogger(__name__)

# A checkpoint may say where its data was, but not which code reads it or what to contact.
NOT_INHERITED = ("_target_", "name", "download", "image_url", "splits_url")
LOCATIONS = ("file", "images", "annotations", "refs", "instances", "objects")
WITHIN_A_FILE = ("columns", "where", "box_unit")  # where in a user's file the data is


def is_unrelated(config: Config) -> bool:
    """Return whether the checkpoint is merely the newest run, beside other texts and a named data set."""
    has_texts = config.predictions or config.speaker
    return bool(has_texts and config.choices.get("dataset") and not config.checkpoint)


def inherited_node(config: Config, dataset: str, run: Record) -> Node:
    """Return the data set's node, with the options of the checkpoint's `run` where the user gave none."""
    node, given = dict(config.dataset or config.option("dataset", dataset)), config.given
    stated = "data_root" in given or ("root" in node and "PRAGDIV_DATA" in os.environ)
    if stated and not config.path("data_root").is_dir() and config.download is not True:
        raise UserError(
            f"data_root={config.data_root} is not a folder. Correct it, or add download=true to create "
            "it and fetch the data."
        )
    fixed = {*NOT_INHERITED, "root", *(key.removeprefix("dataset.") for key in given if "." in key)}
    if config.as_authors or given & {"as_authors", "count_restval"}:
        fixed.add("count_restval")
    recorded = run.get("data", {})
    options = _handed_down(recorded, node.get("file"), config) if run.get("dataset") == dataset else {}
    node |= {k: v for k, v in options.items() if k in node and k not in fixed and is_plain(v)}
    if run.get("dataset") == dataset and config.command != "train":
        node |= _tested_on_training_corpus(config, node, recorded)
    if "columns" in node:
        node["inherited_columns"] = options.get("columns", {})
    inherits_root = "root" in node and not stated and "dataset.root" not in given
    if inherits_root and Path(root := str(recorded.get("root"))).is_dir():
        node["root"] = root
    if node.get("count_restval", True) is None:
        node["count_restval"] = not config.as_authors
    return node


def with_share(node: Node, share: Node) -> Node:
    """Return a node of `inherited_node` with its file's share of the user's `columns` and `where`."""
    node, options = dict(node), file_options(share)
    named = {role: name for role, name in (node["columns"] or {}).items() if name is not None}
    node["columns"] = node.pop("inherited_columns") | options.get("columns", {}) | named
    # A condition replaces any earlier one about its column.
    chosen, earlier = conditions(options.get("where")), conditions(node.get("where"))
    where = [*(condition for condition in earlier if earlier[condition] not in chosen.values()), *chosen]
    return node | ({"where": AND.join(where)} if where else {})


def file_options(share: Node) -> Node:
    """Return a file's share of the settings as `columns` and `where`, without either if it is empty."""
    columns = {role: name for role, name in share.items() if role != "where"}
    return {key: value for key, value in (("columns", columns), ("where", share.get("where"))) if value}


def is_plain(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)


def _tested_on_training_corpus(config: Config, node: Node, recorded: Node) -> Node:
    """Handle a test corpus that the run learnt from without holding out a test split. It is taken whole."""
    corpus = node.get("test")
    if not isinstance(corpus, str) or corpus != recorded.get("train") or corpus == recorded.get("test"):
        return {}
    if not (config.predictions or config.speaker or config.choices.get("decoder") == "human"):
        raise UserError(
            f"The speaker was trained on {corpus}, so that is no test of it. Remove dataset.test=, and add "
            "split=val for the part that it did not learn from. Or train with this dataset.test=."
        )
    learnt = f"The run's listeners were trained on {corpus}, so their accuracy on it is too good."
    say_once(log, f"{learnt} For a fair one, train with dataset.test={corpus}.", logging.WARNING)
    return {} if "dataset.train" in config.given else {"train": None}


def _handed_down(recorded: Node, file: object, config: Config) -> Node:
    # A checkpoint without this option was trained on a division by image, which it must keep.
    options = ({"keep_dialogues": False} if recorded.get("file") else {}) | recorded
    is_other_file = file and absolute(str(file)) != absolute(recorded.get("file") or "")
    if not is_unrelated(config):
        return {key: value for key, value in options.items() if not (is_other_file and key in WITHIN_A_FILE)}
    kept = () if is_other_file else LOCATIONS if file else (*LOCATIONS, *WITHIN_A_FILE)
    return {key: value for key, value in options.items() if key in kept}
