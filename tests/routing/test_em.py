import math
import random

import pytest
import torch
from torch.func import functional_call

from capsnet import CapsnetError, nn
from capsnet.routing import AllToAll, LayerShape, Shared, Windows
from capsnet.routing.em_routing import EMRouting, fused
from capsnet.routing.em_routing.reference import PRIOR_MASS

BACKENDS = ["reference", "cpu"]


def children(*shape, dim=16):
    return nn.Capsules(torch.randn(*shape, dim), torch.rand(shape))


def by_the_equations(layer, poses, activations):
    """The equations of docs/routing.md for one sample on a 1-D grid, a parent at a time."""
    em, (length, types, _) = layer.routing, poses.shape
    (size,), (stride,), (padding,) = layer.kernel_size, layer.stride, layer.padding
    parents = [(q, j) for q in range(layer.output_grid([length])[0]) for j in range(len(em.beta_a))]
    votes = {
        ((p, t), (q, j)): (poses[p, t].view(4, 4) @ layer.weight[offset * types + t, j].T).flatten()
        for q, j in parents
        for offset in range(size)
        for t in range(types)
        if 0 <= (p := q * stride - padding + offset) < length
    }
    expected_mass = len({child for child, _ in votes}) / len(parents)
    fit = dict.fromkeys(votes, 1.0)
    mean, active = {parent: torch.zeros(16) for parent in parents}, {}
    for step in range(1, em.iterations + 1):
        totals = {child: sum(f for (i, _), f in fit.items() if i == child) for child, _ in fit}
        share = {(i, j): f / totals[i] * activations[i] for (i, j), f in fit.items()}
        for parent in parents:
            seen = [(share[key], votes[key]) for key in votes if key[1] == parent]
            mass, seen = sum(r for r, _ in seen), [*seen, (PRIOR_MASS, mean[parent])]
            mean[parent] = sum(r * vote for r, vote in seen) / (mass + PRIOR_MASS)
            spread = sum(r * (vote - mean[parent]) ** 2 for r, vote in seen) / (mass + PRIOR_MASS)
            sigma = (spread + em.variance_floor).sqrt()
            cost = mass / expected_mass * (em.beta_u[parent[1]] + sigma.log().mean())
            scale = em.inverse_temperature * step / em.iterations
            active[parent] = torch.sigmoid(scale * (em.beta_a[parent[1]] - cost))
            gaussian = torch.distributions.Normal(mean[parent], sigma)
            for key in (key for key in votes if key[1] == parent):
                fit[key] = (
                    active[parent] * gaussian.log_prob(votes[key]).sum().exp() ** em.sharpness
                )
    return torch.stack(list(mean.values())), torch.stack(list(active.values()))


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 1, 1), (3, 2, 0), (2, 3, 1)])
def test_the_reference_follows_the_documented_equations(size, stride, padding):
    layer = nn.ConvMatrixCapsules(2, 3, size, stride, padding, rank=1).double()
    for beta in layer.routing.parameters():
        torch.nn.init.normal_(beta, std=0.3)
    poses, activations = (each.double() for each in children(1, 6, 2)[:2])
    actual = layer(nn.Capsules(poses, activations))
    expected = by_the_equations(layer, poses[0], activations[0])
    torch.testing.assert_close(
        (actual.poses.reshape(-1, 16), actual.activations.flatten()), expected
    )


def assert_layer_matches(assert_matches_reference, layer, inputs):
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def run(poses, activations, *values, backend):
        layer.routing.backend = backend
        state = dict(zip(names, values, strict=True))
        return functional_call(layer, state, (nn.Capsules(poses, activations),))[:2]

    assert_matches_reference(run, *inputs[:2], *parameters)


@pytest.mark.parametrize("seed", range(15))
def test_the_kernel_matches_the_reference_in_windows(assert_matches_reference, seed):
    draw, rank = random.Random(seed), 1 + seed % 3
    window = [[draw.randint(*limits) for _ in range(rank)] for limits in [(2, 3), (1, 4), (0, 1)]]
    types, parents = draw.choice([1, 3, 7]), draw.choice([5, 13, 16, 19, 32])
    layer = nn.ConvMatrixCapsules(types, parents, *window, rank=rank, iterations=1 + seed % 5)
    inputs = children(draw.choice([1, 2, 11]), *draw.sample([4, 6, 8], rank), types)
    assert_layer_matches(assert_matches_reference, layer, inputs)


def test_the_kernel_matches_the_reference_with_coordinates(assert_matches_reference):
    layer = nn.ClassMatrixCapsules(3, 7)
    assert_layer_matches(assert_matches_reference, layer, children(2, 5, 6, 3))


def test_the_kernel_matches_the_reference_on_vectors(assert_matches_reference):
    layer = nn.DenseCapsules(37, 6, 3, 5, routing="em")
    assert_layer_matches(assert_matches_reference, layer, children(19, 37, dim=6))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_childs_assignments_sum_to_one_over_all_parents_that_see_it(rank):
    grid = (5, 7, 4)[:rank]
    layer = nn.ConvMatrixCapsules(2, 3, kernel_size=3, stride=2, padding=1, rank=rank)
    couplings = layer(children(1, *grid, 2), return_couplings=True).couplings
    numbers = torch.arange(1, 2 * math.prod(grid) + 1)[None]
    owner = Windows(grid, layer.kernel_size, layer.stride, layer.padding).gather(numbers).flatten()
    totals = torch.zeros(3, numbers.numel() + 1).index_add(1, owner, couplings.sum(-1).flatten(1))
    torch.testing.assert_close(totals[:, 1:], torch.ones(3, numbers.numel()))
    assert couplings.sum(-1).min() < 0.5  # So the windows really shared some child.


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("iterations", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("case", ["identical votes", "one child", "no activation", "huge", "zero"])
def test_degenerate_input_stays_finite(case, iterations, backend):
    poses, activations, _ = children(2, 1 if case == "one child" else 9)
    weight = torch.randn(poses.shape[1], 3, 4, 4)
    if case == "identical votes":
        poses, weight = 30 * poses[:, :1].repeat(1, 9, 1), weight[:1].repeat(9, 1, 1, 1)
    poses = poses * {"huge": 1e4, "zero": 0}.get(case, 1)
    activations = activations * (case != "no activation")
    em = EMRouting(LayerShape(len(weight), 3, 16, 16), iterations=iterations, backend=backend)
    inputs = [each.requires_grad_() for each in (poses, activations, weight)]
    parents = em(*inputs, AllToAll())[:2]
    grads = torch.autograd.grad(sum(each.sum() for each in parents), [*inputs, *em.parameters()])
    assert all(each.isfinite().all() for each in (*parents, *grads))


@pytest.mark.parametrize("backend", BACKENDS)
def test_votes_that_agree_activate_their_parent(backend):
    layer = nn.DenseCapsules(30, 16, 2, 16, rows=4, routing="em", backend=backend)
    with torch.no_grad():
        layer.weight[:, 0] = torch.eye(4)
    pose = torch.randn(1, 1, 16)
    parents = layer(pose + 0.01 * torch.randn(1, 30, 16))
    torch.testing.assert_close(parents.poses[0, 0], pose[0, 0], atol=0.02, rtol=0)
    assert parents.activations[0, 0] > 0.9 > 0.6 > parents.activations[0, 1]


def test_mass_is_scaled_so_that_more_children_change_nothing():
    layer, (poses, activations, _) = (
        nn.DenseCapsules(4, 16, 3, 16, shared=True, routing="em"),
        children(2, 9, 4),
    )
    many = nn.Capsules(poses.repeat(1, 10, 1, 1), activations.repeat(1, 10, 1))
    expected = layer(nn.Capsules(poses, activations)).activations
    torch.testing.assert_close(layer(many).activations, expected, atol=2e-3, rtol=0)


def test_coordinates_are_added_to_the_last_column_of_each_vote():
    layer, activations = nn.ClassMatrixCapsules(1, 1, iterations=1), torch.zeros(1, 4, 5, 1)
    activations[0, 3, 0] = 1
    pose = layer(nn.Capsules(torch.zeros(1, 4, 5, 1, 16), activations)).poses.view(4, 4)
    expected = torch.zeros(4, 4)
    expected[:2, 3] = torch.tensor([3.5 / 4 - 0.5, 0.5 / 5 - 0.5])
    torch.testing.assert_close(pose, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("field", [0, 1])
def test_nan_in_one_sample_comes_out_and_stays_there(backend, field):
    inputs = children(3, 5, 5, 2)
    inputs[field][1, 2, 2, 0] = torch.nan
    parents = nn.ConvMatrixCapsules(2, 3, backend=backend)(inputs)
    assert parents.activations.isnan().flatten(1).any(1).tolist() == [False, True, False]


def test_the_kernel_runs_under_autocast_and_in_one_compiled_graph():
    layer, inputs = nn.ConvMatrixCapsules(2, 3, 3, 2, 1, backend="cpu"), children(2, 5, 6, 2)
    results = []
    for run, narrow in [
        (layer, False),
        (torch.compile(layer, fullgraph=True, backend="aot_eager"), True),
    ]:
        with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
            activations = run(inputs).activations
        results.append((activations, *torch.autograd.grad(activations.sum(), layer.weight)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("uniform", [True, False])
def test_the_operator_keeps_pytorchs_rules(uniform):
    shapes = [(2, 6, 4, 4), (2, 6), (3, 4, 4, 16), (2, 33, 16)]
    tensors = [torch.rand(shape, requires_grad=True) for shape in shapes]
    tables = Shared().tables(6, 3, torch.device("cpu"))
    operands = (*tensors[:3], None if uniform else tensors[3], *tables, 5, "cpu")
    torch.library.opcheck(fused.moments_of_votes, operands)


def test_second_derivatives_name_the_reference():
    layer = nn.ConvMatrixCapsules(2, 3, backend="cpu")
    total = layer(children(1, 4, 4, 2)).activations.sum()
    with pytest.raises(CapsnetError, match="backend='reference'"):
        torch.autograd.grad(total, layer.weight, create_graph=True)
