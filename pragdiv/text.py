"""The one normalisation, shared by the vocabulary, the distractor search and the diversity metrics."""

import re
import string
import unicodedata

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\ufeff]")  # colour codes and padding
# Editors put these in. Normalisation deletes ASCII punctuation only, so they would make new words.
TYPOGRAPHIC = str.maketrans(
    {"‘": "'", "’": "'", "“": '"', "”": '"', "„": '"', "–": "-", "—": "--", "…": "..."}
)


def plain_text(text: str) -> str:
    """The text as it was typed, without what an editor or a terminal added."""
    return " ".join(INVISIBLE.sub("", text).translate(TYPOGRAPHIC).split())


def words(text: str) -> list[str]:
    # NFC, so that an accent typed as a separate mark makes no second word type.
    return unicodedata.normalize("NFC", text).lower().translate(_WITHOUT_PUNCTUATION).split()


def normalise(text: str) -> str:
    return " ".join(words(text))
