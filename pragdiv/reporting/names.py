"""What decoders, their settings and scores are called, and how their values are written."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from more_itertools import map_reduce

from pragdiv.storage.cells import Identity, Record, flattened

T = TypeVar("T")

BASELINES = ("greedy", "beam", "human")
DECODERS = {
    "greedy": "Greedy",
    "beam": "Beam",
    "diverse_beam": "Diverse beam",
    "topk": "Top-k",
    "nucleus": "Nucleus",
    "minp": "Min-p",
    "typical": "Typical",
    "es": "ES",
    "rsa": "RSA",
    "es_control": "ES control",
    "es_sample": "ES sampling",
    "rsa_sample": "RSA sampling",
    "rerank": "Rerank",
    "guided": "Guided",
    "frontier": "Frontier",
    "faithful": "Faithful",
    "reconstruct": "Reconstruct",
    "convention": "Convention",
    "human": "Human",
}
# The parameters that every label shows, and how.
SYMBOLS = {
    "alpha": "α",
    "lambda": "λ",
    "guide_weight": "w",
    "k": "k",
    "p": "p",
    "min_p": "p",
    "temperature": "t",
}
# These make another method of a decoder, so a label shows them whenever they are on.
VARIANTS = {"plausibility": "mask", "carry_belief": "carry_belief"}
# Cells of release 0.1.0 have no label, nor a record of which parameters were at their default.
FIRST_DEFAULTS: Record = {"beam_width": 5, "max_length": 20, "samples": 20, "candidates": 20, "guide": "vse"}
FIRST_DEFAULTS |= dict.fromkeys([*VARIANTS, "rsa_softmax", "allow_unknown", "guide_fit"], 0)
# Title and decimal places, in the order of the tables.
SCORES = {
    "accuracy": ("Accuracy", 1),
    "true_accuracy": ("Accuracy with true texts", 1),
    "accuracy_without_memory": ("Accuracy without memory", 1),
    "partner_accuracy": ("Partner's accuracy", 1),
    "slot_error": ("Slot error", 2),
    "slots_right": ("% without slot error", 1),
    "chair_s": ("CHAIRs", 1),
    "contradicted": ("% contradicted", 1),
    "surprisal": ("Surprisal", 2),
    "sacrebleu": ("SacreBLEU", 2),
    "cider": ("CIDEr", 3),
    **{f"bleu{n}": (f"BLEU-{n}", 3) for n in range(1, 5)},
    "rouge_l": ("ROUGE-L", 3),
    "meteor": ("METEOR", 3),
    "spice": ("SPICE", 3),
    "mean_cider": ("Mean CIDEr", 3),
    "best_cider": ("Best CIDEr", 3),
    "self_bleu": ("Self-BLEU", 3),
    "div1": ("Div-1", 3),
    "div2": ("Div-2", 3),
    "distinct_texts": ("% distinct texts", 1),
    "ttr1": ("TTR1", 3),
    "ttr2": ("TTR2", 3),
    "novel": ("% novel", 1),
    "types": ("Types", 0),
    "coverage": ("% coverage", 1),
    "type_rank": ("Type rank", 1),
    "token_rank": ("Token rank", 1),
    "length": ("Length", 1),
    "reused": ("% words used before", 1),
    "divergence": ("Divergence", 1),
    "shortening_after_hit": ("% shorter after a hit", 1),
    "shortening_after_miss": ("% shorter after a miss", 1),
    "shortening_for_new_partner": ("% shorter for a new partner", 1),
    "empty": ("% empty", 1),
    "truncated": ("% truncated", 1),
    "refused": ("% refused", 1),
    "position_bias": ("Listener's bias to the first place", 1),
    "nonsense": ("% nonsense from the listener", 1),
    "adj": ("% ADJ", 2),
    "noun": ("% NOUN", 2),
    "verb": ("% VERB", 2),
    "wordnet_depth": ("WordNet depth", 3),
    "comparative": ("% comparative", 1),
    "negative": ("% negative", 1),
    "superlative": ("% superlative", 1),
    "chair_i": ("CHAIRi", 1),
    "mentions": ("Mentions", 2),
    "fit": ("Fit", 3),
    "people_accuracy": ("People's accuracy", 1),
    "choice_log_prob": ("log p of people's choice", 3),
}
PERCENTAGES = ("accuracy", "true_accuracy", "chair_s", "chair_i", "contradicted", "people_accuracy")
UP_TO_100 = ("reused", "divergence", "nonsense", "distinct_texts")
LOWER_IS_BETTER = (
    "slot_error",
    "chair_s",
    "chair_i",
    "contradicted",
    "self_bleu",
    "empty",
    "truncated",
    "refused",
)
FRACTIONS = ("rouge_l", "meteor", "spice", "self_bleu", "div1", "div2")
CONSTRUCTIONS = ("comparative", "negative", "superlative")
BESIDE_PEOPLE = (
    "people_accuracy",
    "people_if_right",
    "people_if_wrong",
    "choice_log_prob",
    "chance_log_prob",
)
FLAGS = {
    "listener_steered": ("†", "A model that wrote or steered the text also judged it: accuracy is inflated."),
    "speaker_saw_split": ("‡", "The speaker was trained on images or inputs of the evaluated split."),
    "listener_saw_split": ("§", "The listener was trained on images or inputs of the evaluated split."),
    "listener_near_chance": ("¶", "The listener is near chance on people's texts: its verdicts say little."),
}
INFLATED = FLAGS["listener_steered"][0]
INTERPOLATED = "~"
SIMULATED_NOTE = "The participants' answers are simulated, and say nothing about people."
# For data whose `image_id` is no image's.
UNIT_NOTES = {"colors": "In the colour games, all rounds of one pair of players take the place of an image."}
HISTORY_NOTES = {
    "given": "Speaker and listener know the earlier turns as people played them (history=given).",
    "none": "Speaker and listener know no earlier turn (history=none).",
    "shuffled": "As a control, both agents are told another pair's earlier turns (history=shuffled).",
    "own": "The earlier turns are the speaker's own texts and its partner's choices (history=own).",
}
MISSING = "–"
MOST_DECIMALS = 7  # a smaller number is written with an exponent


class TruthTest(NamedTuple):
    """What `true_accuracy` asks of a text."""

    lacks: str  # as in "Accuracy, no absent object"
    demand: str  # as in "a text must name no absent object"


OBJECTS = TruthTest("no absent object", "name no absent object")
SLOTS = TruthTest("no slot error", "have no wrong, missing, added or repeated slot")


def trials_column(score: str) -> str:
    """Return the per-item column that holds people's trials, if the score is a mean over such."""
    return f"{score}_trials"


def score_title(key: str) -> str:
    return SCORES[key][0] if key in SCORES else key


def decimals(key: str, values: Iterable[Any]) -> int:
    """Return the decimal places of a score's column.

    A user's score gets three digits of its largest value, and up to two more if its values differ only there.
    """
    if key in SCORES or key.startswith("accuracy_"):
        return SCORES.get(key, SCORES["accuracy"])[1]
    numbers = [value for value in values if isinstance(value, int | float) and math.isfinite(value)]
    if not any(numbers) or all(isinstance(value, int) for value in numbers):
        return 0 if any(numbers) else 2
    places = 2 - math.floor(math.log10(max(map(abs, numbers))))
    if spread := max(numbers) - min(numbers):
        places = min(max(places, -math.floor(math.log10(spread))), places + 2)
    return max(places, 0)


def score_text(key: str, value: Any, sign: str = "", places: int | None = None) -> str:
    """Write a score, with the decimal `places` of its column if these are known."""
    if not isinstance(value, int | float):
        return MISSING if value is None else str(value)
    places = decimals(key, [value]) if places is None else places
    return f"{value:{sign}z.{places}f}" if places <= MOST_DECIMALS else f"{value:{sign}.2e}"


def interval_text(key: str, interval: tuple[float, float] | None, places: int | None = None) -> str:
    return f"[{', '.join(score_text(key, end, places=places) for end in interval)}]" if interval else ""


def setting_text(value: Any, key: str = "") -> str:
    """Write a setting's value. 1 and 1.0 read alike, and a hash is shortened if its `key` is given."""
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    text = f"{value:.12g}" if isinstance(value, int | float) else str(value)
    return text[:8] if key.endswith("_sha256") else text


def setting_label(key: str, value: Any) -> str:
    name = (SYMBOLS | VARIANTS).get(key, key)
    return name if value is True else f"{name}={setting_text(value, key)}"


def flag_marks(metrics: Record) -> str:
    return "".join(mark for key, (mark, _) in FLAGS.items() if metrics.get(key))


def is_named_accuracy(score: str) -> bool:
    """Return whether a score is the accuracy of one of several listeners, such as accuracy_vse."""
    return score.startswith("accuracy_") and score not in SCORES


def steering_flag(score: str) -> str:
    """Return the flag that says whether the listener behind a score took part in writing the texts."""
    return "listener_steered" + score.removeprefix("accuracy") * is_named_accuracy(score)


def inflation_mark(record: Record, score: str) -> str:
    judged = score.startswith("accuracy") or score == "true_accuracy"
    return INFLATED if judged and record.get(steering_flag(score)) else ""


def flag_notes(records: Sequence[Record]) -> list[str]:
    """Explain each flag that some record raises, also under a further listener's name."""
    raised = {key for record in records for key, value in record.items() if value is True}
    notes = [
        f"{mark} {note}" for flag, (mark, note) in FLAGS.items() if any(k.startswith(flag) for k in raised)
    ]
    return notes + [SIMULATED_NOTE] * any(key.startswith("simulated_answers") for key in raised)


def truncation_notes(shares: Iterable[tuple[str, float | None]]) -> list[str]:
    cut = ", ".join(f"{label} ({share:.3g}%)" for label, share in shares if share)
    return [f"Some texts were cut at max_length, and are scored as they stand: {cut}."] if cut else []


def cell_label(decoder: str, parameters: Record, changed: Iterable[str] = ()) -> str:
    """Name a decoder with the papers' parameters, and with those that were `changed` from a default."""
    if file := parameters.get("predictions"):
        return Path(file).name
    shown = [*(key for key in SYMBOLS if key in parameters), *filter(parameters.get, VARIANTS)]
    shown += [key for key in changed if not key.endswith("_sha256")]
    settings = (setting_label(key, parameters[key]) for key in dict.fromkeys(shown))
    return " ".join([DECODERS.get(decoder, decoder), *settings])


def record_label(record: Record, parameters: Iterable[str] = FIRST_DEFAULTS) -> str:
    """Return the label of a cell or of its plan, and make one if it was stored without."""
    changed = [key for key in parameters if key in record and record[key] != FIRST_DEFAULTS.get(key, ...)]
    return record.get("label") or cell_label(record.get("decoder", "?"), record, changed)


def context_settings(identity: Identity) -> Record:
    """Return all that a cell shares with its section, the most telling first."""
    listener = {k if k.startswith("listener") else f"listener.{k}": v for k, v in identity.listener.items()}
    metrics = {"metrics": "+".join(sorted(identity.metrics))} | flattened(identity.metrics)
    if identity.other_listeners:
        listener["also"] = "+".join(identity.other_listeners)
    listener |= flattened(identity.other_listeners, "also.")
    return identity.speaker | listener | identity.games | metrics | identity.computation


def speaker_names(record: Record) -> Record:
    """Return what tells a trained speaker from others in words: its rewards, and else the name of its run."""
    if not (checkpoint := record.get("checkpoint")):
        return {}
    return {"tuned_on": record.get("tuned_on", "none"), "run": Path(checkpoint).parent.name}


def distinctions(labels: Sequence[Hashable], records: Sequence[Record]) -> list[Record]:
    """Return the few settings that tell each record from others of its label, names before hashes."""
    found: list[Record] = [{} for _ in records]
    keys = dict.fromkeys(key for record in records for key in record)
    for key in sorted(keys, key=lambda key: (key.endswith("_sha256"), key == "run")):
        for alike in grouped(range(len(records)), lambda n: (labels[n], str(found[n]))):
            if len({setting_text(records[n].get(key)) for n in alike}) > 1:
                for n in (n for n in alike if key in records[n]):
                    found[n][key] = records[n][key]
    return found


def told_apart(labels: Sequence[str], records: Sequence[Record]) -> list[str]:
    pairs = zip(labels, distinctions(labels, records), strict=True)
    return [" ".join([label, *starmap(setting_label, added.items())]) for label, added in pairs]


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def grouped(things: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    return list(map_reduce(things, key).values())
