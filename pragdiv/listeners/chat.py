"""A chat model, local or served, that is shown the options and asked which of them a text means."""

import math
import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from string import ascii_uppercase as LABELS
from typing import Any, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from more_itertools import circular_shifts, flatten, split_into

from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, id_order
from pragdiv.listeners.base import ScoringListener
from pragdiv.runtime import Runtime
from pragdiv.runtime.server import Reply, Server
from pragdiv.speakers.messages import Messages, Parts
from pragdiv.storage.files import fingerprint
from pragdiv.text import answer, readable, words
from pragdiv.vision.images import content_keys

PROMPT = 'Someone described one of these options as "{text}". Which one? Answer with its letter alone.'
ABOUT_BOXES = "Each option is the object inside the red rectangle. "
OPENING = "Option"  # is put into a local model's mouth, so that the letter comes next
TRUST = 0.9  # the probability that a server's answer gives to the option that it names
TIE_BREAK = 1e-6
ANSWER_TOKENS = 32
KEPT_ANSWERS = 2**18

NOUN = r"(?i:option|image|picture|photo|choice|letter|number)"
ALONE = re.compile(rf"\W*(?:{NOUN}\W*)?([A-Za-z]|[0-9]{{1,2}})\W*")
CONCLUSION = re.compile(rf"(?i:answer)\W+(?:is\W+)?(?:{NOUN}\W+)?([A-Z])\b(?! [a-z])")
# A and I are words too, unless what stands around them makes them labels.
MENTION = re.compile(
    rf"{NOUN} ([A-Z]|[0-9]{{1,2}})\b"
    r"|(?<![\w'-])(?![AI] (?!(?:is|or|and|because|fits|matches)\b)\w)([A-Z])(?![\w'-])"
)


class Question(NamedTuple):
    options: tuple[Referent, ...]  # in the order in which they are shown
    text: str


class Answer(NamedTuple):
    place: int | None  # of the option that the model named; None for nonsense
    log_probs: Sequence[float]  # of each place


class ChatListener(ScoringListener):
    """Asks in as many orders as there are options, so that each option stands in each place once.

    An option's score is its mean log-probability over the orders, in which a liking for a place cancels.
    """

    is_costly = True

    def __init__(self, name: str, runtime: Runtime, about: Any, prompt: str | None, region: str) -> None:
        if prompt is not None and "{text}" not in str(prompt):
            raise UserError("listener.prompt lacks {text}, which stands for the text to be judged. Add it.")
        if region not in ("crop", "box"):
            raise UserError(f"listener.region={region} is unknown. Choose crop or box.")
        self.name, self.cache, self.prompt, self.region = name, runtime.cache, prompt or PROMPT, region
        self.digest = fingerprint(about, self.prompt, region)

    @abstractmethod
    def ask(self, questions: Sequence[Question]) -> list[Answer]: ...

    def logits(
        self, games: Sequence[Game], texts: Sequence[Sequence[str]], keep: bool = False
    ) -> list[np.ndarray]:
        pairs = [(game, text) for game, said in zip(games, texts, strict=True) for text in said]
        scores = [
            self._scores(game, heard) for (game, _), heard in zip(pairs, self._heard(pairs), strict=True)
        ]
        return [np.array(rows) for rows in split_into(scores, map(len, texts))]

    def diagnostics(self, games: Sequence[Game], texts: Sequence[str]) -> dict[str, list[float | None]]:
        """Return how many points above chance the first place is chosen, and the percentage of nonsense."""
        nonsense: list[float | None] = []
        bias: list[float | None] = []
        for heard in self._heard(list(zip(games, texts, strict=True))):
            places = [reply.place for _, reply in heard if reply.place is not None]
            nonsense.append(100 * (1 - len(places) / len(heard)) if heard else None)
            bias.append(100 * (places.count(0) / len(places) - 1 / len(heard)) if places else None)
        return {"position_bias": bias, "nonsense": nonsense}

    def check_games(self, games: Sequence[Game]) -> None:
        if (most := max((len(game.referents) for game in games), default=0)) > len(LABELS):
            raise UserError(
                f"listener={self.name} takes up to {len(LABELS)} options, and a game has {most:,}. "
                f"Set distractors={len(LABELS) - 1} or fewer."
            )

    def parts(self, question: Question) -> Parts:
        """Return the message. The options come first, so that a server can reuse their part of its cache."""
        parts: list[str | Referent] = []
        for label, option in zip(LABELS, question.options, strict=False):
            parts += [f"Option {label}: ", option if option.text is None else option.text.strip(), "\n"]
        has_boxes = self.region == "box" and any(option.box for option in question.options)
        return [*parts, ABOUT_BOXES * has_boxes + self.prompt.replace("{text}", question.text)]

    def _heard(self, pairs: Sequence[tuple[Game, str]]) -> list[list[tuple[Question, Answer]]]:
        """Return each pair's questions with their answers. Nothing is asked about an empty text."""
        self.check_games([game for game, _ in pairs])
        referents = list(dict.fromkeys(referent for game, _ in pairs for referent in game.referents))
        keys = dict(zip(referents, content_keys(referents, self.cache), strict=True))
        questions = []
        for game, text in pairs:
            # The first order follows from the options' content alone, so it cannot give the target away.
            shown = sorted(keys[referent] for referent in game.referents)
            order = sorted(game.referents, key=lambda r: (fingerprint(shown, keys[r]), id_order(r.id)))
            orders = circular_shifts(order) if words(text) and game.distractors else ()
            questions.append([Question(options, readable(text)) for options in orders])
        answers = split_into(self.ask(list(flatten(questions))), map(len, questions))
        return [list(zip(*pair, strict=True)) for pair in zip(questions, answers, strict=True)]

    def _scores(self, game: Game, heard: Sequence[tuple[Question, Answer]]) -> list[float]:
        """A tie is broken by the first order, so that a model which ignores the text is at chance."""
        if all(len({*reply.log_probs}) == 1 for _, reply in heard):
            return [0.0] * len(game.referents)
        return [
            math.fsum(reply.log_probs[question.options.index(referent)] for question, reply in heard)
            / len(heard)
            - TIE_BREAK * heard[0][0].options.index(referent)
            for referent in game.referents
        ]


class ServedChat(ChatListener):
    """Reads the letter in a server's answer, since many servers give no log-probabilities."""

    def __init__(self, name: str, server: Server, runtime: Runtime, prompt: str | None, region: str) -> None:
        super().__init__(name, runtime, server.settings, prompt, region)
        self.server, self.model_name, self.part_digests = server, server.model, (server.digest,)

    def ask(self, questions: Sequence[Question]) -> list[Answer]:
        options = list(dict.fromkeys(flatten(question.options for question in questions)))
        messages, fields = (
            Messages(options, self.region, self.cache),
            {"temperature": 0.0, "max_tokens": ANSWER_TOKENS},
        )
        replies = self.server.ask([messages.request(self.parts(question), fields) for question in questions])
        answers = []
        for question, reply in zip(questions, replies, strict=True):
            place = named_place(reply, count := len(question.options))
            rest = 1 / count if place is None else (1 - TRUST) / (count - 1)
            answers.append(Answer(place, [math.log(TRUST if at == place else rest) for at in range(count)]))
        return answers


class LocalChat(ChatListener):
    """Reads each letter's probability as the next token of a pretrained model's answer."""

    def __init__(self, name: str, speaker: Any, runtime: Runtime, prompt: str | None, region: str) -> None:
        super().__init__(name, runtime, [speaker.digest, speaker.settings], prompt, region)
        self.speaker, self.model_name, self.part_digests = speaker, speaker.name, (speaker.digest,)
        self._key, self._kept = [self.digest, runtime.key], LRUCache[tuple[str, str], Answer](KEPT_ANSWERS)

    def ask(self, questions: Sequence[Question]) -> list[Answer]:
        options = list(dict.fromkeys(flatten(question.options for question in questions)))
        content = dict(zip(options, content_keys(options, self.cache), strict=True))
        keys = [fingerprint(self._key, [content[o] for o in each.options], each.text) for each in questions]
        author = self.cache.author  # a notebook stores nothing, so answers are also kept in memory
        answers = {key: self._kept[author, key] for key in keys if (author, key) in self._kept}
        unasked = {key: each for key, each in zip(keys, questions, strict=True) if key not in answers}
        parts = [(key, partial(self._answer, question)) for key, question in unasked.items()]
        stored = self.cache.get_parts("choices", parts, f"Listening with {self.model_name}")
        for key, reply in zip(unasked, stored, strict=True):
            answers[key] = self._kept[author, key] = Answer(*reply)
        return [answers[key] for key in keys]

    @torch.inference_mode()
    def _answer(self, question: Question) -> Answer:
        logits = self.speaker.reply_logits(self.parts(question), OPENING).float().cpu()
        labels = self._label_tokens[: len(question.options)]
        log_probs = torch.stack([logits[tokens].logsumexp(dim=0) for tokens in labels]).log_softmax(dim=0)
        place = next((at for at, tokens in enumerate(labels) if int(logits.argmax()) in tokens), None)
        return Answer(place, log_probs.tolist())

    @cached_property
    def _label_tokens(self) -> list[list[int]]:
        """The tokens of each letter, with and without a space before it."""
        encode = partial(self.speaker.tokenizer.encode, add_special_tokens=False)
        return [sorted({encode(space + label)[-1] for space in ("", " ")}) for label in LABELS]


def named_place(reply: Reply, count: int) -> int | None:
    """Return the place of the one option that a reply names by its letter or its number, if there is one."""
    text = answer(reply.text)
    if alone := ALONE.fullmatch(text) or ALONE.fullmatch(reply.text.strip().partition("\n")[0]):
        named = [alone[1]]
    else:  # a reply that was cut may have only begun to go through the options
        named = CONCLUSION.findall(text)[-1:] or (
            [] if reply.is_cut else [*map("".join, MENTION.findall(text))]
        )
    places = {int(label) - 1 if label.isdigit() else LABELS.index(label.upper()) for label in named}
    return min(places) if len(places) == 1 and 0 <= min(places) < count else None
