"""A model from transformers with its processor. Nothing heavy is imported or loaded until it is used."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pragdiv.errors import UserError
from pragdiv.runtime import Runtime
from pragdiv.runtime.hub import ADAPTER, folder_without_weights, is_cached, model_digest, model_folder
from pragdiv.runtime.loading import Loading, adapted
from pragdiv.storage.files import fingerprint

FEWEST_TOKENS = 16
TODAY = date(2025, 1, 1)  # as chat templates are told, so that a prompt is the same on any day
ASKS_THE_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


class Pretrained:
    def __init__(
        self,
        model: str,
        runtime: Runtime,
        auto_class: str,
        processor_options: Mapping[str, Any] | None = None,
        trust_remote_code: bool = False,
        loading: Loading | None = None,
        tried_first: str | None = None,
    ) -> None:
        """`tried_first` is a speaker's `processor` or `tokenizer`, which must load before a download."""
        self.name, self.runtime = str(model), runtime
        self._auto_class, self._trusted = auto_class, trust_remote_code
        self._processor_options = dict(processor_options or {})
        source, self.config, self._options = (loading or Loading()).resolved(self.name, runtime.download)
        self.kind: str = self.config.get("model_type", "unknown")
        revision, adapter = self._options.revision, self._options.adapter
        self._options.check_libraries(self.name, self.config)
        if tried_first and not is_cached(source, revision):
            self.folder = folder_without_weights(source, runtime.download, revision)
            self._check_generates()
            getattr(self, tried_first)
        self._adapter: Path | None = None
        if adapter:
            self._adapter = model_folder(adapter, runtime.download, self._options.adapter_revision, ADAPTER)
        self.folder = model_folder(source, runtime.download, revision)
        self.digest = model_digest(self.folder, runtime.cache)
        if self._adapter:
            self.digest = fingerprint(self.digest, model_digest(self._adapter, runtime.cache, ADAPTER))

    @property
    def key(self) -> list[Any]:
        """The part of a cache key that says which model computed a value, and how."""
        arguments = self._options.arguments
        return [self.digest, self._processor_options, self.runtime.key, *([arguments] if arguments else [])]

    @cached_property
    def processor(self) -> Any:
        with quiet_transformers() as transformers, self._loading():
            processor = transformers.AutoProcessor.from_pretrained(
                self.folder, trust_remote_code=self._trusted, **self._processor_options
            )
            if not isinstance(processor, transformers.ProcessorMixin):  # its two parts were saved without it
                with suppress(OSError):
                    images = transformers.AutoImageProcessor.from_pretrained(
                        self.folder, **self._processor_options
                    )
                    processor = transformers.TrOCRProcessor(images, self.tokenizer)
        tokenizer = getattr(processor, "tokenizer", ())
        # Without its files, transformers makes up a tokeniser that knows only special tokens.
        if not hasattr(processor, "image_processor") or len(tokenizer) < FEWEST_TOKENS:
            raise UserError(
                f"{self.name} has no processor for both images and text. Choose a vision-language model, "
                "or save its processor and tokeniser into the same folder."
            )
        kinds = getattr(processor.image_processor, "valid_kwargs", None)  # a model's own code may lack these
        known = {*getattr(kinds, "__annotations__", vars(processor.image_processor)), *vars(processor)}
        if unknown := sorted(set(self._processor_options) - known):
            raise UserError(
                f"The processor of {self.name} has no option {unknown[0]}. "
                f"Choose from: {', '.join(sorted(name for name in known if not name.startswith('_')))}."
            )
        processor.chat_template = _with_fixed_date(getattr(processor, "chat_template", None))
        return processor

    @cached_property
    def tokenizer(self) -> Any:
        with quiet_transformers() as transformers, self._loading():
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.folder, trust_remote_code=self._trusted
            )
        if len(tokenizer) - len(tokenizer.added_tokens_decoder) < FEWEST_TOKENS:
            raise UserError(f"{self.name} has no tokeniser. Save that into the same folder.")
        tokenizer.chat_template = _with_fixed_date(tokenizer.chat_template)
        return tokenizer

    @cached_property
    def network(self) -> Any:
        """The model on the runtime's device and in its precision, unless the options say otherwise."""
        with quiet_transformers() as transformers, self._loading():
            arguments = {"dtype": self.runtime.dtype} | self._options.arguments
            if quantization := self._options.quantization():
                arguments |= {"quantization_config": quantization}
            if quantization or "quantization_config" in self.config:  # such a model cannot be moved later
                arguments.setdefault("device_map", self.runtime.device)
            network, report = getattr(transformers, self._auto_class).from_pretrained(
                self.folder,
                trust_remote_code=self._trusted,
                weights_only=True,
                output_loading_info=True,
                **arguments,
            )
        if missing := sorted(report["missing_keys"]):
            raise UserError(
                f"{self.name} lacks {len(missing)} of the weights of a {type(network).__name__}, such as "
                f"{missing[0]}, so they would be random. Choose a model that was trained for this task."
            )
        if "device_map" not in arguments:
            network.to(self.runtime.device)
        if self._adapter:
            network = adapted(network, self._adapter, str(self._options.adapter))
        return network.eval().requires_grad_(False)

    def placed(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Move a processor's tensors to the network's device and precision."""
        device, dtype = self._device, self.network.dtype

        def moved(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return value.to(device, dtype if value.is_floating_point() else None)
            return list(map(moved, value)) if isinstance(value, list) else value

        return {name: moved(value) for name, value in inputs.items()}

    def to_bytes(self, features: torch.Tensor) -> np.ndarray:
        """Return features as a row store can hold them, which takes the bits of bfloat16 as int16."""
        rows = features.to("cpu", self.network.dtype).contiguous()
        return (rows.view(torch.int16) if rows.dtype == torch.bfloat16 else rows).numpy()

    def from_bytes(self, stored: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(stored).view(self.network.dtype).to(self._device)

    @property
    def _device(self) -> torch.device:
        device = self.network.device  # `meta` for weights that wait on the disk
        return self.runtime.device if device.type == "meta" else device

    def _check_generates(self) -> None:
        with quiet_transformers() as transformers, self._loading():
            config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=self._trusted)
            with torch.device("meta"):
                empty = getattr(transformers, self._auto_class).from_config(
                    config, trust_remote_code=self._trusted
                )
        if not hasattr(empty, "generate"):
            raise UserError(f"{self.name} is a {self.kind} model, with which transformers cannot generate.")

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # Each format's reader has its own errors.
            if "trust_remote_code" in str(error) and not self._trusted:
                raise UserError(
                    f"{self.name} needs to run Python code of its own. Choose another model or, for a "
                    f"speaker whose code you have read in {self.folder}, "
                    "set pretrained.trust_remote_code=true."
                ) from error
            cause = str(error).strip().split("\n")[0]
            if isinstance(error, ImportError):
                raise UserError(f"{self.name} needs a library that is missing: {cause}") from error
            raise UserError(
                f"Cannot load {self.name} as {self._auto_class} ({type(error).__name__}: {cause}). "
                f"Check that it is that kind of model, and that the files in {self.folder} are whole."
            ) from error


def _with_fixed_date(template: Any) -> Any:
    """Return a chat template, or a model's several named ones, with `TODAY` in place of the clock."""
    if isinstance(template, dict):
        return {name: _with_fixed_date(each) for name, each in template.items()}
    return template and ASKS_THE_DATE.sub(lambda found: repr(TODAY.strftime(found[2])), template)


def picture_class(config: Mapping[str, Any]) -> str | None:
    """Return the auto class that loads a model which writes text about pictures, or None for any other."""
    from transformers.models.auto import modeling_auto

    kind, own_code = config.get("model_type"), config.get("auto_map", ())
    name = "AutoModelForImageTextToText"
    if kind in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES or name in own_code:
        return name
    others = {
        "AutoModelForMultimodalLM": modeling_auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES,
        "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    }
    fitting = (name for name, known in others.items() if kind in known or name in own_code)
    return next(fitting, None) if "vision_config" in config else None


def language_class(config: Mapping[str, Any]) -> str | None:
    """Return the auto class that loads a model which writes text from text alone, or None for any other."""
    if "vision_config" in config or picture_class(config):
        return None
    from transformers.models.auto import modeling_auto

    if config.get("is_encoder_decoder"):
        name, known = "AutoModelForSeq2SeqLM", modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    else:
        name, known = "AutoModelForCausalLM", modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    # BERT's kind has such a class too, which its usual weights were not trained for.
    is_known = set(known.values()).intersection(config.get("architectures") or ())
    return name if is_known or name in config.get("auto_map", ()) else None


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Silence the bar and the warnings of loading. `Pretrained` checks for missing weights itself."""
    import transformers

    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
