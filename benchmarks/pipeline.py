"""Time and peak memory of training, of a whole sweep, and of the same sweep again.

Arguments of the form key=value go to both commands. Each command is a new process, timed from its start.
"""

import argparse
import importlib
import json
import os
import resource
import shlex
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

# Everything else is overhead: imports, loading models, scoring, tagging, files, W&B and the report.
WORK = {
    "decoding": ["pragdiv.decoding.decoder:Decoder.propose"],
    "forward": [
        "pragdiv.vision.features:Features._encode",
        "pragdiv.listeners.dual_encoder:DualEncoder._encode_images",
        "pragdiv.listeners.dual_encoder:DualEncoder._encode_texts",
        "pragdiv.listeners.vse:VseListener._encode_texts",
        "pragdiv.listeners.mcn:McnListener._find",
    ],
    # A listener loads on its first use, inside the calls above.
    "loading": [
        "pragdiv.vision.pretrained:Pretrained.network",
        "pragdiv.vision.pretrained:Pretrained.processor",
    ],
}


class Stopwatch:
    """Each second counts for the innermost timed call only."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._running = ["other"]
        self._since = time.perf_counter()

    def __getstate__(self) -> None:
        """Cache keys hold what a patched method refers to, and must not change as the watch runs."""

    def watch(self, kind: str, place: str) -> None:
        module, path = place.split(":")
        name, method = path.split(".")
        owner = getattr(importlib.import_module(module), name)
        member = vars(owner)[method]
        if callable(member):
            setattr(owner, method, self._timed(kind, member))
        else:  # a cached property
            member.func = self._timed(kind, member.func)

    def _timed(self, kind: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            self._lap()
            self._running.append(kind)
            try:
                return function(*arguments, **options)
            finally:
                self._lap()
                self._running.pop()

        return timed

    def _lap(self) -> None:
        now = time.perf_counter()
        self.seconds[self._running[-1]] += now - self._since  # type: ignore[assignment]
        self._since = now


def measure(command: str, overrides: list[str]) -> dict[str, float]:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    started, stopwatch = time.perf_counter(), Stopwatch()
    for kind, places in WORK.items():
        for place in places:
            stopwatch.watch(kind, place)
    sys.argv = [command, *overrides]
    importlib.import_module(f"pragdiv.commands.{command}").main()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "seconds": time.perf_counter() - started,
        "decoding_seconds": stopwatch.seconds["decoding"],
        "forward_seconds": stopwatch.seconds["forward"],
        "peak_gb": peak / 1e9,
    }


def show(rows: dict[str, dict[str, float]]) -> None:
    for step, row in rows.items():
        print(f"{step:<12}{row['seconds']:9.1f} s{row['peak_gb']:7.2f} GB")
    if (first := rows.get("sweep")) is None:
        return
    decoding, forward = (first[f"{kind}_seconds"] / first["seconds"] for kind in ("decoding", "forward"))
    rest = 1 - decoding - forward
    print(f"Of the sweep: decoding {decoding:.1%}, forward passes {forward:.1%}, the rest {rest:.1%}")
    print(f"Repeating it takes {rows['sweep again']['seconds'] / first['seconds']:.1%} of the first time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as dataset=coco; by default the built-in data")
    parser.add_argument("--train", default="", help="more arguments for training alone, in one string")
    parser.add_argument("--sweep", default="", help="the same for the sweep")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--no-training", action="store_true", help="sweep the newest run of output_root=")
    only.add_argument("--no-sweep", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as empty, pool:
        common = [f"output_root={empty}", "logger.mode=offline", *options.overrides]
        sweep = ("sweep", common + shlex.split(options.sweep))
        steps = {} if options.no_training else {"training": ("train", common + shlex.split(options.train))}
        steps |= {} if options.no_sweep else {"sweep": sweep, "sweep again": sweep}
        rows = {step: pool.submit(measure, *call).result() for step, call in steps.items()}
    if options.json:
        print(json.dumps([{"step": step, **row} for step, row in rows.items()], indent=2))
    else:
        show(rows)


if __name__ == "__main__":
    main()
