"""The one normalisation, shared by the vocabulary, the distractor search and the diversity metrics."""

import string
import unicodedata

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


def words(text: str) -> list[str]:
    # NFC, so that an accent typed as a separate mark makes no second word type.
    return unicodedata.normalize("NFC", text).lower().translate(_WITHOUT_PUNCTUATION).split()


def normalise(text: str) -> str:
    return " ".join(words(text))
