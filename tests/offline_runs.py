"""Reads offline W&B runs back with W&B's own inspector."""

import json
import subprocess
import sys
from typing import NamedTuple


class OfflineRun(NamedTuple):
    group: str
    config: dict
    logged: dict  # each key's last value


def offline_runs(output_root):
    runs = []
    for file in sorted(output_root.glob("wandb/offline-run-*/*.wandb")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
        records = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
        [run] = [record["run"] for record in records if record["type"] == "run"]
        rows = [record["history"]["item"] for record in records if record["type"] == "history"]
        logged = {key: value for row in rows for key, value in row.items()}
        runs.append(OfflineRun(run.get("run_group"), run["config"]["update"], logged))
    return runs
