"""W&B's real client, online, against a stand-in for the service that can fail at any point."""

import gzip
import json
import os
import shlex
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
import os, sys, urllib.request
from pathlib import Path
from pragdiv.storage.results import read_cell
from pragdiv.tracking.wandb_run import LEAN_SETTINGS, WandbTracker

def tell(command):
    urllib.request.urlopen(f"{os.environ['WANDB_BASE_URL']}/test/{command}", b"", timeout=120)

LEAN_SETTINGS["x_file_stream_transmit_interval"] = 1
tracker = WandbTracker(".", mode="online", patience=float(sys.argv[1]))
for task in sys.argv[2:]:
    kind, _, events = task.partition(":")
    if events:
        config = {"dataset": {"name": "shapes"}}
        with tracker.training_logger("m", config, Path("."), "train1", kind == "resume") as logger:
            for event in events.split(","):
                if event.isdigit():
                    logger.log_metrics({"loss": int(event)}, int(event))
                elif event == "table":
                    logger.log_table("samples", ["text"], [["a dog"]])
                else:
                    tell(event)
    else:
        tracker.log_cell(read_cell(Path(task)), "group")
    assert "WANDB_SERVICE" not in os.environ
print(tracker.closing_notice())
"""


class Service(ThreadingHTTPServer):
    """Keeps each run's name, config and history, and tells a client how many lines it has.

    W&B's client uploads an unfinished run by sending all its lines again under their first `_step`, and
    relies on the service to keep one row for each `_step`. So does this one.

    It is down from the request that mentions `fails_at`. A job can also post /test/down, and
    /test/await-N, which answers once training's history has N lines.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.names, self.configs, self.history, self.tables = {}, {}, {}, set()
        self.fails_at, self.silent, self.down, self.closing = None, False, False, threading.Event()

    def handle_error(self, request, client_address):
        """Clients hang up on a silent service."""

    def recover(self):
        self.fails_at, self.down = None, False

    def lines(self, run):
        rows = {line["_step"]: line for line in self.history.get(run, {}).values()}
        return [rows[step] for step in sorted(rows)]

    def answer(self, query, variables):
        project = {"id": "p", "name": "pragdiv", "entity": {"id": "e", "name": "someone"}}
        if "RunResumeStatus" in query:
            return {"model": project | {"bucket": self.resume_status(variables["name"])}}
        if "upsertBucket" in query:
            name = variables.get("name") or variables["id"]
            self.names[name] = variables.get("displayName") or self.names.get(name)
            self.configs[name] = variables.get("config") or self.configs.get(name, "{}")
            bucket = {"id": name, "name": name, "displayName": self.names[name], "project": project}
            bucket["historyLineCount"] = len(self.history.get(name, {}))
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        if "createArtifact(" in query:
            self.tables.add(variables["input"]["artifactCollectionName"])
            artifact = {"id": "a", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
            return {"createArtifact": {"artifact": artifact}}
        viewer = {"id": "u", "entity": "someone", "username": "someone", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}, "project": None, "model": None}

    def resume_status(self, name):
        """A client appends to a known run after the lines that this reports."""
        if name not in self.names:
            return None
        lines = self.lines(name)
        return {
            "id": name,
            "name": name,
            "displayName": self.names[name],
            "config": self.configs[name],
            "wandbConfig": json.dumps({"t": {}}),
            "summaryMetrics": json.dumps(lines[-1] if lines else {}),
            "historyLineCount": len(self.history.get(name, {})),
            "historyTail": json.dumps([json.dumps(line) for line in lines[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "tags": [],
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        service.down |= service.fails_at is not None and service.fails_at in self.path + str(body)
        if self.path == "/test/down":
            service.down = True
        elif self.path.startswith("/test/await-"):
            while len(service.lines("train1")) < int(self.path.rpartition("-")[2]):
                service.closing.wait(0.05)
        elif service.down:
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


@pytest.fixture
def sync(service, python):
    def run(output):
        """Runs the command that a job printed, twice, since a user may."""
        service.recover()
        for _ in range(2):
            python("-m", *shlex.split(output[output.index("wandb sync") :].splitlines()[0]))

    return run


@pytest.fixture
def cell(make_cell, tmp_path):
    return write_sweep(tmp_path / "sweep", [make_cell("beam")]) / "0"


def losses(service):
    return [line["loss"] for line in service.lines("train1") if "loss" in line]


def assert_whole(service, cell, steps):
    metrics = json.loads((cell / "metrics.json").read_text())
    [evaluated] = [key for key, name in service.names.items() if metrics["cell"] in name]
    assert set(service.names) == {"train1", evaluated}
    assert losses(service) == list(range(steps))
    assert [line["cider"] for line in service.lines(evaluated)] == [metrics["cider"]]


def assert_has_tables(service, count):
    assert [line["samples"]["nrows"] for line in service.lines("train1") if "samples" in line] == [1] * count
    assert len(service.tables) == 2


def test_runs_reach_the_service_and_resumed_training_goes_on_in_its_run(service, python, cell, tmp_path):
    assert "offline" not in python("-c", JOB, 60, "train:0,table,1", "resume:2,3", cell)
    assert_whole(service, cell, 4)
    assert_has_tables(service, 1)
    assert not list(tmp_path.glob("wandb/offline-*"))


@pytest.mark.parametrize("silent", [False, True], ids=["refusing", "silent"])
@pytest.mark.parametrize("start", ["", "await-4,down,"], ids=["from the start", "midway"])
def test_every_step_arrives_exactly_once_after_an_outage(service, python, sync, cell, silent, start):
    service.down, service.silent = not start, silent
    output = python("-c", JOB, 3, f"train:0,table,1,2,{start}3,table,4,5", cell)
    assert output.count("kept offline from here on") == 1
    assert losses(service) == ([0, 1, 2] if start else [])
    sync(output)
    assert_whole(service, cell, 6)
    assert_has_tables(service, 2)


def test_the_stand_in_doubles_steps_that_a_resumed_run_logs_again(service, python, sync):
    python("-c", JOB, 30, "train:0,1")
    service.down = True
    sync(python("-c", JOB, 1, "resume:0,1,2"))
    assert losses(service) == [0, 1, 0, 1, 2]


def test_training_that_is_resumed_before_the_upload_overwrites_nothing(service, python, sync):
    python("-c", JOB, 3, "train:0,1", "resume:2,await-3,down,3,4")
    service.recover()
    sync(python("-c", JOB, 30, "resume:5,6"))
    assert losses(service) == list(range(7))


@pytest.mark.parametrize("fails_at", ["upsertBucket", "rtifact", "file_stream"])
def test_a_cells_scores_outlive_an_outage_at_any_point(service, python, sync, cell, fails_at):
    service.fails_at, service.silent = fails_at, True
    sync(python("-c", JOB, 3, cell, "train:0"))
    assert_whole(service, cell, 1)


def test_a_run_of_the_users_outlives_an_outage(service, python, cell, tmp_path):
    service.down = True
    before = "import wandb; mine = wandb.init(mode='offline', id='mine')"
    python("-c", f"{before}{JOB}mine.log(dict(x=1)); mine.finish()", 1, cell)
    kept = {file.stem for file in tmp_path.glob("wandb/offline-*/*.wandb")}
    assert "run-mine" in kept and len(kept) == 2
