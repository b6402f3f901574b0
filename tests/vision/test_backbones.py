import pytest
import torch
import torchvision
from safetensors.torch import save_file

from pragdiv.errors import UserError
from pragdiv.vision.backbone_sources import load_backbone


@pytest.mark.parametrize(("name", "save"), [("mine.pth", torch.save), ("mine.safetensors", save_file)])
def test_a_weights_file_gives_torchvisions_features(tmp_path, name, save):
    theirs = torchvision.models.resnet18().eval()
    save(theirs.state_dict(), tmp_path / name)
    pixels = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with torch.no_grad():
        expected = torch.nn.Sequential(*list(theirs.children())[:-2])(
            normalise(pixels.permute(0, 3, 1, 2) / 255)
        )
    grid = load_backbone(str(tmp_path / name)).network()(pixels)
    torch.testing.assert_close(grid, expected.flatten(2).transpose(1, 2), atol=1e-4, rtol=1e-4)


def test_another_models_weights_are_refused(tmp_path):
    torch.save({"weight": torch.zeros(2)}, tmp_path / "mine.pth")
    with pytest.raises(UserError, match="does not hold a ResNet's weights"):
        load_backbone(str(tmp_path / "mine.pth"))
