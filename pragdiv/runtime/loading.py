"""Which version of a pretrained model is loaded, with which adapter, and how."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from pragdiv.errors import UserError
from pragdiv.runtime.hub import model_config

DTYPES = ("float32", "bfloat16", "float16", "auto")
INSTALL = "Run `pip install 'pragdiv[large]'`."


@dataclass
class Loading:
    """The last three go to transformers' `from_pretrained`. None leaves a choice to the runtime."""

    revision: str | None = None
    adapter: str | None = None
    adapter_revision: str | None = None
    dtype: str | None = None
    device_map: Any = None
    quantization_config: Any = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Mapping):  # as Hydra's own kind of mapping is no dict
                setattr(self, name, OmegaConf.to_container(OmegaConf.create(dict(value))))
            elif isinstance(value, Path):
                setattr(self, name, str(value))
        if self.dtype not in (None, *DTYPES):
            raise UserError(f"pretrained.dtype={self.dtype} is unknown. Choose from: {', '.join(DTYPES)}.")
        if self.adapter_revision and not self.adapter:
            raise UserError("pretrained.adapter_revision needs pretrained.adapter. Add that, or remove it.")
        if not isinstance(self.quantization_config, dict | None):
            raise UserError(
                f"pretrained.quantization_config={self.quantization_config} holds no options. "
                "Give them as in 'pretrained.quantization_config={load_in_4bit:true}'."
            )

    @property
    def settings(self) -> dict[str, str]:
        """What results record."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return {k: v if isinstance(v, str) else json.dumps(v, sort_keys=True) for k, v in given.items()}

    @property
    def arguments(self) -> dict[str, Any]:
        names = "dtype", "device_map", "quantization_config"
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def resolved(self, model: str, download: bool) -> tuple[str, dict[str, Any], "Loading"]:
        """Return the name, config and options of the model to load, which for an adapter is its base."""
        config, options = model_config(model, download, self.revision), self
        if "peft_type" in config:
            if self.adapter or not config.get("base_model_name_or_path"):
                raise UserError(f"{model} is an adapter. Give speaker=ITS_BASE pretrained.adapter={model}.")
            options = replace(
                self, revision=config.get("revision"), adapter=model, adapter_revision=self.revision
            )
            model = config["base_model_name_or_path"]
            config = model_config(model, download, options.revision)
        if options.adapter:
            _check_adapter(options.adapter, model_config(options.adapter, download, options.adapter_revision))
        return model, config, options

    def check_libraries(self, model: str, config: Mapping[str, Any]) -> None:
        """Refuse what this installation cannot load, from the config alone."""
        for library, needs in {"peft": self.adapter, "accelerate": self.device_map is not None}.items():
            if needs and not find_spec(library):
                raise UserError(f"These options of {model} need the library {library}. {INSTALL}")
        if self.quantization_config and "quantization_config" in config:
            raise UserError(f"{model} is quantised already. Remove pretrained.quantization_config.")
        if options := self.quantization_config or config.get("quantization_config"):
            from transformers.quantizers import AutoHfQuantizer

            try:
                quantizer = AutoHfQuantizer.from_config(
                    self.quantization() or options, pre_quantized=not self.quantization_config
                )
                quantizer.validate_environment(device_map=self.device_map, weights_only=True)
            except (ImportError, OSError, RuntimeError, TypeError, ValueError) as error:
                cause = " ".join(str(error).split())
                raise UserError(
                    f"{model} cannot be loaded with the quantisation {options}: {cause}"
                ) from error

    def quantization(self) -> Any:
        """Return transformers' config of the quantisation, if one was asked for."""
        if not self.quantization_config:
            return None
        from transformers.quantizers import AutoQuantizationConfig

        config = AutoQuantizationConfig.from_dict(dict(self.quantization_config))
        if unknown := [key for key in self.quantization_config if not hasattr(config, key)]:
            raise ValueError(f"{type(config).__name__} has no option {unknown[0]}.")
        return config


def adapted(network: Any, folder: Path, name: str) -> Any:
    """Return the model of transformers with the adapter's layers inside it."""
    import peft

    try:
        wrapped = peft.PeftModel(network, peft.PeftConfig.from_pretrained(str(folder)))
        report = wrapped.load_adapter(str(folder), "default", torch_device="cpu")
        misfits = [*report.missing_keys, *report.unexpected_keys]
    except Exception as error:  # PEFT and the readers of weights share no base class.
        misfits = [" ".join(str(error).split())[:200]]
    if misfits:
        raise UserError(
            f"The adapter {name} does not fit this {type(network).__name__} ({misfits[0]}). "
            "Give the model that it was trained on."
        )
    return wrapped.get_base_model()


def _check_adapter(name: str, config: Mapping[str, Any]) -> None:
    if "peft_type" not in config:
        raise UserError(f"pretrained.adapter={name} is a whole model and no adapter. Give it as speaker=.")
    if config.get("num_virtual_tokens") or config.get("alora_invocation_tokens"):
        raise UserError(
            f"The adapter {name} ({config['peft_type']}) works on the prompt, where pragdiv takes those that "
            "change layers, such as LoRA and IA3. Score its own output with predictions=FILE."
        )
