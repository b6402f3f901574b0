"""The speaker and the chat listener against `transformers serve`, with the real SmolVLM."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pragdiv.api import Game, Lab, Referent
from pragdiv.runtime.hub import model_folder
from tests.running import PATIENCE

pytestmark = [pytest.mark.external, pytest.mark.slow]

SETTINGS = "preprocessor_config.json"
RED, BLUE = Referent("red", "#ff0000"), Referent("blue", "#0000ff")
GAMES = [Game(RED, (BLUE,)), Game(BLUE, (RED,))]


@pytest.fixture
def server(tmp_path):
    (model := tmp_path / "model").mkdir()
    for file in model_folder("HuggingFaceTB/SmolVLM-256M-Instruct").iterdir():
        if file.name == SETTINGS:  # with its tiles, a picture would take a minute
            changed = json.loads(file.read_text()) | {"do_image_splitting": False}
            (model / SETTINGS).write_text(json.dumps(changed))
        else:
            (model / file.name).symlink_to(file)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program, log = Path(sys.executable).with_name("transformers"), tmp_path / "server.log"
    options = f"--host 127.0.0.1 --port {port} --device cpu --dtype float32".split()
    with log.open("w") as output:
        process = subprocess.Popen(
            [program, "serve", model, *options],
            env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while "running on" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield {
            "server.url": f"http://127.0.0.1:{port}/v1",
            "server.model": str(model),
            "server.timeout": PATIENCE,
        }
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # the model has a process of its own
        process.wait()


def test_a_real_server_speaks_samples_and_listens(server, tmp_path):
    prompt = {"pretrained.prompt": "What colour is this picture?"}
    lab = Lab(output_root=tmp_path, speaker="server", **server | prompt)
    (said,) = lab.decode(GAMES[:1], "greedy", max_length=10)
    (samples,) = lab.speaker.sample([Game(Referent(0, text="It is of a garden."))], 4, 0, 1.5, 1)
    scores = lab.score(GAMES, ["red", "red"], listener="chat", metrics=["informativity"])
    assert "red" in said.text.lower()
    assert len({sample.text for sample in samples}) > 1
    assert (scores["nonsense"], scores["accuracy"]) == (0, 50)
    assert (tmp_path / "server.log").read_text().count("POST /v1/chat/completions") == 1 + 4 + 2
