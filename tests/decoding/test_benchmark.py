import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "decode.py"


@pytest.mark.slow
def test_at_the_papers_size_every_decoder_gives_the_baselines_text():
    options = ["--json", "--precisions", "fp32", "--items", "2", "--repeats", "1", "--compared", "2"]
    done = subprocess.run([sys.executable, SCRIPT, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)
    cases = {(row["decoder"], row["distractors"]) for row in rows}
    assert cases >= {("beam", 0), ("es", 2), ("es", 9), ("rsa", 2), ("rsa", 9)}
    for row in rows:
        assert min(row["ms"], row["floor_ms"], row["packed_floor_ms"], row["baseline_ms"]) > 0
        assert row["texts_equal"] + row["texts_tied"] == row["texts_compared"] == 2
        assert 8 <= row["words_per_item"] <= 12
