"""The authors' layout, built from torchvision's and torch's own layers, as the oracle of the import."""

import os
import pickle
import random

import pytest
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision import transforms

from pragdiv.api import Game, Lab, Referent
from pragdiv.commands import tools
from pragdiv.data import scenes

TOKENS = ["<pad>", "<start>", "<end>", "<unk>", *"a b c d e f g h i j k l".split()]  # noqa: SIM905
EMBEDDING, HIDDEN, STEPS = 8, 16, 6


class Vocabulary:
    def __init__(self, tokens):
        self.idx2word, self.word2idx = dict(enumerate(tokens)), {t: i for i, t in enumerate(tokens)}
        self.idx, self.unknown_token = len(tokens), "<unk>"


def released_model(location):
    def plain(inputs, outputs):
        return nn.Linear(inputs, outputs, bias=False)

    def group(**layers):
        return nn.ModuleDict(layers)

    torch.manual_seed(0)
    model = group(
        encoder=group(
            resnet_conv=nn.Sequential(*list(torchvision.models.resnet18().children())[:-2]),
            affine_a=nn.Linear(512, HIDDEN),
            affine_b=nn.Linear(512 + location, EMBEDDING),
        ),
        decoder=group(
            embed=nn.Embedding(len(TOKENS), EMBEDDING),
            LSTM=nn.LSTM(2 * EMBEDDING, HIDDEN),
            adaptive=group(
                sentinel=group(affine_x=plain(2 * EMBEDDING, HIDDEN), affine_h=plain(HIDDEN, HIDDEN)),
                atten=group(**{f"affine_{name}": plain(HIDDEN, 49) for name in "vgs"}, affine_h=plain(49, 1)),
                mlp=nn.Linear(HIDDEN, len(TOKENS)),
            ),
        ),
    )
    for parameter in model.decoder.parameters():
        nn.init.normal_(parameter, std=0.5)
    model.decoder.adaptive.mlp.bias.data[2] = -20
    return model.eval()


@torch.no_grad()
def greedy_logits(model, image, location, sentinel_reset):
    pixels = transforms.Compose(
        [
            transforms.Resize((224, 224)),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )(image)
    encoder, decoder, adaptive = model.encoder, model.decoder, model.decoder.adaptive
    grid = encoder.resnet_conv(pixels[None])[0].flatten(1).T
    values = encoder.affine_a(grid).relu()
    summary = encoder.affine_b(torch.cat([grid.mean(dim=0), torch.tensor(location)])).relu()
    hidden, cell, token = torch.zeros(1, HIDDEN), torch.zeros(1, HIDDEN), 1
    for _ in range(STEPS):
        x = torch.cat([decoder.embed.weight[token], summary])[None]
        gate = adaptive.sentinel.affine_x(x) + adaptive.sentinel.affine_h(hidden * (not sentinel_reset))
        _, (hidden, cell) = decoder.LSTM(x, (hidden, cell))
        sentinel = gate.sigmoid() * cell.tanh()
        keys = torch.cat([adaptive.atten.affine_v(values), adaptive.atten.affine_s(sentinel)])
        weights = adaptive.atten.affine_h((keys + adaptive.atten.affine_g(hidden)).tanh()).softmax(dim=0)
        logits = adaptive.mlp(weights.T @ torch.cat([values, sentinel]) + hidden)[0]
        token = 4 + int(logits[4:].argmax())
        yield token, logits


def import_weights(folder, model, dataset, vocabulary=None, protocol=2):
    torch.save(model.state_dict(), folder / "adaptive.pkl")
    (folder / "vocab.pkl").write_bytes(pickle.dumps(vocabulary or Vocabulary(TOKENS), protocol))
    files = [str(folder / name) for name in ("adaptive.pkl", "vocab.pkl")]
    tools.main(["import-weights", *files, "--dataset", dataset, "--output-root", str(folder)])


@pytest.mark.parametrize(("dataset", "as_authors", "protocol"), [("coco", False, 0), ("refcoco", True, 3)])
def test_imported_weights_decode_as_their_own_forward_pass(tmp_path, dataset, as_authors, protocol):
    scenes.draw(scenes.crowded_scene(random.Random(0))).resize((200, 100)).save(
        path := tmp_path / "scene.png"
    )
    image, referent, location = Image.open(path), Referent(1, str(path), 1), []
    if dataset == "refcoco":
        image, referent = (
            image.crop((20, 10, 100, 60)),
            Referent(1, str(path), 1, (20, 10, 80, 50), (200, 100)),
        )
        location = [0.1, 0.1, 0.5, 0.6, 0.2, 2.0, (40**2 + 15**2) ** 0.5 / (100**2 + 50**2) ** 0.5]
    model = released_model(len(location))
    import_weights(tmp_path, model, dataset, protocol=protocol)
    expected = list(greedy_logits(model, image, location, as_authors))

    lab = Lab(output_root=tmp_path, as_authors=as_authors)
    [said] = lab.decode([Game(referent)], "greedy", max_length=STEPS, allow_unknown=False)
    assert said.text == " ".join(TOKENS[token] for token, _ in expected)
    with torch.inference_mode():
        prefixes = lab.speaker.begin([referent])
        for token, logits in expected:  # features are stored in float16
            torch.testing.assert_close(prefixes.logits()[0], logits, atol=0.02, rtol=0)
            prefixes = prefixes.extend(torch.tensor([0]), torch.tensor([token]))


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    ("dataset", "vocabulary", "cause"),
    [
        ("coco", Bomb("exploded"), "which loading would call"),
        ("coco", Vocabulary(TOKENS[:-1]), "has 16 words"),
        ("coco", ["a", "list"], "not the authors' pickled Vocabulary"),
        ("refcoco", None, "is a speaker of captions"),
    ],
)
def test_files_that_do_not_fit_are_refused(tmp_path, monkeypatch, capsys, dataset, vocabulary, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        import_weights(tmp_path, released_model(0), dataset, vocabulary)
    assert cause in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["adaptive.pkl", "vocab.pkl"]
