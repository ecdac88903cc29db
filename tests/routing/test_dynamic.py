import random

import pytest
import torch

from capsnet import CapsnetError
from capsnet.routing import dynamic
from capsnet.routing.dynamic_routing import fused

BACKENDS = ["reference", "cpu"]


def operands(batch=19, children=35, parents=3, dim=16, columns=8):
    weight = torch.randn(children, parents, dim, columns) * (parents / children / columns) ** 0.5
    return torch.randn(batch, children, columns), weight


def by_the_paper(poses, weight, iterations, bias, leaky):
    """Procedure 1 for one sample, a child and a parent at a time."""
    children, parents = range(weight.shape[0]), range(weight.shape[1])
    logits = torch.zeros(weight.shape[:2], dtype=poses.dtype)
    for _ in range(iterations):
        couplings = torch.stack([row.exp() / (row.exp().sum() + leaky) for row in logits])
        outputs = []
        for j in parents:
            s = bias[j] + sum(couplings[i, j] * weight[i, j] @ poses[i] for i in children)
            outputs.append(s @ s / (1 + s @ s) * s / s.norm())
            for i in children:
                logits[i, j] += weight[i, j] @ poses[i] @ outputs[j]
    return torch.stack(outputs), couplings


@pytest.mark.parametrize("leaky", [False, True])
@pytest.mark.parametrize("iterations", [1, 2, 3])
def test_the_reference_follows_the_paper(iterations, leaky):
    poses, weight = (each.double() for each in operands(2, 7, 3, 4, 5))
    bias = 0.1 * torch.randn(3, 4, dtype=torch.float64)
    options = {"bias": bias, "leaky": leaky, "return_couplings": True}
    parents, couplings = dynamic(poses, weight, iterations, **options)
    assert couplings.shape == (iterations, 2, 7, 3)
    for sample in range(2):
        expected = by_the_paper(poses[sample], weight, iterations, bias, leaky)
        torch.testing.assert_close((parents[sample], couplings[-1, sample]), expected)


def test_gradients_flow_through_every_round():
    inputs = [each.double().requires_grad_() for each in operands(2, 5, 3, 4, 6)]
    assert torch.autograd.gradcheck(dynamic, inputs)


# Each (rows, D, K) is compiled once, so only the other sizes are drawn freely.
@pytest.mark.parametrize(("rows", "dim", "columns"), [(1, 16, 8), (1, 7, 6), (2, 5, 3)])
@pytest.mark.parametrize("seed", range(10))
def test_the_kernel_matches_the_reference(assert_matches_reference, seed, rows, dim, columns):
    draw = random.Random(seed)
    free = [size for size in range(1, 40) if size not in (rows, dim, columns)]
    batch, types, parents = draw.sample(free, 3)
    positions, iterations, leaky = draw.choice([1, 1, 11]), 1 + seed % 5, seed % 3 == 0
    poses = torch.randn(batch, positions * types, rows * columns)
    weight = operands(1, types, parents, dim, columns)[1] / positions**0.5

    def route(poses, weight, bias, backend):
        options = {"bias": bias, "leaky": leaky, "shared": positions > 1, "backend": backend}
        return dynamic(poses, weight, iterations, **options)

    assert_matches_reference(route, poses, weight, 0.1 * torch.randn(parents, rows * dim))


def test_the_kernel_reads_views(assert_matches_reference):
    def route(poses, weight, backend):
        views = poses.permute(2, 0, 1)[::2], weight.permute(3, 2, 1, 0)
        return dynamic(*views, backend=backend).sum(0)

    assert_matches_reference(route, torch.randn(35, 8, 41), 0.1 * torch.randn(8, 16, 3, 35))


def test_gradients_can_be_differentiated_again(assert_matches_reference):
    def penalty(poses, weight, backend):
        total = dynamic(poses, weight, backend=backend).square().sum()
        return torch.autograd.grad(total, poses, create_graph=True)

    assert_matches_reference(penalty, *operands())


@pytest.mark.parametrize("iterations", [1, 3])
def test_shared_matrices_equal_repeated_ones(iterations):
    poses, weight = operands(children=35)[0], operands(children=5)[1]
    expected = dynamic(poses, weight.repeat(7, 1, 1, 1), iterations)
    torch.testing.assert_close(dynamic(poses, weight, iterations, shared=True), expected)


def test_each_child_shares_itself_among_the_parents():
    couplings = dynamic(*operands(), return_couplings=True)[1]
    torch.testing.assert_close(couplings.sum(3), torch.ones(3, 19, 35))
    assert (dynamic(*operands(), leaky=True, return_couplings=True)[1].sum(3) < 1).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_sample_is_routed_the_same_alone_or_in_a_batch(backend):
    poses, weight = operands()
    alone = torch.cat([dynamic(sample[None], weight, backend=backend) for sample in poses])
    torch.testing.assert_close(alone, dynamic(poses, weight, backend=backend))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("length", [0, 1e-20, 1e4])
def test_extreme_lengths_stay_finite(backend, length):
    poses, weight = operands()
    poses = (length * poses / poses.norm(dim=2, keepdim=True)).requires_grad_()
    parents = dynamic(poses, weight.requires_grad_(), backend=backend)
    for each in (parents, *torch.autograd.grad(parents.sum(), (poses, weight))):
        assert each.isfinite().all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_nan_in_one_sample_comes_out_and_stays_there(backend):
    poses, weight = operands()
    poses[4, 9, 2] = torch.nan
    spoiled = dynamic(poses, weight, backend=backend).isnan().flatten(1)
    assert spoiled[4].all()
    assert spoiled.any(1).sum() == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_autocast_leaves_routing_in_float32(backend):
    poses, weight = operands()
    poses = poses.bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        parents = dynamic(poses, weight, backend=backend)
    torch.testing.assert_close(parents, dynamic(poses.float(), weight, backend="reference"))
    assert torch.autograd.grad(parents.sum(), poses)[0].dtype == torch.bfloat16


def test_auto_serves_other_dtypes_empty_batches_and_torch_func():
    poses, weight = operands(64, 300)
    expected = dynamic(poses, weight)
    torch.testing.assert_close(dynamic(poses.double(), weight.double()).float(), expected)
    assert dynamic(poses[:0], weight).shape == (0, 3, 16)
    actual = torch.func.grad(lambda weight: dynamic(poses, weight).sum())(weight)
    dynamic(poses, weight.requires_grad_()).sum().backward()
    torch.testing.assert_close(actual, weight.grad, atol=1e-4, rtol=1e-4)


def test_the_operator_keeps_pytorchs_rules():
    tensors = [each.requires_grad_() for each in (*operands(), torch.randn(3, 16))]
    torch.library.opcheck(fused.route, (*tensors, 3, False, "cpu"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backend": "cpu", "return_couplings": True}, "cannot return couplings"),
        ({"poses": torch.zeros(2, 35, 8).double(), "backend": "gpu"}, "needs float32, bfloat16"),
        ({"backend": "fast"}, "Unknown backend"),
        ({"iterations": 0}, "iterations"),
        ({"bias": torch.zeros(16)}, r"bias of shape \[3, 16\]"),
        ({"poses": torch.zeros(2, 70, 8)}, "Expected 35 children"),
        ({"poses": torch.zeros(2, 35, 5)}, r"got \[2, 35, 5\]"),
        ({"poses": torch.zeros(2, 35, 8).double(), "backend": "cpu"}, "needs float32"),
        ({"poses": torch.zeros(2, 35, 8, device="meta"), "backend": "cpu"}, "on the CPU"),
    ],
)
def test_mistakes_are_named(change, message):
    poses, weight = operands()
    with pytest.raises(CapsnetError, match=message):
        dynamic(**{"poses": poses, "weight": weight} | change)
