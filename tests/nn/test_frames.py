"""The layers of frame capsules."""

import pytest
import torch

from capsnet import CapsnetError, create_loss, create_model, nn
from capsnet.data.warping import similarity, warp
from capsnet.nn.usual_frames import pick
from capsnet.routing import frame_routing


def turn_gap(a, b):
    return ((a - b + 180) % 360 - 180).abs()


@pytest.mark.parametrize("shape", [(12, 12), (11, 14), (9, 9)])
@pytest.mark.parametrize(("size", "stride"), [(5, 1), (6, 2)])
def test_a_quarter_turn_turns_the_map_and_moves_its_fields_on(shape, size, stride):
    stem = torch.nn.Sequential(
        nn.SteerableConv2d(3, 2, size, stride=stride, lifts=True),
        nn.OrientationNorm(2),
        torch.nn.ReLU(),
        nn.SteerableConv2d(2, 3, size, stride=stride),
    ).double()
    x = torch.rand(2, 3, *shape, dtype=torch.float64)
    expected = stem(x).rot90(1, (2, 3)).roll(2 * 3, 1)
    torch.testing.assert_close(stem(x.rot90(1, (2, 3))), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("shape", [(1, 40, 40), (3, 27, 34), (2, 5, 5)])
@pytest.mark.parametrize("options", [{}, {"groups": 6, "orientations": 12}, {"looks": 3}])
def test_an_untrained_model_is_exact_under_quarter_turns(shape, options):
    channels, height, width = shape
    model = create_model("frame-capsnet", shape, 4, **options).double().eval()
    twin = create_model("frame-capsnet", (channels, width, height), 4, **options).double().eval()
    twin.load_state_dict(model.state_dict())
    x = torch.rand(3, *shape, dtype=torch.float64)
    before, after = model(x), twin(x.rot90(1, (2, 3)))
    assert before.logits.std(0).min() > 1e-5
    torch.testing.assert_close(after.logits, before.logits, atol=1e-7, rtol=0)
    right, down, angle, scale = before.frames.unbind(2)
    expected = torch.stack([down, width - 1 - right, scale], 2)
    torch.testing.assert_close(after.frames[..., [0, 1, 3]], expected, atol=1e-4, rtol=0)
    assert turn_gap(after.frames[..., 2], angle + 90).max() < 1e-2


def planted(layer, position, degrees, scale):
    """Parts that are just where the first whole expects them."""
    direction = similarity(torch.tensor(float(degrees)))[:, 0]
    whole = [torch.as_tensor(each).float() for each in (0, position, direction, scale)]
    wholes = nn.Frames(*(each.expand(1, 2, 1, *each.shape) for each in whole))
    parts = nn.Frames(*(each[:, 0].transpose(1, 2) for each in layer.expected_parts(wholes)))
    return parts._replace(logits=torch.full_like(parts.logits, 9))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(("degrees", "scale"), [(0, 1), (70, 1.5), (-160, 0.7)])
@torch.no_grad()
def test_routing_finds_the_frame_that_placed_the_parts(backend, degrees, scale):
    layer = nn.FrameCapsules(30, 2, iterations=6, backend=backend)
    layer.veto.zero_()
    parts = planted(layer, (3, -2), degrees, scale)
    wholes = layer(parts)
    best = pick(wholes, wholes.logits.argmax(2))
    assert best.position[0, 0, 0].tolist() == pytest.approx([3, -2], abs=0.02)
    assert turn_gap(best.angle[0, 0, 0], degrees) < 0.1
    assert best.scale[0, 0, 0] == pytest.approx(scale, rel=0.04)
    jumbled = layer(parts._replace(position=parts.position.roll(1, 1)))
    assert best.logits[0, 0, 0] > 10 + max(best.logits[0, 1, 0], jumbled.logits[0, 0].max())

    guesses, votes = layer.trace(parts, wholes.logits.argmax(2))
    torch.testing.assert_close(guesses.position[:, -1], best.position[:, :, 0])
    assert (votes.position[0, -1, 0] - torch.tensor([3, -2])).abs().max() < 0.2
    assert turn_gap(votes.angle[0, -1, 0], degrees).max() < 0.1
    assert votes.presence[0, -1, 0].sum() == pytest.approx(1)


@pytest.mark.parametrize(("samples", "types", "regions", "count"), [(1, 1, 1, 4), (35, 7, 9, 40)])
def test_the_kernel_matches_the_reference(samples, types, regions, count):
    shapes = (samples, types, regions, 5), (types, 6, count), (samples, 5, count)
    given, grad = [torch.rand(shape) for shape in shapes], torch.randn(samples, count)

    def run(backend, dtype):
        parts, slots, guesses = (each.to(dtype).requires_grad_() for each in given)
        mass = frame_routing.agreeing_mass(parts, slots, guesses, backend)
        found = frame_routing.search(parts, slots, guesses, 2, backend)[-1]
        return mass, found, *torch.autograd.grad(mass, (parts, slots), grad.to(dtype))

    for actual, right in zip(
        run("cpu", torch.float32), run("reference", torch.float64), strict=True
    ):
        assert (actual - right).abs().max() < 1e-4 * right.abs().max()
    given[0].requires_grad_(False)[0, 0, 0, 1] = torch.nan
    assert run("cpu", torch.float32)[0][0].isnan().all()


def test_the_usual_frame_in_training_becomes_the_identity():
    usual = nn.UsualFrames(1)
    direction = similarity(torch.tensor(50.0))[:, 0]
    seen = [torch.as_tensor(each).float() for each in (0, (1, -2), direction, 0.6)]
    seen = nn.Frames(*(each.expand(4, 1, 1, *each.shape) for each in seen))
    usual(seen)
    restated = usual.eval()(seen)
    assert restated.position.abs().max() < 1e-5 and restated.angle.abs().max() < 1e-3
    assert restated.scale.flatten().tolist() == pytest.approx([1] * 4)
    for actual, right in zip(usual.invert(restated), seen, strict=True):
        torch.testing.assert_close(actual, right)


def test_training_images_at_all_angles_leave_no_prior():
    usual, direction = nn.UsualFrames(1), similarity(torch.arange(8) * 45.0)[:, None, None, :, 0]
    seen = nn.Frames(torch.zeros(8, 1, 1), torch.zeros(8, 1, 1, 2), direction, torch.ones(8, 1, 1))
    assert usual.as_in_training(usual(seen)).abs().max() < 1e-4


def test_the_extent_of_edges_follows_a_zoom():
    x = torch.zeros(2, 1, 64, 64)
    x[..., 24:40, 22:42] = 1
    x = warp(x, similarity(torch.zeros(2), torch.tensor([1, 1.5])), torch.zeros(2, 2))
    sizes = nn.extent(nn.local_contrast(x, 1), torch.zeros(2, 1, 1, 2), torch.full((2, 1, 1), 50))
    assert sizes[1] / sizes[0] == pytest.approx(1.5, rel=0.03)


@pytest.mark.parametrize("options", [{"groups": 5}, {"trained_upright": True}, {"pooling": True}])
@pytest.mark.parametrize("fill", [torch.zeros, torch.rand])
def test_variants_have_finite_gradients_even_on_blank_images(options, fill):
    model, x = create_model("frame-capsnet", (1, 16, 16), 3, **options), fill(4, 1, 16, 16)
    y = torch.tensor([0, 1, 2, 0])
    create_loss(model)(model(x, y), x, y).backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert fill is torch.zeros or all(each.grad.any() for each in model.parameters())


def test_equivariance_error_tells_an_equivariant_model_from_a_cnn():
    x = torch.rand(8, 1, 20, 20)
    model = create_model("frame-capsnet", (1, 20, 20), 3)
    exact = nn.equivariance_error(model, x, rotate=90)
    assert model.training and max(exact) < 0.02
    assert nn.equivariance_error(model, x, rotate=20).angle > 0.1
    lopsided = nn.equivariance_error(lambda x: x[:, 0, :3, 0], x, rotate=90)
    assert lopsided.scores > 0.5 and lopsided.angle is None
    with pytest.raises(CapsnetError, match="float tensor of images"):
        nn.equivariance_error(model, x[0])


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 50), {}, "takes images"),
        ((1, 9, 9), {"orientations": 6}, "multiple of 4"),
        ((1, 9, 9), {"prior": "uprigt"}, "Did you mean 'upright'"),
        ((1, 9, 9), {"groups": -1}, "groups to be"),
        ((1, 9, 9), {"task": "regression", "prior": "upright"}, "no class frame"),
        ((1, 9, 9), {"iterations": 10**6}, "at most"),
        ((1, 9, 9), {"pooling": True, "prior": "upright"}, "With pooling"),
    ],
)
def test_bad_options_are_refused(shape, options, message):
    with pytest.raises(CapsnetError, match=message):
        create_model("frame-capsnet", shape, 2, **options)
