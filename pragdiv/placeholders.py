"""How the trained models of text read an input and a text, with placeholders for the values that are copied.

One list of words holds all that is learnt of this, so a checkpoint's vocabulary restores it. The tokens of
texts come first. They keep their case and their leading space, so joining them gives the text back. The
entries for inputs follow, each after a tab: `food[]` is a slot, `food[thai]` a value that has an embedding,
`{food}` says that other values are copied, `the…` is a common start of such values, and the rest are words.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from pragdiv.attributes import MalformedInput, Slot, parse_slots
from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.text import plain_text
from pragdiv.vocabulary import PAD, SPECIAL_TOKENS, START, UNKNOWN, Vocabulary

ENTRY = "\t"
TOKEN = re.compile(r" ?(?:[\u3040-\u9fff]|'?[^\W\u3040-\u9fff]+(?:-\w+)*|\S)")
PLACEHOLDER = re.compile(r" ?(\{.+\})")
SPELT_PLACEHOLDER = re.compile(r"\{[^{}]+\}")
MAX_INPUT_UNITS = 200  # slots, or words and marks
LEAST_INPUTS = 3  # a value or word that fewer training inputs hold is copied
# By the share of the training texts that hold a slot's value word for word.
COPIED_IF_NEW, ALWAYS_COPIED = 0.3, 0.9
MANY_VALUES = 10


class Reading(NamedTuple):
    units: list[tuple[int, int]]  # two entries for each slot or word: what it is, and a hint
    copied: dict[str, str]  # each placeholder's value


class Placeholders:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens = [token for token in vocabulary.tokens if not token.startswith(ENTRY)]
        names = [*SPECIAL_TOKENS, *(word[1:] for word in vocabulary.tokens[len(self.tokens) :])]
        self.entries = {name: number for number, name in enumerate(names)}
        self._ids = {token: number for number, token in enumerate(self.tokens)}
        found = {number: PLACEHOLDER.fullmatch(token) for number, token in enumerate(self.tokens)}
        self.placeholder_of = {number: match[1] for number, match in found.items() if match}

    def read(self, referent: Referent, hidden: str | None = None) -> Reading:
        """Return an input's units after a first, empty one. A `hidden` value is read as if it were new."""
        try:
            parts = _parts(referent, self.entries, hidden)
        except MalformedInput as error:
            raise UserError(f"Item {referent.id}: {error}") from error
        units = [(self.entries[name], self.entries.get(hint, PAD)) for name, hint, _ in parts]
        return Reading([(START, PAD), *units], {name: value for name, _, value in parts if value})

    def encode(self, text: str, copied: Mapping[str, str]) -> list[int]:
        return [self._ids.get(token, UNKNOWN) for token in _tokens(text, copied)]

    def fill(self, text: str, copied: Mapping[str, str]) -> str:
        return SPELT_PLACEHOLDER.sub(lambda found: copied.get(found[0], found[0]), text)


def learn_vocabulary(described: Sequence[tuple[Referent, Sequence[str]]], min_count: int) -> Vocabulary:
    """Decide from inputs and their texts what is copied, and list the frequent tokens and the entries."""
    entries = _learn_entries(described)
    counts: Counter[str] = Counter()
    for referent, texts in described:
        copied = {name: value for name, _, value in _parts(referent, entries) if value}
        for text in texts:
            counts.update(_tokens(text, copied))
    tokens = [token for token, count in counts.most_common() if count >= min_count]
    placeholders = [f" {name}" for name in sorted(entries) if PLACEHOLDER.fullmatch(name)]
    return Vocabulary([*dict.fromkeys(tokens + placeholders), *(ENTRY + name for name in sorted(entries))])


@lru_cache(maxsize=2**13)
def values_of(referent: Referent) -> list[Slot]:
    """Return the slots, with repeated names numbered, or a sentence's words as slots without a name."""
    if referent.text is None:
        raise UserError(f"Item {referent.id} is a picture, and this model reads text. Choose another model.")
    if not referent.text:  # the neutral referent
        return []
    if (slots := parse_slots(text := _typed(referent.text))) is None:
        return [Slot("", token) for token in TOKEN.findall(f" {text}")]
    ordered = sorted(slots, key=lambda slot: slot.name.lower())
    return [
        Slot(f"{name} #{number}" if number > 1 else name, slot.value)
        for name, alike in groupby(ordered, lambda slot: slot.name.lower())
        for number, slot in enumerate(alike, 1)
    ]


def holds(text: str, value: str) -> bool:
    return bool(_pattern((value.strip(),)).search(text))


def _learn_entries(described: Sequence[tuple[Referent, Sequence[str]]]) -> set[str]:
    inputs, texts, verbatim = Counter[Slot](), Counter[str](), Counter[str]()
    values = defaultdict[str, set[str]](set)
    for referent, references in described:
        for name, value in set(map(_as_entry, values_of(referent))):
            inputs[Slot(name, value)] += 1
            values[name].add(value)
            texts[name or value] += len(references)
            verbatim[name or value] += sum(holds(text, value) for text in references)

    def is_name(name: str, value: str) -> bool:
        is_proper = value.isdigit() or value.lower() not in values[name]
        is_open = len(values[name]) >= MANY_VALUES if name else is_proper
        return is_open and verbatim[name or value] >= ALWAYS_COPIED * texts[name or value]

    copyable = {name for name in values if verbatim[name] >= COPIED_IF_NEW * texts[name]}
    entries = {f"{name}[]" for name in values if name} | {f"{{{name}}}" for name in copyable if name}
    starts = Counter[str]()
    for (name, value), count in inputs.items():
        if name not in copyable or (count >= LEAST_INPUTS and not is_name(name, value)):
            entries.add(f"{name}[{value}]" if name else value)
        elif " " in value:
            starts[_start(value)] += 1
    if "" in values:  # a spare placeholder serves the words that training hides
        most = max(len(_runs(values_of(referent), entries)[1]) for referent, _ in described)
        entries |= {f"{{{number}}}" for number in range(1, most + 2)}
    return entries | {start for start, count in starts.items() if count >= MANY_VALUES}


def _parts(
    referent: Referent, entries: Collection[str], hidden: str | None = None
) -> list[tuple[str, str, str | None]]:
    """Return each unit's entry, its hint and, if it is copied, its value."""
    slots = values_of(referent)
    if len(slots) > MAX_INPUT_UNITS:
        raise UserError(
            f"Item {referent.id} has {len(slots):,} slots or words, and the model reads {MAX_INPUT_UNITS}. "
            "Shorten it, or use a pretrained speaker."
        )
    remedy = "Train the model on inputs like it, or use a pretrained speaker."
    if slots and not slots[0].name:
        parts, names = _runs(slots, entries, hidden)
        if "{1}" not in entries:
            raise UserError(f"Item {referent.id} is a sentence, and the model knows only lists. {remedy}")
        if names and f"{{{len(names)}}}" not in entries:
            problem = f"has {len(names)} names or new words, more than the model has learnt to copy"
            raise UserError(f"Item {referent.id} {problem}. {remedy}")
        return parts
    parts = []
    for name, value in slots:
        known, placeholder = f"{name}[{value.lower()}]", f"{{{name}}}"
        if known in entries and not (value == hidden and placeholder in entries):
            parts.append((known, f"{name}[]", None))
        elif placeholder in entries:
            parts.append((placeholder, _start(value), value))
        else:
            problem = "value that the model has neither seen nor learnt to copy"
            problem = problem if f"{name}[]" in entries else "slot that the model has never seen"
            raise UserError(f"Item {referent.id} has {name}[{value}], a {problem}. {remedy}")
    return parts


def _runs(
    words: Sequence[Slot], entries: Collection[str], hidden: str | None = None
) -> tuple[list[tuple[str, str, str | None]], dict[str, str]]:
    """Return a sentence's parts, in which each run of unknown words is one, and those runs' placeholders."""
    parts: list[tuple[str, str, str | None]] = []
    names: dict[str, str] = {}
    # A capital makes another word, such as a name, except at the start.
    keys = [_as_entry(word).value for word in words]
    keys[:1] = [key if key in entries else key.lower() for key in keys[:1]]
    pairs = zip(keys, (word.value for word in words), strict=True)
    for is_known, run in groupby(pairs, lambda pair: pair[0] in entries and pair[1] != hidden):
        if is_known:
            parts += [(key, "", None) for key, _ in run]
        else:
            value = "".join(typed for _, typed in run).strip()
            parts.append((names.setdefault(value, f"{{{len(names) + 1}}}"), "", value))
    return parts, names


def _tokens(text: str, copied: Mapping[str, str]) -> list[str]:
    text, tokens, position = f" {_typed(text)}", [], 0
    names = sorted(copied, key=lambda name: -len(copied[name]))  # one value may hold another
    for found in _pattern(tuple(copied[name] for name in names)).finditer(text) if names else ():
        before = text[position : found.start()]
        tokens += [*TOKEN.findall(before), " " * before.endswith(" ") + names[(found.lastindex or 1) - 1]]
        position = found.end()
    return tokens + TOKEN.findall(text[position:])


@lru_cache(maxsize=2**13)
def _pattern(values: Iterable[str]) -> re.Pattern[str]:
    choices = "|".join(f"({re.escape(value)})" for value in values)
    return re.compile(rf"(?<![^\W\u3040-\u9fff])(?:{choices})(?![^\W\u3040-\u9fff])", re.IGNORECASE)


def _typed(text: str) -> str:
    return unicodedata.normalize("NFC", plain_text(text))


def _as_entry(slot: Slot) -> Slot:
    return Slot(slot.name, slot.value.lower() if slot.name else slot.value.strip())


def _start(value: str) -> str:
    """The hint that keeps a speaker from saying "the The Mill"."""
    return f"{value.lower().split()[0]}…"
