"""A model from transformers with its processor. Nothing heavy is imported or loaded until it is used."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch

from pragdiv.errors import UserError
from pragdiv.runtime import Runtime
from pragdiv.runtime.hub import model_config, model_digest, model_folder

FEWEST_TOKENS = 16


class Pretrained:
    def __init__(
        self,
        model: str,
        runtime: Runtime,
        auto_class: str,
        processor_options: Mapping[str, Any] | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        self.name, self.runtime = str(model), runtime
        self.folder = model_folder(self.name, runtime.download)
        self.digest = model_digest(self.folder, runtime.cache)
        self._auto_class, self._trusted = auto_class, trust_remote_code
        self._processor_options = dict(processor_options or {})
        self.config = model_config(str(self.folder))
        self.kind: str = self.config.get("model_type", "unknown")

    @property
    def key(self) -> list[Any]:
        """The part of a cache key that says which model computed a value, and how."""
        return [self.digest, self._processor_options, self.runtime.key]

    @cached_property
    def processor(self) -> Any:
        with quiet_transformers() as transformers, self._loading():
            processor = transformers.AutoProcessor.from_pretrained(
                self.folder, trust_remote_code=self._trusted, **self._processor_options
            )
        tokenizer = getattr(processor, "tokenizer", ())
        # Without its files, transformers makes up a tokeniser that knows only special tokens.
        if not hasattr(processor, "image_processor") or len(tokenizer) < FEWEST_TOKENS:
            raise UserError(
                f"{self.name} has no processor for both images and text. Choose a vision-language model, "
                "or save its processor and tokeniser into the same folder."
            )
        known = {*processor.image_processor.valid_kwargs.__annotations__, *vars(processor)}
        if unknown := sorted(set(self._processor_options) - known):
            raise UserError(
                f"The processor of {self.name} has no option {unknown[0]}. "
                f"Choose from: {', '.join(sorted(name for name in known if not name.startswith('_')))}."
            )
        return processor

    @cached_property
    def tokenizer(self) -> Any:
        with quiet_transformers() as transformers, self._loading():
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.folder, trust_remote_code=self._trusted
            )
        if len(tokenizer) - len(tokenizer.added_tokens_decoder) < FEWEST_TOKENS:
            raise UserError(f"{self.name} has no tokeniser. Save that into the same folder.")
        return tokenizer

    @cached_property
    def network(self) -> Any:
        """The model on the runtime's device, with its weights cast once to the runtime's precision."""
        with quiet_transformers() as transformers, self._loading():
            network, report = getattr(transformers, self._auto_class).from_pretrained(
                self.folder,
                dtype=self.runtime.dtype,
                trust_remote_code=self._trusted,
                weights_only=True,
                output_loading_info=True,
            )
        if missing := sorted(report["missing_keys"]):
            raise UserError(
                f"{self.name} lacks {len(missing)} of the weights of a {type(network).__name__}, such as "
                f"{missing[0]}, so they would be random. Choose a model that was trained for this task."
            )
        return network.to(self.runtime.device).eval().requires_grad_(False)

    def placed(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Move a processor's tensors to the network's device and precision."""
        device, dtype = self.runtime.device, self.runtime.dtype
        return {
            name: tensor.to(device, dtype if tensor.is_floating_point() else None)
            for name, tensor in inputs.items()
        }

    def to_bytes(self, features: torch.Tensor) -> np.ndarray:
        """Return features as a row store can hold them, which takes the bits of bfloat16 as int16."""
        rows = features.to("cpu", self.runtime.dtype).contiguous()
        return (rows.view(torch.int16) if rows.dtype == torch.bfloat16 else rows).numpy()

    def from_bytes(self, stored: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(stored).view(self.runtime.dtype).to(self.runtime.device)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each format's reader has its own errors.
            if "trust_remote_code" in str(error) and not self._trusted:
                raise UserError(
                    f"{self.name} needs to run Python code of its own. Choose another model or, for a "
                    f"speaker whose code you have read in {self.folder}, "
                    "set pretrained.trust_remote_code=true."
                ) from error
            cause = str(error).strip().split("\n")[0]
            raise UserError(
                f"Cannot load {self.name} as {self._auto_class} ({type(error).__name__}: {cause}). "
                f"Check that it is that kind of model, and that the files in {self.folder} are whole."
            ) from error


def language_class(config: Mapping[str, Any]) -> str | None:
    """Return the auto class that loads a model which writes text from text alone, or None for any other."""
    if "vision_config" in config:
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
