"""From a user's file of attribute lists to scores, with nothing but the defaults."""

import json

import pytest

from tests.pets import pet, pets
from tests.running import refusal, run

DATA = ("dataset=custom", "dataset.file=pets.jsonl", "columns.input=facts")


@pytest.mark.slow
def test_text_is_trained_decoded_and_judged_by_a_listener_that_did_not_guide(tmp_path):
    new = [
        pet(f"Sir Émile {n}", "dog", colour, "St. Ives") for n, colour in enumerate(("red", "grey", "black"))
    ]
    rows = {facts: {"split": "train", "captions": texts} for facts, texts in pets(400, 0)}
    rows |= {facts: {"split": "val", "captions": texts} for facts, texts in pets(8, 1)}
    rows |= {facts: {"split": "test", "captions": texts} for facts, texts in new}
    (tmp_path / "pets.jsonl").write_text("\n".join(json.dumps({"facts": f} | row) for f, row in rows.items()))
    run(tmp_path, "train", *DATA, "trainer.max_epochs=1", "logger=csv")

    result = run(tmp_path, "evaluate", "decoder=reconstruct", "metrics=[informativity]", "logger=csv")
    assert all(text in (*new[0][1], *new[1][1], *new[2][1]) for _, text in result.texts)
    assert (result.metrics["listener"], result.metrics["accuracy"]) == ("ngram", 100)
    assert "looks at pictures" in refusal(tmp_path, "evaluate", "decoder=faithful", "logger=csv")
