"""The two papers' figures, and the reasons why a section's may not be comparable with them."""

from functools import cache
from importlib.resources import files

import pandas as pd

from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section

BACKBONE = "resnet152.tv_in1k"
TRAINING_ITEMS = {"coco": 82_783, "refcoco": 42_404, "refcoco+": 42_278, "refcocog": 42_226}
TEST_ITEMS = {
    ("coco", "test"): 5000,
    ("refcoco", "testA"): 1940,
    ("refcoco", "testB"): 1751,
    ("refcoco+", "testA"): 1940,
    ("refcoco+", "testB"): 1737,
    ("refcocog", "test"): 4003,
}
PARAMETERS = ("alpha", "lambda", "k", "p", "temperature")
# A row with any other value of these is not the papers' decoder.
PAPER_OPTIONS = {"beam_width": 5, "max_length": 20, "plausibility": 0, "carry_belief": False, "word_cost": 0}
CAVEAT = "Accuracy is not directly comparable with the published figures, as the listener is not the papers'."


def published_values(section: Section, row: Row, score: str) -> list[str]:
    """Return one figure for each of the papers' splits that the section covers."""
    ours, lines = row.parameters, _lines(section.context["dataset"], row.decoder)
    if any((ours.get(key) or usual) != usual for key, usual in PAPER_OPTIONS.items()) or "." in "".join(ours):
        return []
    return [
        line[score]
        for line in lines
        if line.get(score)
        and line["split"] in _splits(section)
        and line["distractors"] in ("", str(section.context["distractors"]))
        and all(float(line[key]) == ours.get(key) for key in PARAMETERS if line[key])
    ]


def published_note(*sections: Section) -> str:
    covered = {section: splits for section in sections if (splits := _splits(section))}
    source = f"Schüz{', Han' if sections[0].context['dataset'] == 'coco' else ''} & Zarrieß 2021"
    order = "; pairs are testA / testB" if any(len(splits) > 1 for splits in covered.values()) else ""
    reasons = dict.fromkeys(reason for pair in covered.items() for reason in _differences(*pair))
    verdict = f" Not comparable: {'; '.join(reasons)}." if reasons else ""
    return f"In parentheses: published figures ({source}{order}).{verdict} {CAVEAT}"


def _differences(section: Section, splits: list[str]) -> list[str]:
    context = section.context
    dataset, items, trained_on = context["dataset"], context["items"], context.get("training_items")
    whole = sum(TEST_ITEMS[dataset, split] for split in splits)
    adaptive, source = context.get("speaker") == "adaptive", context.get("distractor_source")
    reasons = {
        f"ours are on {context['split']} as a whole": splits != [context["split"]],
        f"ours are on {items:,} items, not about {whole:,}": abs(items - whole) > 0.01 * whole,
        f"our speaker is {context.get('speaker')}": context.get("speaker") and not adaptive,
        f"our speaker saw only {trained_on or 0:,} training items": trained_on
        and trained_on < TRAINING_ITEMS[dataset],
        f"our backbone is {context.get('backbone')}, not {BACKBONE}": adaptive
        and context.get("backbone") != BACKBONE,
        "our backbone was not fine-tuned": adaptive and not context.get("backbone_tuned"),
        f"our distractors are chosen as '{source}'": source not in (None, "jaccard", "referred"),
    }
    return [reason for reason, holds in reasons.items() if holds]


def _splits(section: Section) -> list[str]:
    asked = str(section.context["split"]).split("+")
    known = [split for dataset, split in TEST_ITEMS if dataset == section.context["dataset"]]
    return [split for split in known if split in asked or "test" in asked]


@cache
def _lines(dataset: str, decoder: str) -> list[dict[str, str]]:
    with files("pragdiv.reporting").joinpath("assets/published.csv").open(encoding="utf-8") as file:
        table = pd.read_csv(file, dtype=str, keep_default_na=False)  # as text, to keep the papers' digits
    return table[(table.dataset == dataset) & (table.decoder == decoder)].to_dict("records")
