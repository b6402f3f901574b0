"""Comparatives, negatives and superlatives in English texts: ways to describe a target by its context.

They are found by rule, since taggers trained on sentences misread fragments such as "greener" or "lavender".
"""

from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.metrics.diversity import percent
from pragdiv.text import folded, in_other_script, words

GRADABLE = """
big black bland blue bold bright broad brown calm clean clear close cold cool dark deep dim drab dull faint
fat few fresh full gray green grey hard harsh high hot large light long loud low mild narrow near new nice
odd old orange pale pink plain pure purple red rich round sharp short slim small soft solid strong tall tan
teal thick thin true vivid warm weak white wide yellow young
"""
GRADED_FROM_Y = {"ier": "comparative", "iest": "superlative"}  # muddier, prettiest
NOT_GRADED = ("barrier", "carrier", "cashier", "copier", "glacier", "pier", "priest", "soldier", "terrier")
# "non-pink" and "darker.duller" hold two words each.
APART = str.maketrans(dict.fromkeys("-.()", " "))
IRREGULAR = {
    "comparative": "more less lesser better worse farther further",
    "negative": "not no non neither nor never isnt arent wasnt doesnt dont cant aint",
    "superlative": "most least best worst farthest furthest",
}


def _graded(adjective: str, ending: str) -> tuple[str, ...]:
    """Return an adjective's graded forms, including misspellings such as reder and blueest."""
    return adjective + ending, adjective.removesuffix("e") + ending, adjective + adjective[-1] + ending


KINDS = {word: kind for kind, listed in IRREGULAR.items() for word in listed.split()} | {
    form: kind
    for kind, ending in (("comparative", "er"), ("superlative", "est"))
    for adjective in GRADABLE.split()
    for form in _graded(adjective, ending)
}


class Constructions(Metric):
    def score(self, submission: Submission) -> Scores:
        if in_other_script(submission.texts):
            return Scores(dict.fromkeys(IRREGULAR))
        found = [{_kind(word) for word in words(folded(text).translate(APART))} for text in submission.texts]
        each = {kind: [kind in kinds for kinds in found] for kind in IRREGULAR}
        values = {kind: percent(column) for kind, column in each.items()}
        return Scores({**values}, {**each}, averages={kind: kind for kind in each})


def _kind(word: str) -> str | None:
    by_ending = (kind for ending, kind in GRADED_FROM_Y.items() if word.endswith(ending))
    return KINDS.get(word) or (None if word in NOT_GRADED else next(by_ending, None))
