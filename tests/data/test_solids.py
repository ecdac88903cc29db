import numpy as np
import pytest
import torch

from capsnet import CapsnetError
from capsnet.data import (
    count_duplicates,
    load_dataset,
    make_folds,
    make_split,
    render_solids,
    solids,
    viewpoint_pose,
)
from capsnet.data.ray_casting import cast_rays
from capsnet.data.solid_shapes import BALL, BOX, CYLINDER, shape_of
from capsnet.data.viewpoints import rotation, translation


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(solids, "_SPLITS", {"train": (5, 40), "val": (5, 20), "test": (10, 20)})


def centroid(pair):
    """[2, 2]: each eye's mean row and column of the object."""
    return np.array([np.argwhere(image > 0.11).mean(0) for image in pair.numpy()])


def draw_part(kind, placement, lamp):
    placements, images = placement[None, None], np.zeros((1, 128, 128), np.float32)
    parts = np.array([[kind]]), np.ones((1, 1)), placements, np.linalg.inv(placements)
    cast_rays(*parts, np.array([lamp], float), 500.0, images)
    return images[0]


@pytest.mark.parametrize(
    ("kind", "turn", "area"),
    [
        (BALL, 30, np.pi),
        (BOX, 0, 4),
        (BOX, 45, 4 * 2**0.5),
        (CYLINDER, 0, np.pi),
        (CYLINDER, 90, 4),
    ],
)
def test_a_distant_part_covers_the_area_of_its_outline(kind, turn, area):
    image = draw_part(kind, translation((0, 0, -1000)) @ rotation(1, turn), (0, 0, 0))
    covered = (image - 0.1) / 0.25
    assert covered.sum() / 32**2 == pytest.approx(area, rel=0.01)


def test_a_stretched_ball_is_shaded_by_its_true_normals():
    image = draw_part(BALL, translation((0, 0, -1000)) @ np.diag([2, 1, 1, 1]), (0.5, 0, 0))
    x, y = (96.5 - 64) / 32, 0.5 / 32
    normal = np.array([x / 4, y, (1 - x**2 / 4 - y**2) ** 0.5])
    assert image[63, 96] == pytest.approx(0.35 + 0.5 * normal[0] / np.linalg.norm(normal), abs=2e-3)


def test_the_pose_is_as_documented():
    front, top = (1, 0, 0, 1), (0, 1, 0, 1)
    assert np.allclose(viewpoint_pose(90, 0) @ front, (0, 0, -1, 1), atol=1e-6)
    assert np.allclose(viewpoint_pose(40, 90, (1, 2, 3)) @ top, (1, 2, 4, 1), atol=1e-6)


def test_shifts_move_the_image_and_depth_sets_the_disparity():
    shifts = [(0, 0, 0), (0.2, 0, 0), (0, 0.2, 0), (0, 0, 0.5)]
    still, right, up, near = map(centroid, render_solids(1, viewpoint_pose(30, 40, shifts)))
    pixels = 0.2 * 16 / 1.05
    assert np.allclose(right - still, (0, pixels), atol=0.4)
    assert np.allclose(up - still, (-pixels, 0), atol=0.4)
    assert near[0, 1] - near[1, 1] > still[0, 1] - still[1, 1] + 1


def test_a_mirrored_view_swaps_the_eyes():
    instances = np.arange(10)
    one = render_solids(instances, viewpoint_pose(30, 40), (0.4, 0.5, 0.3))
    other = render_solids(torch.arange(10), torch.tensor(viewpoint_pose(150, 40)), (-0.4, 0.5, 0.3))
    assert (one - other.flip(1, 3)).abs().mean() < 1e-4 < (one - other).abs().mean()


def test_an_object_behind_the_viewer_or_far_aside_is_not_drawn():
    images = render_solids(0, viewpoint_pose(0, 0, [(0, 0, 20), (1e30, 0, 0)]))
    assert torch.allclose(images, torch.tensor(0.1))


def test_instances_differ_and_fit_the_unit_ball():
    shapes = [shape_of(instance) for instance in range(200)]
    assert len({shape.placements.tobytes() for shape in shapes}) == 200
    for shape in shapes:
        tips = shape.placements[shape.kinds > 0] @ (1, 1, 1, 1)
        assert np.linalg.norm(tips[:, :3], axis=1).max() <= 1


@pytest.mark.parametrize(
    ("instances", "poses", "message"),
    [
        ([0, 1], np.stack([np.eye(4)] * 3), r"poses \[B, 4, 4\]"),
        (0, np.eye(3), r"poses \[B, 4, 4\]"),
        ([], np.eye(4), "from 1 up"),
        (-1, np.eye(4), "whole numbers"),
        (0.5, np.eye(4), "whole numbers"),
        (0, np.full((4, 4), np.nan), "finite"),
        (0, translation((1, 0, 0)).T, "Transpose"),
        (0, np.diag([1, 0, 1, 1]), "invertible"),
    ],
)
def test_bad_arguments_are_refused(instances, poses, message):
    with pytest.raises(CapsnetError, match=message):
        render_solids(instances, poses)


def test_the_whole_set_is_balanced_and_holds_out_instances():
    data = load_dataset("solids")
    split = make_split(data, 0)
    parts = split.train, split.val, split.test
    assert [np.bincount(data.y[part]).tolist() for part in parts] == [
        [2400] * 5,
        [300] * 5,
        [800] * 5,
    ]
    assert [len(set(data.groups[part])) for part in parts] == [75, 250, 500]
    assert len(set(data.groups)) == 825 and not count_duplicates(data, split)
    rows = np.arange(0, len(data), 499)
    views = data.viewpoints[rows]
    drawn = render_solids(views.instance, views.pose, views.lighting)
    assert (drawn - data.batch(rows)).abs().max() < 0.51 / 255
    assert np.array_equal(
        views.pose, viewpoint_pose(views.azimuth, views.elevation, views.pose[:, :3, 3])
    )


def test_the_set_is_drawn_once_and_always_alike(small, cache_folder, monkeypatch):
    first = load_dataset("solids").fingerprint()
    for file in cache_folder.iterdir():
        file.unlink()
    assert load_dataset("solids").fingerprint() == first
    monkeypatch.delattr(solids, "render_solids")
    assert load_dataset("solids").fingerprint() == first


@pytest.mark.parametrize(
    ("angle", "familiar", "novel"),
    [("azimuth", {300, 320, 340, 0, 20, 40}, 12), ("elevation", {30, 35, 40}, 6)],
)
def test_novel_splits_test_only_on_unseen_angles(small, angle, familiar, novel):
    whole, data = load_dataset("solids"), load_dataset(f"solids-{angle}")
    split, angles = make_split(data, 0), getattr(data.viewpoints, angle)
    assert set(angles[split.train]) == set(angles[split.val]) == familiar
    assert len(set(angles[split.test]) - familiar) == len(set(angles[split.test])) == novel
    rows = [whole.ids.index(name) for name in data.ids]
    assert np.array_equal(whole.x[rows], data.x) and np.array_equal(whole.y[rows], data.y)
    left = whole.viewpoints.familiar(angle) & (whole.given_split == "test")
    assert left.sum() + len(split.test) == 200


def test_a_model_of_arrays_in_unknown_units_is_refused(small, rng):
    own = load_dataset((rng.random((4, 2, 32, 32)), [0, 1, 0, 1]))
    with pytest.raises(CapsnetError, match="units"):
        load_dataset("solids", decoding=own.decoding)


@pytest.mark.parametrize("angle", ["azimuth", "elevation"])
def test_folds_may_not_pool_a_novel_viewpoint_split(small, angle):
    with pytest.raises(CapsnetError, match=f"{angle}s that training never shows"):
        make_folds(load_dataset(f"solids-{angle}"), 2, seed=0)
    assert len(make_folds(load_dataset("solids"), 2, seed=0)) == 2
