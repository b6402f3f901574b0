"""What decoders, their settings and scores are called, and how their values are written."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pragdiv.storage.results import Record

BASELINES = ("greedy", "beam", "human")
DECODERS = {
    "greedy": "Greedy",
    "beam": "Beam",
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
SEVERAL = "…"
# Title and decimal places, in the order of the tables.
SCORES = {
    "accuracy": ("Accuracy", 1),
    "cider": ("CIDEr", 3),
    **{f"bleu{n}": (f"BLEU-{n}", 3) for n in range(1, 5)},
    "rouge_l": ("ROUGE-L", 3),
    "meteor": ("METEOR", 3),
    "spice": ("SPICE", 3),
    "ttr1": ("TTR1", 3),
    "ttr2": ("TTR2", 3),
    "novel": ("% novel", 1),
    "types": ("Types", 0),
    "coverage": ("% coverage", 1),
    "type_rank": ("Type rank", 1),
    "token_rank": ("Token rank", 1),
    "length": ("Length", 1),
    "empty": ("% empty", 1),
    "adj": ("% ADJ", 2),
    "noun": ("% NOUN", 2),
    "verb": ("% VERB", 2),
    "wordnet_depth": ("WordNet depth", 3),
}
FLAGS = {
    "listener_steered": ("†", "The listener that steered decoding also scored it: accuracy is inflated."),
    "speaker_saw_split": ("‡", "The speaker was trained on images of the evaluated split."),
    "listener_saw_split": ("§", "The listener was trained on images of the evaluated split."),
}
MISSING = "–"


def score_title(key: str) -> str:
    return SCORES[key][0] if key in SCORES else key


def score_text(key: str, value: Any, sign: str = "") -> str:
    if value is None:
        return MISSING
    if not isinstance(value, int | float):
        return str(value)
    if key in SCORES:
        return f"{value:{sign}z.{SCORES[key][1]}f}"
    return f"{value:{sign}.0f}" if abs(value) >= 1000 else f"{value:{sign}.4g}"


def interval_text(key: str, interval: tuple[float, float] | None) -> str:
    return f"[{score_text(key, interval[0])}, {score_text(key, interval[1])}]" if interval else ""


def decoder_title(decoder: str) -> str:
    return DECODERS.get(decoder, decoder)


def setting_text(value: Any) -> str:
    """The same for 1 and 1.0, which the command line gives alike."""
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    return f"{value:.12g}" if isinstance(value, int | float) else str(value)


def short_setting(key: str, value: Any) -> str:
    return setting_text(value)[:8] if key.endswith("_sha256") else setting_text(value)


def flag_marks(metrics: Record) -> str:
    return "".join(mark for key, (mark, _) in FLAGS.items() if metrics.get(key))


def flag_notes(records: Sequence[Record]) -> list[str]:
    return [f"{mark} {note}" for key, (mark, note) in FLAGS.items() if any(r.get(key) for r in records)]


def varying(records: Sequence[Record], keys: Iterable[str] | None = None) -> list[str]:
    """The keys whose values differ among the records that have them."""
    values = defaultdict(set)
    for record in records:
        for key, value in record.items():
            values[key].add(setting_text(value))
    return [key for key in (values if keys is None else keys) if len(values[key]) > 1]


def setting_label(key: str, value: Any, plain: bool = False) -> str:
    if plain:
        return f"{key}={short_setting(key, value)}"
    name = (SYMBOLS | VARIANTS).get(key, key)
    return name if value is True else f"{name}={short_setting(key, value)}"


def cell_label(decoder: str, parameters: Record, changed: Iterable[str] = ()) -> str:
    """The papers' parameters, and those that are `changed`: not at their default, or without one."""
    if file := parameters.get("predictions"):
        return Path(file).name
    own = [key for key in changed if not key.endswith("_sha256")]
    usual = [
        *(key for key in SYMBOLS if key in parameters),
        *(key for key in VARIANTS if parameters.get(key)),
    ]
    settings = (setting_label(key, parameters[key]) for key in dict.fromkeys([*usual, *own]))
    return " ".join([decoder_title(decoder), *settings])


def record_label(record: Record) -> str:
    """Of a cell or of its plan, which may be older than labels."""
    return record.get("label") or cell_label(record.get("decoder", "?"), record)


def labels(
    settings: Sequence[tuple[str, Record]], plain: bool = False, usual: Iterable[str] = SYMBOLS
) -> list[str]:
    """Name each (decoder, parameters) by the `usual` parameters and by whatever else tells it apart."""
    by_decoder = defaultdict(list)
    for decoder, parameters in settings:
        by_decoder[decoder].append(parameters)
    shown = {name: dict.fromkeys([*usual, *VARIANTS, *_telling(own)]) for name, own in by_decoder.items()}
    files = {own["predictions"] for _, own in settings if own.get("predictions")}
    names_suffice = len({Path(file).name for file in files}) == len(files)

    def label(decoder: str, own: Record) -> str:
        parts = [
            setting_label(key, own[key], plain)
            for key in shown[decoder]
            if key in own and key != "predictions" and not _is_off(key, own[key])
        ]
        if file := own.get("predictions"):
            return " ".join([Path(file).name if names_suffice else file, *parts])
        return " ".join([decoder if plain else decoder_title(decoder), *parts])

    return [label(decoder, own) for decoder, own in settings]


def _telling(records: Sequence[Record]) -> list[str]:
    """The keys that vary, less the hash of a thing whose name already tells it apart."""

    def repeats_name(key: str) -> bool:
        pairs = {(str(own.get(key.removesuffix("_sha256"))), own.get(key)) for own in records}
        return len(pairs) == len(dict(pairs))

    return [key for key in varying(records) if not (key.endswith("_sha256") and repeats_name(key))]


def _is_off(key: str, value: Any) -> bool:
    return value is False or (key in VARIANTS and not value)
