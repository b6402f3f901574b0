"""train.py: the speaker, and then the listener if that needs training."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pragdiv.commands import checked_config, launch


def main() -> None:
    launch("train", train)


def train(composed: DictConfig) -> None:
    folder = Path(HydraConfig.get().runtime.output_dir)
    config = checked_config(composed, folder)

    from pragdiv.training.job import Training

    Training(config, folder).run()


if __name__ == "__main__":  # as Lightning starts the other ranks
    main()
