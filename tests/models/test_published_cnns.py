import pytest
import torch
from torch import nn

from capsnet.errors import CapsnetError
from capsnet.models import create_model


@pytest.mark.parametrize(
    ("name", "shape", "classes", "millions"),
    [("cnn-2017", (1, 28, 28), 10, 35.4), ("cnn-2018", (2, 32, 32), 5, 4.25)],
)
def test_parameter_counts_are_the_papers(name, shape, classes, millions):
    with torch.device("meta"):
        model = create_model(name, shape, classes)
    count = sum(each.numel() for each in model.parameters())
    assert count / 1e6 == pytest.approx(millions, abs=0.05)


@pytest.mark.parametrize(
    ("name", "convolutions", "dense"),
    [("cnn-small", 2, 1), ("cnn-deep", 7, 1), ("cnn-2017", 3, 3), ("cnn-2018", 2, 2)],
)
def test_layers_fit_any_image_and_nothing_else(name, convolutions, dense):
    model = create_model(name, (3, 1, 5), 2)
    kinds = [type(module) for module in model.modules()]
    assert (kinds.count(nn.Conv2d), kinds.count(nn.Linear)) == (convolutions, dense)
    assert model(torch.rand(2, 3, 1, 5)).scores.shape == (2, 2)
    with pytest.raises(CapsnetError, match="takes images"):
        create_model(name, (12, 1000), 2)
