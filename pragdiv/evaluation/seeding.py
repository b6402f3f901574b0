"""`seed=` reaches a user's code through the global generators of Python, NumPy and PyTorch."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from pytorch_lightning.utilities.seed import isolate_rng

from pragdiv.games import seed_of


@contextmanager
def seeded(seed: int, *step: object) -> Iterator[None]:
    """Seed one step, so that its draws do not depend on which steps ran before. A notebook's are restored."""
    with isolate_rng(include_cuda=torch.cuda.is_initialized()):
        random.seed(number := seed_of(seed, *step))
        np.random.seed(number % 2**32)
        torch.manual_seed(number)
        yield
