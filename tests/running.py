"""Runs the commands as real processes, forked from one that has done the slow imports already."""

import atexit
import csv
import importlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
PRELOADED = """
    pragdiv.training.job pragdiv.commands.sweep pragdiv.api pragdiv.evaluation.sweeping
    pragdiv.reporting.report pragdiv.reporting.figures.plots matplotlib.backends.backend_agg
    matplotlib.backends.backend_pdf scipy.sparse scipy.special spacy timm torch._dynamo wandb
"""
CONTEXT.set_forkserver_preload(PRELOADED.split())
PATIENCE = 900
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--standalone", "--local-addr=127.0.0.1"]  # on loopback, at a port that the system chooses


@dataclass
class Result:
    status: int
    output: str

    def path_after(self, label):
        return Path(
            [line for line in self.output.splitlines() if line.startswith(label)][-1][len(label) :].strip()
        )

    @property
    def metrics(self):
        return json.loads((self.path_after("Results:") / "metrics.json").read_text())

    @property
    def predictions(self):
        return read_lines(self.path_after("Results:") / "predictions.jsonl")

    @property
    def texts(self):
        return [(line["id"], line["text"]) for line in self.predictions]

    @property
    def rows(self):
        with self.path_after("Results:").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))


class Running:
    """`before` is a module-level function that the process calls first, to plant a fault."""

    def __init__(self, folder, command, *arguments, env=None, before=None):
        descriptor, self.log = tempfile.mkstemp(suffix=".log", dir=folder)
        os.close(descriptor)
        settings = (
            str(folder),
            command,
            list(map(str, arguments)),
            os.environ | (env or {}),
            self.log,
            before,
        )
        self.process = CONTEXT.Process(target=_main, args=settings)
        self.process.start()

    def wait_until(self, condition):
        """False if the command ended first."""
        deadline = time.monotonic() + PATIENCE
        while self.process.is_alive() and time.monotonic() < deadline:
            if condition():
                return True
            time.sleep(0.005)
        return False

    def result(self):
        self.process.join(PATIENCE)
        self.process.kill()
        return Result(self.process.exitcode, Path(self.log).read_text())


def attempt(folder, command, *arguments, **options):
    return Running(folder, command, *arguments, **options).result()


def run(folder, command, *arguments, **options):
    result = attempt(folder, command, *arguments, **options)
    assert result.status == 0, result.output
    return result


def refusal(folder, command, *arguments, **options):
    result = attempt(folder, command, *arguments, **options)
    assert result.status == 1, result.output
    assert "Traceback" not in result.output, result.output
    return result.output


def without_figures():
    """As `before`, for a test that looks at none. They take longer than the rest of a small sweep."""
    from pragdiv.reporting.figures import by_group
    from pragdiv.reporting.figures import plots as figures

    by_group.figures = lambda findings, grouping: []
    figures.main_figures = figures.further_figures = lambda findings: []


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def _main(folder, command, arguments, env, log, before):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and nohup this one
    atexit._clear()  # the server's, which would delete temporary folders that later processes need
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path += env.get("PYTHONPATH", "").split(os.pathsep)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.stdout.reconfigure(line_buffering=True)
    sys.argv = [command, *arguments]
    if before:
        before()
    try:
        importlib.import_module(f"pragdiv.commands.{command}").main()
    finally:
        # As a real interpreter ends. Otherwise joblib's idle workers would be awaited for minutes.
        threading._shutdown()
        atexit._run_exitfuncs()
