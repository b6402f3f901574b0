"""Sections with the same items that differ only in their history, or only in their speaker."""

from collections.abc import Sequence
from itertools import combinations

from pragdiv.reporting.analysis.findings import paired_contrasts
from pragdiv.reporting.analysis.pairs import comparable_scores, twins
from pragdiv.reporting.analysis.sections import Section, slug
from pragdiv.reporting.names import grouped

HISTORIES = ("none", "shuffled", "given", "own")  # each is tested against those before it


class Siblings:
    """Each row tested against the row with the same settings in the sections before its own."""

    def __init__(self, differ_in: str, sections: Sequence[Section]) -> None:
        self.differ_in, self.sections = differ_in, sections
        parts = [section.title.split(", ") for section in sections]
        self.title = ", ".join(part for part in parts[0] if all(part in others for others in parts))
        self.name = slug(self.title)
        # Every history is compared with every other, and every speaker with the first.
        compared = [
            (b, a) for a, b in combinations(sections, 2) if differ_in == "history" or a is sections[0]
        ]
        self.pairs = {pair: (ours, theirs) for ours, theirs in compared for pair in twins(ours, [theirs])}
        self.scores = [s for s in sections[0].scores if all(s in comparable_scores(*two) for two in compared)]
        self.tests = paired_contrasts(sections[0], list(self.pairs), self.scores)


def siblings(sections: Sequence[Section]) -> list[Siblings]:
    def alike(section: Section, *apart_from: str) -> str:
        parts = {"history": section.context.get("history"), "speaker": section.speaker}
        parts |= {"listener": section.context.get("listener"), "items": section.items}
        parts |= {key: section.context.get(key) for key in ("distractors", "games_sha256", "precision")}
        return repr({key: part for key, part in parts.items() if key not in apart_from})

    found = []
    for family in grouped((s for s in sections if "history" in s.context), lambda s: alike(s, "history")):
        if len({section.context["history"] for section in family}) == len(family) > 1:
            ordered = sorted(family, key=lambda section: HISTORIES.index(section.context["history"]))
            found.append(Siblings("history", ordered))
    for family in grouped((s for s in sections if s.speaker), lambda s: alike(s, "speaker")):
        if len({repr(section.speaker) for section in family}) == len(family) > 1:
            found.append(
                Siblings("speaker", sorted(family, key=lambda section: "tuned_on" in section.context))
            )
    return found
