"""The consent text and the instructions, which the researcher edits."""

import re
import unicodedata
from pathlib import Path

from pragdiv.errors import UserError
from pragdiv.games import Task
from pragdiv.text import TERMINAL_CODES

CONSENT, INSTRUCTIONS = "consent.txt", "instructions.txt"
MOST_BYTES = 100_000
BLANK = "[FILL IN"

CONSENT_DRAFT = f"""\
This study is run by {BLANK}: your name and institution]. It examines how well descriptions are understood, \
and takes about {BLANK}: the number of] minutes.

We store your answers, how long each took, whether you used a mouse, a touch screen or a keyboard, and the \
ids in the link that brought you here. We publish the answers without these ids.

Taking part is your choice, and you can stop at any time by closing this page. To ask a question or to have \
your answers deleted, write to {BLANK}: your address].
"""
# What a screen shows, and what is chosen on it.
NOUNS: dict[Task, tuple[str, str]] = {
    "captioning": ("several pictures", "picture"),
    "reg": ("a picture with numbered boxes", "box"),
    "text": ("several cards with facts on them", "card"),
}


def default_texts(task: Task, ask_truth: bool) -> dict[str, str]:
    shown, option = NOUNS[task]
    paragraphs = [
        f"Each screen shows a description and {shown}. Choose the {option} that the description is about.",
        f"Click or tap the {option}, or type its number. If you are unsure, make your best guess.",
    ]
    if ask_truth:
        paragraphs.append(f"A second part then asks whether each description is true of a single {option}.")
    return {CONSENT: CONSENT_DRAFT, INSTRUCTIONS: "\n\n".join(paragraphs) + "\n"}


def read_paragraphs(path: Path, draft: bool = False) -> list[str]:
    """Return the paragraphs of a plain text file. Only a `draft` may have blanks to fill in."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UserError(f"{path} is over the limit of {MOST_BYTES // 1000} kB. Shorten it.")
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text[:4]:  # UTF-16 without a byte-order mark
            raise UnicodeError
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Write the text into that file.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as plain text in that encoding.") from error
    text = unicodedata.normalize("NFC", TERMINAL_CODES.sub("", text))
    lines = "\n".join(" ".join(line.split()) for line in text.splitlines())
    paragraphs = re.split(r"\n{2,}", lines.strip())
    if paragraphs == [""]:
        raise UserError(f"{path} is empty. Write what participants should read.")
    if BLANK in lines and not draft:
        raise UserError(f"{path} still has blanks, marked {BLANK}]. Fill them in, or look with --preview.")
    return paragraphs
