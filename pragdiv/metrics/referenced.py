"""What the metrics that compare texts with references share: tokenising, caching and undefined scores."""

import logging
import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import version

from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

from pragdiv.errors import UserError
from pragdiv.metrics.base import Metric, Scores, Submission, Value
from pragdiv.metrics.java import require_java, run_java, shipped
from pragdiv.progress import say_once
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint
from pragdiv.text import folded, readable

References = Sequence[Sequence[str]]
Measured = tuple[dict[str, float | None], dict[str, list[float]]]  # the split's scores, and each item's

SPLIT_BY_TREEBANK = ("cannot", "gimme", "gonna", "gotta", "lemme", "wanna")

logger = logging.getLogger(__name__)


class ReferenceMetric(Metric):
    names: tuple[str, ...]

    def __init__(self, tokeniser: str = "nltk") -> None:
        if (name := str(tokeniser).lower()) not in ("nltk", "ptb"):
            raise UserError(f"There is no tokeniser '{name}'. Use tokeniser=nltk or tokeniser=ptb.")
        self.tokeniser = NltkTokeniser() if name == "nltk" else PtbTokeniser()

    @abstractmethod
    def measure(self, texts: list[str], references: References) -> Measured:
        """Score tokenised texts, each of which has a reference."""

    def dependencies(self, cache: Cache) -> object:
        """What the scores depend on besides the texts, pycocoevalcap, and the metric itself."""
        return None

    def check(self) -> None:
        self.tokeniser.check()

    def score(self, submission: Submission) -> Scores:
        games, settings = submission.games, dict[str, Value](tokeniser=self.tokeniser.name)
        scored = [position for position, game in enumerate(games) if game.references]
        if submission.human or not scored:
            return Scores(dict.fromkeys(self.names), settings=settings)
        if len(scored) < len(games):
            lacking = f"{len(games) - len(scored)} of {len(games)} items have no reference"
            say_once(logger, f"{lacking}, so the overlap scores leave them out.", logging.WARNING)
        values, per_item = self._measure_once(submission, scored)
        placed = {name: dict(zip(scored, own, strict=True)) for name, own in per_item.items()}
        places = range(len(games))
        return Scores({**values}, {name: [*map(own.get, places)] for name, own in placed.items()}, settings)

    def _measure_once(self, submission: Submission, scored: list[int]) -> Measured:
        texts = [submission.texts[position] for position in scored]
        references = [submission.games[position].references for position in scored]
        split = [self.tokeniser.name, fingerprint(references)]

        def tokenise_references() -> References:
            flat = iter(self.tokeniser([text for group in references for text in group]))
            return [[next(flat) for _ in group] for group in references]

        def measure() -> Measured:
            tokenised = submission.cache.get("tokenised-references", split, tokenise_references)
            return self.measure(self.tokeniser(texts), tokenised)

        key = [type(self).__name__, self.dependencies(submission.cache), split, fingerprint(texts)]
        return submission.cache.get("scores", key, measure)


class NltkTokeniser:
    """Penn Treebank tokens, lower-cased and without punctuation, as pycocoevalcap's scorers expect them."""

    name = "nltk"
    release = version("nltk")  # for keys

    def check(self) -> None:
        """Nothing can be missing: the Treebank rules need no data files."""

    def __call__(self, texts: Sequence[str]) -> list[str]:
        # Word by word, a full stop inside a text is dropped as Java drops it, and each word is split once.
        words = (folded(text.replace("‘", " ")).split() for text in texts)  # NLTK would keep an opening '
        return [" ".join(token for word in own for token in _split(word)) for own in words]


class PtbTokeniser:
    name = "ptb"

    def check(self) -> None:
        require_java("tokeniser=ptb", "use tokeniser=nltk")

    def __call__(self, texts: Sequence[str]) -> list[str]:
        self.check()
        # Java ends a line at \r, \v, \f, U+2028 and their like, which `readable` turns into spaces. It tells
        # English abbreviations by their capitals, so ASCII keeps its case until Java lowers it.
        cleaned = (text if text.isascii() else folded(text) for text in map(readable, texts))
        stdin = "".join(f"{text}\n" for text in cleaned)
        jar = shipped("tokenizer/stanford-corenlp-3.4.1.jar")
        options = ["edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
        lines = run_java("The PTB tokeniser", ["-cp", jar, *options], stdin).splitlines()
        if len(lines) != len(texts):
            raise UserError(
                f"Java's PTB tokeniser gave {len(lines)} lines for {len(texts)} texts. Use tokeniser=nltk."
            )
        return [
            " ".join(word for word in line.rstrip().split(" ") if word not in PUNCTUATIONS) for line in lines
        ]


@lru_cache(maxsize=2**17)
def _split(word: str) -> tuple[str, ...]:
    if re.fullmatch(r"<\w+>", word):  # such as <unk>
        return (word,)
    # Most texts hold only such words, and importing NLTK takes longer than scoring them.
    if re.fullmatch(r"[a-z]+[.,]?", word) and (bare := word.rstrip(".,")) not in SPLIT_BY_TREEBANK:
        return (bare,)
    from nltk.tokenize import TreebankWordTokenizer

    plain = re.sub(r"\.{2,}", " ", word)
    tokens = TreebankWordTokenizer().tokenize(plain, convert_parentheses=True)
    # pycocoevalcap lower-cases before it looks for "-LRB-", so round and curly brackets stay as words.
    return tuple(token for token in map(str.lower, tokens) if token not in PUNCTUATIONS)
