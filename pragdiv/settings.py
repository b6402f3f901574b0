"""Every setting as a typed field, with its meaning. The defaults are in conf/."""

from dataclasses import dataclass, field, fields
from typing import Any

Number = int | float  # kept as it was typed, so that results say 1 and not 1.0


def key(meaning: str, span: tuple[int, int] | None = None, choices: tuple[str, ...] = ()) -> Any:
    return field(metadata={"meaning": meaning, "span": span, "choices": choices})


@dataclass
class PretrainedSettings:
    prompt: str | None = key("What the speaker is asked about an image. null leaves it to the preset")
    reg_prompt: str | None = key("What it is asked about an object")
    region: str | None = key("How it is shown an object", choices=("crop", "box"))
    processor: Any = key("Options of its processor, as in '{do_image_splitting:false}'")
    trust_remote_code: bool = key("Run the code that comes with the model")


@dataclass
class Settings:
    """The schema of all three commands. A key that a command lacks is None there."""

    dataset: Any = key("The data set. In evaluation, null is the checkpoint's")
    data_root: str = key("The folder of the data sets")
    output_root: str = key("The folder of runs, offline W&B files and the cache")
    cache_root: str = key("A folder that jobs can share. Deleting it loses only time")
    download: bool | None = key("null fetches what is missing, true also makes a data_root, false is offline")
    columns: Any = key("Which column of your files is the id, image, text and so on, as in columns.text=pred")
    backbone: str | None = key(
        "tiny, fourier, resnet152, a timm name or a weights file. null is the data set's"
    )
    listener: Any = key("Who judges the texts, or a list such as '[siglip,vse]'. null is the data set's")
    logger: Any = key("Where runs are recorded")
    seed: int = key("For training, sampling, random distractors and the human row", (0, 2**63 - 1))
    limit: int | None = key("Take a fixed random subset of this many items", (1, 10**9))
    device: str = key("auto, cpu, mps, cuda or cuda:1. auto takes a GPU that works")
    batch_size: int | None = key("Rows on the device at once. null suits the device", (1, 10**6))
    precision: str = key("Of backbones, listeners, training and decoding", choices=("fp32", "bf16"))
    as_authors: bool = key("Follow the authors' code where it departs from the papers' formulas")
    count_restval: bool | None = key("Count restval's words. null is the opposite of as_authors")
    allow_unknown: bool = key("Let the speaker say the unknown token, and delete it afterwards")

    model: str | None = key("Train only this one of the models: adaptive, vse, mcn, l0 or detector")
    guides: Any = key("Further models to train, which a decoder needs, as in 'guides=[detector]'")
    models: Any = key("Each model's sizes and recipe, as in models.adaptive.recipe.lr=1e-3")
    trainer: Any = key("Any argument of Lightning's Trainer, as in trainer.max_epochs=3")
    optimizer: Any = key("adam, adamw or sgd, at each recipe's lr")
    scheduler: Any = key("cosine, plateau or step. null is each recipe's half_life")
    callbacks: Any = key("A list of Lightning's callbacks, as in 'callbacks=[early_stopping,lr_monitor]'")
    ckpt_path: str | None = key("A finished run or a .ckpt file, to continue or, with changes, to fine-tune")
    resume: bool = key("Go on with an interrupted run of the same settings")
    save_seconds: Number = key("The most work that a kill can cost", (0, 10**7))
    workers: int = key("Processes that load batches", (0, 256))

    checkpoint: str | None = key("A run's folder or its .ckpt file. null is the newest under output_root")
    predictions: str | None = key("A file of anyone's output, to score in place of a speaker's")
    speaker: str | None = key("A file of conf/speakers, or a pretrained model's name or folder")
    pretrained: PretrainedSettings = key("")
    sentinel_reset: bool = key("Give the sentinel gate zeros while decoding, as the authors' code does")
    listener_checkpoint: str | None = key("A trained listener. null is the one of the speaker's run")
    images: Any = key("Your own pictures, to be told from each other: a folder, a glob or a list of files")
    split: Any = key("A split, a list of splits to pool, or all")
    distractors: int | str | None = key("A count, or all. null is 2 for captions and all for objects")
    distractor_source: str | None = key(
        "jaccard or random; for objects referred, annotated or category; visual; given"
    )
    distractor_encoder: str | None = key(
        "The backbone that finds visual distractors. null is DINOv2, or tiny"
    )
    distractor_pool: int | None = key(
        "Training items join a smaller split's distractors, up to this many in all", (1, 10**9)
    )
    keep_single: bool = key("Keep objects that have no distractor, for the text metrics")
    metrics: Any = key("A list of the metrics to compute")
    by: str | None = key(
        "A property of the items to split the scores by, such as category or your own column"
    )
    tokeniser: str = key("Of the overlap scores: nltk, or ptb, which needs Java")
    export: str | None = key("A folder for the items, shuffled and blind, for outside listeners")
    export_task: str = key("What outside listeners give", choices=("choice", "box"))

    decoder: Any = key("How texts are found. It takes those of the following keys that its file names")
    alpha: Number = key("RSA: the listener's weight. 0 is the literal speaker")
    lambda_: Number = key("ES: 1 is the literal speaker, and 0 suppresses most")
    k: int = key("Top-k: how many tokens to sample from")
    p: Number = key("Nucleus and typical sampling: the mass to sample from")
    min_p: Number = key("Min-p: the share of the best token's probability that a token needs")
    temperature: Number = key("Of sampling")
    beam_width: int = key("Hypotheses in a beam")
    max_length: int = key("Words at which a text is cut")
    plausibility: Number = key("Keep only tokens with this share of the best one's literal probability")
    carry_belief: bool = key("RSA: carry the listener's belief from word to word")
    rsa_softmax: bool = key("RSA: take a softmax of probabilities, as the authors' code does")
    samples: int = key("Texts to rerank")
    candidates: int = key("Continuations that a guide chooses among at each word")
    guide: str = key("The listener that steers: vse, l0, detector, siglip or clip")
    guide_checkpoint: str | None = key("A trained guide. null is the one of the speaker's run")
    guide_weight: Number = key("The guide's share of the score")
    guide_fit: Number = key("The weight of the guide's fit to the target alone")
    support: Number = key("Faithful: the weight of the detector's evidence for a word")
    veto: Number = key("Faithful: the weight of its doubt about a concrete word")

    grid: str | None = key("A file of conf/grids. null, without decoder=, is that of the data set's paper")
    separate_splits: bool = key("Evaluate pooled splits, such as testA and testB, one by one")
    baseline: bool = key("Set by the sweep, for what it computes only to compare with")


KEYS = {
    **{own.name.removesuffix("_"): own for own in fields(Settings) if own.name != "pretrained"},
    **{f"pretrained.{own.name}": own for own in fields(PretrainedSettings)},
}
