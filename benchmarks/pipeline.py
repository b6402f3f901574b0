"""Time and peak memory of training, of a whole sweep, and of the same sweep again.

Arguments of the form key=value go to both commands. Each command is a new process, timed from its start.
"""

import importlib
import os
import shlex
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter

from measuring import Row, in_new_process, options_of, peak_mb, seconds, show

# By function. Everything else is overhead: imports, loading models, scoring, tagging, files and the report.
WORK = {
    "Decoder.propose": "decoding",
    "Features._encode": "forward",
    "DualEncoder._encode_images": "forward",
    "DualEncoder._encode_texts": "forward",
    "PooledListener._run": "forward",
    "McnListener._find": "forward",
    # A listener loads on its first use, inside the calls above.
    "Pretrained.network": "other",
    "Pretrained.processor": "other",
}
SAMPLED_EVERY = 0.02  # seconds


def watch(spent: Counter[str]) -> None:
    """Sample the command's stack, and add the time that has passed to the kind of work found there."""
    main, since = threading.main_thread().ident or 0, time.perf_counter_ns()
    while True:
        time.sleep(SAMPLED_EVERY)
        names = (frame.f_code.co_qualname for frame, _ in traceback.walk_stack(sys._current_frames()[main]))
        spent[next(filter(None, map(WORK.get, names)), "other")] += (now := time.perf_counter_ns()) - since
        since = now


def measure(command: str, overrides: list[str]) -> Row:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.argv, spent = [command, *overrides], Counter[str]()
    threading.Thread(target=watch, args=[spent], daemon=True).start()
    whole = seconds(lambda: importlib.import_module(f"pragdiv.commands.{command}").main())
    kinds = ("decoding", "forward") if command == "sweep" else ()
    return {"seconds": whole, "peak_mb": peak_mb()} | {f"{kind}_seconds": spent[kind] / 1e9 for kind in kinds}


def main() -> None:
    parser = options_of(__doc__, device=True)
    parser.add_argument("overrides", nargs="*", help="such as dataset=coco; by default the built-in data")
    parser.add_argument("--train", default="", help="more arguments for training alone, in one string")
    parser.add_argument("--sweep", default="", help="the same for the sweep")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--no-training", action="store_true", help="sweep the newest run of output_root=")
    only.add_argument("--no-sweep", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as empty:
        common = [
            f"output_root={empty}",
            "logger.mode=offline",
            f"device={options.device}",
            *options.overrides,
        ]
        sweep = ("sweep", common + shlex.split(options.sweep))
        steps = {} if options.no_training else {"training": ("train", common + shlex.split(options.train))}
        steps |= {} if options.no_sweep else {"sweep": sweep, "sweep again": sweep}
        show([{"step": step} | in_new_process(measure, *call) for step, call in steps.items()], options.json)


if __name__ == "__main__":
    main()
