import pytest
import torch

from pragdiv.data.shapes import ShapesDataModule, ShapesRegDataModule
from pragdiv.runtime import Runtime


@pytest.fixture
def data_for(session_cache):
    """A small data module of the kind that a module's class needs."""

    def data_for(kind, reg=False, **options):
        if reg:
            dataset = ShapesRegDataModule("shapes_reg", session_cache, train=8, val=2, test=2, min_count=1)
        else:
            dataset = ShapesDataModule("shapes", session_cache, train=24, val=5, test=5, min_count=1)
        runtime = Runtime(session_cache, torch.device("cpu"))
        return kind.data_class(dataset, **{"batch_size": 20, "runtime": runtime} | options)

    return data_for
