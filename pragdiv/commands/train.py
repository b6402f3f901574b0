"""train.py: the speaker, and then the listener if that needs training."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pragdiv.commands.launch import launch
from pragdiv.commands.request import Request


def main() -> None:
    launch("train", train)


def train(config: DictConfig) -> None:
    from pragdiv.commands.course import Course

    Course.plan(Request.of(config), Path(HydraConfig.get().runtime.output_dir)).run()
