"""What training and evaluation both build from a request: the runtime, the data and the tracker."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from pragdiv.commands.building import Node, build, once
from pragdiv.commands.request import Request
from pragdiv.data.locations import data_files
from pragdiv.data.module import GameDataModule
from pragdiv.errors import UserError, check_count, check_switch
from pragdiv.progress import say_once
from pragdiv.reporting.tracking import Tracker
from pragdiv.storage.cache import Cache
from pragdiv.vision.runtime import Runtime, find_device

log = logging.getLogger(__name__)

# A checkpoint may say where its data was, but not which code reads it or what to contact.
NOT_INHERITED = ("_target_", "name", "download", "image_url")


def open_runtime(request: Request, device: str | None = None) -> Runtime:
    check_count("seed", request["seed"], 0, 2**63 - 1)
    if request["limit"] is not None:
        check_count("limit", request["limit"], 1, 10**9)
    for key in ("as_authors", "allow_unknown", "download", "count_restval", "keep_single"):
        if request[key] is not None:
            check_switch(key, request[key])
    if request["download"] is False:
        from huggingface_hub import constants

        os.environ["HF_HUB_OFFLINE"], constants.HF_HUB_OFFLINE = "1", True
    cache = once("cache", request.path("cache_root"), lambda: Cache(request.path("cache_root")))
    return Runtime(cache, find_device(str(device or request["device"])), request["precision"])


def warn_of_slow_precision(runtime: Runtime) -> None:
    if runtime.emulates_bfloat16:
        message = "This processor lacks bfloat16, so precision=bf16 is slower here. Use precision=fp32."
        say_once(log, message, logging.WARNING)


def dataset_node(request: Request, name: str, run: Mapping[str, Any] | None = None) -> Node:
    """`run` is a checkpoint's record of its training. It supplies what the user has not set."""
    node = dict(request["dataset"] or request.option("dataset", name))
    run, given = run or {}, request.given
    stated = "data_root" in given or ("root" in node and "PRAGDIV_DATA" in os.environ)
    if stated and not request.path("data_root").is_dir() and request["download"] is not True:
        raise UserError(
            f"data_root={request['data_root']} is not a folder. Correct it, or add download=true to create "
            "it and fetch the data."
        )
    fixed = {*NOT_INHERITED, "root", *(key.removeprefix("dataset.") for key in given if "." in key)}
    if request["as_authors"] or given & {"as_authors", "count_restval"}:
        fixed.add("count_restval")
    options = run.get("data", {})
    if run.get("dataset") == name:
        node |= {k: v for k, v in options.items() if k in node and k not in fixed and _is_plain(v)}
    inherits_root = "root" in node and not stated and "dataset.root" not in given
    if inherits_root and os.path.isdir(root := str(options.get("root"))):  # noqa: PTH112
        node["root"] = root
    if node.get("count_restval", True) is None:
        node["count_restval"] = not request["as_authors"]
    return node


def open_data(node: Node, cache: Cache) -> GameDataModule:
    return once("data", [node, cache.root], lambda: build(node, cache=cache))


def data_options(node: Node, data: GameDataModule) -> Node:
    """As a checkpoint records them, with absolute paths."""
    paths = {file.key: file.path for file in data_files(data)} | {"root": getattr(data, "root", None)}
    return {
        key: str(paths[key]) if value and paths.get(key) else value
        for key, value in node.items()
        if key not in NOT_INHERITED and _is_plain(value)
    }


def listener_name(request: Request, data: GameDataModule) -> str:
    by_task = "vse" if data.corpus.task == "reg" else "siglip"
    return request.choices.get("listener") or data.default_listener or by_task


def open_tracker(request: Request) -> Tracker:
    return once("tracker", request["logger"], lambda: build(request["logger"]))


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)
