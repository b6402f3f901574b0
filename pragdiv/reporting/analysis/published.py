"""The two papers' figures, and the reasons why a section's may not be comparable with them."""

import csv
from functools import cache
from importlib.resources import files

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
PAPER_OPTIONS = {
    "beam_width": (1, 5),
    "max_length": (20,),
    "plausibility": (None, 0),
    "carry_belief": (False,),
}
ACCURACY_CAVEAT = (
    "Accuracy is not directly comparable with the published figures, as the listener is not the papers'."
)


def published_values(section: Section, row: Row, score: str) -> list[str]:
    """One figure for each of the papers' splits that the section covers."""
    if any(row.parameters.get(key, usual[0]) not in usual for key, usual in PAPER_OPTIONS.items()):
        return []
    if row.parameters.get("beam_width") == 1 and row.decoder != "greedy":
        return []
    context = section.context
    return [
        line[score]
        for line in _lines(context["dataset"], row.decoder)
        if line.get(score)
        and line["split"] in _splits(section)
        and line["distractors"] in ("", str(context["distractors"]))
        and all(float(line[key]) == row.parameters.get(key) for key in PARAMETERS if line[key])
    ]


def published_note(*sections: Section) -> str:
    covered = {section: splits for section in sections if (splits := _splits(section))}
    source = (
        "Schüz, Han & Zarrieß 2021" if sections[0].context["dataset"] == "coco" else "Schüz & Zarrieß 2021"
    )
    order = "; pairs are testA / testB" if any(len(splits) > 1 for splits in covered.values()) else ""
    reasons = dict.fromkeys(reason for pair in covered.items() for reason in _differences(*pair))
    verdict = f" Not comparable: {'; '.join(reasons)}." if reasons else ""
    return f"In parentheses: published figures ({source}{order}).{verdict} {ACCURACY_CAVEAT}"


def _differences(section: Section, splits: list[str]) -> list[str]:
    context = section.context
    dataset, items, trained_on = context["dataset"], context["items"], context.get("training_items")
    whole = sum(TEST_ITEMS[dataset, split] for split in splits)
    adaptive, source = context.get("speaker") == "adaptive", context["distractor_source"]
    reasons = {
        f"ours are on {context['split']} as a whole": splits != [context["split"]],
        f"ours are on {items:,} items, not about {whole:,}": abs(items - whole) > 0.01 * whole,
        f"our speaker is {context.get('speaker')}": context.get("speaker") and not adaptive,
        f"our speaker saw only {trained_on or 0:,} training items": trained_on
        and trained_on < TRAINING_ITEMS[dataset],
        f"our backbone is {context.get('backbone')}, not {BACKBONE}": adaptive
        and context["backbone"] != BACKBONE,
        "our backbone was not fine-tuned": adaptive and not context["backbone_tuned"],
        f"our distractors are chosen as '{source}'": source not in (None, "jaccard", "referred"),
    }
    return [reason for reason, holds in reasons.items() if holds]


def _splits(section: Section) -> list[str]:
    asked = str(section.context["split"]).split("+")
    return [
        split
        for dataset, split in TEST_ITEMS
        if dataset == section.context["dataset"] and (split in asked or "test" in asked)
    ]


@cache
def _lines(dataset: str, decoder: str) -> list[dict[str, str]]:
    text = files("pragdiv.reporting").joinpath("assets/published.csv").read_text(encoding="utf-8")
    lines = csv.DictReader(text.splitlines())
    return [line for line in lines if (line["dataset"], line["decoder"]) == (dataset, decoder)]
