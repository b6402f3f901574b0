"""The versions of the stored formats, and the steps that bring older files up to today's."""

import string
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pragdiv.errors import UserError
from pragdiv.storage.cells import Cell, Identity, Record, flattened, games_digest, is_mean

Format = Literal["checkpoint", "predictions", "results", "study"]
# Raising one needs a tested migration from the last. Studies of version 1 are those of 2 that have no cards.
VERSIONS: dict[Format, int] = {"checkpoint": 2, "predictions": 2, "results": 2, "study": 2}

# Among a model's training images, it says that there may be others, or that their content is unknown.
UNKNOWN_IMAGES = "?"

# What the first cells recorded in place of an identity.
_OLD_GAMES = ("dataset", "task", "split", "distractors", "distractor_source", "items", "data_sha256")
_OLD_SPEAKER = (
    *("speaker", "backbone", "backbone_tuned", "training_items", "sentinel_reset", "prompt", "reg_prompt"),
    *("region", "processor", "training_seed", "checkpoint_sha256", "training_sha256"),
    "speaker_settings_sha256",
)
_OLD_ARGUMENTS = {"lam": "lambda", "width": "beam_width", "share": "min_p", "weight": "guide_weight"}
_OLD_AVERAGES = {
    "overlap.Overlap": ("cider", "cider"),
    "informativity.Informativity": ("accuracy", "correct"),
}


def check_version(record: Mapping[str, Any], kind: Format, path: Path) -> None:
    version = record.get("format_version")
    if not isinstance(version, int):
        raise UserError(f"{path} is not in pragdiv's {kind} format: it has no whole-number format_version.")
    if version > VERSIONS[kind]:
        raise UserError(
            f"{path} has {kind} format {version}, and this pragdiv reads up to {VERSIONS[kind]}. "
            "Upgrade pragdiv to open it."
        )


def upgraded_checkpoint(content: Record) -> Record:
    """Return a checkpoint as version 2 has it. Version 1 knew COCO's pictures by their names alone."""
    images = content.get("training_images")
    if content["format_version"] > 1 or not isinstance(images, list):
        return content
    is_partial = not images or any(str(image).startswith("COCO_") for image in images)
    return content | {"format_version": 2, "training_images": images + [UNKNOWN_IMAGES] * is_partial}


def upgraded_details(details: Record) -> Record:
    """Return details.json as version 2 has it. The other keys that this version added may be absent."""
    return {"warnings": []} | details


def identified(cell: Cell) -> Cell:
    """Give a cell that was stored without an identity one, and its parameters the values really used."""
    if cell.identity:
        return cell
    metrics, parameters, config = dict(cell.metrics), list(cell.parameters), cell.config
    for key in (key for key in cell.parameters if key.startswith("decoder.")):
        argument = key.rpartition(".")[2]
        if (name := _OLD_ARGUMENTS.get(argument, argument)) in parameters:
            metrics[name] = metrics[key]
            parameters.remove(key)

    def recorded(*keys: str) -> Record:
        return flattened({key: metrics[key] for key in keys if metrics.get(key) is not None})

    written = config.get("decoder") if metrics["decoder"] != "predictions" else None
    node = flattened(written) if written else recorded(*parameters)
    node = {key: value for key, value in node.items() if key.rpartition(".")[2] != "seed"}
    arguments = {key.rpartition("search.")[2].removeprefix("proposer."): entry for key, entry in node.items()}
    search = {"max_length": 20, "allow_unknown": False}
    search |= {"beam_width": arguments.get("width", 5)} if "Beam" in str(node.get("search._target_")) else {}
    search |= {key: arguments[key] for key in ("beam_width", *search) if key in arguments}
    if model := (config.get("listener") or {}).get("model"):
        metrics["listener_model"] = model if metrics.get("listener") else None
    tools = recorded("tokeniser", "tagger")
    scoring = {
        name: {key: tools.get(key, value) for key, value in flattened(entry).items() if key != "download"}
        for name, entry in (config.get("metrics") or {}).items()
    }
    decoded = metrics["decoder"] not in ("human", "predictions")
    identity = Identity(
        games=recorded(*_OLD_GAMES) | {"games_sha256": games_digest(cell.predictions)},
        speaker=recorded(*_OLD_SPEAKER) if decoded else {},
        decoder=node | recorded("decoder", "guide_sha256", "predictions", "predictions_sha256"),
        search=search if decoded else {},
        listener=recorded("listener", "listener_model", "listener_sha256"),
        metrics=scoring or {key: {key: value} for key, value in tools.items()},
        computation=recorded("precision", "device", "count_restval")
        | {"code_sha256": str(metrics.get("code_version")).rpartition(".s")[2]},
        seed=metrics.get("seed", 0),
    )
    return replace(cell, metrics={"cell": identity.key} | metrics, parameters=parameters, identity=identity)


def old_averages(cell: Cell) -> dict[str, str]:
    return dict(pair for name, pair in _OLD_AVERAGES.items() if _was_scored_by(cell, name))


def old_fault(cell: Cell) -> str | None:
    """These files carry no key, so only what they say twice can show that they were mixed."""
    metrics, texts = cell.metrics, {said["id"]: said["text"] for said in cell.predictions}
    shared = [key for key in ("seed", *cell.parameters) if key in cell.config and key != "predictions"]
    if any(cell.config[key] != metrics[key] for key in shared):
        return "details.json and metrics.json are of different cells"
    for item in cell.gallery if metrics.get("speaker") == "adaptive" else ():
        traced = " ".join(step["token"] for step in item.get("trace", []))
        if cell.config and traced and "<" not in traced and traced != texts[item["id"]]:
            return "predictions.jsonl has other texts than details.json traces"
    whole = " ".join(texts.values()).translate(str.maketrans("", "", string.punctuation))
    counted = _was_scored_by(cell, "diversity.Diversity")
    if counted and not is_mean(metrics["length"], len(whole.split()) / len(texts)):
        return "the texts in predictions.jsonl do not have the length that metrics.json gives"
    return None


def _was_scored_by(cell: Cell, metric: str) -> bool:
    nodes = (cell.config.get("metrics") or {}).values()
    return any(node["_target_"] == f"pragdiv.metrics.{metric}" for node in nodes)
