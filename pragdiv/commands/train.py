"""train.py: the speaker, and then the listener if that needs training."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pragdiv.commands import launch
from pragdiv.config.job import Config


def main() -> None:
    launch("train", train)


def train(composed: DictConfig) -> None:
    config = Config.of(composed)

    from pragdiv.training.job import Training

    Training(config, Path(HydraConfig.get().runtime.output_dir)).run()


if __name__ == "__main__":  # as Lightning starts the other ranks
    main()
