"""Published outputs and human text on the complete annotations."""

import gzip
import json

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from pragdiv.data.corpus import read_training_text
from pragdiv.data.distractors import build_games
from pragdiv.data.karpathy import KarpathyDataModule
from pragdiv.data.refcoco import RefCocoDataModule
from pragdiv.decoding.human import Human
from pragdiv.metrics.base import Submission
from pragdiv.metrics.diversity import Diversity, ttr
from pragdiv.metrics.linguistic import Linguistic
from pragdiv.metrics.meteor import Meteor
from pragdiv.metrics.overlap import Overlap
from pragdiv.metrics.referenced import nltk_tokenise
from pragdiv.metrics.truthfulness import Truthfulness
from pragdiv.text import words
from tests.data.files import read_predictions

pytestmark = pytest.mark.external


@pytest.fixture(scope="module")
def coco(full_root, session_cache):
    return KarpathyDataModule("coco", session_cache, root=full_root, download=False)


@pytest.fixture(scope="module")
def games(coco):
    return build_games(coco.corpus, coco.cache, "test", distractors=0)


@pytest.fixture(scope="module")
def refer(full_root, session_cache, reference_data):
    data = RefCocoDataModule("refcoco", session_cache, root=full_root, download=False)
    games = build_games(data.corpus, session_cache, "testA", keep_single=True)
    assert len(games) == 1975
    texts = read_predictions(reference_data / "published/refer_refcoco_testA.json", games)
    return Submission(games, texts, session_cache, lambda: data.training_text)


def human_row(games, seed, cache, training):
    texts = [utterance.text for utterance in Human(seed).decode(None, games)]
    return Submission(games, texts, cache, lambda: training, human=True)


def assert_near(values, tolerance, **expected):
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=tolerance)


def test_the_refcoco_apis_sample(refer):
    assert_near(Overlap().score(refer).values, 1e-4, bleu1=0.4799, bleu4=0.0801, rouge_l=0.4144, cider=0.6691)


def test_the_refcoco_apis_sample_with_java(java, refer):
    scores = Overlap("ptb").score(refer)
    assert_near(scores.values, 5e-5, bleu1=0.4799, bleu4=0.0801, rouge_l=0.4144, cider=0.6691)
    assert scores.settings == {"tokeniser": "ptb"}
    assert round(Meteor().score(refer).values["meteor"], 3) == 0.172


@pytest.mark.parametrize(
    ("system", "bleu4", "cider", "rouge_l", "ttr1", "ttr2", "types", "novel"),
    [
        ("mun2017", 0.2998, 0.9602, 0.5253, 0.2106, 0.4800, 681, 44.40),
        ("shetty2017", 0.2318, 0.7877, 0.4781, 0.3257, 0.6835, 1637, 78.08),
    ],
)
def test_published_captions(
    coco, games, reference_data, system, bleu4, cider, rouge_l, ttr1, ttr2, types, novel
):
    texts = read_predictions(reference_data / f"published/{system}_val2014.json.gz", games)
    submission = Submission(games, texts, coco.cache, lambda: coco.training_text)
    assert_near(Overlap().score(submission).values, 1e-4, bleu4=bleu4, cider=cider, rouge_l=rouge_l)
    assert_near(Diversity().score(submission).values, 5e-5, ttr1=ttr1, ttr2=ttr2, types=types, novel=novel)


def test_real_captions_score_as_in_pycocoevalcap(coco, games, reference_data):
    texts = read_predictions(reference_data / "published/shetty2017_val2014.json.gz", games)
    tokenise = nltk_tokenise
    truth = {game.id: tokenise(game.references) for game in games}
    results = {game.id: tokenise([text]) for game, text in zip(games, texts, strict=True)}
    bleu = Bleu().compute_score(truth, results, verbose=0)[0]
    assert_near(
        Overlap().score(Submission(games, texts, coco.cache, None)).values,
        1e-6,
        cider=Cider().compute_score(truth, results)[0],
        rouge_l=Rouge().compute_score(truth, results)[0],
        **{f"bleu{n}": value for n, value in enumerate(bleu, 1)},
    )


def test_ttr_of_all_of_muns_captions_in_file_order(reference_data):
    results = json.loads(gzip.decompress((reference_data / "published/mun2017_val2014.json.gz").read_bytes()))
    tokens = [word for result in results for word in words(result["caption"])]
    assert (round(ttr(tokens, 1), 3), round(ttr(tokens, 2), 3), len(set(tokens))) == (0.161, 0.379, 1009)


def test_the_human_rows_diversity_over_four_seeds(coco, games):
    rows = [
        Diversity().score(human_row(games, seed, coco.cache, coco.training_text)).values for seed in range(4)
    ]
    # The ranges come from four other draws, so they bound a mean and not each draw.
    ranges = {"ttr1": (0.387, 0.390), "ttr2": (0.793, 0.798), "types": (3619, 3667), "novel": (94.0, 94.5)}
    for name, (low, high) in ranges.items():
        margin = (high - low) / 4
        assert low - margin <= sum(row[name] for row in rows) / 4 <= high + margin, name


@pytest.mark.parametrize("seed", range(4))
def test_the_human_rows_diversity_is_near_the_papers(coco, games, seed):
    as_the_authors = read_training_text(coco.corpus, 5, False, coco.cache)
    values = Diversity().score(human_row(games, seed, coco.cache, as_the_authors)).values
    assert_near(values, 0.012, ttr1=0.391, ttr2=0.803)
    assert (values["type_rank"], values["token_rank"]) == pytest.approx((2288.41, 302.58), rel=0.03)


def test_the_human_rows_parts_of_speech_are_near_the_papers(language_resources, coco, games):
    values = Linguistic().score(human_row(games, 0, coco.cache, None)).values
    assert_near(values, 0.5, adj=7.32, noun=34.82, verb=9.16)
    assert_near(values, 0.06, wordnet_depth=8.227)
    assert_near(values, 0.1, adj=7.2, noun=34.7, verb=9.3, wordnet_depth=8.21)  # another draw, this tagger


@pytest.mark.parametrize(
    ("system", "chair_s", "chair_i"), [("shetty2017", 7.9, 6.1), ("mun2017", 21.2, 14.8)]
)
def test_chair_of_published_captions(coco, reference_data, session_cache, system, chair_s, chair_i):
    games = build_games(coco.corpus, session_cache, distractors=0)
    texts = read_predictions(reference_data / f"published/{system}_val2014.json.gz", games)
    scores = Truthfulness().score(Submission(games, texts, session_cache, None, truth=coco.truth())).values
    assert (scores["chair_s"], scores["chair_i"]) == pytest.approx((chair_s, chair_i), abs=1)
