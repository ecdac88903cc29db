import pytest
import torch
from torch import nn

from capsnet.errors import CapsnetError
from capsnet.nn import CapsuleHead, lengths, margin_loss


def create_head(*arguments, **options):
    return CapsuleHead(*arguments, backend="reference", **options)


@pytest.mark.parametrize("routing", ["dynamic", "uniform"])
@pytest.mark.parametrize("classes", [2, 10, 200])
@pytest.mark.parametrize(
    ("grid", "regions"), [((), 9), ((50,), 9), ((28, 28), 9), ((12, 12), 144), ((3, 5, 4), 9)]
)
def test_capsules_start_neither_dead_nor_saturated(grid, regions, classes, routing):
    head = create_head(24, classes, regions=regions, routing=routing)
    # Like real feature maps, these vary more between samples than across the grid.
    maps = 1000 * (torch.rand(8, 24, *[1] * len(grid)) + torch.rand(8, 24, *grid))
    poses, activations, _ = head(maps)
    assert poses.shape == (8, classes, 8)
    torch.testing.assert_close(lengths(poses), activations)
    assert 0.02 < activations.mean() < 0.5
    assert activations.max() < 0.9


@pytest.mark.parametrize("routing", ["dynamic", "uniform"])
@pytest.mark.parametrize("classes", [2, 200])
def test_it_learns_few_classes_or_many(classes, routing):
    y = torch.arange(200) % classes
    maps = torch.randn(classes, 32, 1)[y] + 0.1 * torch.randn(200, 32, 1)
    head = create_head(32, classes, routing=routing)
    optimiser = torch.optim.Adam(head.parameters(), 5e-3)
    for _ in range(30):
        optimiser.zero_grad()
        activations = head(maps).activations
        margin_loss(activations, y).backward()
        optimiser.step()
    assert (activations.argmax(1) == y).float().mean() > 0.95
    assert activations[torch.arange(200), y].mean() > 0.5
    couplings = head(maps, return_couplings=True).couplings[-1]
    to_own_class = couplings[torch.arange(200), :, y].mean()
    assert (to_own_class > 1.1 / classes) == (routing == "dynamic")


def test_it_sits_on_any_backbone_at_any_image_size():
    model = nn.Sequential(nn.Conv2d(3, 12, 3, stride=2), nn.GELU(), create_head(12, 5))
    for size in [(3, 3), (17, 40)]:
        model.zero_grad()
        activations = model(torch.randn(4, 3, *size)).activations
        margin_loss(activations, torch.arange(4)).backward()
        assert model[0].weight.grad.any()


def test_opposite_features_give_different_scores():
    maps = torch.randn(1, 16, 3, 3)
    activations = create_head(16, 10)(torch.cat([maps, -maps])).activations
    assert (activations[0] - activations[1]).abs().max() > 0.01


def test_maps_with_their_channels_last_are_refused():
    with pytest.raises(CapsnetError, match=r"\[B, 16, \*grid\].*got \[2, 7, 7, 16\]"):
        create_head(16, 3)(torch.randn(2, 7, 7, 16))
