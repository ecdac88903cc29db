import sys

import pytest
import torch

import capsnet
from capsnet.errors import CapsnetError
from capsnet.models import build_model, configure, create_model

RESNET = "test_resnet.r160_in1k"


def build(backbone, shape=(3, 40, 40), name="compact-capsnet"):
    return build_model(configure(name, shape, 3, "single-label", {"backbone": backbone}))


@pytest.fixture
def downloads(monkeypatch):
    """The names whose pretrained weights were asked for. Those weights are all 0.01."""
    timm = pytest.importorskip("timm")
    create, asked = timm.create_model, []

    def offline(name, pretrained, **options):
        network = create(name, False, **options)
        if pretrained:
            asked.append(name)
            for parameter in network.parameters():
                torch.nn.init.constant_(parameter, 0.01)
        return network

    monkeypatch.setattr(timm, "create_model", offline)
    return asked


@pytest.mark.parametrize("shape", [(1, 28, 28), (5, 100, 130)])
@pytest.mark.parametrize("backbone", [RESNET, "test_vit", "swin_tiny_patch4_window7_224"])
def test_convolutional_and_transformer_backbones_train(downloads, backbone, shape):
    model = build(backbone, shape)
    model.set_backend("reference")
    out = model(torch.randn(2, *shape))
    assert out.scores.shape == (2, 3)
    out.scores.sum().backward()
    assert [name for name, each in model.named_parameters() if each.grad is None] == []


@pytest.mark.parametrize("name", ["compact-capsnet", "cnn"])
def test_pretrained_weights_are_loaded_and_learn_more_slowly(downloads, name):
    model = create_model(name, (3, 40, 40), 3, backbone=RESNET)
    (head, head_rate), (backbone, backbone_rate) = model.parameter_groups()
    assert backbone_rate < head_rate
    assert all((each == 0.01).all() for each in backbone)
    assert len(head) + len(backbone) == len(list(model.parameters()))


def test_training_keeps_the_pretrained_statistics(downloads):
    model = build(RESNET, name="cnn").eval().train()
    before = [each.clone() for each in model.stem.buffers()]
    model(torch.randn(2, 3, 40, 40))
    assert before and all(map(torch.equal, before, model.stem.buffers()))


def test_only_training_fetches_weights(downloads, tmp_path):
    with torch.device("meta"):
        assert all(each.is_meta for each in build(RESNET).parameters())
    x, y = torch.rand(20, 3, 16, 16), torch.arange(20) % 2
    capsnet.train((x, y), model="cnn", backbone=RESNET, epochs=1, out=tmp_path / "run", quiet=True)
    assert capsnet.load(tmp_path / "run").predict(x).probabilities.shape == (20, 2)
    assert downloads == [RESNET]


@pytest.mark.parametrize(
    "name",
    ["hf-hub:timm/resnet18.a1_in1k", "local-dir:weights", "../resnet18", "resnet18\n", ""],
)
def test_a_name_that_points_elsewhere_never_reaches_timm(monkeypatch, name):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(CapsnetError, match="plain name"):
        build(name)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(CapsnetError, match=r"pip install .*\[backbones\]"):
        build(RESNET)


def test_an_unknown_name_gets_a_suggestion(downloads):
    with pytest.raises(CapsnetError, match=r"Did you mean 'resnet18\.a1_in1k'"):
        build("resnet18.a1_in1")


def test_a_failed_download_is_explained(downloads, monkeypatch):
    def unreachable(*arguments, **options):
        raise OSError("no route")

    model = build(RESNET)
    monkeypatch.setattr("timm.create_model", unreachable)
    with pytest.raises(CapsnetError, match=r"(?s)no route.*needs the network"):
        model.initialise()


def test_a_backbone_takes_only_images():
    with pytest.raises(CapsnetError, match="got 12x1000"):
        build(RESNET, (12, 1000))
