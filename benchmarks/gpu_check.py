"""Trains on the accelerator, runs every decoder and listener there and on the CPU, and compares them.

It downloads nothing: the pretrained kinds of model are small and random. The exit status is 1 if the two
devices disagree by more than rounding explains. It ends with the decoding benchmark.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pragdiv.api import Game, Lab, UserError
from pragdiv.config.hydra_internals import Catalogue
from pragdiv.runtime.devices import device_name, find_device
from tests import tiny_models

ROOT = Path(__file__).parents[1]
LEAST_AGREEMENT = {"fp32": 0.9, "bf16": 0.5}  # a near tie may fall either way, and changes the rest of a text
TRAININGS = (
    "dataset=shapes dataset.train=600 dataset.val=30 guides=[detector,l0]",
    "dataset=shapes_reg dataset.train=100 dataset.val=8 listener=mcn",
)
Comparison = tuple[str, str, Sequence[Any], Sequence[Any]]  # what, the precision, on the CPU, on the device


class Check:
    def __init__(self, device: str, folder: Path, items: int) -> None:
        self.device, self.folder, self.items = device, folder, items

    def train(self) -> None:
        for arguments in TRAININGS:
            places = [f"device={self.device}", f"output_root={self.folder}", f"dataset.test={self.items}"]
            fixed = ["trainer.max_epochs=3", "logger=csv", "download=false"]
            subprocess.run(
                [sys.executable, str(ROOT / "train.py"), *arguments.split(), *places, *fixed], check=True
            )

    def labs(self, precision: str = "fp32", **options: Any) -> tuple[Lab, Lab]:
        """Return labs on the CPU and on the device. They share no cache, even if both are the CPU."""
        options |= {"output_root": self.folder, "download": False, "metrics": ["informativity"]}
        other = Lab(device=self.device, precision=precision, cache_root=self.folder / "other", **options)
        return Lab(device="cpu", **options), other

    def comparisons(self) -> Iterator[Comparison]:
        for precision, decoders in {"fp32": Catalogue().names("decoder"), "bf16": ["rsa"]}.items():
            labs = self.labs(precision, dataset="shapes")
            games = labs[0].games()
            for decoder in (name for name in decoders if name != "human"):
                yield f"decoder={decoder}", precision, *self.texts(labs, games, decoder)
            for listener in (
                ("vse", "l0", "detector", "bayes", "pragmatic") if precision == "fp32" else ["vse"]
            ):
                yield f"listener={listener}", precision, *self.verdicts(labs, games, listener=listener)
        games = (labs := self.labs(dataset="shapes_reg"))[0].games(limit=self.items)
        yield "decoder=es on boxes", "fp32", *self.texts(labs, games, "es")
        yield "listener=mcn", "fp32", *self.verdicts(labs, games, listener="mcn")
        kinds = [("siglip", "siglip"), ("clip", "clip"), ("grounding", "owl", "OwlViT")]
        for listener, kind, *arguments in [*kinds, ("grounding", "grounding_dino")]:
            options = {"listener": listener, "listener.model": self.saved(kind, *arguments)}
            yield f"listener={listener}, {kind}", "fp32", *self.verdicts(labs, games[:10], **options)
        for kind in ("idefics3", "blip"):
            labs = self.labs(dataset="shapes_reg", speaker=self.saved(kind))
            yield f"speaker={kind}", "fp32", *self.texts(labs, games[:10], "rsa", max_length=2)

    def saved(self, kind: str, *arguments: str) -> Path:
        return Path(tiny_models.saved(self.folder / kind, getattr(tiny_models, kind), *arguments)[0])

    def texts(
        self, labs: tuple[Lab, Lab], games: list[Game], decoder: str, **options: Any
    ) -> tuple[Any, Any]:
        first, second = ([said.text for said in lab.decode(games, decoder, **options)] for lab in labs)
        return first, second

    def verdicts(self, labs: tuple[Lab, Lab], games: list[Game], **options: Any) -> tuple[Any, Any]:
        """Return each lab's chosen referents, or the box to the nearest four pixels."""
        tables = (lab.items(games, [game.references[0] for game in games], **options) for lab in labs)
        first, second = (
            [(row.choice, row.box and [round(side / 4) for side in row.box]) for row in table.itertuples()]
            for table in tables
        )
        return first, second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="cpu checks the check itself")
    parser.add_argument("--items", type=int, default=40)
    parser.add_argument("benchmark", nargs="*", help="arguments of benchmarks/decode.py, after --")
    options, started = parser.parse_args(), time.monotonic()
    try:
        device = find_device(options.device)
    except UserError as error:
        sys.exit(str(error))
    if options.device == "auto" and device.type == "cpu":
        sys.exit("No accelerator works here. `pragdiv status` says why.")
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        (check := Check(str(device), Path(folder), options.items)).train()
        print(f"\nItems on which {device_name(device)} agrees with the CPU in fp32")
        for name, precision, here, there in check.comparisons():
            same = sum(first == second for first, second in zip(here, there, strict=True))
            print(f"  {name:36} {precision} {same:4} of {len(here)}", flush=True)
            failed += [f"{name} in {precision}"] * (same < LEAST_AGREEMENT[precision] * len(here))
    # Its default of two full batches is tens of thousands of items on a GPU.
    arguments = options.benchmark or ["--items", "1000", "--repeats", "1", "--compared", "4"]
    benchmark = [sys.executable, str(ROOT / "benchmarks/decode.py"), "--device", str(device), *arguments]
    failed += ["the decoding benchmark"] * bool(subprocess.run(benchmark).returncode)
    print(f"Took {(time.monotonic() - started) / 60:.1f} minutes.")
    sys.exit(f"Failed: {'; '.join(failed)}." if failed else None)


if __name__ == "__main__":
    main()
