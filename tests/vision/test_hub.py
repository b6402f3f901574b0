import hashlib
import json
import os
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants, hf_api

from pragdiv.api import Lab
from pragdiv.errors import UserError
from pragdiv.runtime.hub import is_cached, model_digest, model_folder
from pragdiv.runtime.loading import Loading
from pragdiv.runtime.pretrained import Pretrained
from pragdiv.speakers.pretrained import PretrainedSpeaker

NAME, COMMIT, OLDER = "owner/model", "c" * 40, "d" * 40
NEEDED = {"config.json", "model.safetensors", "vocab.txt"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A model hub on loopback with one model, and an empty Hugging Face cache."""
    state = SimpleNamespace(status=200, requests=0, refused=None, paths=[], bodies={})
    state.files = NEEDED | {"pytorch_model.bin", "README.md", "onnx/config.json"}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            path = urlsplit(self.path).path
            name = path.rsplit("/", 1)[1]
            state.paths.append(path)
            commit = OLDER if OLDER in path else COMMIT
            if "/resolve/" in path:
                body = state.bodies.get(name, name)
            elif "/tree/" in path:
                body = json.dumps(
                    [
                        {"type": "file", "path": f, "size": len(state.bodies.get(f, f)), "oid": f}
                        for f in state.files
                    ]
                )
            else:
                body = json.dumps(
                    {"id": NAME, "sha": commit, "siblings": [{"rfilename": f} for f in state.files]}
                )
            self.send_response(403 if name == state.refused else state.status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(name.encode()).hexdigest())
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body.encode())

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as state.server:
        threading.Thread(target=state.server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{state.server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        files = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield state
        state.server.shutdown()


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_a_pinned_revision_is_fetched_beside_the_newest_and_then_needs_no_hub(hub, runtime):
    hub.bodies["config.json"] = "{}"
    assert model_folder(NAME).name == COMMIT and not is_cached(NAME, OLDER)
    assert Pretrained(NAME, runtime, "AutoModel", loading=Loading(OLDER)).folder.name == OLDER
    hub.requests = 0
    assert Pretrained(NAME, runtime, "AutoModel", loading=Loading(OLDER)).folder.name == OLDER
    assert model_folder(NAME).name == COMMIT and hub.requests == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "clip", "vision_config": {}}, "neither describes pictures"),
        ({"model_type": "blip"}, "processor"),
        (
            {"model_type": "new", "auto_map": {"AutoConfig": "a.B", "AutoModelForImageTextToText": "a.C"}},
            "trust_",
        ),
        ({"model_type": "blip", "quantization_config": {"quant_method": "awq"}}, "quantisation"),
    ],
)
def test_a_speaker_that_cannot_work_is_refused_before_its_weights_are_fetched(config, message, hub, runtime):
    hub.bodies["config.json"] = json.dumps(config)
    with pytest.raises(UserError, match=message):
        PretrainedSpeaker(NAME, runtime)
    assert not [path for path in hub.paths if path.endswith((".safetensors", ".bin"))]


def test_only_needed_files_are_fetched_and_only_once(hub):
    assert not is_cached(NAME) and hub.requests == 0
    folder = model_folder(NAME)
    assert names_in(folder) == NEEDED
    hub.requests = 0
    assert is_cached(NAME) and model_folder(NAME) == folder and hub.requests == 0


def test_pickled_weights_are_fetched_if_there_are_no_others(hub):
    hub.files.remove("model.safetensors")
    assert "pytorch_model.bin" in names_in(model_folder(NAME))
    assert is_cached(NAME)


def test_an_interrupted_download_is_finished(hub):
    (model_folder(NAME) / "vocab.txt").unlink()
    assert not is_cached(NAME)
    assert names_in(model_folder(NAME)) == NEEDED


@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "hf auth login"), (404, "Check the name"), (503, "later")]
)
def test_a_refusal_names_its_remedy(hub, status, remedy):
    hub.status = status
    with pytest.raises(UserError, match=remedy):
        model_folder(NAME)


def test_a_gated_file_is_reported(hub):
    hub.refused = "model.safetensors"
    with pytest.raises(UserError, match="hf auth login"):
        model_folder(NAME)
    assert not is_cached(NAME)


def test_offline_mode_makes_no_request(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="HF_HUB_OFFLINE"):
        model_folder(NAME)
    assert hub.requests == 0


def test_download_false_is_named_and_holds_for_its_own_runtime_alone(hub, runtime):
    with pytest.raises(UserError, match="Set download=true") as refusal:
        Pretrained(NAME, replace(runtime, download=False), "AutoModel")
    assert "HF_HUB_OFFLINE" not in str(refusal.value) and hub.requests == 0
    assert model_folder(NAME) == model_folder(NAME, download=False)


@pytest.mark.parametrize("backbone", ["resnet18", NAME])
def test_download_false_holds_for_backbones_and_leaves_the_hub_as_it_was(hub, tmp_path, backbone):
    variable = os.environ.get("HF_HUB_OFFLINE")
    lab = Lab(dataset="shapes", output_root=tmp_path, download=False, **{"dataset.train": 4})
    with pytest.raises(UserError, match="Set download=true"):
        _ = lab.datamodule(backbone=backbone).backbone
    assert hub.requests == 0 and os.environ.get("HF_HUB_OFFLINE") == variable
    assert names_in(model_folder(NAME)) == NEEDED


def test_a_silent_hub_is_given_up(hub, monkeypatch):
    hub.server.shutdown()  # Its socket still listens.
    monkeypatch.setattr("pragdiv.runtime.hub.ANSWER_SECONDS", 0.1)
    with pytest.raises(UserError, match="Check the network"):
        model_folder(NAME)


def test_wrong_paths_are_named(tmp_path):
    with pytest.raises(UserError, match="holds no model"):
        model_folder(str(tmp_path))
    with pytest.raises(UserError, match="neither a folder nor"):
        model_folder(str(tmp_path / "absent"))


def test_the_digest_follows_what_the_model_reads_and_not_its_place(hub, tmp_path, cache):
    digests = [model_digest(model_folder(NAME), cache)]
    copy = shutil.copytree(model_folder(NAME), tmp_path / "copy")
    for name in ["README.md", "pytorch_model.bin", *NEEDED]:
        (copy / name).write_text("changed")
        digests.append(model_digest(copy, cache))
    assert digests[0] == digests[1] == digests[2] and len(set(digests)) == 4
