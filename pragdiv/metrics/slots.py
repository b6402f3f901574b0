"""Slot error (Dušek et al. 2019): what a text adds to its attribute list, leaves out, gets wrong or repeats.

The checker only judges. A decoder that it guided would learn its patterns, and not the truth.
"""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from more_itertools import split_at

from pragdiv.attributes import MalformedInput, Slot, parse_slots
from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.metrics.diversity import percent
from pragdiv.metrics.restaurants import WORDINGS
from pragdiv.metrics.truthfulness import true_outcomes
from pragdiv.progress import examples, say_once
from pragdiv.text import UNSPACED_CHARACTER, answer, in_other_script

log = logging.getLogger(__name__)

UNSPACED = UNSPACED_CHARACTER.pattern
TOKEN = re.compile(rf"{UNSPACED}|\d+(?:\.\d+)?|(?:(?!{UNSPACED})[^\W\d_]|[\u0300-\u036f])+|[£$€.,;:!?/+%]")
UNSPOKEN = frozenset(["yes", "no", "true", "false", "none", "null", "dontcare", "dont care", "n / a", ""])
GENERIC = "restaurant"  # a pub is one too, so the word is never a fault
NAMES = ("name", "near")  # E2E's slots that have no wordings


class Fault(NamedTuple):
    kind: Literal["added", "missing", "wrong", "repeated"]
    slot: str
    value: str | None  # the input's
    said: str | None = None
    span: tuple[int, int] | None = None  # of `said` in the text; None if a chat model's wrapping hides it


class Mention(NamedTuple):
    start: int  # in tokens
    end: int
    meanings: tuple[Slot, ...]  # what the words can stand for
    literal: bool


class SlotChecker:
    """Checks texts against attribute lists.

    Args:
        inputs: All the inputs of a data set. They say which values a text could wrongly name.

    Example:
        checker = SlotChecker(["name[Aromi], eatType[pub]", "name[Cotto], area[riverside]"])
        checker.faults("name[Aromi], eatType[pub]", "Cotto is a pub by the river.")  # wrong name, added area
    """

    def __init__(self, inputs: Iterable[str]) -> None:
        values: dict[str, set[str]] = defaultdict(set)
        for text in set(inputs):
            for slot in _slots(text):
                values[slot.name].add(slot.value)
        spelling = {_key(name): name for name in sorted(values)}
        wordings = {spelling.get(_key(name), name): listed for name, listed in WORDINGS.items()}
        worded = {
            name
            for name, listed in wordings.items()
            if {_phrase(value) for value in values.get(name, ())}
            <= {_phrase(value) for meanings, _ in listed for value in meanings}
        }
        self.reads_english = not worded.isdisjoint(values)
        # Only texts about E2E's restaurants can add one of its slots that no input has.
        if not self.reads_english or not values.keys() <= {*NAMES, *wordings}:
            worded &= values.keys()
        self._patterns = [
            (
                re.compile(rf"(?<!\S)(?=({pattern})(?!\S))"),
                tuple(Slot(name, _phrase(each)) for each in meanings),
            )
            for name in sorted(worded)
            for meanings, pattern in wordings[name]
        ]
        self._literal_slots = values.keys() - worded
        self._literals: dict[str, list[Slot]] = defaultdict(list)
        for name in sorted(self._literal_slots):
            # A number or a short word may mean anything, so it counts only where the input has it.
            for phrase in sorted(set(map(_phrase, values[name])) - UNSPOKEN):
                if sum(map(str.isalpha, phrase)) > 2:
                    self._literals[phrase].append(Slot(name, phrase))
        self._lengths = {len(phrase.split()) for phrase in self._literals}

    def unspoken(self, attributes: str) -> list[str]:
        """Return the slots whose values, such as yes, no text says in so many words."""
        slots = _slots(attributes)
        return [name for name, value in slots if name in self._literal_slots and _phrase(value) in UNSPOKEN]

    def faults(self, attributes: str, text: str) -> list[Fault] | None:
        """Return the text's faults, or None if the input is a plain sentence or has an `unspoken` slot."""
        if not (slots := _slots(attributes)) or self.unspoken(attributes):
            return None
        said = answer(text)
        if _phrase(said) == _phrase(text):
            said = text
        tokens, offset = _tokens(said), text.rfind(said)
        written = {Slot(name, _phrase(value)): value for name, value in slots}
        lacking = Counter(Slot(name, _phrase(value)) for name, value in slots)

        def fault(kind: Literal["added", "wrong", "repeated"], slot: Slot, mention: Mention) -> Fault:
            start, end = tokens[mention.start].start(), tokens[mention.end - 1].end()
            span = (offset + start, offset + end) if offset >= 0 else None
            return Fault(kind, slot.name, written.get(slot), said[start:end], span)

        found: list[Fault] = []
        false: dict[Slot, Mention] = {}
        seen: dict[Slot, Mention] = {}
        words = [_fold(token[0]) for token in tokens]
        for mention in self._mentions(words, set(written)):
            if true := [slot for slot in mention.meanings if slot in written]:
                slot = max(true, key=lacking.__getitem__)
                if lacking[slot]:
                    lacking[slot] -= 1
                elif _stutters(words, seen[slot], mention):
                    found.append(fault("repeated", slot, mention))
                seen[slot] = mention
            elif mention.meanings[0].value != GENERIC:
                false.setdefault(mention.meanings[0], mention)
        for slot, mention in false.items():
            if replaced := next((each for each in +lacking if each.name == slot.name), None):
                lacking[replaced] -= 1
            found.append(fault("wrong" if replaced else "added", replaced or slot, mention))
        return found + [Fault("missing", slot.name, written[slot]) for slot in lacking.elements()]

    def _mentions(self, words: list[str], true: set[Slot]) -> list[Mention]:
        """Return the mentions in order. A name hides the words in it, and a longer wording a shorter one."""

        def is_true(mention: Mention) -> bool:
            return not true.isdisjoint(mention.meanings)

        def hides(longer: Mention, mention: Mention) -> bool:
            if longer.end <= mention.start or mention.end <= longer.start:
                return False
            if longer.literal or mention.literal:
                return longer.literal or not is_true(mention)
            return longer.meanings[0].name == mention.meanings[0].name

        def strength(mention: Mention) -> tuple[bool, int, bool]:
            length = mention.end - mention.start
            return mention.literal and length > 1, length, is_true(mention)

        kept: list[Mention] = []
        for mention in sorted(self._candidates(words, true), key=strength, reverse=True):
            if not any(hides(longer, mention) for longer in kept):
                kept.append(mention)
        return sorted(kept)

    def _candidates(self, words: list[str], true: set[Slot]) -> Iterator[Mention]:
        expected: dict[str, list[Slot]] = defaultdict(list)
        for slot in sorted(true):
            if slot.name in self._literal_slots:
                for phrase in {slot.value, slot.value.removeprefix("the ")}:
                    expected[phrase].append(slot)
        for length in self._lengths | {len(phrase.split()) for phrase in expected}:
            for start in range(len(words) - length + 1):
                phrase = " ".join(words[start : start + length])
                if meanings := expected.get(phrase) or self._literals.get(phrase):
                    yield Mention(start, start + length, tuple(meanings), literal=True)
        line = " ".join(words)
        for pattern, slots in self._patterns:
            for found in pattern.finditer(line):
                start = line.count(" ", 0, found.start())
                yield Mention(start, start + found[1].count(" ") + 1, slots, literal=False)


class SlotError(Metric):
    """Gives `slot_error` and `slots_right` in percent, and `true_accuracy` if there is a listener."""

    def score(self, submission: Submission) -> Scores:
        games = submission.games
        if games[0].task != "text":
            return Scores({"slot_error": None})
        played = (referent.text for game in games for referent in game.referents)
        checker = SlotChecker(filter(None, (*submission.inputs(), *played)))
        inputs = [game.target.text or "" for game in games]
        if unspoken := sorted({name for text in inputs for name in checker.unspoken(text)}):
            cause = f"since no text says a value such as yes in so many words ({examples(unspoken)})"
            remedy = "Write such values as a text would, as in wifi[free wifi]."
            say_once(log, f"slot_error leaves out some inputs, {cause}. {remedy}", logging.WARNING)
        faults = list(map(checker.faults, inputs, submission.texts))
        if in_other_script(submission.texts) and checker.reads_english:
            say_once(log, "slot_error is null, since it knows only English words for these slots.")
            faults = [None] * len(games)
        errors = [None if found is None else len(found) for found in faults]
        slots = [
            None if count is None else len(_slots(text)) for text, count in zip(inputs, errors, strict=True)
        ]
        slot_count = sum(filter(None, slots))
        true = [None if found is None else not found for found in faults]
        right = true_outcomes(submission, true)
        return Scores(
            values={
                "slot_error": 100 * sum(filter(None, errors)) / slot_count if slot_count else None,
                "slots_right": percent(each for each in true if each is not None),
                "true_accuracy": percent(each for each in right if each is not None),
            },
            per_item={
                "slots": slots,
                "slot_errors": errors,
                "slot_faults": [found and [fault._asdict() for fault in found] for found in faults],
                "slots_right": true,
                "true_correct": right,
            },
            settings={"slot_items": sum(map(bool, slots))},
            averages={"slots_right": "slots_right", "true_accuracy": "true_correct"},
        )


def _stutters(words: list[str], earlier: Mention, mention: Mention) -> bool:
    """Return whether a mention's words come again at once, or its whole sentence does.

    People take up a slot again, as in "a pub near Ranch. It is a cheap pub", which is no fault.
    """
    between = words[earlier.end : mention.start]
    if "." in between:
        return _sentence_at(words, earlier.start) == _sentence_at(words, mention.start)
    return len(between) <= 2 and words[earlier.start : earlier.end] == words[mention.start : mention.end]


def _sentence_at(words: list[str], position: int) -> list[str]:
    sentences = list(split_at(words, lambda word: word == "."))
    return sentences[words[:position].count(".")]


def _slots(text: str) -> tuple[Slot, ...]:
    try:
        return parse_slots(text) or ()
    except MalformedInput:
        return ()


def _tokens(text: str) -> list[re.Match[str]]:
    return list(TOKEN.finditer(text))


def _fold(word: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word.casefold()))


def _phrase(text: str) -> str:
    return " ".join(_fold(token[0]) for token in _tokens(text)).strip(" .,;:!?")


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
