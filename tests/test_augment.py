from itertools import product

import pytest
import torch

from capsnet import CapsnetError
from capsnet.data.augment import Augmentation, augment, default_augmentation


def draws(seed=0):
    return torch.Generator().manual_seed(seed)


def moves_of_a_dot(spatial, augmentation):
    centre = torch.tensor(spatial) // 2
    x = torch.zeros(600, 2, *spatial)
    x[:, :, *centre] = 1
    changed = augment(x, augmentation, draws())
    assert changed.shape == x.shape
    assert torch.equal(changed[:, 0], changed[:, 1])
    places = changed[:, 0].nonzero()
    assert places[:, 0].tolist() == list(range(600))
    return {tuple(move.tolist()) for move in places[:, 1:] - centre}


@pytest.mark.parametrize(
    ("spatial", "shift", "reaches"),
    [
        ((15,), 3, (3,)),
        ((7, 9), 2, (2, 2)),
        ((5, 6, 7), 1, (1, 1, 1)),
        ((3, 16, 16), 2, (0, 2, 2)),
        ((1, 20), 2, (0, 2)),
    ],
)
def test_every_shift_within_reach_occurs_and_no_other(spatial, shift, reaches):
    expected = set(product(*[range(-reach, reach + 1) for reach in reaches]))
    assert moves_of_a_dot(spatial, Augmentation(shift=shift)) == expected


def test_a_shift_repeats_the_edge_and_never_wraps():
    ramp = torch.arange(1.0, 11).expand(50, 1, 10)
    shifted = augment(ramp, Augmentation(shift=12), draws())
    assert shifted.min() == 1
    assert set(shifted.diff().unique().tolist()) == {0, 1}


def test_mirroring_flips_about_half_along_the_last_axis():
    x = torch.randn(400, 3, 4, 5)
    changed = augment(x, Augmentation(mirror=True), draws())
    kept, flipped = ((changed == each).flatten(1).all(1) for each in (x, x.flip(-1)))
    assert torch.equal(kept, ~flipped)
    assert 160 < flipped.sum() < 240


def test_the_generator_alone_decides_and_the_input_is_kept():
    x = torch.randn(8, 3, 12, 12)
    original, both = x.clone(), Augmentation(shift=2, mirror=True)
    first = augment(x, both, draws(1))
    assert torch.equal(first, augment(x, both, draws(1)))
    assert not torch.equal(first, augment(x, both, draws(2)))
    assert torch.equal(x, original)


def test_feature_vectors_are_never_changed():
    x = torch.randn(8, 12)
    assert torch.equal(augment(x, Augmentation(shift=2, mirror=True), draws()), x)


@pytest.mark.parametrize("mirror_safe", [False, True])
def test_images_flip_only_where_that_is_safe(mirror_safe):
    chosen = default_augmentation((1, 28, 28), "single-label", mirror_safe)
    assert chosen == Augmentation(shift=2, mirror=mirror_safe)


@pytest.mark.parametrize(
    ("shape", "task"),
    [
        ((1, 28, 28), "regression"),
        ((1, 1000), "single-label"),
        ((1, 1, 1000), "single-label"),
        ((200, 25, 25), "single-label"),
        ((30,), "multi-label"),
    ],
)
def test_nothing_moves_where_position_may_be_the_answer(shape, task):
    assert default_augmentation(shape, task, mirror_safe=True) == Augmentation()


def test_turns_and_zooms_cover_their_range_and_no_more():
    x = torch.zeros(400, 1, 41, 61)
    x[:, :, 19:22, 39:42] = 1  # 10 pixels right of the centre
    ink = augment(x, Augmentation(rotate=30, zoom=1.5), draws())[:, 0]
    right = (ink.sum(1) * torch.arange(-30, 31)).sum(1) / ink.sum((1, 2))
    down = (ink.sum(2) * torch.arange(-20, 21)).sum(1) / ink.sum((1, 2))
    degrees, zoom = torch.atan2(down, right).rad2deg(), torch.hypot(down, right) / 10
    assert [degrees.min(), degrees.max()] == pytest.approx([-30, 30], abs=1)
    assert [zoom.min(), zoom.max()] == pytest.approx([1 / 1.5, 1.5], abs=0.03)


@pytest.mark.parametrize("spatial", [(20,), (12, 16), (6, 7, 8)])
def test_erasing_sets_one_patch_to_the_mean(spatial):
    x = torch.randn(200, 2, *spatial, generator=draws())
    erased = augment(x, Augmentation(erase=3), draws())
    changed = (erased != x)[:, 0].flatten(1)
    assert changed.sum(1).max() == 3 ** len(spatial) and changed.any(1).all()
    means = x.flatten(2).mean(2)[:, :1].expand_as(changed)
    assert torch.allclose(erased[:, 0].flatten(1)[changed], means[changed], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "shape", "message"),
    [
        ({"rotat": 10}, (1, 8, 8), "Did you mean 'rotate'"),
        ({"rotate": 360}, (1, 8, 8), "from 0 to 180"),
        ({"zoom": float("nan")}, (1, 8, 8), "from 1 to 4"),
        ({"shift": 1.5}, (1, 8, 8), "whole number"),
        ({"mirror": "no"}, (1, 8, 8), "true or false"),
        ({"rotate": 10}, (1, 8), "take images"),
    ],
)
def test_bad_changes_are_refused(changes, shape, message):
    with pytest.raises(CapsnetError, match=message):
        Augmentation().changed(changes, shape)


def test_clutter_comes_from_the_middle_of_other_samples():
    x = torch.zeros(50, 1, 24, 24)
    x[..., 4:20, 4:20] = torch.arange(1.0, 51)[:, None, None, None]
    cluttered = augment(x, Augmentation(clutter=4), draws())
    pasted = cluttered != x
    assert pasted.sum((1, 2, 3)).max() == 2 * 4 * 4 and pasted.any((1, 2, 3)).all()
    assert (cluttered[pasted] > 0).all()
