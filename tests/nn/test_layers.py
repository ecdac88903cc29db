import pytest
import torch

from capsnet import CapsnetError, nn
from capsnet.nn.normalisation import BatchNorm


def test_squash_scales_each_vector_along_the_last_axis():
    vectors = torch.tensor([[[3.0, 4.0], [0.0, 1.0], [0.0, 0.0]]])
    expected = torch.tensor([[[15 / 26, 20 / 26], [0.0, 0.5], [0.0, 0.0]]])
    torch.testing.assert_close(nn.squash(vectors), expected)
    torch.testing.assert_close(nn.squash(vectors.mT, dim=1), expected.mT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("length", [0, 1e-20, 1e4])
def test_squash_and_margin_loss_stay_finite(length, dtype):
    vectors = torch.full((2, 3, 4), length / 2, dtype=dtype, requires_grad=True)
    lengths = nn.lengths(nn.squash(vectors))
    nn.margin_loss(lengths, torch.tensor([0, 2])).backward()
    torch.testing.assert_close(lengths, torch.full_like(lengths, length > 1))
    assert vectors.grad.isfinite().all()


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_primary_capsule_comes_from_one_position(rank):
    layer = nn.PrimaryCapsules(2, types=3, dim=4, kernel_size=1, stride=1, rank=rank)
    maps = torch.randn(1, 2, *(5, 6, 7)[:rank])
    changed = maps.clone()
    changed[(0, 0, *(1, 2, 3)[:rank])] += 1
    moved = (layer(maps).poses != layer(changed).poses).any(-1)
    assert moved.shape == (1, *layer.output_grid(maps.shape[2:]), 3)
    assert moved.nonzero().tolist() == [[0, *(1, 2, 3)[:rank], kind] for kind in range(3)]


def test_layers_chain_in_a_sequential_and_keep_axes_of_one():
    model = torch.nn.Sequential(
        nn.PrimaryCapsules(1, types=1, dim=4, kernel_size=3), nn.DenseCapsules(1, 4, 1, 5)
    )
    poses, activations, couplings = model(torch.randn(1, 1, 3, 3))
    assert (poses.shape, activations.shape, couplings) == ((1, 1, 5), (1, 1), None)


def test_shared_matrices_take_any_grid_and_ignore_position():
    layer = nn.DenseCapsules(3, 4, 2, 5, shared=True, init_std=0.5)
    poses = torch.randn(2, 6, 7, 3, 4)
    torch.testing.assert_close(layer(poses.flip(1)).poses, layer(poses).poses)
    assert layer(poses[:, :2], return_couplings=True).couplings.shape == (3, 2, 42, 2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.DenseCapsules(3, 4, 2, 5)(torch.zeros(1, 3, 8)), r"types, 4\], got"),
        (
            lambda: nn.DenseCapsules(3, 4, 2, 5, shared=True)(torch.zeros(1, 2, 6, 4)),
            "3 child types",
        ),
        (lambda: nn.DenseCapsules(3, 4, 2, 5, rounds=2), "Unknown option of dynamic routing"),
        (lambda: nn.DenseCapsules(3, 4, 2, 5, routing="dinamic"), "Did you mean 'dynamic'"),
        (lambda: nn.DenseCapsules(3, 4, 2, 5, leaky="false"), "true or false"),
        (lambda: nn.FastConv2d(1, 8, 3, padding="same"), "padding to be a whole number"),
        (lambda: nn.margin_loss(torch.zeros(2, 3), torch.zeros(2)), "integer labels"),
        (lambda: nn.margin_loss(torch.zeros(2, 3), torch.tensor([0, 3])), "from 0 to 2"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(CapsnetError, match=message):
        build()


@pytest.mark.parametrize(("length", "plateau"), [(0.0, 0.81), (1.0, 0.405 * 9)])
def test_margin_loss_has_the_known_plateaus(length, plateau):
    loss = nn.margin_loss(torch.full((4, 10), length), torch.arange(4))
    assert loss.item() == pytest.approx(plateau)


def test_margin_loss_takes_several_labels():
    loss = nn.margin_loss(torch.tensor([[0.5, 0.95, 0.3]]), torch.tensor([[1, 1, 0]]))
    assert loss.item() == pytest.approx(0.4**2 + 0.5 * 0.2**2)


def test_spread_loss_counts_only_wrong_classes_inside_the_margin():
    loss = nn.spread_loss(torch.tensor([[0.6, 0.5, 0.1]]), torch.tensor([0]), margin=0.3)
    assert loss.item() == pytest.approx(0.2**2)
    assert [nn.spread_margin(0), nn.spread_margin(1)] == pytest.approx([0.2, 0.9])


def test_the_decoder_sees_one_capsule():
    decoder = nn.MaskedDecoder(3, 4, (1, 5, 6))
    poses = torch.randn(1, 3, 4) * torch.tensor([0.1, 5.0, 0.1])[:, None]
    poses.requires_grad_()
    for labels, seen in [(torch.tensor([2]), 2), (None, 1)]:
        drawn = decoder(poses, labels)
        (grad,) = torch.autograd.grad(drawn.sum(), poses)
        assert drawn.shape == (1, 1, 5, 6)
        assert grad[0].any(1).nonzero().tolist() == [[seen]]


def test_running_statistics_start_as_a_plain_mean_and_then_decay():
    ours, batches = BatchNorm(3), 5 + 0.01 * torch.randn(12, 8, 3, 4)
    theirs = torch.nn.BatchNorm1d(3, momentum=None)
    for step, x in enumerate(batches):
        theirs.momentum = None if step < 10 else 0.1
        torch.testing.assert_close(ours(x), theirs(x))
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
