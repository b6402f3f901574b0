"""How an input is put to a language model, and which inputs it cannot be given whole."""

from dataclasses import dataclass, field
from typing import Any, Self

from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.runtime.pretrained import Pretrained

INPUT = "{input}"
NO_LIMIT = 10**9  # a tokeniser without a limit gives a far greater number
CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")


@dataclass
class Wording:
    """All that a speaker needs besides the weights. But for the tokeniser, it is plain text and numbers."""

    name: str
    tokenizer: Any = field(repr=False)
    template: str  # the prompt inside the chat's markup, if there is any
    is_chat: bool
    start: list[int]  # what an encoder-decoder's decoder begins with
    ends: list[int]
    context: int  # in tokens

    @classmethod
    def of(cls, model: Pretrained, prompt: str) -> Self:
        tokenizer, generation = model.tokenizer, model.network.generation_config
        if lost := _lost(tokenizer, prompt):
            raise UserError(f"The prompt {lost}. Give only plain words: a chat's markup is added.")
        template = with_input(prompt)
        if is_chat := bool(tokenizer.chat_template):
            template = as_message(tokenizer, template)
        start = [generation.decoder_start_token_id, generation.forced_bos_token_id]
        start = [token for token in start if token is not None and model.config.get("is_encoder_decoder")]
        ends = tokenizer.eos_token_id if generation.eos_token_id is None else generation.eos_token_id
        if ends is None:
            raise UserError(f"{model.name} names no token that ends a text. Give its config an eos_token_id.")
        limits = [model.config.get("text_config", model.config).get(key) for key in CONTEXT_KEYS]
        context = next(filter(None, limits), min(tokenizer.model_max_length, NO_LIMIT))
        ends = [ends] if isinstance(ends, int) else list(ends)
        return cls(model.name, tokenizer, template, is_chat, start, ends, context)

    def prompt(self, referent: Referent) -> list[int]:
        """Return the tokens that the model reads about this input."""
        if referent.text is None:
            raise UserError(f"{self.name} is a language model, and {referent.id} is a picture. Give it text.")
        if lost := _lost(self.tokenizer, referent.text):
            raise UserError(
                f"{_named(referent)} {lost}. Rewrite it, or choose another model than {self.name}."
            )
        return self._encoded(referent, self.template.replace(INPUT, referent.text.strip()))

    def message(self, referent: Referent, text: str) -> list[int]:
        """Return the tokens of any message of the user's about this input, in place of the usual prompt."""
        if held := [token for token in self.tokenizer.all_special_tokens if token in text]:
            raise UserError(
                f"{_named(referent)} has a message with the special token {held[0]}. Remove that."
            )
        return self._encoded(referent, as_message(self.tokenizer, text) if self.is_chat else text)

    def _encoded(self, referent: Referent, text: str) -> list[int]:
        tokens = self.tokenizer.encode(text, add_special_tokens=not self.is_chat, verbose=False)
        self.check_room(referent, len(tokens), 0)
        return tokens or self.ends[:1]  # a model cannot begin with nothing

    def check_room(self, referent: Referent, read: int, said: int) -> None:
        """Refuse a prompt of `read` tokens that, with `said` tokens of a text, is beyond the context."""
        needed = max(read, len(self.start) + said) if self.start else read + said
        if needed > self.context:
            parts = "its prompt and its text" if said else "its prompt"
            raise UserError(
                f"{_named(referent)} takes {needed:,} tokens with {parts}, and the context of {self.name} "
                f"holds {self.context:,}. Shorten it, leave it out with where=, or choose another model."
            )


def with_input(prompt: str) -> str:
    return prompt if INPUT in prompt else f"{prompt}\n{INPUT}".lstrip()


def as_message(tokenizer: Any, text: str) -> str:
    """Return a user's message in the chat's markup, up to where the reply begins."""
    # The template of a model that also sees pictures may take only a list of parts.
    for content in (text, [{"type": "text", "text": text}]):
        chat = [{"role": "user", "content": content}]
        marked = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        if text.strip() in marked:
            return marked
    raise UserError(
        f"The model's chat template drops or changes the message '{text:.60}'. Choose another model."
    )


def _lost(tokenizer: Any, text: str) -> str | None:
    """Say what in a text the model would not read as that text, if there is anything."""
    if held := [token for token in tokenizer.all_special_tokens if token in text]:
        return f"holds the model's special token {held[0]}"
    pieces = text.replace(INPUT, " ").split()
    encoded = tokenizer(pieces, add_special_tokens=False, verbose=False)["input_ids"] if pieces else []
    unknown = [
        piece for piece, tokens in zip(pieces, encoded, strict=True) if tokenizer.unk_token_id in tokens
    ]
    return f"holds '{unknown[0]:.40}', which the model's tokeniser cannot spell" if unknown else None


def _named(referent: Referent) -> str:
    return f"The input {referent.id} ('{referent.text:.40}…')"
