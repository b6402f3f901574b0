"""Every key, with its type, default and help. The files of conf/ choose among groups and change defaults."""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from hydra.core.config_store import ConfigStore

from pragdiv.keys import KEY_VARIABLE

Number = int | float  # kept as it was typed, so that results say 1 and not 1.0
GROUP = MISSING  # in place of a default, for a key that a config group or file fills
ROLES = (
    "id",
    "image",
    "input",
    "text",
    "choice",
    "participant",
    "dialogue",
    "turn",
    "partner",
    "repetition",
    "split",
    "category",
    "distractors",
    "box",
    "corners",
)


def key(
    default: Any, meaning: str, span: tuple[Number, Number] | None = None, choices: tuple[str, ...] = ()
) -> Any:
    return field(metadata={"default": default, "meaning": meaning, "span": span, "choices": choices})


@dataclass
class CommonSettings:
    dataset: Any = key(GROUP, "The data set. In evaluation, null is the checkpoint's")
    data_root: str = key("${oc.env:PRAGDIV_DATA,data}", "The folder of the data sets")
    output_root: str = key("outputs", "The folder of runs, offline W&B files and the cache")
    cache_root: str = key(
        "${oc.env:PRAGDIV_CACHE,${output_root}/cache}",
        "A folder that jobs can share. Deleting it loses only time",
    )
    download: bool | None = key(
        None, "null fetches what is missing, true also makes a data_root, false is offline"
    )
    columns: Any = key(dict.fromkeys(ROLES), "What your files' columns hold, as in columns.text=pred")
    where: Any = key(None, "The rows of your files to read: system:ours, status!=test, or a list of such")
    backbone: str | None = key(None, "tiny, resnet152, a timm name or a file. null is the data set's")
    listener: Any = key(GROUP, "The judge, or a list such as '[siglip,vse]'. null is the data set's")
    logger: Any = key(GROUP, "Where runs are recorded")
    seed: int = key(0, "Seeds training, sampling, random distractors and your own code", (0, 2**63 - 1))
    limit: int | None = key(None, "Take a fixed random subset of this many items", (1, 10**9))
    device: str = key("auto", "auto, cpu, mps, cuda or cuda:1. auto takes a GPU that works")
    batch_size: int | None = key(None, "Rows on the device at once. null suits the device", (1, 10**6))
    precision: str = key("fp32", "The precision of training, decoding and judging", choices=("fp32", "bf16"))
    as_authors: bool = key(False, "Follow the authors' code where it departs from the papers' formulas")
    count_restval: bool | None = key(None, "Count restval's words. null is the opposite of as_authors")
    allow_unknown: bool = key("${as_authors}", "Let the speaker say the unknown token, which is then deleted")


@dataclass
class TrainingSettings:
    model: str | None = key(None, "Train only this one of the models, such as adaptive, seq2seq or vse")
    guides: Any = key(None, "Further models to train, as in 'guides=[detector]'")
    models: Any = key(GROUP, "Each model's sizes and recipe, as in models.adaptive.recipe.lr=1e-3")
    trainer: Any = key({"max_epochs": None, "devices": 1}, "Lightning's Trainer, as in trainer.max_epochs=3")
    rewards: Any = key(None, "What the speaker is then tuned on, as in 'rewards=[cider,listener]'")
    tuning: Any = key(GROUP, "How it is tuned on them, as in tuning.anchor=0.05")
    optimizer: Any = key(GROUP, "adam, adamw or sgd, at each recipe's lr")
    scheduler: Any = key(None, "cosine, plateau or step. null is each recipe's half_life")
    callbacks: Any = key(None, "Lightning's callbacks, as in 'callbacks=[early_stopping,lr_monitor]'")
    ckpt_path: str | None = key(None, "A finished run or a .ckpt file, to continue or to fine-tune")
    resume: bool = key(True, "Go on with an interrupted run of the same settings")
    save_seconds: Number = key(300, "The most work that a kill can cost", (0, 10**7))
    workers: int = key(0, "Processes that load batches", (0, 256))


@dataclass
class PretrainedSettings:
    prompt: str | None = key(
        None, "What the speaker is asked about an image or an {input}. null is its usual one"
    )
    reg_prompt: str | None = key(None, "What it is asked about an object")
    region: str | None = key(None, "How it is shown an object", choices=("crop", "box"))
    processor: Any = key(None, "Options of its processor, as in '{do_image_splitting:false}'")
    trust_remote_code: bool = key(False, "Run the code that comes with the model")
    revision: str | None = key(None, "The model's commit, tag or branch on the hub")
    adapter: str | None = key(None, "A PEFT adapter's name or folder")
    adapter_revision: str | None = key(None, "The adapter's commit, tag or branch")
    dtype: str | None = key(
        None,
        "The type of its weights, if not precision's",
        choices=("float32", "bfloat16", "float16", "auto"),
    )
    device_map: Any = key(None, "How transformers spreads it over devices, such as auto")
    quantization_config: Any = key(None, "How transformers quantises it, as in '{load_in_4bit:true}'")


@dataclass
class ServerSettings:
    url: str | None = key(None, "An OpenAI-compatible server, such as http://localhost:8000/v1")
    model: str | None = key(None, "The model's name on the server")
    revision: str | None = key(None, "Your own label, to tell apart models that were served under one name")
    key_variable: str = key(KEY_VARIABLE, "The environment variable that holds the server's key")
    concurrency: int = key(4, "Requests that one process has open at once", (1, 256))
    retries: int = key(5, "Further attempts after a timeout, a rate limit or a server's error", (0, 100))
    timeout: Number = key(120, "Seconds to wait for an answer", (0.01, 10**5))
    max_tokens: int | None = key(
        None, "The longest answer, with any reasoning. null suits the text", (1, 10**6)
    )
    options: Any = key(None, "Further fields of each request, as in '{reasoning_effort:low}'")


def defaults(settings: type) -> dict[str, Any]:
    values = {entry.name.removesuffix("_"): entry.metadata["default"] for entry in fields(settings)}
    return {name: value for name, value in values.items() if value is not GROUP}


@dataclass
class SpeakerSettings:
    """Training takes these to fine-tune a language model."""

    speaker: str | None = key(None, "server, a file of conf/speakers, or a pretrained model's name or folder")
    pretrained: PretrainedSettings = key(defaults(PretrainedSettings), "")


@dataclass
class EvaluationSettings:
    checkpoint: str | None = key(None, "A run's folder or its .ckpt file. null is the newest run")
    predictions: str | None = key(None, "A file of anyone's output, to score in place of a speaker's")
    server: ServerSettings = key(defaults(ServerSettings), "")
    partial: bool = key(False, "Score only the items that the file of predictions has")
    sentinel_reset: bool = key("${as_authors}", "Give the sentinel gate zeros, as the authors' code does")
    listener_checkpoint: str | None = key(None, "A trained listener. null is the one of the speaker's run")
    memory_weight: Number | None = key(
        None,
        "The strength of a listener's memory of its dialogue. null fits it, and 0 turns it off",
        (0, 1000),
    )
    self_judging: bool = key(False, "Let a listener that took part in writing the texts give the accuracy")
    images: Any = key(None, "Your own pictures, to be told from each other: a folder, a glob or a list")
    split: Any = key("test", "A split, a list of splits to pool, or all")
    distractors: int | str | None = key(None, "A count, or all. null is 2 for captions and all for objects")
    distractor_source: str | None = key(
        None, "jaccard, random, referred, annotated, category, visual, changed, omitted or given"
    )
    distractor_encoder: str | None = key(None, "The backbone of visual distractors. null is DINOv2, or tiny")
    distractor_pool: int | None = key(
        None,
        "The size of the pool that distractors come from. Training images fill up a smaller split",
        (1, 10**9),
    )
    keep_single: bool = key(False, "Keep objects that have no distractor, for the text metrics")
    history: str | None = key(
        None,
        "What the agents of a dialogue know. null is given, or what the scored texts were written under",
        choices=("given", "none", "shuffled", "own"),
    )
    partner: str | None = key(None, "The listener that chooses under history=own. null is the guide")
    partner_checkpoint: str | None = key(None, "A trained partner. null is the one of the speaker's run")
    decoder: Any = key(GROUP, "How texts are found. It takes the parameters that its file names")
    outputs: int | None = key(None, "Texts for each item. null is 1, or all that a file lists", (1, 1000))
    metrics: Any = key(GROUP, "A list of the metrics to compute")
    photo_metrics: Any = key(None, "Metrics that join the default ones, except on drawn data and texts")
    by: str | None = key(None, "A property to split the scores by, such as category or your own column")
    cluster: str | None = key(
        None,
        "A column whose items count as one unit in intervals and tests. By default a pair or participant",
    )
    tokeniser: str = key("nltk", "The tokeniser of the overlap scores: nltk, or ptb, which needs Java")
    export: str | None = key(None, "A folder for the items, shuffled and blind, for outside listeners")
    export_task: str = key("choice", "What outside listeners give", choices=("choice", "box"))


@dataclass
class DecoderParameters:
    """A decoder takes those of these keys that its file interpolates."""

    alpha: Number = key(1, "RSA: the listener's weight. 0 is the literal speaker")
    lambda_: Number = key(0.5, "ES: 1 is the literal speaker, and 0 suppresses most")
    k: int = key(10, "Top-k: how many tokens to sample from")
    p: Number = key(0.9, "Nucleus and typical sampling: the mass to sample from")
    min_p: Number = key(0.1, "Min-p: the share of the best token's probability that a token needs")
    temperature: Number = key(1, "The temperature of sampling")
    beam_width: int = key(5, "Hypotheses in a beam")
    length_penalty: Number = key(
        0, "A beam ranks by score / tokens^length_penalty. Above 0 favours long texts"
    )
    beam_groups: int | None = key(
        None, "Diverse beam: the groups of the beam. null is one for each hypothesis"
    )
    diversity_penalty: Number = key(
        0.5, "Diverse beam: the cost of a token that an earlier group has just taken"
    )
    max_length: int = key(20, "Words at which a text is cut")
    word_cost: Number = key(0, "What each word takes from a text's score, in a beam or in convention")
    plausibility: Number = key(0, "Keep only tokens with this share of the best one's literal probability")
    carry_belief: bool = key(False, "RSA: carry the listener's belief from word to word")
    rsa_softmax: bool = key("${as_authors}", "RSA: take a softmax of probabilities, as the authors do")
    samples: int = key(20, "Texts to rerank")
    candidates: int = key(20, "Continuations that a guide chooses among at each word")
    guide: str = key(
        "vse", "The listener that steers: vse, l0, bag, detector, siglip, siglip2, clip or reconstructor"
    )
    guide_checkpoint: str | None = key(None, "A trained guide. null is the one of the speaker's run")
    guide_weight: Number = key(0.9, "The guide's share of the score")
    guide_fit: Number = key(0, "The weight of the guide's fit to the target alone")
    length_bonus: Number = key(0, "Reconstruct: what each token adds to a text's score")
    consensus: Number = key(0, "Reconstruct: the cost of a phrase that the speaker's samples lack")
    support: Number = key(0.4, "Faithful: the weight of the detector's evidence for a word")
    veto: Number = key(2, "Faithful: the weight of its doubt about a concrete word")
    doubt: Number = key(0.8, "Convention: the chance that the partner takes a word otherwise than the guide")
    retention: Number = key(0.6, "Convention: the chance that the partner recognises an earlier text")


@dataclass
class SweepSettings:
    grid: str | None = key(None, "A file of conf/grids. null, without decoder=, is the data set's usual grid")
    separate_splits: bool = key(False, "Evaluate pooled splits, such as testA and testB, one by one")
    against: Any = key(None, "What the tests compare with: rsa, 'rsa alpha=5' or a listener. null is beam")
    choose: str | None = key(None, "Report only each decoder's best setting by this score on choose_on")
    choose_within: Number | None = key(90, "The percentage of beam's CIDEr that a choice must keep", (0, 200))
    choose_on: str = key("val", "The split on which settings are chosen")
    examples: Any = key(None, "The ids of the games for a paper's appendix, as in 'examples=[3,7]'")
    baseline: bool = key(False, "Set by the sweep, for what it computes only to compare with")
    writers: Any = key([], "Set by the sweep: the digests of the models that take part in writing its texts")


@dataclass
class Settings(
    SweepSettings, DecoderParameters, EvaluationSettings, SpeakerSettings, TrainingSettings, CommonSettings
):
    """The keys of all three commands. A key that a command lacks is None there."""


NESTED = {"pretrained": PretrainedSettings, "server": ServerSettings}
KEYS = {entry.name.removesuffix("_"): entry for entry in fields(Settings) if entry.name not in NESTED}
KEYS |= {f"{name}.{entry.name}": entry for name, settings in NESTED.items() for entry in fields(settings)}
# What a label leaves unsaid. Two of the defaults follow as_authors.
USUAL_PARAMETERS = defaults(DecoderParameters) | {"allow_unknown": False, "rsa_softmax": False}

for settings in Settings.__bases__:  # conf/train.yaml and its like list these among their defaults
    ConfigStore.instance().store(settings.__name__, defaults(settings), "pragdiv", package="_global_")
