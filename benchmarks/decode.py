"""Each decoder at the papers' size, beside a one-item baseline and the floor. Times are ms an item.

ms               the search, plus the projection of one image (`projection_ms`), which a sweep pays only once
floor_ms         the vocabulary projection and the recurrent product for the same live rows, with F.linear
packed_floor_ms  the same two products on the prepacked kernel that the step uses
baseline_ms      baseline.py

They alternate, so their ratios survive a busy machine. The exit status is 1 if a float32 text differs
from the baseline's without a tie, or if a check of --scaling fails.
"""

import argparse
import copy
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import baseline
import measuring
import rich
import torch
import torch.nn.functional as F
from measuring import Row, options_of, peak_mb
from rich.table import Table
from synthetic_speaker import SIZES, RandomGrids, image, random_games, random_network, speaker_of
from torch import Tensor

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.truncations import Nucleus, TopK
from pragdiv.games import Game, Utterance, seed_of
from pragdiv.runtime import DTYPES, FrozenLinear, Runtime
from pragdiv.runtime.devices import find_device
from pragdiv.speakers.adaptive import AdaptiveSpeaker
from pragdiv.storage.cache import Cache

LEAST_IMAGES = 200  # so that a batch's distractors differ, as in a real split
PROJECTED = 32
TIE = 1e-3
MOST_GROWTH, MOST_MB = 11, 4096
Timer = Callable[[Callable[[], object]], float]


@dataclass(frozen=True)
class Case:
    name: str
    distractors: int
    decoder: Decoder
    plain: Callable[[baseline.Item, int], baseline.Outcome]  # from an item and its seed


def cases() -> list[Case]:
    def beam(score: baseline.Score, width: int = 5) -> Any:
        return lambda item, seed: baseline.beam(item, score, width)

    def sample(keep: Callable[[Tensor], Tensor]) -> Any:
        return lambda item, seed: baseline.sample(item, keep, seed)

    es = Decoder(EmitterSuppressor(0.5), Beam()), beam(partial(baseline.es, 0.5))
    rsa = Decoder(RationalSpeechActs(1), Beam()), beam(partial(baseline.rsa, 1))
    return [
        Case("greedy", 0, Decoder(Literal(), Beam(1)), beam(baseline.literal, 1)),
        Case("topk", 0, Decoder(Literal(), Sampling(TopK(10))), sample(partial(baseline.top_k, 10))),
        Case(
            "nucleus", 0, Decoder(Literal(), Sampling(Nucleus(0.9))), sample(partial(baseline.nucleus, 0.9))
        ),
        Case("beam", 0, Decoder(Literal(), Beam()), beam(baseline.literal)),
        *(Case("es", distractors, *es) for distractors in (2, 4, 9)),
        *(Case("rsa", distractors, *rsa) for distractors in (2, 4, 9)),
    ]


class Bench:
    """One precision's speaker, baseline and floors."""

    def __init__(self, speaker: AdaptiveSpeaker) -> None:
        self.speaker, dtype = speaker, speaker.runtime.dtype
        self.network = network = copy.deepcopy(speaker.network).to(dtype)
        products = [(network.to_logits.weight, network.to_logits.bias), (network.lstm.weight_hh, None)]
        self.plain = [partial(F.linear, weight=weight, bias=bias) for weight, bias in products]
        self.packed = [FrozenLinear(weight, bias, dtype) for weight, bias in products]
        self._hidden = torch.randn(speaker.rows_per_batch, SIZES.hidden, device=speaker.device).to(dtype)
        self._unseen = 10**6

    def live_rows(
        self, decoder: Decoder, games: Sequence[Game]
    ) -> tuple[list[tuple[int, bool]], list[Utterance]]:
        """Decode, and note each step's rows and whether it is a first, which has no recurrent product."""
        steps, weights, is_first = [], self.speaker.weights, [True]

        def count(_: object, inputs: tuple[Tensor]) -> None:
            steps.append((len(inputs[0]), is_first[0]))
            is_first[0] = True

        continuing = weights.recurrent.register_forward_pre_hook(lambda *_: is_first.insert(0, False))
        with continuing, weights.to_logits.register_forward_pre_hook(count):
            return steps, decoder.decode(self.speaker, games)

    def floor(self, products: Sequence[Callable[[Tensor], Tensor]], steps: list[tuple[int, bool]]) -> None:
        for rows, is_first in steps:
            for product in products[: 1 if is_first else 2]:
                product(self._hidden[:rows])

    def project(self) -> None:
        self._unseen += PROJECTED
        self.speaker.begin([image(self._unseen + number) for number in range(PROJECTED)])

    def one_by_one(self, case: Case, games: Sequence[Game], outcomes: dict[Any, baseline.Outcome]) -> None:
        for game in games:
            item = baseline.Item(self.network, self.speaker.features.read(game.referents))
            outcomes[game.id] = case.plain(item, seed_of("sample", 0, game.id))


def measure(
    case: Case, speakers: list[AdaptiveSpeaker], timed: Timer, options: argparse.Namespace
) -> list[Row]:
    benches = [Bench(speaker) for speaker in speakers]
    batch = speakers[0].rows_per_batch // case.decoder.search.slots // (case.distractors + 1)
    items = options.items or 2 * batch
    games = random_games(items, case.distractors, max(items, LEAST_IMAGES))
    warmed = [bench.live_rows(case.decoder, games) for bench in benches]
    times: list[dict[str, list[float]]] = [defaultdict(list) for _ in benches]
    outcomes: list[dict[Any, baseline.Outcome]] = [{} for _ in benches]
    for repeat in range(options.repeats):
        few = [games[(repeat * options.compared + number) % items] for number in range(options.compared)]
        for bench, (steps, _), timings, plain in zip(benches, warmed, times, outcomes, strict=True):
            search = timed(partial(case.decoder.decode, bench.speaker, games)) / items
            timings["packed_floor_ms"].append(timed(partial(bench.floor, bench.packed, steps)) / items)
            timings["floor_ms"].append(timed(partial(bench.floor, bench.plain, steps)) / items)
            timings["projection_ms"].append(timed(bench.project) / PROJECTED)
            timings["ms"].append(search + timings["projection_ms"][-1])
            timings["baseline_ms"].append(timed(partial(bench.one_by_one, case, few, plain)) / len(few))
    rows = []
    for speaker, (steps, said), timings, plain in zip(speakers, warmed, times, outcomes, strict=True):
        margins = [margin for item, (tokens, margin) in plain.items() if tokens != said[item].tokens]
        rows.append(
            {"decoder": case.name, "distractors": case.distractors, "precision": speaker.runtime.precision}
            | {key: round(statistics.median(timings[key]), 3) for key in sorted(timings, key=len)}
            | {
                "items": items,
                "rows_per_item": round(sum(count for count, _ in steps) / items, 1),
                "words_per_item": round(statistics.mean(len(one.tokens or ()) for one in said), 1),
                "texts_compared": len(plain),
                "texts_equal": len(plain) - len(margins),
                "texts_tied": sum(margin < TIE for margin in margins),
                "peak_mb": peak_mb(),
            }
        )
    return rows


def scaling(fresh: Callable[[], AdaptiveSpeaker], timed: Timer, items: int, repeats: int) -> Row:
    """Time RSA with 9 distractors. Runs of a tenth and of all the items alternate, each from cold."""
    decoder, seconds = Decoder(RationalSpeechActs(1), Beam()), []
    for count in (items // 10, *(items, items // 10) * repeats):
        speaker = fresh()
        decoder.decode(speaker, [Game(image(-1))])
        seconds.append(timed(partial(decoder.decode, speaker, random_games(count, 9, count))) / 1000)
    tenths, wholes = seconds[::2], seconds[1::2]
    return {
        "decoder": "rsa",
        "distractors": 9,
        "precision": speaker.runtime.precision,
        "items": items,
        "seconds": [round(taken, 1) for taken in wholes],
        "seconds_for_a_tenth": [round(taken, 1) for taken in tenths],
        "growth": round(statistics.median(wholes) / statistics.median(tenths), 2),
        "peak_mb": peak_mb(),
    }


def milliseconds(clock: Callable[[], float], device: torch.device, work: Callable[[], object]) -> float:
    return 1000 * measuring.seconds(work, device, clock)


def show(rows: list[Row]) -> None:
    fp32 = {(row["decoder"], row["distractors"]): row["ms"] for row in rows if row["precision"] == "fp32"}
    table = Table(
        "decoder",
        "n",
        "type",
        "ms",
        "floor",
        "packed",
        "search",
        "baseline",
        "fp32",
        "same text",
        box=None,
        padding=(0, 1, 0, 0),
    )
    table.title = "Speed relative to each floor, to the baseline and to fp32"
    table.caption = f"search: the packed floor, without the projection. Peak memory: {peak_mb():,} MB."
    for row in rows:
        ms, in_fp32 = row["ms"], fp32.get((row["decoder"], row["distractors"]))
        table.add_row(
            *(str(row[key]) for key in ("decoder", "distractors", "precision")),
            f"{ms:.1f}",
            *(f"{row[key] / ms:.0%}" for key in ("floor_ms", "packed_floor_ms")),
            f"{row['packed_floor_ms'] / (ms - row['projection_ms']):.0%}",
            f"{row['baseline_ms'] / ms:.1f}×",
            f"{in_fp32 / ms:.2f}×" if in_fp32 else "",
            f"{row['texts_equal']} of {row['texts_compared']}",
        )
    rich.print(table)


def faults(rows: list[Row]) -> list[str]:
    found = []
    for row in rows:
        name = f"{row['decoder']} with {row['distractors']} distractors in {row['precision']}"
        if "growth" in row:
            if row["growth"] > MOST_GROWTH or row["peak_mb"] > MOST_MB:
                found.append(f"{name} exceeds {MOST_GROWTH}× the time or {MOST_MB:,} MB.")
        elif row["precision"] == "fp32" and row["texts_equal"] + row["texts_tied"] < row["texts_compared"]:
            found.append(f"{name} differs from the baseline without a tie.")
    return found


def parse() -> argparse.Namespace:
    parser = options_of(__doc__, device=True, repeats=3)
    parser.add_argument("--decoders", nargs="+", choices=sorted({case.name for case in cases()}))
    parser.add_argument("--precisions", nargs="+", choices=list(DTYPES), default=list(DTYPES))
    parser.add_argument("--items", type=int, help="default: two full batches, or 5,000 with --scaling")
    parser.add_argument("--compared", type=int, default=6, help="items that the baseline decodes in a repeat")
    parser.add_argument("--scaling", action="store_true", help="time --items against a tenth of them instead")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    options = parser.parse_args()
    least = 100 if options.scaling else 1
    if min(options.repeats, options.compared) < 1 or (options.items is not None and options.items < least):
        parser.error(f"--repeats and --compared must be at least 1, and --items at least {least}.")
    return options


@torch.inference_mode()
def run(options: argparse.Namespace, cache: Cache) -> list[Row]:
    device = find_device(options.device)
    timed = partial(milliseconds, time.process_time if options.cpu_time else time.perf_counter, device)
    network, grids = random_network(), RandomGrids()
    makers = [
        partial(speaker_of, network, grids, Runtime(cache, device, name)) for name in options.precisions
    ]
    if options.scaling:
        return [scaling(fresh, timed, options.items or 5000, options.repeats) for fresh in makers]
    chosen = [case for case in cases() if not options.decoders or case.name in options.decoders]
    return [row for case in chosen for row in measure(case, [fresh() for fresh in makers], timed, options)]


def main() -> None:
    options = parse()
    with tempfile.TemporaryDirectory() as empty:
        rows = run(options, Cache(empty))
    if options.json or options.scaling:
        print(json.dumps(rows, indent=2))
    else:
        show(rows)
    sys.exit("\n".join(faults(rows)) or None)


if __name__ == "__main__":
    main()
