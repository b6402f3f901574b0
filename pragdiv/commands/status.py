"""`pragdiv status`: the data, weights, models and programs that this machine has."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from more_itertools import map_reduce

from pragdiv.config.building import build
from pragdiv.config.hydra_internals import Catalogue, quoted
from pragdiv.config.job import Config
from pragdiv.data.locations import DataFile, data_files
from pragdiv.metrics.resources import ResourceStatus, resource_status
from pragdiv.runtime.devices import OLDER_CLUSTERS, accelerators, device_name, find_device
from pragdiv.runtime.hub import is_cached
from pragdiv.scripts import command
from pragdiv.storage.cache import Cache
from pragdiv.storage.runs import newest_model
from pragdiv.tracking.wandb_run import wandb_logged_in
from pragdiv.vision.backbone_sources import ALIASES

FETCHED = "fetched when first needed"


def print_status(options: argparse.Namespace) -> None:
    """Print what is present and what is missing, without a download or a request to any service."""
    roots = [f"data_root={quoted(options.data_root)}", f"output_root={quoted(options.output_root)}"]
    config = Config.of(Catalogue().compose("train", [*roots, "download=false", "count_restval=true"]))
    sections = {
        "Data": _data(config),
        "Pretrained weights": _weights(config.catalogue),
        "Trained models": _trained(config.catalogue, options.output_root),
        "Metrics": resource_status(),
        "Machine": _machine(),
    }
    for title, statuses in sections.items():
        print(title)
        for status in statuses:
            print(f"  {'present' if status.present else 'missing':8} {status.name:22} {status.detail}")


def _data(config: Config) -> Iterator[ResourceStatus]:
    for name in config.catalogue.names("dataset"):
        if "root" in (node := config.option("dataset", name)):
            files = data_files(build(node, cache=Cache(config.cache_root)))
            for key, members in map_reduce(files, lambda file: file.key).items():
                yield _files_status(f"{name} {'annotations' if key == 'root' else key}", members)


def _files_status(name: str, files: list[DataFile]) -> ResourceStatus:
    """One line stands for all that one option moves, since PhotoBook alone has 16 such files."""
    missing = [file for file in files if not file.present]
    first, *others = missing or files
    more = f" and {len(others)} more" if others else ""
    note = f" ({FETCHED if first.url else 'put it there yourself'})" if missing else ""
    return ResourceStatus(name, not missing, f"{first.path}{more}{note}")


def _weights(catalogue: Catalogue) -> Iterator[ResourceStatus]:
    for alias, name in ALIASES.items():
        present = isinstance(try_to_load_from_cache(f"timm/{name}", "model.safetensors"), str)
        yield ResourceStatus(alias, present, f"timm/{name}" + ("" if present else f" ({FETCHED})"))
    for group in ("listener", "speakers"):
        for name in catalogue.names(group):
            if model := catalogue.option(group, name).get("model"):
                present = is_cached(model)
                yield ResourceStatus(name, present, model + ("" if present else f" ({FETCHED})"))


def _trained(catalogue: Catalogue, output_root: Path) -> Iterator[ResourceStatus]:
    for model in catalogue.names("models"):
        newest_of_each = (newest_model(output_root, model, name) for name in catalogue.names("dataset"))
        found = list(filter(None, newest_of_each))
        yield from (ResourceStatus(f"{model} {newest.dataset}", True, str(newest.path)) for newest in found)
        if not found:
            yield ResourceStatus(model, False, f"Run `{command('train')} dataset=NAME model={model}`.")


def _machine() -> Iterator[ResourceStatus]:
    found = accelerators()
    if None in found.values():
        yield ResourceStatus("GPU", True, device_name(find_device()))
    else:
        causes = "".join(f"{kind}: {cause}. " for kind, cause in found.items())
        yield ResourceStatus("GPU", False, f"{causes}Everything runs on the CPU. {OLDER_CLUSTERS}")
    logged_in = wandb_logged_in()
    yield ResourceStatus(
        "W&B login", logged_in, "Runs go online." if logged_in else "Runs stay offline until `wandb login`."
    )
