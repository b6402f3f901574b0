import csv

import numpy as np
import pandas as pd
import pytest
from sacrebleu.metrics import BLEU

from benchmarks.synthetic_sweep import synthetic_cell, write_sweep
from pragdiv.reporting.figures import plots as figures
from pragdiv.reporting.report import build_report

SCRIPT = "</script><script>window.attacked = true</script><img src=x onerror=window.attacked=true>"
NAME = "R&D_100% #1 {x} $y^~\\ <b>é中😀"
FORMULA = "=1+1"


@pytest.fixture(scope="session")
def hostile():
    return {"script": SCRIPT, "name": NAME, "formula": FORMULA}


@pytest.fixture(scope="session")
def make_cell(tmp_path_factory):
    images = tmp_path_factory.mktemp("images")

    def make(decoder, items=60, **settings):
        named = {key.removesuffix("_"): value for key, value in settings.items()}
        return synthetic_cell({"decoder": decoder} | named, items, images)

    return make


@pytest.fixture
def point(make_cell):
    """A cell of 100 items with exactly this CIDEr and accuracy, and no other score."""

    def make(decoder, cider, accuracy, **settings):
        cell = make_cell(decoder, 100, **settings)
        for number, item in enumerate(cell.items):
            item |= {"cider": cider * (0.5 + number % 2), "correct": number < accuracy}
        cell.metrics |= {"cider": cider, "accuracy": accuracy, "ttr1": None, "ttr2": None, "types": None}
        return cell

    return make


@pytest.fixture(scope="session")
def text_cell(make_cell):
    """A cell about attribute lists. Its first `wrong` texts name another food, and leave the area out."""

    def make(decoder, wrong, luck=0, listens=True, **settings):
        cell = make_cell(decoder, 100, task="text", dataset="e2e", **settings)
        random, bleu = np.random.default_rng(luck), BLEU(lowercase=True)
        references = [f"Inn{n} serves Thai food by the river{' and so on' * (n % 4)}." for n in range(100)]
        for n, (item, said) in enumerate(zip(cell.items, cell.predictions, strict=True)):
            ending = "Greek food" if n < wrong else "Thai food by the river"
            said["text"] = text = f"Inn{n}  serves {ending}{' and so on' * random.integers(4)}."
            alone, start = bleu.corpus_score([text], [[references[n]]]), text.find("Greek")
            faults = [
                {
                    "kind": "wrong",
                    "slot": "food",
                    "value": "Thai",
                    "said": "Greek",
                    "span": [start, start + 5],
                },
                {"kind": "missing", "slot": "area", "value": "riverside", "said": None, "span": None},
            ] * (n < wrong)
            item |= {"sacrebleu_counts": [alone.sys_len, alone.ref_len, *alone.counts, *alone.totals]}
            item |= {"slots": 3 + n % 3, "slot_errors": len(faults), "slot_faults": faults}
            item |= {"true_accuracy": item["correct"] and not faults, "by_size": str(3 + n % 3)}
            item |= {"slots_right": not faults} | ({} if listens else {"correct": None, "choice": None})
        for referent in (referent for item in cell.gallery for referent in item["referents"]):
            referent |= {"image": "", "text": f"name[Inn{referent['id']} <b>], food[Thai], area[riverside]"}
        cell.gallery[0]["referents"][1]["text"] = SCRIPT
        scores = {
            "sacrebleu": bleu.corpus_score([said["text"] for said in cell.predictions], [references]).score,
            "slot_error": 200 * wrong / sum(item["slots"] for item in cell.items),
            "true_accuracy": sum(item["true_accuracy"] for item in cell.items),
        }
        cell.metrics |= (
            scores | {"by": "size"} | ({} if listens else {"accuracy": None, "true_accuracy": None})
        )
        cell.scores += scores
        return cell

    return make


@pytest.fixture
def without_figures(monkeypatch):
    for name in ("main_figures", "further_figures"):
        monkeypatch.setattr(figures, name, lambda findings: [])


@pytest.fixture(scope="session")
def read_csv():
    def read(path):
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture(scope="session")
def sweep(make_cell, tmp_path_factory):
    """A reported sweep of captions, and of boxes whose names and texts are hostile."""
    grid = [("greedy", {}), ("beam", {}), ("human", {}), ("topk", {"k": 10, "temperature": 1})]
    grid += [("es", {"lambda": value}) for value in (0.7, 0.3)] + [
        ("rsa", {"alpha": value}) for value in (1, 5)
    ]
    cells = [make_cell(decoder, 120, **settings) for decoder, settings in grid]
    boxes = {"task": "reg", "dataset": "z" + NAME, "distractors": "all", "listener": SCRIPT}
    cells += [make_cell("beam", 12, **boxes), make_cell("predictions", 12, predictions=f"[{NAME}", **boxes)]
    odd = cells[-1]
    odd.predictions[0]["text"], odd.predictions[1]["text"] = SCRIPT, FORMULA
    odd.gallery[0]["references"], odd.gallery[0]["trace"][0]["token"] = [SCRIPT], SCRIPT
    odd.items[0]["box"] = [10, 10, 50, 50]
    odd.metrics[FORMULA + NAME] = 0.5
    odd.scores.append(FORMULA + NAME)
    folder = write_sweep(tmp_path_factory.mktemp("sweep"), cells)
    build_report([folder], folder)
    return folder


@pytest.fixture(scope="session")
def dialogue_cell(make_cell):
    """A cell of ten dialogues, each with three targets in four repetitions."""

    def make(decoder, history="given"):
        cell = make_cell(decoder, 120, dataset="tangrams")
        random = np.random.default_rng(list(f"{decoder}{history}".encode()))
        for n, (item, said) in enumerate(zip(cell.items, cell.predictions, strict=True)):
            dialogue, repetition = f"d{n // 12}", n % 12 // 3 + 1
            length = int(random.integers(2, 14 - 2 * repetition))
            said["text"] = " ".join([f"{decoder}{n}", *["<b>"] * (length - 1)])
            item |= {"image_id": n % 3, "dialogue": dialogue, "cluster": dialogue, "turn": n % 12 + 1}
            item |= {"by_repetition": str(repetition), "length": length}
            item |= {key: bool(random.random() < 0.7) for key in ("correct", "correct_without_memory")}
            item["reused"] = None if repetition == 1 else 100 * random.random()
            if decoder == "human":
                trials = [[f"{dialogue}-{m}", bool(random.random() < 0.8)] for m in range(1 + n % 3)]
                share = 100 * np.mean([right for _, right in trials])
                item |= {"people_accuracy_trials": trials, "people_accuracy": share}
        items = pd.DataFrame(cell.items)
        scores = {"accuracy": 100 * items.correct.mean(), "length": items.length.mean()}
        scores |= {"accuracy_without_memory": 100 * items.correct_without_memory.mean()}
        scores |= {"reused": items.reused.mean(), "ttr1": None, "ttr2": None, "types": None}
        if decoder == "human":
            scores["people_accuracy"] = 100 * np.mean(
                [right for _, right in items.people_accuracy_trials.sum()]
            )
        cell.scores = list(dict.fromkeys([*cell.scores, *scores]))
        cell.averages["accuracy_without_memory"] = "correct_without_memory"
        partner = {"partner": "bag"} if history == "own" and decoder != "human" else {}
        cell.identity.games["history"] = history
        cell.identity.decoder.update(partner)
        cell.metrics |= scores | partner | {"by": "repetition", "cluster": "dialogue", "history": history}
        cell.metrics["cell"] = cell.identity.key
        cell.metrics["label"] += f" history={history}" * (history != "given")
        return cell

    return make
