"""No GPU is needed: PyTorch's meta device has shapes and no values, and refuses to mix with the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import EmitterSuppressor, Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling, level_cumsum
from pragdiv.decoding.trace import trace
from pragdiv.decoding.truncations import MinP, Nucleus, TopK, Typical
from pragdiv.errors import UserError
from pragdiv.listeners.mcn import McnNetwork, McnSizes
from pragdiv.runtime import Runtime, devices
from pragdiv.speakers.adaptive import AdaptiveSpeaker
from pragdiv.storage.arrays import RowStore, rows_of
from pragdiv.vision.backbone_sources import load_backbone
from tests.decoding.world import Grids, World, games

DECODERS = [
    Decoder(EmitterSuppressor(0.5), Beam(3, 6), plausibility=0.1),
    Decoder(RationalSpeechActs(2, carry_belief=True), Beam(3, 6)),
    *(Decoder(Literal(), Sampling(cut, max_length=6)) for cut in (TopK(3), Nucleus(), MinP(), Typical())),
]


@pytest.mark.parametrize("decoder", DECODERS)
def test_decoding_makes_every_tensor_on_the_speakers_device(decoder):
    world, played = World(located=True), games(8)
    expected = world.tokens(decoder, played)
    with torch.device("meta"):  # where a tensor would land that was made without a device
        assert world.tokens(decoder, played) == expected
        assert list(map(len, trace(world.speaker, played, expected))) == list(map(len, expected))


def test_the_networks_keep_to_the_device_that_they_are_given(cache):
    world, meta = World(located=True), torch.device("meta")
    speaker = AdaptiveSpeaker(world.network, world.speaker.vocabulary, Grids(), Runtime(cache, meta))
    with torch.no_grad():
        logits = speaker.begin([game.target for game in games(3)]).logits()
        backbone = load_backbone("tiny").network().to(meta)
        pixels = torch.zeros(2, 72, 72, 3, dtype=torch.uint8, device=meta)
        scales = backbone.last_stages(pixels)
        seen = (
            McnNetwork(McnSizes(9, tuple(scale.shape[1] for scale in scales), 72))
            .to(meta)
            .encode_images(scales)
        )
        outputs = [logits, backbone(pixels), seen]
    assert [(output.device, len(output)) for output in outputs] == [(meta, 3), (meta, 2), (meta, 2)]


def test_a_sum_that_rounds_unevenly_never_rises_at_a_truncated_token(monkeypatch):
    torch.manual_seed(0)
    probabilities = torch.rand(5, 200) * (torch.rand(5, 200) < 0.2)
    exact = probabilities.cumsum(dim=1)
    monkeypatch.setattr(torch.Tensor, "cumsum", lambda self, dim: exact + 1e-6 * torch.randn(5, 200))
    mass = level_cumsum(probabilities)
    rises = torch.diff(mass, prepend=torch.zeros(5, 1))
    assert (rises[probabilities == 0] == 0).all() and (rises >= 0).all()
    torch.testing.assert_close(mass, exact, atol=1e-5, rtol=0)


def test_running_out_of_memory_halves_the_batch_and_changes_no_text(caplog):
    world, played = World(), games(20)
    expected, begin, room = world.tokens(DECODERS[0], played), world.speaker.begin, [6]

    def cramped(referents):
        if len(referents) > room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return begin(referents)

    world.speaker.begin = cramped
    assert world.tokens(DECODERS[0], played) == expected
    assert list(map(len, trace(world.speaker, played, expected))) == list(map(len, expected))
    room[0] = 2
    with pytest.raises(UserError, match="Out of memory for a single item"):
        world.tokens(DECODERS[0], played)


def test_rows_go_on_in_halved_batches_and_other_errors_pass(cache):
    def doubled(batch):
        if len(batch) > 3:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")
        return 2 * np.array(batch)[:, None]

    keyed = [(str(number), number) for number in range(11)]
    for store in (RowStore(cache, "doubled", 0), {}):
        assert rows_of(store, keyed, doubled, 8).flatten().tolist() == list(range(0, 22, 2))
    with pytest.raises(RuntimeError, match="size"):
        rows_of({}, keyed, lambda batch: torch.ones(2) @ torch.ones(3), 8)


def test_a_gpu_that_is_listed_and_does_not_work_is_explained(monkeypatch, caplog):
    failure = devices._failure
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(
        devices, "_failure", lambda name: "no kernel image" if "cuda" in name else failure(name)
    )
    assert devices.find_device("auto") == torch.device("cpu")
    assert "no kernel image" in caplog.text and "torch==2.6.0" in caplog.text
    with pytest.raises(UserError, match="device=cuda:0 cannot be used here"):
        devices.find_device("cuda:0")
    with pytest.raises(UserError, match="device=meta cannot be used here"):
        devices.find_device("meta")  # which holds tensors and computes nothing


def test_tf32_is_told_apart_in_keys(cache, monkeypatch):
    runtime = Runtime(cache, torch.device("cuda"))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert runtime.key == ["cuda", "fp32"]
    try:
        torch.backends.cuda.matmul.allow_tf32 = True
        assert runtime.key == ["cuda", "fp32", "tf32"]
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


@pytest.mark.parametrize(("others", "expected"), [(0, "cuda:0"), (1, "cuda:1"), (2, "cuda:0")])
def test_parallel_workers_take_the_gpus_in_turn(monkeypatch, tmp_path, others, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    opened = set()
    monkeypatch.setattr(devices, "_failure", opened.add)
    monkeypatch.setattr(torch.cuda, "set_device", lambda number: opened.add(f"cuda:{number}"))
    seats = [FileLock(tmp_path / f"{number}.lock") for number in range(others)]
    assert all(seat.acquire() for seat in seats)
    assert [devices.device_of_worker("auto", tmp_path) for _ in range(2)] == [expected] * 2
    assert devices.device_of_worker("cuda:1", tmp_path) == "cuda:1"
    assert opened == {expected}


@pytest.mark.parametrize(
    ("given", "policy"),
    [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE"), ({"GOMP_SPINCOUNT": "1000"}, "None")],
)
def test_idle_threads_sleep_unless_the_user_has_set_a_policy(given, policy):
    others = {key: value for key, value in os.environ.items() if "OMP_" not in key and "KMP_" not in key}
    code = "import os, sys, pragdiv; print(os.environ.get('OMP_WAIT_POLICY'), 'torch' in sys.modules)"
    options = {"cwd": Path(__file__).parents[2], "env": others | given, "text": True}
    assert subprocess.check_output([sys.executable, "-c", code], **options).split() == [policy, "False"]


@pytest.mark.slow
def test_the_gpu_check_passes_with_the_cpu_in_its_place():
    benchmark = ["--decoders", "greedy", "--precisions", "fp32", "--items", "2", "--repeats", "1"]
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--device=cpu", "--items=6", "--", *benchmark]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    compared = [line.split()[-3:] for line in done.stdout.splitlines() if " fp32 " in line and "=" in line]
    assert len(compared) >= 23 and all(same == count for same, _, count in compared)
