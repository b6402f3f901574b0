"""Words and their ids."""

from collections.abc import Iterable, Sequence

from pragdiv.text import words

# Normalisation deletes angle brackets, so no word can collide with these.
SPECIAL_TOKENS = ("<pad>", "<start>", "<end>", "<unk>")
PAD, START, END, UNKNOWN = range(len(SPECIAL_TOKENS))


class Vocabulary:
    def __init__(self, known_words: Sequence[str]) -> None:
        self.words = list(known_words)
        self.tokens = [*SPECIAL_TOKENS, *self.words]
        self.ids = {token: index for index, token in enumerate(self.tokens)}

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in words(text)]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.tokens[index] for index in ids if index >= len(SPECIAL_TOKENS))
