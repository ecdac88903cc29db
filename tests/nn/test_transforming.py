import itertools

import pytest
import torch

import capsnet
from capsnet.errors import CapsnetError
from capsnet.models.transformations import DRAWS, Ranges
from capsnet.nn.pose_losses import capsule_drift, drawing_loss
from capsnet.nn.poses import TRANSFORMS, PoseSpace
from capsnet.nn.transforming import WholeCapsules, resample

SPACES = [PoseSpace(*kind, reach=3) for kind in itertools.product(TRANSFORMS, (False, True))]
every_space = pytest.mark.parametrize("space", SPACES, ids=str)


def create(shape=(1, 12, 10), **options):
    return capsnet.create_model("transforming-autoencoder", shape, **{"capsules": 4} | options)


def scene(space):
    """Presences, poses and transformations for five images of six capsules."""
    change = Ranges(shift=3).draw(space, torch.rand(5, DRAWS))
    return torch.rand(5, 6), space.from_offsets(torch.randn(5, 6, space.freedom)), change


@pytest.mark.parametrize("levels", [1, 2])
@pytest.mark.parametrize(
    ("transform", "lighting", "shape"),
    [
        ("translation", False, (2,)),
        ("affine", False, (3, 3)),
        ("3d", False, (4, 4)),
        ("translation", True, (4,)),
        ("affine", True, (11,)),
        ("3d", True, (18,)),
    ],
)
def test_one_image_gives_poses_and_every_weight_learns(transform, lighting, shape, levels):
    model = create((2, 12, 10), transform=transform, lighting=lighting, levels=levels, field_size=6)
    x, change = torch.rand(1, 2, 12, 10), model.ranges[-1].draw(model.space, torch.rand(1, DRAWS))
    presence, poses = model.encode(x)
    assert presence.shape == (1, 4) and poses.shape == (1, 4, *shape)
    assert model(x, change).reconstruction.shape == x.shape
    sum(model.pair_loss(x, x.flip(3), change, level + 1) for level in range(levels)).backward()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in model.parameters())


@pytest.mark.parametrize("transform", ["affine", "3d"])
def test_a_transformation_multiplies_from_the_left(transform):
    space = PoseSpace(transform)
    _, poses, change = scene(space)
    torch.testing.assert_close(space.compose(change[:, None], poses), change[:, None] @ poses)
    torch.testing.assert_close(space.invert(change), change.inverse())


@every_space
def test_read_back_recovers_the_change_and_ignores_absent_capsules(space):
    presence, poses, change = scene(space)
    moved = space.compose(change[:, None], poses)
    presence[:, 0], moved[:, 0] = 0, 50
    torch.testing.assert_close(space.read_back(presence, poses, moved), change, atol=1e-3, rtol=0)


@every_space
def test_read_back_of_collapsed_or_absent_capsules_is_finite(space):
    poses = torch.zeros(2, 3, *space.shape)
    assert space.read_back(torch.zeros(2, 3), poses, poses).isfinite().all()


@every_space
def test_wholes_move_exactly_with_their_parts(space):
    (presence, poses, change), layer = scene(space), WholeCapsules(space, 6, 3)
    moved = layer(presence, space.compose(change[:, None], poses)).poses
    expected = space.compose(change[:, None], layer(presence, poses).poses)
    torch.testing.assert_close(moved, expected, atol=1e-4, rtol=0)


def test_capsules_share_no_units():
    model, x = create(transform="affine"), torch.rand(3, 1, 12, 10)
    model.encode(x).poses[:, 2].sum().backward()
    for weight in (model.recognition.fields.weight, model.recognition.hidden[0].weight):
        assert weight.grad.reshape(4, -1).any(1).tolist() == [False, False, True, False]
    presence, poses = torch.rand(3, 4), model.encode(x).poses.detach()
    draw = model.generation[0]
    alone = [draw(presence * mask, poses) for mask in torch.eye(4)]
    torch.testing.assert_close(sum(alone), draw(presence, poses))


def test_shrinking_axes_does_not_lower_the_drift():
    space = PoseSpace("affine")
    (presence, moved, _), seen = scene(space), scene(space)[1]
    small = torch.tensor([0.01, 0.01, 1])
    drifts = [capsule_drift(space, presence, moved * each, seen * each) for each in (1, small)]
    torch.testing.assert_close(*drifts, rtol=1e-3, atol=0)


def test_only_harmless_overshoot_is_free():
    drawing, target = torch.tensor([-1.0, 2.0, -1.0]), torch.tensor([0.0, 1.0, 1.0])
    assert drawing_loss(drawing, target, clipped=True) == pytest.approx(4 / 3)
    assert drawing_loss(drawing, target, clipped=False) == pytest.approx(6 / 3)


def test_resampling_is_bilinear_and_keeps_grey():
    x = torch.rand(2, 3, 5, 7)
    expected = torch.nn.functional.interpolate(x, (8, 14), mode="bilinear")
    torch.testing.assert_close(resample(x, (8, 14)), expected)
    torch.testing.assert_close(resample(torch.ones(1, 9, 14), (4, 5)), torch.ones(1, 4, 5))


def test_float_images_of_any_width_and_plain_shifts_are_taken():
    model, x = create(), torch.rand(2, 1, 12, 10)
    expected = model(x, model.transformation(shift=(1, 2))).reconstruction
    for images in (x.double(), x.double().numpy()):
        torch.testing.assert_close(model(images, (1.0, 2.0)).reconstruction, expected)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: create(transform="afine"), "Did you mean 'affine'"),
        (lambda: create(levels=3), "levels to be from 1 to 2"),
        (lambda: create(capsules=0), "capsules"),
        (lambda: create(shift=float("nan")), "shift"),
        (lambda: create((1, 50)), "takes images"),
        (lambda: create().encode(torch.rand(1, 12, 10)), r"\[B, 1, 12, 10\]"),
        (lambda: create()(torch.rand(2, 1, 12, 10), torch.tensor([0, 1])), "takes no labels"),
        (lambda: create().encode(torch.ones(1, 1, 12, 10).byte()), "floats in 0..1"),
        (lambda: create().read_back(*torch.rand(2, 2, 1, 12, 10)), "model.encode returns"),
        (lambda: create().read_back(*((None, torch.rand(n)) for n in (2, 3))), "as many images"),
        (lambda: create().pair_loss(torch.rand(2), torch.rand(1), None), "target for each source"),
        (lambda: create().transformation(shift="left"), "2 finite numbers, got 'left'"),
        (lambda: capsnet.create_loss(create()), "pair_loss"),
        (lambda: create().transformation(rotate=5), "cannot apply rotate"),
        (lambda: create().transformation(shift=3), "2 finite numbers"),
        (lambda: create(transform="affine").transformation(scale=0), "above 0"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(CapsnetError, match=message):
        attempt()
