import torch
from pytorch_lightning import Callback


class RankRecorder(Callback):
    """Saves each rank's weights, and the positions of the games that it validated last."""

    def on_train_end(self, trainer, learner):
        state = {"weights": learner.state_dict(), "validated": list(learner._outcomes)}
        torch.save(state, f"{learner.name}-{trainer.global_rank}.state")
