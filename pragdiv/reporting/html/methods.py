"""The end of a report: the commands that repeat it, and a paragraph of methods to adapt."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml
from more_itertools import map_reduce

from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import LEVEL
from pragdiv.reporting.analysis.people import trial_scores
from pragdiv.reporting.analysis.rows import NOT_DECODED
from pragdiv.reporting.analysis.sections import Section
from pragdiv.storage.cells import Cell

# Hydra's own record of a command, and where it lies in the command's folder.
RECORDS = {"sweep.py": "multirun.yaml", "evaluate.py": ".hydra/hydra.yaml"}
METHODS = {
    "es": "Emitter-Suppressor decoding (ES; Vedantam et al. 2017)",
    "rsa": "word-level Rational Speech Acts (RSA; Cohn-Gordon et al. 2018)",
    "beam": "beam search without length normalisation",
    "greedy": "greedy search",
    "topk": "top-k sampling",
    "nucleus": "nucleus sampling (Holtzman et al. 2020)",
}
MEASURES = {
    "cider": "CIDEr-D, as pycocoevalcap computes it",
    "ttr1": "type-token ratios over windows of 1,000 words (van Miltenburg et al. 2018)",
    "chair_s": "the share of texts that mention something absent (CHAIR; Rohrbach et al. 2018)",
}


def repeating_commands(folders: Sequence[Path], cells: Sequence[Cell]) -> list[str]:
    found = [_command(folder, script, cells) for folder in folders for script in RECORDS]
    return [command for command in found if command]


def methods_paragraph(section: Section) -> str:
    context, record = section.context, section.results[0].cell.metrics
    decoders = dict.fromkeys(row.decoder for row in section.rows if row.decoder not in NOT_DECODED)
    rivals = f"{count} distractors" if isinstance(count := context["distractors"], int) else "its distractors"
    sentences = [
        f"We evaluated {context['items']:,} items of the {context['split']} split of {context['dataset']}, "
        f"each against {rivals} ({context.get('distractor_source')}).",
        f"We used pragdiv {record.get('code_version')}.",
    ]
    if speaker := context.get("speaker"):
        model = f"an adaptive-attention captioner (Lu et al. 2017) on {context.get('backbone')} features"
        used = names.listed([METHODS.get(name, names.DECODERS.get(name, name)) for name in decoders])
        sentences.append(
            f"The speaker was {model if speaker == 'adaptive' else speaker}, decoded with {used}."
        )
    if "accuracy" in section.scores:
        judges = names.listed(section.listeners or [context.get("listener_model") or context["listener"]])
        sentences.append(
            f"Accuracy is the percentage of games in which the listener ({judges}) found the target."
        )
    if measures := [text for score, text in MEASURES.items() if score in section.scores]:
        sentences.append(f"We report {'; '.join(measures)}.")
    sentences.append(
        "Intervals are at 95%, with the image as the unit. Each decoder was compared with beam search on "
        f"the same games by a two-sided paired randomisation test, with Holm's correction (p < {LEVEL})."
    )
    sentences += filter(None, [names.UNIT_NOTES.get(context["dataset"])])
    if section.by_trial:
        simulated = any(people.simulated for people in trial_scores(section))
        sentences.append(
            f"The accuracy of {'simulated ' * simulated}participants is instead a mean over trials, with "
            "standard errors clustered by participant and by item (Cameron, Gelbach & Miller 2011), Wilson "
            "intervals, and t-tests with Holm's correction."
        )
    return " ".join(sentences)


def provenance(section: Section) -> dict[str, str]:
    """Return the values of each setting that is neither a score, a flag nor a decoder's parameter."""
    cells = [result.cell for result in section.results]
    hidden = {key for cell in cells for key in (*cell.scores, *cell.parameters)} - {"guide", "guide_sha256"}
    hidden |= {*names.FLAGS, "cell", "label", "decoder", "format_version"}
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
        return shlex.join(["python", script, *arguments])
    return None
