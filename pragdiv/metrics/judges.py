"""Pretrained models that read only text, and judge its truth and fluency. They never guide a speaker."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from pragdiv.errors import UserError
from pragdiv.metrics.base import Metric, Scores, Submission, Value
from pragdiv.metrics.diversity import mean, percent
from pragdiv.progress import examples, say_once
from pragdiv.runtime import Runtime
from pragdiv.runtime.pretrained import FEWEST_TOKENS, Pretrained
from pragdiv.storage.arrays import rows_of
from pragdiv.storage.files import fingerprint
from pragdiv.text import in_other_script, readable, words

log = logging.getLogger(__name__)

Tokens = dict[str, list[int]]  # one input of a model, without padding


class TextJudge(Metric):
    """Runs a model on each item's input, in batches, and stores each result under that input."""

    name: str
    auto_class: str
    english_model: str  # the default
    wording: tuple[str, str]  # the name and the value of the setting that says what the model reads

    def __init__(self, model: str, runtime: Runtime) -> None:
        self.model, self.runtime = str(model), runtime

    @abstractmethod
    def _tokenise(self, texts: tuple[str, ...]) -> Tokens: ...

    @abstractmethod
    def _compute(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """Return a row of numbers for each input of a batch that is padded on the right."""

    def resources(self) -> dict[str, Value]:
        return {"model_sha256": self._pretrained.digest, self.wording[0]: self.wording[1]}

    @cached_property
    def _pretrained(self) -> Pretrained:
        return Pretrained(self.model, self.runtime, self.auto_class)

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        problem = f"metrics.{self.name}.model={self.model} has no usable tokeniser. Save one into its folder."
        try:
            tokenizer = AutoTokenizer.from_pretrained(self._pretrained.folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise UserError(problem) from error
        if len(tokenizer) < FEWEST_TOKENS:  # transformers makes one up if the files are missing
            raise UserError(problem)
        return tokenizer

    def _rows(self, submission: Submission, inputs: Sequence[tuple[str, ...] | None]) -> list[Any]:
        """Return each input's row. It is None without an input, and for one that the model cannot hold."""
        if self.model == self.english_model and in_other_script(submission.texts):
            remedy = f"metrics.{self.name}.model= takes one for their language."
            say_once(log, f"{self.model} reads only English, so {self.name} is null. {remedy}")
            return [None] * len(inputs)
        config, limit = self._pretrained.config, self._tokenizer.model_max_length
        limit = min(limit, config.get("max_position_embeddings") or config.get("n_positions") or limit)
        tokens = {texts: self._tokenise(texts) for texts in dict.fromkeys(inputs) if texts}
        length = {texts: len(encoded["input_ids"]) for texts, encoded in tokens.items()}
        pairs = zip(submission.games, inputs, strict=True)
        if long := [game.id for game, texts in pairs if texts and length[texts] > limit]:
            problem = f"{len(long):,} items ({examples(long)}) pass the {limit:,} tokens of {self.model}"
            remedy = f"metrics.{self.name}.model= takes a model with a longer context."
            say_once(log, f"{problem}, so {self.name} leaves them out. {remedy}", logging.WARNING)
        fitting = sorted((texts for texts in tokens if length[texts] <= limit), key=length.__getitem__)
        store = self.runtime.store(self.name, self._pretrained.key)
        size = self.runtime.batch_size or (16 if self.runtime.device.type == "cpu" else 64)
        keyed = [(fingerprint(texts)[:32], tokens[texts]) for texts in fitting]
        rows = rows_of(store, keyed, self._compute_batch, size, self.name.capitalize())
        row_of = dict(zip(fitting, rows, strict=True))
        return [row_of.get(texts) if texts else None for texts in inputs]

    @torch.inference_mode()
    def _compute_batch(self, inputs: list[Tokens]) -> np.ndarray:
        batch = {}
        for name in inputs[0]:
            padding = (self._tokenizer.pad_token_id or 0) if name == "input_ids" else 0
            rows = [torch.tensor(tokens[name]) for tokens in inputs]
            batch[name] = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding)
        return self._compute(self._pretrained.placed(batch)).float().cpu().numpy()

    def _scores(self, score: str, value: float | None, column: Sequence[Any]) -> Scores:
        settings: dict[str, Value] = {
            f"{self.name}_model": self.model,
            f"{self.name}_{self.wording[0]}": self.wording[1],
            f"{score}_items": sum(entry is not None for entry in column),
        }
        return Scores({score: value}, {score: column}, settings, averages={score: score})


class Entailment(TextJudge):
    """`contradicted` is the percentage of texts that their item's references contradict."""

    name, auto_class = "entailment", "AutoModelForSequenceClassification"
    english_model = "cross-encoder/nli-deberta-v3-small"
    wording = ("premise", "the references joined by spaces, each ending in a full stop")

    def check(self) -> None:
        self._contradiction()

    def score(self, submission: Submission) -> Scores:
        inputs = []
        for game, text in zip(submission.games, submission.texts, strict=True):
            references = list(game.references)
            if submission.human and text in references:
                references.remove(text)
            premise = " ".join(_sentence(reference) for reference in references if words(reference))
            inputs.append((premise, _sentence(text)) if premise and words(text) else None)
        label, rows = self._contradiction(), self._rows(submission, inputs)
        column = [None if logits is None else bool(logits.argmax() == label) for logits in rows]
        return self._scores("contradicted", percent(each for each in column if each is not None), column)

    def _contradiction(self) -> int:
        for number, label in self._pretrained.config.get("id2label", {}).items():
            if label.lower().startswith("contradict"):
                return int(number)
        raise UserError(
            f"metrics.entailment.model={self.model} has no label for contradiction. Choose a model for "
            f"natural language inference, such as {self.english_model}."
        )

    def _tokenise(self, texts: tuple[str, ...]) -> Tokens:
        return dict(self._tokenizer(*texts, verbose=False, split_special_tokens=True))

    def _compute(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return self._pretrained.network(**batch).logits


class Fluency(TextJudge):
    """`surprisal` is the mean, over texts, of a text's negative log-likelihood per token, in nats."""

    name, auto_class = "fluency", "AutoModelForCausalLM"
    english_model = "distilbert/distilgpt2"
    wording = ("context", "the start token, which is not scored; no end token")

    def check(self) -> None:
        classes = self._pretrained.config.get("architectures") or []
        if not any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in classes):
            raise UserError(
                f"metrics.fluency.model={self.model} does not predict the next token. Choose a causal "
                f"language model, such as {self.english_model}."
            )

    def score(self, submission: Submission) -> Scores:
        rows = self._rows(
            submission, [(readable(text),) if words(text) else None for text in submission.texts]
        )
        column = [None if row is None else float(row[0]) for row in rows]
        return self._scores("surprisal", mean(each for each in column if each is not None), column)

    def _tokenise(self, texts: tuple[str, ...]) -> Tokens:
        tokenizer = self._tokenizer
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        ids = [start, *tokenizer(*texts, add_special_tokens=False, verbose=False)["input_ids"]]
        return {"input_ids": ids, "attention_mask": [1] * len(ids)}

    def _compute(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        logits = self._pretrained.network(**batch, use_cache=False).logits
        rows = zip(logits, batch["input_ids"], batch["attention_mask"].sum(dim=1).tolist(), strict=True)
        losses = [F.cross_entropy(scores[: end - 1].float(), ids[1:end]) for scores, ids, end in rows]
        return torch.stack(losses)[:, None]


def _sentence(text: str) -> str:
    return readable(text).rstrip(" .!?") + "."
