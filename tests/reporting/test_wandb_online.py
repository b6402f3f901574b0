"""W&B's real client, online, against a stand-in for the service that can fail at any point."""

import gzip
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from benchmarks.synthetic_sweep import write_sweep

pytestmark = pytest.mark.slow

# A process of its own, since W&B's client keeps its settings for good, and must also let the process end.
JOB = """
import os, sys
from pathlib import Path
from pragdiv.tracking.trackers import WandbTracker
from pragdiv.tracking.wandb_run import WandbRun
from pragdiv.storage.results import read_cell

tracker = WandbTracker(".", mode="online", patience=float(sys.argv[1]))
for name in sys.argv[2:]:
    if name == "train":
        options = {"name": "training", "id": "train1", "resume": "allow", "job_type": "train"}
        with WandbRun(tracker, options) as run:
            run.log({"loss": 2.0, "step": 1})
            run.log({"step": 1}, samples=[{"text": "a dog"}])
            run.log({"loss": 1.0, "step": 2})
    else:
        tracker.log_cell(read_cell(Path(name)), "group")
    assert "WANDB_SERVICE" not in os.environ
print(tracker.closing_notice())
"""


class Service(ThreadingHTTPServer):
    """Remembers each run's name and history. From the request that mentions `fails_at`, it is down."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.names, self.history = {}, {}
        self.fails_at, self.silent, self.down, self.closing = None, False, False, threading.Event()

    def handle_error(self, request, client_address):
        """Clients hang up on a silent service."""

    def answer(self, query, variables):
        if "upsertBucket" in query:
            name = variables.get("name") or variables["id"]
            self.names[name] = variables.get("displayName") or self.names.get(name)
            project = {"id": "p", "name": "pragdiv", "entity": {"id": "e", "name": "someone"}}
            bucket = {"id": name, "name": name, "displayName": self.names[name], "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        if "createArtifact(" in query:
            artifact = {"id": "a", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
            return {"createArtifact": {"artifact": artifact}}
        viewer = {"id": "u", "entity": "someone", "username": "someone", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}, "project": None, "model": None}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        service.down |= service.fails_at is not None and service.fails_at in self.path + str(body)
        if service.down:
            service.closing.wait(None if service.silent else 0)
            return self.send_error(503)
        reply = {}
        if self.path == "/graphql":
            request = json.loads(body)
            reply = {"data": service.answer(request["query"], request.get("variables") or {})}
        elif self.path.endswith("file_stream"):
            chunk = (json.loads(body).get("files") or {}).get("wandb-history.jsonl") or {}
            lines = enumerate(map(json.loads, chunk.get("content", [])), chunk.get("offset", 0))
            service.history.setdefault(self.path.split("/")[-2], {}).update(lines)
        content = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with Service() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def python(service, tmp_path):
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("WANDB_", "XDG_"))}
    environment |= {"HOME": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[2])}
    environment |= {
        "WANDB_BASE_URL": service.url,
        "WANDB_API_KEY": "0" * 40,
        "WANDB_ERROR_REPORTING": "false",
    }

    def run(*arguments):
        command, options = [sys.executable, *map(str, arguments)], {"cwd": tmp_path, "env": environment}
        done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def assert_whole(service, cell):
    metrics = json.loads((cell / "metrics.json").read_text())
    [evaluated] = [key for key, name in service.names.items() if metrics["cell"] in name]
    assert set(service.names) == {"train1", evaluated}
    assert [step.get("loss") for step in service.history["train1"].values()] == [2, None, 1]
    assert service.history["train1"][1]["samples"]["nrows"] == 1
    assert service.history[evaluated][0]["cider"] == metrics["cider"]


@pytest.fixture
def cell(make_cell, tmp_path):
    return write_sweep(tmp_path / "sweep", [make_cell("beam")]) / "0"


def test_runs_reach_the_service(service, python, cell, tmp_path):
    assert "offline" not in python("-c", JOB, 60, "train", cell)
    assert_whole(service, cell)
    assert not list(tmp_path.glob("wandb/offline-*"))


@pytest.mark.parametrize(
    ("fails_at", "silent"),
    [("/", False), ("/", True), ("rtifact", True), ("file_stream", False)],
    ids=["refusing from the start", "silent from the start", "silent from a table on", "refusing uploads"],
)
def test_an_outage_leaves_whole_runs_to_sync(service, python, cell, fails_at, silent):
    service.fails_at, service.silent = fails_at, silent
    output = python("-c", JOB, 3, "train", cell)
    assert output.count("kept offline from here on") == 1 and "wandb sync" in output
    service.fails_at, service.down = None, False
    python("-m", "wandb", "sync", "wandb")
    assert_whole(service, cell)


def test_a_run_of_the_users_own_outlives_an_outage(service, python, tmp_path):
    service.fails_at = "/"
    own = "import wandb; own = wandb.init(mode='offline', id='mine')"
    python("-c", f"{own}{JOB}own.log(dict(x=1)); own.finish()", 1, "train")
    assert {file.stem for file in tmp_path.glob("wandb/offline-*/*.wandb")} == {
        "run-mine",
        "run-train1-offline",
    }


def test_only_the_first_process_of_a_sweep_waits_for_the_service(service, python, cell, tmp_path):
    service.fails_at = "/"
    assert "kept offline from here on" in python("-c", JOB, 1, cell)
    assert "kept offline from here on" not in python("-c", JOB, 1, cell)
    assert len(list(tmp_path.glob("wandb/offline-run-*/*.wandb"))) == 2
