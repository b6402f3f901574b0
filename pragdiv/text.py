"""The normalisation of text, for files, `Lab`, training, listeners and every metric.

Each step builds on the one before: `plain_text` is stored, `answer` drops what a model wraps around a text,
`readable` goes to listeners, `folded` to tokenisers, and `words` is what the metrics count.
"""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from statistics import fmean

# Blind codes are made with these two, so a change to them would orphan the answers to past exports.
TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*m|[\x00\ufeff]")
TYPOGRAPHIC = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "„": '"', "—": "--", "…": "..."})

LOOKALIKES = str.maketrans(dict.fromkeys("ʼ´′", "'") | dict.fromkeys("‐‑‒−", "-") | dict.fromkeys("–―", "--"))
NUMBER_RANGE = re.compile(r"(?<=\d)–(?=\d)")
WIDE_FORMS_AND_LIGATURES = re.compile("[\ufb00-\ufb06\uff10-\uff19\uff21-\uff3a\uff41-\uff5a\uff66-\uff9f]+")
NEITHER_LETTER_NOR_ASCII = re.compile(r"[^\w\s!-~]")
LOST_LETTER = "\ufffd"  # what part of a character decodes to
INSIDE_WORDS = "·׳״־՚՛՜՞"  # punctuation of Catalan, Hebrew and Armenian
WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)

# Most texts have none of this, and skip the patterns below, which would take a minute on COCO.
MORE_THAN_WORDS = re.compile(r"[^A-Za-z ,.']|(?i:seq|assistant)|model")
# A chat template up to the model's turn. Decoding without special tokens leaves the roles as bare words.
PROMPT = re.compile(
    r"""^.*(?: <\|im_start\|>\ ?assistant | assistant<\|(?:end_header_id|header_end)\|> | \[/INST\]
             | <start_of_turn>\ ?model | <[|｜][Aa]ssistant[|｜]> | final<\|message\|> | assistantfinal
             | \bASSISTANT\ ?: | \#\#\#\ ?(?:Response|Assistant): )
      | ^(?i: (?:.*\b(?:user|human)\ ?:.*)? assistant\ ?: | question:.*\banswer: )
      | ^(?: (?:system|user)\ .*?(?:assistant|model) | assistant )\ (?=[A-Z*<\#"])""",
    re.VERBOSE,
)
NEXT_TURN = re.compile(r"(?<=.)(?:\b(?:USER|User|Human):|<\|im_start\|> ?user|<start_of_turn> ?user).*")
THOUGHT = "(?:think|thinking|thoughts?|reasoning)"
REASONING = re.compile(rf"^.*[<\[◁]/{THOUGHT}[>\]▷]|^.*<\|end_of_thought\|>", re.IGNORECASE)
OPEN_REASONING = re.compile(rf"[<◁]{THOUGHT}[>▷].*|^\[THINK\].*|<\|begin_of_thought\|>.*", re.IGNORECASE)
# What a decoder puts around a text, and HTML's formatting. <unk> stands for a word, and stays.
MARKERS = re.compile(
    r"""</?(?: s | start | end | [bse]os | eo[tu] | pad | sep | cls | (?:start|end)_of_\w+ | im_end
             | image | img | answer | caption | output | response | extra_id_\d+ | loc_?\d+
             | [bipu] | br | em | strong | li | [ou]l | h\d )\ ?/?>
      | <[|｜][^\s<>|｜]+[|｜]> | \[(?:CLS|SEP|PAD|[BE]OS)\] | ^startseq\b | \bendseq$""",
    re.IGNORECASE | re.VERBOSE,
)
LINK = re.compile(r"!?\[([^\[\]]*)\]\([^\s()]*[./][^\s()]*\)")
MARKDOWN = re.compile(
    r"""```(?:text|plaintext|markdown)\b | \*+ | ~~ | (?<!\w)[`_]+ | [`_]+(?!\w)  # fences and emphasis
      | (?<!\S)(?:\#+|>|\||-{3,})(?=\ ) | (?<=\ )\|$                              # headings, quotes, tables
      | (?:^|(?<=[.!?]\ ))(?:[-+]|\d\d?[.)])(?=\ \S)                              # the items of a list
      | (?<=:\ )(?:[-+](?=\ \S)|1[.)](?=\ .*\ 2[.)]\ ))                           # but not "Rating: 1."
    """,
    re.VERBOSE,
)
LABEL = re.compile(r"^ *(?:final )?(?:caption|description|answer|response|output) ?:", re.IGNORECASE)
OPENING = re.compile(r".{1,400}?(?:[.!?:](?= \S)|[。？：](?=.))")
PROMPT_WORDS = re.compile(
    r"[:?：？]|描述|\b(?:assistant|user|caption|describe|description|generate|give|provide|tell|write)\b",
    re.I,
)

# Marks between two words. Those in 1,000, 3:30, 1/2, a.m., t-shirt and man's are inside one.
BEFORE_A_SPACE = re.compile(r"[,;:!?)\]](?=[^\W\d])|(?<=[^\W\d])[,;](?=\d)")
BETWEEN_SPACES = re.compile(r"--+|(?<=\w)\.\.+(?=\w)|(?<=[^\W\d])[|\\](?=\w)|(?<=\w)(?=[(\[]\w\w)")
FULL_STOP = re.compile(r"(?<=[a-z]{2})\.(?=[^\W\d])")
SLASH = re.compile(r"(?<=[^\W\d])/(?=\w)|(?<=\d)/(?=[^\W\d])")

# Scripts without spaces between words, each with a mean length of a run that no segmented text reaches.
UNSPACED = {
    "[\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]": 3.5,  # Han and kana
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]": 10,  # Thai, Lao, Burmese and Khmer
}
UNSPACED_CHARACTER = re.compile("|".join(UNSPACED))


def plain_text(text: str) -> str:
    """Return the text as it was typed, without what an editor or a terminal added. This is stored."""
    return " ".join(TERMINAL_CODES.sub("", text).translate(TYPOGRAPHIC).split())


def blind_code_text(text: str) -> str:
    """Return the form of a text from which its blind code is made. It must never change."""
    return plain_text(text).replace("–", "-")


def answer(text: str) -> str:
    """Return what the writer said, without an echoed prompt, reasoning, markers, Markdown or hidden marks."""
    if not MORE_THAN_WORDS.search(text):
        return " ".join(text.split())
    if not text.isascii() or not text.isprintable():
        text = NUMBER_RANGE.sub("-", plain_text(text)).translate(LOOKALIKES)
        text = NEITHER_LETTER_NOR_ASCII.sub(lambda found: "" if _is_invisible(found[0]) else found[0], text)
        text = text.replace(LOST_LETTER, "")
        text = WIDE_FORMS_AND_LIGATURES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
        text = unicodedata.normalize("NFC", text)
    text = OPEN_REASONING.sub("", _last_turn(text))
    text = MARKDOWN.sub("", LINK.sub(r"\1", MARKERS.sub(" ", text).strip()))
    return " ".join(LABEL.sub("", text).split())


def readable(text: str) -> str:
    """Return the answer, with a space wherever punctuation alone parts two words."""
    return FULL_STOP.sub(". ", SLASH.sub(" / ", _spaced(text)))


def folded(text: str) -> str:
    """Return the readable text in lower case, with only ASCII's punctuation, which tokenisers handle.

    "and/or" and "end.next" stay whole, as they do in pycocoevalcap, on whose tokens published scores rest.
    """
    return _fold(_spaced(text))


def words(text: str, by_character: bool = False) -> list[str]:
    """Return the words that metrics count. `by_character` is for texts that are `unsegmented`."""
    text = _fold(readable(text)).translate(WITHOUT_PUNCTUATION)
    return (characters_apart(text) if by_character else text).split()


def training_words(text: str) -> list[str]:
    """Return the words that are counted for a vocabulary, and compared in the search for distractors.

    The papers delete punctuation, so that "and/or" is one word. Their vocabularies depend on that.
    """
    return spaced_words(answer(text))


def spaced_words(text: str) -> list[str]:
    """Return the words between spaces, without punctuation. A decoder can count these token by token."""
    return _fold(text.translate(TYPOGRAPHIC)).translate(WITHOUT_PUNCTUATION).split()


def normalise(text: str) -> str:
    return " ".join(words(text))


def characters_apart(text: str) -> str:
    """Make a word of each character of Chinese, Japanese, Thai and their like. Other words stay whole."""
    return " ".join(UNSPACED_CHARACTER.sub(r" \g<0> ", text).split())


def unsegmented(*sides: Iterable[str]) -> bool:
    """Return whether some of these sets of texts, which are to be compared, lack spaces between words."""
    joined = ["\n".join(map(readable, side)) for side in sides]
    for script, longest in UNSPACED.items():
        # A sign that an English text quotes does not decide how the rest is scored.
        written = [side for side in joined if len(re.findall(script, side)) > len(side) / 5]
        has_spaces = any(re.search(f"{script} {script}", side) for side in written)
        lengths = [fmean(map(len, re.findall(f"{script}+", side))) for side in written]
        if written and (not has_spaces or max(lengths) > longest):
            return True
    return False


def in_other_script(texts: Iterable[str]) -> bool:
    """Return whether most letters are not Latin, so that tools for English cannot read the texts."""
    letters = [letter for text in texts for letter in readable(text) if letter.isalpha()]
    return 2 * sum(letter > "\u024f" for letter in letters) > len(letters)


def unclear_answers(texts: Sequence[str], references: Iterable[str] = ()) -> str | None:
    """Return why a model's answers cannot be told from the rest of its output, with the remedy, or None."""
    if cut := [text for text in texts if OPEN_REASONING.search(_last_turn(plain_text(text)))]:
        return (
            f"{len(cut):,} texts end inside their reasoning, before any answer ({cut[0]:.60}). Generate them "
            "again with more tokens, or make them empty to score them so."
        )
    distinct = set(map(readable, texts))
    openings = Counter(found[0] for text in distinct if (found := OPENING.match(text)))
    for opening, count in openings.most_common(1):
        is_shared = count >= max(2, len(distinct) / 2) and PROMPT_WORDS.search(opening)
        if is_shared and not any(readable(reference).startswith(opening) for reference in references):
            return (
                f"most texts start with '{opening}', which seems to be a prompt or a preamble, and would be "
                "scored as words. Remove it. After transformers' generate, decode only the new tokens."
            )
    return None


@lru_cache(maxsize=2**16)  # every metric and listener asks, and the cells of a sweep share many texts
def _spaced(text: str) -> str:
    text = BEFORE_A_SPACE.sub(r"\g<0> ", answer(text))
    return " ".join(BETWEEN_SPACES.sub(r" \g<0> ", text).split())


def _last_turn(text: str) -> str:
    return NEXT_TURN.sub("", REASONING.sub("", PROMPT.sub("", text.strip())).strip())


def _fold(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text.lower()
    # Python gives the Turkish İ a second dot. casefold() would misspell a speaker's größe and οδός.
    lower = unicodedata.normalize("NFC", text.replace("İ", "i").lower().replace("i\u0307", "i"))
    return NEITHER_LETTER_NOR_ASCII.sub(lambda found: _without_symbol(found[0]), lower)


def _is_invisible(mark: str) -> bool:
    is_selector = "VARIATION SELECTOR" in unicodedata.name(mark, "")
    return is_selector or unicodedata.category(mark) in ("Cf", "Cc", "Cs")


def _without_symbol(mark: str) -> str:
    """Keep accents, vowel signs and the mark of a lost letter. Punctuation and other symbols end a word."""
    if unicodedata.category(mark) in ("Mn", "Mc") or mark == LOST_LETTER:
        return mark
    return "" if mark in INSIDE_WORDS or _is_invisible(mark) else " "
