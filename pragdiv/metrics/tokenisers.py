"""Penn Treebank tokens, lower-cased and without punctuation, as pycocoevalcap's scorers expect them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import version

from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

from pragdiv.errors import UserError
from pragdiv.metrics.java import require_java, run_java, shipped


class NltkTokeniser:
    name = "nltk"

    def __init__(self) -> None:
        self.identity = [1, self.name, version("nltk")]

    def check(self) -> None:
        """Nothing can be missing: the Treebank rules need no data files."""

    def __call__(self, texts: Sequence[str]) -> list[str]:
        # Word by word, a full stop inside a text is dropped as Java drops it, and each word is split once.
        return [" ".join(token for word in text.lower().split() for token in _split(word)) for text in texts]


class PtbTokeniser:
    name = "ptb"

    def __init__(self) -> None:
        self.identity = [1, self.name, version("pycocoevalcap")]

    def check(self) -> None:
        require_java("tokeniser=ptb", "use tokeniser=nltk")

    def __call__(self, texts: Sequence[str]) -> list[str]:
        self.check()
        # Java ends a line at \r, \v, \f, U+2028 and their like, which would shift every later text.
        stdin = "".join(" ".join(text.splitlines()) + "\n" for text in texts)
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


def choose_tokeniser(name: str) -> NltkTokeniser | PtbTokeniser:
    match str(name).lower():
        case "nltk":
            return NltkTokeniser()
        case "ptb":
            return PtbTokeniser()
    raise UserError(f"There is no tokeniser '{name}'. Use tokeniser=nltk, or tokeniser=ptb for Java's.")


@lru_cache(maxsize=2**17)
def _split(word: str) -> tuple[str, ...]:
    from nltk.tokenize import TreebankWordTokenizer

    if re.fullmatch(r"<\w+>", word):  # such as <unk>
        return (word,)
    plain = re.sub(r"\.{2,}|[“”‘…–—]", " ", word).replace("’", "'")
    tokens = TreebankWordTokenizer().tokenize(plain, convert_parentheses=True)
    # pycocoevalcap lower-cases before it looks for "-LRB-", so round and curly brackets stay as words.
    return tuple(token for token in map(str.lower, tokens) if token not in PUNCTUATIONS)
