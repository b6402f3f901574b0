"""What a section of dialogues found, in a few sentences, and whole dialogues for assets/dialogues.js."""

from collections.abc import Sequence

from more_itertools import map_reduce

from pragdiv.games import seed_of
from pragdiv.reporting import names
from pragdiv.reporting.analysis.dialogues import Repetitions
from pragdiv.reporting.analysis.result import Result
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.thumbnails import DISTRACTOR_SIDE, Thumbnails
from pragdiv.storage.cells import GalleryItem, GalleryReferent, Id, Record

MOST_DIALOGUES, ENOUGH_TURNS = 4, 400
SUBJECTS = {
    "accuracy": "the listener's accuracy",
    "accuracy_without_memory": "its accuracy without memory",
    "people_accuracy": "the accuracy of the people who listened",
}


def dialogue_answer(repetitions: Repetitions, rows: Sequence[Row]) -> list[str]:
    """Say how each row changes. The pragmatic decoder that shortens most comes first, and then people."""
    changes = {change.row: change for change in repetitions.changes.get("length", {}) if change.row in rows}

    def shortening(row: Row) -> tuple[bool, bool, float]:
        first, last = repetitions.ends(changes[row], "length")
        return row.decoder == "human", not row.pragmatic, last / first if first else 1

    ranked = sorted(changes, key=shortening)
    ranked = [*ranked[:1], *sorted(ranked[1:], key=lambda row: row.decoder != "human")]
    sentences: list[str] = []
    for row in ranked:
        change = changes[row]
        first, last = repetitions.ends(change, "length")
        verdict = "" if repetitions.changes["length"][change].significant else ", not significant"
        relative = f" ({100 * (last / first - 1):+z.0f}%{verdict})".replace("-", "−") if first else ""
        texts = "people's texts" if row.decoder == "human" else f"the texts of {row.title}"
        span = f"From repetition {change.first} to {change.last}"
        said = [f"{span}, {texts} go from {first:.1f} to {last:.1f} words{relative}."]
        parts = [
            "{} goes from {:.1f}% to {:.1f}%".format(subject, *repetitions.ends(change, score))
            + ("" if test.significant else " (not significant)")
            for score, subject in SUBJECTS.items()
            if (test := repetitions.changes.get(score, {}).get(change))
        ]
        said += [f"Meanwhile {names.listed(parts)}."] if parts else []
        sentences += [" ".join(said)] if sentences else said  # the headline is one sentence
    return sentences + [names.HISTORY_NOTES[repetitions.section.context["history"]]] * bool(sentences)


def whole_dialogues(section: Section, thumbnails: Thumbnails) -> Record | None:
    """Return a fixed random subset of the dialogues, with every row's text in every turn."""
    items = section.results[0].cell.items
    if "dialogue" not in items[0] or "history" not in section.context:
        return None
    places = map_reduce(range(len(items)), lambda at: items[at]["dialogue"])
    dialogues: list[Record] = []
    for name in sorted(places, key=lambda name: seed_of("dialogue", name))[:MOST_DIALOGUES]:
        ordered = sorted(places[name], key=lambda at: items[at]["turn"])
        games = {at: section.games[items[at]["id"]] for at in ordered if items[at]["id"] in section.games}
        if len(games) < len(ordered) or sum(len(shown["turns"]) for shown in dialogues) >= ENOUGH_TURNS:
            break
        dialogues.append({"id": str(name), **_dialogue(section, games, thumbnails)})
    rows = [
        {"label": row.title, "human": row.decoder == "human", "leads": row.decoder == "convention"}
        for row in section.shown
    ]
    return {"rows": rows, "dialogues": dialogues} if dialogues else None


def _dialogue(section: Section, games: dict[int, GalleryItem], thumbnails: Thumbnails) -> Record:
    options = {referent["id"]: referent for game in games.values() for referent in game["referents"]}
    numbers: dict[Id | None, int] = {}  # of the referents that are a target or were chosen

    def number(name: Id | None) -> int | None:
        return numbers.setdefault(name, len(numbers)) if name in options else None

    def said(result: Result, at: int) -> Record:
        item = result.cell.items[at]
        heard = {"correct": item.get("correct"), "choice": number(item.get("choice"))}
        return {
            "text": result.texts[at],
            "partner": item.get("partner_correct"),
            "people": item.get("people_accuracy"),
        } | heard

    turns = []
    for at, game in games.items():
        item, target = section.results[0].cell.items[at], game["referents"][0]["id"]
        turn = {"turn": item["turn"], "target": number(target)}
        turn |= {
            "new_partner": item.get("new_partner"),
            "said": [said(r, at) for r in section.shown.values()],
        }
        turns.append(turn)
    return {
        "turns": turns,
        "referents": [_referent(options[name], thumbnails) for name in numbers if name is not None],
    }


def _referent(referent: GalleryReferent, thumbnails: Thumbnails) -> Record:
    if not referent["image"]:
        return {"text": referent.get("text") or str(referent["id"]), "slots": None}
    return {
        "picture": thumbnails.number(referent, DISTRACTOR_SIDE),
        "box": referent["box"],
        "id": str(referent["id"]),
    }
