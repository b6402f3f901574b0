import torch

from pragdiv.data.shapes import ShapesRegDataModule
from pragdiv.text import normalise
from pragdiv.training.learner import Setting
from pragdiv.training.recipe import Recipe
from pragdiv.training.vse import VseLearner, hinge_loss
from pragdiv.vision.backbone_sources import load_backbone


def test_the_hardest_negatives_loss_is_that_of_the_paper():
    similarities = torch.tensor([[0.5, 0.6, 0.4], [0.1, 0.9, 0.0], [0.45, 0.2, 0.3]])
    true, alone = torch.eye(3, dtype=torch.bool), torch.zeros(3, 3, dtype=torch.bool)
    by_row, by_column = 0.3 + 0 + 0.35, 0.15 + 0 + 0.3
    loss = hinge_loss(similarities, torch.arange(3), true, alone, margin=0.2, hardest=True)
    torch.testing.assert_close(loss, torch.tensor((by_row + by_column) / 3))


def test_no_true_pair_is_a_negative_when_a_batch_meets_a_referent_twice(runtime):
    data = ShapesRegDataModule("shapes_reg", runtime.cache, train=6, val=2, test=1)
    learner = VseLearner(
        Setting(data, load_backbone("tiny"), runtime), Recipe(1, 8, 1e-3), embedding=8, joint=8
    )
    data.fetch_images(learner.referents())
    learner.prepare()
    _, _, targets, true, beside = learner.collate(learner.examples)
    column = {referent: int(target) for (referent, _), target in zip(learner.examples, targets, strict=True)}
    perfect = torch.zeros(true.shape)
    for row, (_, text) in enumerate(learner.examples):
        for item in learner.items:
            perfect[row, column[item.referent]] = normalise(text) in map(normalise, item.references)
    assert len(column) < len(targets) < perfect.sum()
    for hardest in (False, True):
        assert hinge_loss(perfect, targets, true, beside, 0.2, hardest) == 0
        assert hinge_loss(perfect.roll(1, dims=1), targets, true, beside, 0.2, hardest) > 0.2
