"""From the value of `backbone=` to its weights."""

from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor

from pragdiv.errors import UserError
from pragdiv.runtime.hub import not_downloaded, offline
from pragdiv.storage.checkpoints import read_weights
from pragdiv.vision.backbone import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    TINY_IMAGE_SIZE,
    Backbone,
    TinyNetwork,
    empty_network,
)

ALIASES = {"resnet152": "resnet152.tv_in1k", "resnet50": "resnet50.a1_in1k", "resnet18": "resnet18.a1_in1k"}
BUILT_IN = ("tiny", "fourier")  # these need no download
RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")
IMAGE_SIZE = 224


def load_backbone(source: str, download: bool = True) -> Backbone:
    """Load `tiny`, `fourier`, a timm name, a weights file, or a transformers model's name or folder."""
    if source == "tiny":
        weights = TinyNetwork().state_dict()
        return Backbone("tiny", "tiny", TINY_IMAGE_SIZE, [0.5] * 3, [0.25] * 3, weights)
    if source == "fourier":  # of the picture's mean colour
        return Backbone("fourier", "fourier", 1, [0.0] * 3, [1.0] * 3, {})
    if source.endswith(WEIGHT_SUFFIXES):
        path = Path(source).expanduser()
        return backbone_from_weights(read_weights(path), path)
    if "/" in source and not source.startswith(("timm/", "hf-hub:")):
        return _from_transformers(source, download)
    return _from_timm(backbone_name(source), download)


def backbone_name(source: str) -> str:
    """Return the name that `load_backbone` would give it, without loading it."""
    if source.endswith(WEIGHT_SUFFIXES):
        return Path(source).name
    return ALIASES.get(source, source.removeprefix("timm/"))


def backbone_from_weights(weights: dict[str, Tensor], path: Path) -> Backbone:
    """Return the backbone that the weights fit: a ResNet, or the one that the file is named after."""
    import timm

    named = path.name.split(".")[0]
    for architecture in ([named] if timm.is_model(named) else []) + list(RESNETS):
        with torch.device("meta"):
            wanted = empty_network(architecture).state_dict()
        counters = {key: torch.tensor(0) for key in wanted if key.endswith("num_batches_tracked")}
        given = counters | weights
        fits = all(key in given and given[key].shape == tensor.shape for key, tensor in wanted.items())
        # A shallower ResNet's keys are a subset of a deeper one's, so only a classifier may be left over.
        if fits and all(key.startswith(("fc.", "head.", "classifier.")) for key in given.keys() - wanted):
            config = timm.get_pretrained_cfg(path.stem if timm.is_model(path.stem) else architecture)
            return _timm_backbone(path.name, architecture, config.to_dict(), {k: given[k] for k in wanted})
    raise UserError(
        f"{path} does not hold a ResNet's weights. For another timm architecture, name the file after it, "
        "as in convnext_tiny.safetensors."
    )


def _from_timm(name: str, download: bool) -> Backbone:
    import timm

    if not name.startswith("hf-hub:") and not timm.is_model(name):
        raise UserError(f"backbone={name} is unknown to timm. Try resnet152, resnet50, resnet18 or tiny.")
    try:
        with nullcontext() if download else offline():
            network = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # the hub client's failures share no base class
        if not download:
            raise not_downloaded(f"backbone={name}") from error
        raise UserError(
            f"Cannot fetch backbone={name} ({str(error).strip().splitlines()[0]}). Check the network, give a "
            "weights file (backbone=resnet152.pth), or choose another, such as backbone=resnet50."
        ) from error
    config = network.pretrained_cfg
    return _timm_backbone(name, config["architecture"], config, network.state_dict())


def _timm_backbone(name: str, architecture: str, config: dict, weights: dict[str, Tensor]) -> Backbone:
    size = config["input_size"][-1] if config.get("fixed_input_size") else IMAGE_SIZE
    return Backbone(name, architecture, size, list(config["mean"]), list(config["std"]), dict(weights))


def _from_transformers(name: str, download: bool) -> Backbone:
    from transformers import AutoImageProcessor, AutoModel

    try:
        with nullcontext() if download else offline():
            network = AutoModel.from_pretrained(name, trust_remote_code=False, dtype=torch.float32)
            processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # as above
        if not download and not Path(name).is_dir():
            raise not_downloaded(f"backbone={name}") from error
        raise UserError(
            f"Cannot fetch backbone={name} ({str(error).strip().splitlines()[0]}). "
            "Check the name and the network, or give the folder of a downloaded copy."
        ) from error
    if network.main_input_name != "pixel_values":
        raise UserError(f"backbone={name} is not an image encoder. Try backbone=facebook/dinov2-small.")
    config = {key: value for key, value in network.config.to_diff_dict().items() if not key.startswith("_")}
    mean, std = list(processor.image_mean or IMAGENET_MEAN), list(processor.image_std or IMAGENET_STD)
    return Backbone(name, config, IMAGE_SIZE, mean, std, dict(network.state_dict()))
