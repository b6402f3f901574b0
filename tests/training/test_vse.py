import torch

from pragdiv.data.shapes import ShapesRegDataModule
from pragdiv.text import normalise
from pragdiv.training.vse import VseDataModule, hinge_loss


def test_the_hardest_negatives_loss_is_that_of_the_paper():
    similarities = torch.tensor([[0.5, 0.6, 0.4], [0.1, 0.9, 0.0], [0.45, 0.2, 0.3]])
    true, alone = torch.eye(3, dtype=torch.bool), torch.zeros(3, 3, dtype=torch.bool)
    by_row, by_column = 0.3 + 0 + 0.35, 0.15 + 0 + 0.3
    loss = hinge_loss(similarities, torch.arange(3), true, alone, margin=0.2, hardest=True)
    torch.testing.assert_close(loss, torch.tensor((by_row + by_column) / 3))


def test_no_true_pair_is_a_negative_when_a_batch_meets_a_referent_twice(runtime):
    dataset = ShapesRegDataModule("shapes_reg", runtime.cache, train=6, val=2, test=1)
    data = VseDataModule(dataset, runtime=runtime)
    data.prepare_features()
    _, _, targets, true, beside = data.collate(data.examples, epoch=0)
    column = {referent: int(target) for (referent, _), target in zip(data.examples, targets, strict=True)}
    perfect = torch.zeros(true.shape)
    for row, (_, text) in enumerate(data.examples):
        for item in data.items:
            perfect[row, column[item.referent]] = normalise(text) in map(normalise, item.references)
    assert len(column) < len(targets) < perfect.sum()
    for hardest in (False, True):
        assert hinge_loss(perfect, targets, true, beside, 0.2, hardest) == 0
        assert hinge_loss(perfect.roll(1, dims=1), targets, true, beside, 0.2, hardest) > 0.2
