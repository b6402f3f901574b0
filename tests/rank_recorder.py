"""Callbacks that watch and disturb the ranks of a real training."""

import os
import time

import torch
from pytorch_lightning import Callback


class RankRecorder(Callback):
    """Saves each rank's weights, and the positions of the games that it validated last."""

    def on_train_end(self, trainer, module):
        state = {
            "weights": module.state_dict(),
            "validated": list(module.outcomes),
            "ranks": trainer.world_size,
        }
        torch.save(state, f"{module.name}-{trainer.global_rank}.state")


class SignalWhileLagging(Callback):
    """With SIGNAL="STEP NUMBER WHOM", the last rank falls behind and then signals its group or its parent."""

    def on_train_batch_start(self, trainer, *_):
        step, number, whom = os.environ.get("SIGNAL", "-1 0 nobody").split()
        if trainer.global_step == int(step) and trainer.global_rank == trainer.world_size - 1:
            time.sleep(0.5)
            os.kill({"group": 0, "parent": os.getppid()}[whom], int(number))
            time.sleep(1)
