"""The one normalisation of text, for files, `Lab`, training and every metric."""

import re
import string
import unicodedata

# Blind codes are made from `plain_text`, so a change to these two would orphan the answers to past exports.
TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*m|[\x00\ufeff]")
TYPOGRAPHIC = str.maketrans(
    {"‘": "'", "’": "'", "“": '"', "”": '"', "„": '"', "–": "-", "—": "--", "…": "..."}
)
LOOKALIKES = str.maketrans(dict.fromkeys("ʼ´′", "'") | dict.fromkeys("‐‑‒−", "-"))
# What a decoder puts around a text. <unk> stands for a word, and stays.
MARKERS = re.compile(
    r"</?(s|start|end|[bse]os|pad|end_of_(utterance|turn))>|<\|\w+\|>|\[(CLS|SEP|PAD)\]|^startseq\b|\bendseq$",
    re.IGNORECASE,
)
WIDE_FORMS_AND_LIGATURES = re.compile("[\ufb00-\ufb06\uff10-\uff19\uff21-\uff3a\uff41-\uff5a\uff66-\uff9f]+")
NEITHER_LETTER_NOR_ASCII = re.compile(r"[^\w\s!-~]")
WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


def plain_text(text: str) -> str:
    """Return the text as it was typed, without what an editor or a terminal added. This is stored."""
    return " ".join(TERMINAL_CODES.sub("", text).translate(TYPOGRAPHIC).split())


def readable(text: str) -> str:
    """Return what a reader sees: composed letters, case and punctuation, but no markers."""
    if not (text.isascii() and text.isprintable()):
        text = plain_text(text).translate(LOOKALIKES)
        text = NEITHER_LETTER_NOR_ASCII.sub(lambda found: "" if _is_invisible(found[0]) else found[0], text)
        text = WIDE_FORMS_AND_LIGATURES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
        text = unicodedata.normalize("NFC", text)
    return " ".join(MARKERS.sub(" ", text).split())


def folded(text: str) -> str:
    """Return the readable text in lower case, with only ASCII's punctuation, which tokenisers handle."""
    text = readable(text)
    if text.isascii():
        return text.lower()
    # Python gives the Turkish İ a second dot. casefold() would misspell a speaker's größe and οδός.
    lower = unicodedata.normalize("NFC", text.replace("İ", "i").lower().replace("i\u0307", "i"))
    return NEITHER_LETTER_NOR_ASCII.sub(lambda found: _without_punctuation(found[0]), lower)


def words(text: str) -> list[str]:
    return folded(text).translate(WITHOUT_PUNCTUATION).split()


def normalise(text: str) -> str:
    return " ".join(words(text))


def _is_invisible(mark: str) -> bool:
    return unicodedata.category(mark) in ("Cf", "Cc") or "VARIATION SELECTOR" in unicodedata.name(mark, "")


def _without_punctuation(mark: str) -> str:
    if not unicodedata.category(mark).startswith("P"):
        return mark
    # East Asian marks hold their own space, and Ethiopic and Tibetan write one where others leave a space.
    return " " if unicodedata.east_asian_width(mark) in "WFH" or mark in "፡་" else ""
