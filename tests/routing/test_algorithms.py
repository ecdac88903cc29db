"""What holds for every registered algorithm, under every connectivity."""

import itertools

import pytest
import torch

import capsnet
from capsnet import CapsnetError, nn
from capsnet.routing import compute_votes, list_algorithms, sum_votes

every_algorithm = pytest.mark.parametrize("routing", list_algorithms())


def bars(count):
    """Images of one bar, labelled by which of four ways it points."""
    labels, images = torch.randint(4, (count,)), 0.1 * torch.randn(count, 1, 13, 13)
    steps = torch.tensor([[0, 1], [1, 0], [1, 1], [1, -1]])[labels]
    points = torch.randint(4, 9, (count, 1, 2)) + torch.arange(-3, 4)[:, None] * steps[:, None]
    images[torch.arange(count)[:, None], 0, points[..., 0], points[..., 1]] += 4
    return images, labels


@every_algorithm
def test_a_stack_of_three_routed_layers_learns_down_to_its_first(routing):
    stack = torch.nn.Sequential(
        nn.PrimaryCapsules(1, types=3, dim=8, kernel_size=3, stride=1),
        nn.ConvCapsules(3, 8, 4, 8, kernel_size=3, stride=2, routing=routing),
        nn.ConvCapsules(4, 8, 4, 8, kernel_size=3, stride=1, routing=routing),
        nn.DenseCapsules(4, 8, 4, 8, shared=True, positions=9, routing=routing),
    )
    optimiser = torch.optim.Adam(stack.parameters(), 1e-2)
    for step in range(200):
        x, y = bars(16)
        optimiser.zero_grad()
        nn.margin_loss(stack(x).activations, y).backward()
        if step == 0:
            first, third = (next(stack[index].parameters()).grad.norm() for index in (0, 2))
            assert first > 0.01 * third > 0
        optimiser.step()
    x, y = bars(200)
    assert (stack(x).activations.argmax(1) == y).float().mean() > 0.9


@every_algorithm
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_shapes_couplings_and_independent_samples(routing, rank):
    layer = nn.ConvCapsules(3, 8, 5, 8, 3, stride=2, padding=1, rank=rank, routing=routing)
    poses = nn.squash(torch.randn(2, *(7, 4, 6)[:rank], 3, 8))
    parents, grid = layer(poses, return_couplings=True), (4, 2, 3)[:rank]
    assert layer.output_grid(poses.shape[1:-2]) == grid
    assert parents.poses.shape == (2, *grid, 5, 8)
    assert parents.couplings.shape[1:] == (2, *grid, 3**rank * 3, 5)
    assert 0 <= parents.activations.min() <= parents.activations.max() <= 1
    alone = layer(poses[1:])
    assert alone.couplings is None
    torch.testing.assert_close(alone.poses, parents.poses[1:], atol=1e-4, rtol=1e-4)


@every_algorithm
@pytest.mark.parametrize("length", [0, 1e-20, 1e4])
def test_extreme_lengths_stay_finite(routing, length):
    layer = nn.DenseCapsules(7, 8, 3, 8, routing=routing)
    poses = (length * torch.randn(2, 7, 8)).requires_grad_()
    parents = layer(poses)[:2]
    grads = torch.autograd.grad(sum(each.sum() for each in parents), [poses, *layer.parameters()])
    assert all(each.isfinite().all() for each in (*parents, *grads))


@every_algorithm
def test_a_window_over_the_whole_grid_is_a_dense_layer(routing):
    windowed = nn.ConvCapsules(2, 8, 3, 8, kernel_size=(4, 5), routing=routing)
    dense = nn.DenseCapsules(40, 8, 3, 8, routing=routing)
    dense.load_state_dict(windowed.state_dict())
    poses = nn.squash(torch.randn(2, 4, 5, 2, 8))
    torch.testing.assert_close(windowed(poses).poses[:, 0, 0], dense(poses).poses)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_each_dynamic_window_is_routed_as_its_own_dense_layer(rank):
    kernel, stride, padding = (2, 3, 1)[:rank], (2, 1, 3)[:rank], (1, 0, 2)[:rank]
    layer = nn.ConvCapsules(2, 8, 3, 16, kernel, stride, padding, rank=rank, backend="cpu")
    dense = nn.DenseCapsules(len(layer.weight), 8, 3, 16, backend="reference")
    dense.load_state_dict(layer.state_dict())
    poses = nn.squash(torch.randn(2, *(5, 6, 4)[:rank], 2, 8))
    padded = torch.nn.functional.pad(poses, [0] * 4 + [pad for pad in padding[::-1] for _ in "ab"])
    parents = layer(poses).poses
    for place in itertools.product(*map(range, parents.shape[1:-2])):
        window = [slice(n * s, n * s + k) for n, s, k in zip(place, stride, kernel, strict=True)]
        torch.testing.assert_close(parents[:, *place], dense(padded[:, *window]).poses)


def test_self_routing_follows_its_equations():
    layer = nn.DenseCapsules(3, 4, 2, 5, shared=True, routing="self")
    poses, activations = torch.randn(1, 6, 4), torch.rand(1, 6, 1)
    couplings = torch.stack(
        [(poses[0, i] @ layer.routing.router[i % 3]).softmax(0) for i in range(6)]
    )
    shares = (couplings * activations)[..., None]
    parents = layer(nn.Capsules(poses, activations[..., 0]))
    expected = (shares * compute_votes(poses, layer.weight)).sum(1) / shares.sum(1)
    torch.testing.assert_close(parents.poses, expected)
    torch.testing.assert_close(parents.activations, shares.sum(1)[..., 0] / activations.sum())


def test_attention_follows_its_equations():
    layer, poses = nn.DenseCapsules(6, 4, 2, 9, routing="attention"), torch.randn(1, 6, 4)
    torch.nn.init.normal_(layer.routing.prior, std=0.1)
    votes = compute_votes(poses, layer.weight)[0]
    shares = (torch.einsum("ijd,kjd->ij", votes, votes) / 3).softmax(1) + layer.routing.prior
    expected = nn.squash(torch.einsum("ij,ijd->jd", shares, votes))
    torch.testing.assert_close(layer(poses).poses[0], expected)


def test_votes_of_matrices_are_summed_with_their_shares():
    poses, weight, shares = torch.randn(2, 6, 8), torch.randn(3, 5, 7, 4), torch.rand(2, 6, 5)
    votes = compute_votes(poses, weight)
    torch.testing.assert_close(votes[1, 4, 2].view(2, 7), poses[1, 4].view(2, 4) @ weight[1, 2].T)
    torch.testing.assert_close(sum_votes(poses, weight, shares), (shares[..., None] * votes).sum(1))


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"routing": "self", "backend": "cpu"}, (1, 4, 4, 2, 8), "has no kernel"),
        ({"routing": "uniform", "iterations": 2}, (1, 4, 4, 2, 8), "option of uniform routing"),
        ({}, (1, 4, 2, 8), "2 grid axes, got 1"),
        ({}, (1, 2, 4, 2, 8), "does not fit"),
        ({}, (1, 4, 4, 3, 8), "Expected 2 child types"),
        ({"stride": (1, 2, 3)}, (1, 4, 4, 2, 8), "1 or 2 numbers"),
    ],
)
def test_mistakes_are_named(options, shape, message):
    with pytest.raises(CapsnetError, match=message):
        nn.ConvCapsules(2, 8, 3, 8, **options)(torch.zeros(shape))


@every_algorithm
@pytest.mark.parametrize("name", ["capsnet", "compact-capsnet", "matrix-capsnet-small"])
def test_every_capsule_model_takes_every_algorithm(routing, name):
    model = capsnet.create_model(name, (1, 19, 21), 3, routing=routing).double()
    x, y = torch.rand(2, 1, 19, 21, dtype=torch.float64), torch.arange(2)
    out = model(x, y)
    capsnet.create_loss(model)(out, x, y).backward()
    assert (out.logits.shape, out.logits.dtype) == ((2, 3), torch.float64)
    assert 0 < next(model.parameters()).grad.norm() < torch.inf
