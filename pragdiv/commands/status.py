"""What is present and what is missing. Nothing is downloaded and no service is asked."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import torch
from hydra import initialize_config_module

from pragdiv.commands.building import build
from pragdiv.commands.request import Request, written_option
from pragdiv.data.locations import data_files
from pragdiv.metrics.resources import ResourceStatus, resource_status
from pragdiv.reporting.tracking import wandb_logged_in
from pragdiv.storage.cache import Cache
from pragdiv.storage.runs import newest_model
from pragdiv.vision.backbone_sources import ALIASES
from pragdiv.vision.hub import is_cached

FETCHED = "fetched when first needed"


def print_status(data_root: Path, output_root: Path) -> None:
    with initialize_config_module("conf", version_base="1.3"):
        sections = {
            "Data": list(_data(data_root, output_root)),
            "Pretrained weights": list(_weights()),
            "Trained models": list(_trained(output_root)),
            "Metrics": resource_status(),
            "Machine": list(_machine()),
        }
    for title, statuses in sections.items():
        print(title)
        for status in statuses:
            print(f"  {'present' if status.present else 'missing':8} {status.name:22} {status.detail}")


def _options(group: str) -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in files("conf").joinpath(group).iterdir())


def _data(data_root: Path, output_root: Path) -> Iterator[ResourceStatus]:
    request = Request({"data_root": str(data_root), "download": False, "count_restval": True}, {})
    for name in _options("dataset"):
        if "root" in (node := request.option("dataset", name)):
            for file in data_files(build(node, cache=Cache(output_root / "cache"))):
                note = "" if file.present else f" ({FETCHED if file.url else 'put it there yourself'})"
                yield ResourceStatus(f"{name} {file.key}", file.present, f"{file.path}{note}")


def _weights() -> Iterator[ResourceStatus]:
    from huggingface_hub import try_to_load_from_cache

    for alias, name in ALIASES.items():
        present = isinstance(try_to_load_from_cache(f"timm/{name}", "model.safetensors"), str)
        yield ResourceStatus(alias, present, f"timm/{name}" + ("" if present else f" ({FETCHED})"))
    for group in ("listener", "speakers"):
        for name in _options(group):
            if model := written_option(group, name).get("model"):
                yield ResourceStatus(
                    name, is_cached(model), model + ("" if is_cached(model) else f" ({FETCHED})")
                )


def _trained(output_root: Path) -> Iterator[ResourceStatus]:
    for model in _options("models"):
        found = [newest for name in _options("dataset") if (newest := newest_model(output_root, model, name))]
        yield from (ResourceStatus(f"{model} {newest.dataset}", True, str(newest.path)) for newest in found)
        if not found:
            yield ResourceStatus(model, False, f"Run `python train.py dataset=NAME model={model}`.")


def _machine() -> Iterator[ResourceStatus]:
    names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    yield ResourceStatus("GPU", bool(names), ", ".join(names) or "Everything runs on the CPU.")
    logged_in = wandb_logged_in()
    yield ResourceStatus(
        "W&B login", logged_in, "Runs go online." if logged_in else "Runs stay offline until `wandb login`."
    )
