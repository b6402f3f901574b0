import string

import pytest
import torch
import transformers

from pragdiv.config.hydra_internals import Catalogue
from pragdiv.config.job import Config
from pragdiv.data.distractors import build_games
from pragdiv.data.karpathy import KarpathyDataModule
from pragdiv.errors import UserError
from pragdiv.evaluation.session import Session
from pragdiv.metrics.judges import Entailment, Fluency, TextJudge

LIMIT = 64
LABELS = {0: "ENTAILMENT", 1: "CONTRADICTION", 2: "NEUTRAL"}
TEXTS = ["a dog", "a red cat runs", "two men", "an old bus on a road", "sky", "a cow", "the sea", "no one"]
REFERENCES = [["a pet.", f"{text} too\n"] for text in TEXTS[::-1]]
PREMISES, HYPOTHESES = [f"a pet. {text} too." for text in TEXTS[::-1]], [f"{text}." for text in TEXTS]


def save(folder, network):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *string.ascii_lowercase]
    pieces += [f"##{letter}" for letter in string.ascii_lowercase]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    transformers.BertTokenizer(vocab=vocabulary, bos_token="[CLS]").save_pretrained(folder)
    network.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def nli(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(
        vocab_size=58, max_position_embeddings=LIMIT, id2label=LABELS, initializer_range=1.0, **sizes
    )
    network = transformers.BertForSequenceClassification(config).eval()
    folder = save(tmp_path_factory.mktemp("nli"), network)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(PREMISES, HYPOTHESES, padding=True, return_tensors="pt")
    with torch.no_grad():  # or one label would always win
        network.classifier.bias -= network(**batch).logits.mean(dim=0)
    return save(folder, network)


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"n_positions": LIMIT, "n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 1.0}
    config = transformers.GPT2Config(vocab_size=58, bos_token_id=2, eos_token_id=3, **sizes)
    return save(tmp_path_factory.mktemp("lm"), transformers.GPT2LMHeadModel(config))


def loss_of(model, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model)
    for text in texts:
        ids = tokenizer(tokenizer.bos_token + text, add_special_tokens=False, return_tensors="pt").input_ids
        yield network(ids, labels=ids).loss.item()


def test_contradicted_is_the_pipelines_most_likely_label(nli, runtime, submit):
    pairs = [{"text": premise, "text_pair": text} for premise, text in zip(PREMISES, HYPOTHESES, strict=True)]
    verdicts = transformers.pipeline("text-classification", str(nli), device="cpu")(pairs)
    expected = [verdict["label"] == "CONTRADICTION" for verdict in verdicts]
    assert 0 < sum(expected) < len(TEXTS)
    metric = Entailment(nli, runtime)
    scores = metric.score(submit(TEXTS, REFERENCES))
    assert scores.per_item == {"contradicted": expected}
    assert scores.values == {"contradicted": 100 * sum(expected) / len(TEXTS)}
    assert scores.averages == {"contradicted": "contradicted"}
    assert scores.settings["entailment_premise"] == metric.resources()["premise"]


def test_peoples_row_leaves_the_judged_text_out_of_the_premise(nli, runtime, submit, calls_of):
    references = [["A dog.", "a pet", "so red!"], ["alone"]]
    with calls_of(Entailment._tokenise) as calls:
        scores = Entailment(nli, runtime).score(submit(["a pet", "alone"], references, human=True))
    assert [call["texts"] for call in calls] == [("A dog. so red.", "a pet.")]
    assert (scores.per_item["contradicted"][1], scores.settings["contradicted_items"]) == (None, 1)


def test_surprisal_is_the_models_own_loss(language_model, runtime, submit):
    expected = list(loss_of(language_model, TEXTS))
    scores = Fluency(language_model, runtime).score(submit([f"<think>hm</think>{text}" for text in TEXTS]))
    assert scores.per_item["surprisal"] == pytest.approx(expected, abs=1e-4)
    assert scores.values == {"surprisal": pytest.approx(sum(expected) / len(TEXTS), abs=1e-4)}


@pytest.fixture(params=["contradicted", "surprisal"])
def judge(request, nli, language_model, runtime):
    kind, model = (Entailment, nli) if request.param == "contradicted" else (Fluency, language_model)
    return request.param, lambda: kind(model, runtime)


def test_empty_and_overlong_texts_are_left_out_and_not_cut(judge, submit, caplog):
    score, make = judge
    scores = make().score(submit(["a dog", "...", "a " * LIMIT], [["a pet"]] * 3))
    assert [entry is None for entry in scores.per_item[score]] == [False, True, True]
    assert f"1 items (2) pass the {LIMIT} tokens" in caplog.text
    assert make().score(submit([""], [["a pet"]])).values == {score: None}


def test_each_input_is_computed_once(judge, submit, calls_of):
    score, make = judge
    first = make().score(submit(TEXTS[:5], REFERENCES[:5]))
    with calls_of(TextJudge._compute_batch) as calls:
        second = make().score(submit(TEXTS, REFERENCES))
    assert [len(call["inputs"]) for call in calls] == [3]
    assert second.per_item[score][:5] == first.per_item[score]


def test_the_english_models_do_not_judge_another_script(judge, submit):
    score, make = judge
    metric = make()
    metric.english_model = metric.model
    assert metric.score(submit(["一只狗"], [["一只黑狗"]])).values == {score: None}


@pytest.mark.parametrize(
    ("arguments", "judged"), [([], True), (["dataset=shapes"], False), (["metrics=[overlap]"], False)]
)
def test_an_experiment_turns_the_judges_on_for_photographs(arguments, judged, tmp_path):
    (tmp_path / "d.csv").write_text("image,text\na.jpg,a dog\n")
    data = [] if "dataset=shapes" in arguments else ["dataset=custom", f"dataset.file={tmp_path}/d.csv"]
    overrides = ["experiment=faithful", f"output_root={tmp_path}", *data, *arguments]
    catalogue = Catalogue()
    nodes = Session(Config.of(catalogue.compose("sweep", overrides), catalogue)).metric_nodes
    assert "overlap" in nodes and ("entailment" in nodes, "fluency" in nodes) == (judged, judged)


def test_without_references_nothing_is_contradicted_or_not(nli, runtime, submit):
    assert Entailment(nli, runtime).score(submit(TEXTS)).values == {"contradicted": None}


def test_a_wrong_model_is_refused_before_decoding(nli, language_model, runtime, tmp_path):
    absent = Entailment(tmp_path / "absent", runtime)  # building it needs no model
    for metric, cause in [
        (absent, "neither a folder nor"),
        (Entailment(language_model, runtime), "no label for contradiction"),
        (Fluency(nli, runtime), "does not predict the next token"),
    ]:
        with pytest.raises(UserError, match=cause):
            metric.check()


@pytest.mark.external
def test_the_real_judge_tells_a_pictures_caption_from_anothers(sample_root, runtime, submit):
    data = KarpathyDataModule("coco", runtime.cache, root=sample_root, download=False)
    captions = [game.references[:5] for game in build_games(data.corpus, runtime.cache, distractors=0)[:60]]
    metric, fifths = Entailment("cross-encoder/nli-deberta-v3-small", runtime), [five[4] for five in captions]
    people = metric.score(submit(fifths, captions, human=True))
    others = metric.score(submit(fifths[1:] + fifths[:1], [five[:4] for five in captions]))
    # Another implementation gave 8.4 and 71.4 on 500 pictures. The margins are two standard errors for 60.
    assert people.values["contradicted"] == pytest.approx(8.4, abs=7.2)
    assert others.values["contradicted"] == pytest.approx(71.4, abs=11.7)


@pytest.mark.external
def test_the_real_language_model_finds_garbled_text_surprising(runtime, submit):
    texts, model = ["A man rides a brown horse.", "horse a rides man brown A."], "distilbert/distilgpt2"
    metric = Fluency(model, runtime)
    fluent, garbled = metric.score(submit(texts)).per_item["surprisal"]
    assert [fluent, garbled] == pytest.approx(list(loss_of(metric._pretrained.folder, texts)), abs=1e-4)
    assert fluent < garbled
