"""What the metrics that compare texts with references share: tokenising, caching and undefined scores."""

import logging
import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache

from more_itertools import split_into
from nltk.tokenize import TreebankWordTokenizer
from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

from pragdiv.errors import UserError
from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.metrics.java import require_java, run_java, shipped
from pragdiv.progress import say_once
from pragdiv.text import answer, characters_apart, folded

References = Sequence[Sequence[str]]
Measured = tuple[dict[str, float | None], dict[str, list[float]]]  # the split's scores, and each item's
NOT_WORDS = {*PUNCTUATIONS, "|", "\\"}

logger = logging.getLogger(__name__)


class ReferenceMetric(Metric):
    names: tuple[str, ...]
    set_names: tuple[str, ...] = ()  # the scores of `measure_sets`

    def __init__(self, tokeniser: str = "nltk") -> None:
        self.tokeniser = str(tokeniser).lower()
        if self.tokeniser not in TOKENISERS:
            raise UserError(f"There is no tokeniser '{tokeniser}'. Use tokeniser=nltk or tokeniser=ptb.")

    @abstractmethod
    def measure(self, texts: list[str], references: References) -> Measured:
        """Score tokenised texts, each of which has a reference."""

    def measure_sets(self, sets: References, references: References) -> Measured:
        """Return further scores for items that have several texts."""
        raise NotImplementedError

    def dependencies(self) -> list[object] | None:
        """Return all that costly scores depend on besides the tokens, so that they are cached, or None."""
        return None

    def check(self) -> None:
        TOKENISERS[self.tokeniser](["a trial"])

    def score(self, submission: Submission) -> Scores:
        games, settings = submission.games, {"tokeniser": self.tokeniser, **submission.segmentation}
        scored = [position for position, game in enumerate(games) if game.references]
        if submission.human or not scored:
            return Scores(
                dict.fromkeys(self.names + self.set_names * bool(submission.sets)), settings=settings
            )
        if len(scored) < len(games):
            lacking = f"{len(games) - len(scored)} of {len(games)} items have no reference"
            say_once(logger, f"{lacking}, so the overlap scores leave them out.", logging.WARNING)
        groups = [games[position].references for position in scored]
        given = [submission.texts[position] for position in scored], *groups
        texts, *references = self.tokenised(given, submission.by_character)
        if (dependencies := self.dependencies()) is None:
            values, columns = self.measure(texts, references)
        else:
            key = [type(self).__name__, dependencies, texts, references]
            values, columns = submission.cache.get("scores", key, lambda: self.measure(texts, references))
        if submission.sets and self.set_names:
            sets = self.tokenised([submission.sets[position] for position in scored], submission.by_character)
            of_sets = self.measure_sets(sets, references)
            values, columns = values | of_sets[0], columns | of_sets[1]
        placed = {name: dict(zip(scored, column, strict=True)) for name, column in columns.items()}
        per_item = {name: list(map(column.get, range(len(games)))) for name, column in placed.items()}
        return Scores({**values}, {**per_item}, settings)

    def tokenised(self, groups: References, by_character: bool) -> list[list[str]]:
        flat = TOKENISERS[self.tokeniser]([text for group in groups for text in group])
        return list(split_into(map(characters_apart, flat) if by_character else flat, map(len, groups)))


def nltk_tokenise(texts: Sequence[str]) -> list[str]:
    """Return lower-case Penn Treebank tokens without punctuation, as pycocoevalcap's scorers expect them."""
    # Word by word, a full stop inside a text is dropped as Java drops it, and each word is split once.
    split = (folded(text.replace("‘", " ")).split() for text in texts)  # NLTK would keep an opening '
    return [" ".join(token for word in text for token in _split(word)) for text in split]


def ptb_tokenise(texts: Sequence[str]) -> list[str]:
    require_java("tokeniser=ptb", "use tokeniser=nltk")
    # Java ends a line at \r, \v, \f, U+2028 and their like, which `answer` turns into spaces. It tells
    # English abbreviations by their capitals, so ASCII keeps its case until Java lowers it.
    stdin = "".join(f"{text if text.isascii() else folded(text)}\n" for text in map(answer, texts))
    jar = shipped("tokenizer/stanford-corenlp-3.4.1.jar")
    options = ["edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    lines = run_java("The PTB tokeniser", ["-cp", jar, *options], stdin).splitlines()
    if len(lines) != len(texts):
        raise UserError(f"Java gave {len(lines)} lines for {len(texts)} texts. Use tokeniser=nltk.")
    return [" ".join(word for word in line.rstrip().split(" ") if word not in PUNCTUATIONS) for line in lines]


TOKENISERS = {"nltk": nltk_tokenise, "ptb": ptb_tokenise}


@lru_cache(maxsize=2**17)
def _split(word: str) -> tuple[str, ...]:
    if re.fullmatch(r"<\w+>", word):  # such as <unk>
        return (word,)
    plain = re.sub(r"\.{2,}", " ", word)
    tokens = TreebankWordTokenizer().tokenize(plain, convert_parentheses=True)
    # pycocoevalcap lower-cases before it looks for "-LRB-", so round and curly brackets stay as words.
    return tuple(token for token in map(str.lower, tokens) if token not in NOT_WORDS)
