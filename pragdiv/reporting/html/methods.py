"""The end of a report: the commands that repeat it, and a paragraph of methods to adapt."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

import yaml
from more_itertools import map_reduce

from pragdiv.reporting import names
from pragdiv.reporting.analysis.corpus_scores import CORPUS_SCORES
from pragdiv.reporting.analysis.findings import LEVEL
from pragdiv.reporting.analysis.people import TrialScore, trial_scores
from pragdiv.reporting.analysis.rows import NOT_DECODED
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.tables.table import counting_notes
from pragdiv.scripts import command
from pragdiv.storage.cells import Cell

# Hydra's own record of a command, and where it lies in the command's folder.
RECORDS = {"sweep": "multirun.yaml", "evaluate": ".hydra/hydra.yaml"}
STUDY_TEXTS = ("answers_methods", "answers_note")
METHODS = {
    "es": "Emitter-Suppressor decoding (ES; Vedantam et al. 2017)",
    "rsa": "word-level Rational Speech Acts (RSA; Cohn-Gordon et al. 2018)",
    "beam": "beam search",
    "diverse_beam": "diverse beam search (Vijayakumar et al. 2018)",
    "convention": "RSA over whole texts, with a cost for each word and a model of a listener that remembers "
    "(after Hawkins et al. 2020)",
    "greedy": "greedy search",
    "topk": "top-k sampling",
    "nucleus": "nucleus sampling (Holtzman et al. 2020)",
}
SPEAKERS = {
    "adaptive": "an adaptive-attention captioner (Lu et al. 2017) on {backbone} features",
    "dialogue": "a model that also sees the target's earlier mention (after Takmaz et al. 2020), on "
    "{backbone} features",
}
HISTORIES = {
    "given": "The items are turns of dialogues, and the models were given people's earlier turns.",
    "none": "The items are turns of dialogues, but the models were given no earlier turn.",
    "shuffled": "The items are turns of dialogues. As a control, the models were given another "
    "pair's earlier turns.",
    "own": "The speaker played each dialogue from its start with a model as its partner ({partner}), so the "
    "earlier turns were its own texts and that partner's choices.",
}
# What a decoder's parameter adds to the description, where it is not 0.
PARAMETERS = {
    "word_cost": "a cost of {} for each word",
    "length_penalty": "a length penalty with the exponent {}",
    "outputs": "{} texts for each item",
}
MEASURES = {
    "sacrebleu": "BLEU, as sacrebleu computes it (Post 2018; {sacrebleu_signature})",
    "cider": "CIDEr-D, as pycocoevalcap computes it",
    "ttr1": "type-token ratios over windows of 1,000 words (van Miltenburg et al. 2018)",
    "chair_s": "the share of texts that name an absent object (CHAIR; Rohrbach et al. 2018)",
    "slot_error": "the rate of wrong, missing, added and repeated slots (after Dušek et al. 2019)",
    "true_accuracy": "the accuracy when a text must also {truth}, which checks no other falsehood",
    "contradicted": "the share of texts that their references contradict according to {entailment_model}",
    "accuracy_without_memory": "the same listener's accuracy without the earlier turns",
    "reused": "the share of a text's words that its dialogue had used for that target before",
    "divergence": "one minus the mean cosine between different dialogues' sets of content words for a target",
    "self_bleu": "Self-BLEU (Zhu et al. 2018), Div-1 and Div-2 (Shetty et al. 2017) among each item's texts",
    "refused": "the share of items without an answer, which all other scores leave out",
    "position_bias": "how far the listener favours the option that it is shown first",
    "surprisal": "a text's mean surprisal per token, in nats, under {fluency_model}",
}


def repeating_commands(folders: Sequence[Path], cells: Sequence[Cell]) -> list[str]:
    found = [_command(folder, script, cells) for folder in folders for script in RECORDS]
    return list(filter(None, found))


def methods_paragraph(section: Section) -> str:
    context, record = section.context, section.results[0].cell.metrics
    decoders = dict.fromkeys(row.decoder for row in section.rows if row.decoder not in NOT_DECODED)
    rivals = f"{count} distractors" if isinstance(count := context["distractors"], int) else "its distractors"
    against = f", each against {rivals} ({context.get('distractor_source')})" * (count != 0)
    people = trial_scores(section)
    studied = any(found.recorded(key) for found in people for key in STUDY_TEXTS)
    sentences = [
        f"{'For the automatic scores, we' if studied else 'We'} evaluated "
        f"{context['items']:,} items of the {context['split']} split of {context['dataset']}{against}.",
        f"We used pragdiv {record.get('code_version')}.",
    ]
    if speaker := context.get("speaker"):
        model = SPEAKERS.get(speaker, "{speaker}").format_map(defaultdict(lambda: "unknown", context))
        used = names.listed([METHODS.get(name, names.DECODERS.get(name, name)) for name in decoders])
        sentences.append(f"The speaker was {model}, decoded with {used}.")
        sentences += _speaker_details(section)
    if history := context.get("history"):
        sentences.append(HISTORIES[history].format_map(defaultdict(lambda: "a model", provenance(section))))
    if "accuracy" in section.scores:
        model = context.get("listener_model") or context["listener"]
        first, *others = section.listeners or [model]
        further = f" We also report it under {names.listed(others)}." if others else ""
        sentences.append(
            f"Accuracy is the percentage of games in which the listener ({first}) found the target.{further}"
        )
        if "memory_source" in record and history != "none":
            sentences.append(
                f"The listener remembered the turns that it had heard, with the weight "
                f"{record['memory_weight']:.3g} ({record['memory_source']})."
            )
    sentences += [section.choice] if section.choice else []
    sentences += _self_judging(section)
    settings = defaultdict(lambda: "a model", provenance(section), truth=section.truth.demand)
    if measures := [text.format_map(settings) for score, text in MEASURES.items() if score in section.scores]:
        sentences.append(f"We report {'; '.join(measures)}.")
    sentences += _statistics(section)
    for found in people:
        sentences += _participants(found) if found.is_accuracy else []
    return " ".join(sentences)


def _speaker_details(section: Section) -> list[str]:
    sentences = []
    if rewards := section.context.get("tuned_on"):
        sentences.append(f"It had been tuned by REINFORCE on these rewards: {rewards.replace('+', ', ')}.")
    for key, phrase in PARAMETERS.items():
        decoders = ((row.parameters.get(key), names.cell_label(row.decoder, {})) for row in section.rows)
        for value, titles in map_reduce(dict.fromkeys(decoders), itemgetter(0), itemgetter(1)).items():
            sentences += [f"For {names.listed(titles)} we used {phrase.format(value)}."] if value else []
    return sentences


def _self_judging(section: Section) -> list[str]:
    scores = {name: f"accuracy_{name}" for name in section.listeners} or {"the listener": "accuracy"}
    inflated = {name: [row.label for row in section.rows if row.inflated(s)] for name, s in scores.items()}
    return [
        f"For {names.listed(labels)}, {name} took part in writing the texts, so its accuracy is inflated."
        for name, labels in inflated.items()
        if labels
    ]


def _statistics(section: Section) -> list[str]:
    sentences = ["Intervals are at 95%.", *counting_notes(section)]
    if pooled := [names.score_title(score) for score in CORPUS_SCORES if score in section.averaged]:
        sentences.append(f"For {names.listed(pooled)}, they rest on the items' jackknife pseudo-values.")
    if section.pairs:
        sentences.append(
            f"Each setting was compared with {section.against or 'beam search'} on the same items, by "
            "a two-sided paired randomisation test over whole clusters, with Holm's correction "
            f"(p < {LEVEL})."
        )
    if any(cell.metrics.get("by") for result in section.results for cell in result.cells):
        groups = (
            "The last repetition was compared with the first"
            if "history" in section.context
            else "Groups were compared"
        )
        sentences.append(f"{groups} by t-tests with cluster-robust standard errors and Holm's correction.")
    if len(section.clusters) > 1:
        sentences.append(
            "As the clusters cross, intervals and tests allow for the variance of each way of clustering "
            "(Cameron, Gelbach & Miller 2011)."
        )
    return sentences


def _participants(people: TrialScore) -> list[str]:
    """Describe a study in the words that it recorded, or else by counting its answers."""
    counts = people.counts(*people.rows)
    counted = (
        f"{counts['participants']:,} {'simulated ' * people.simulated}participants gave {counts['trials']:,} "
        f"answers about {counts['items']:,} of the items."
    )
    described = people.recorded("answers_methods") or [counted, *people.recorded("answers_note")]
    ways = names.listed([f"by {name}" for name in ("participant", "item", *people.section.clustered_by)])
    return [
        *dict.fromkeys(map(str, described)),
        f"The participants' accuracy is a mean over trials, with standard errors clustered {ways} (Cameron, "
        "Gelbach & Miller 2011), Wilson intervals, and t-tests with Holm's correction.",
    ]


def provenance(section: Section) -> dict[str, str]:
    """Return the values of each setting that is neither a score, a flag nor a decoder's parameter."""
    cells = [result.cell for result in section.results]
    hidden = {key for cell in cells for key in (*cell.scores, *cell.parameters)} - {"guide", "guide_sha256"}
    hidden |= {*names.FLAGS, "cell", "label", "decoder", "format_version"}
    hidden |= {key for cell in cells for key in cell.metrics if key.startswith(STUDY_TEXTS)}
    pairs = ((k, v) for cell in cells for k, v in cell.metrics.items() if v is not None and k not in hidden)
    values = map_reduce(pairs, lambda pair: pair[0], lambda pair: names.setting_text(pair[1]), dict.fromkeys)
    return {key: ", ".join(texts) for key, texts in values.items()}


def _command(folder: Path, script: str, cells: Sequence[Cell]) -> str | None:
    """Return the command that filled `folder`. It names the speaker, since the newest may have changed."""
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError):  # the page does without it
        hydra = yaml.safe_load((folder / RECORDS[script]).read_bytes())["hydra"]
        arguments = list(map(str, hydra["overrides"]["task"]))
        inside = [cell for cell in cells if cell.folder and cell.folder.is_relative_to(folder)]
        speakers = {cell.metrics.get("checkpoint") for cell in inside} - {None}
        if len(speakers) == 1 and not any(argument.startswith("checkpoint=") for argument in arguments):
            arguments.append(f"checkpoint={speakers.pop()}")
        for source in hydra["runtime"]["config_sources"]:
            arguments += ["--config-dir", source["path"]] if source["provider"] == "command-line" else []
        return shlex.join([*command(script).split(), *arguments])
    return None
