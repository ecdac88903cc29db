"""The generated and optional sets that studies use."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

import capsnet
from capsnet import CapsnetError
from capsnet.data import load_dataset, make_split
from capsnet.data.faces import face_twins, generate_faces
from capsnet.data.optional_sets import has_smallnorb, read_affnist, read_coil20
from capsnet.data.overlaps import are_on_top, overlap_digits
from capsnet.data.subsets import own_split, with_split
from capsnet.models import DataFacts
from capsnet.training.overlap_task import OverlapTask


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPSNET_DATA", str(tmp_path))
    return tmp_path


@pytest.fixture(scope="module")
def overlaps():
    """Each "digit" is a square whose grey level is its number, plus 100."""
    x = np.broadcast_to(np.arange(100, 220, dtype=np.uint8)[:, None, None], (120, 12, 12))
    digits = load_dataset((x.copy(), np.arange(120) % 4))
    return overlap_digits(with_split(digits, make_split(digits, 0)), seed=0)


def test_pairs_have_two_classes_and_stay_within_their_split(overlaps):
    assert (overlaps.y.sum(1) == 2).all() and overlaps.input_shape == (1, 20, 20)
    numbers = overlaps.digits[:, :, 0, 0].astype(int) - 100
    assert (numbers % 4 == overlaps.digit_labels).all()
    for rows in vars(own_split(overlaps)).values():
        assert set(numbers[rows, 1]) <= set(numbers[rows, 0])
    layers = overlaps.layers(np.arange(120)).astype(int)
    assert (overlaps.x[:, 0] == layers.sum(1).clip(max=255)).all() and overlaps.x.max() == 255
    assert set(layers.any(3).argmax(2).ravel()) == set(range(9))


def test_training_pairs_are_new_at_each_step_and_use_training_digits_only(overlaps):
    train = own_split(overlaps).train
    recipe = capsnet.create_model("capsnet", (1, 20, 20), 4, channels=2).recipe(
        DataFacts(samples=1)
    )
    task = OverlapTask(overlaps, train, recipe)

    def draw(seed, share=slice(None)):
        return task.draw(train, torch.Generator().manual_seed(seed), share)

    x, y, digit, label = draw(0)
    assert not torch.equal(y, draw(1)[1]) and torch.equal(x[1::2], draw(0, slice(1, None, 2))[0])
    partner = torch.where(digit > 0, 0, x).flatten(1).amax(1).numpy()
    seen = partner > 0
    assert set(partner[seen]) <= set(overlaps.digits[train, 0, 0, 0])
    assert (y[seen, partner[seen].astype(int) % 4] == 1).all() and (y.sum(1) == 2).all()
    assert torch.equal(digit.flatten(1).amax(1) % 4, label)
    assert (task.draw(train, None)[0].numpy() == overlaps.x[train]).all()


def test_both_labels_must_have_the_top_scores():
    scores = np.array([[0.2, 0.1, 0.0], [0.9, 0.5, 0.6], [0.5, 0.5, 0.5]])
    assert are_on_top(np.array([[1, 1, 0]] * 3), scores).tolist() == [True, False, False]


def test_a_scrambled_face_has_its_twin_s_ink_in_other_places():
    whole, scrambled = (x.astype(float) for x in face_twins(22))
    ink = whole.sum((1, 2, 3))
    np.testing.assert_allclose(scrambled.sum((1, 2, 3)), ink, rtol=0.06)
    assert (np.abs(whole - scrambled).sum((1, 2, 3)) > 0.1 * ink).all()
    faces = generate_faces(40)
    assert np.bincount(faces.y).tolist() == [20, 20] and len(set(faces.digests)) == 40
    assert not any((faces.x == twin).all((1, 2, 3)).any() for twin in whole)


def test_optional_sets_are_absent_by_default(home):
    assert (read_affnist(), read_coil20(32), has_smallnorb()) == (None, None, False)


@pytest.mark.parametrize("packed", [False, True])
def test_affnist_is_read_in_the_order_of_its_batches(home, packed):
    folder = home / "affnist" / "test_batches"
    folder.mkdir(parents=True)
    x = np.random.default_rng(0).integers(256, size=(3, 4, 40, 40), dtype=np.uint8)
    for number, images in zip((1, 2, 10), x, strict=True):
        batch = {"image": images.reshape(4, 1600).T, "label_int": np.uint8([7, 2, 1, number % 10])}
        savemat(folder / f"{number}.mat", {"affNISTdata": batch})
    (folder / "._1.mat").write_text("left by macOS")
    if packed:
        shutil.make_archive(folder, "zip", folder.parent, folder.name)
        shutil.rmtree(folder)
    read = read_affnist(2)
    assert (read.x == x[:2].reshape(8, 1, 40, 40)).all()
    assert read.y.tolist() == [7, 2, 1, 1, 7, 2, 1, 2] and read.groups.tolist() == [0, 1, 2, 3] * 2
    assert len(read_affnist()) == 12


def test_a_folder_that_holds_something_else_is_refused(home):
    for name in ("affnist", "coil20"):
        (home / name).mkdir()
        (home / name / "notes.txt").touch()
    with pytest.raises(CapsnetError, match=r"Put test_batches\.zip there"):
        read_affnist()
    with pytest.raises(CapsnetError, match="got none"):
        read_coil20(32)
    (home / "affnist" / "test_batches").mkdir()
    batch = {"image": np.zeros((784, 2), np.uint8), "label_int": [1, 2]}
    savemat(home / "affnist" / "test_batches" / "1.mat", {"affNISTdata": batch})
    with pytest.raises(CapsnetError, match=r"1\.mat.*expected 1600x2 bytes, got 784x2"):
        read_affnist()


def test_coil_s_views_have_their_azimuths_in_any_folders(home):
    for number, folder in ((10, "coil20"), (2, "coil20/obj02")):
        (home / folder).mkdir(parents=True)
        for view in (2, 10, 70):
            Image.new("L", (16, 16), number + view).save(home / folder / f"obj{number}__{view}.png")
    coil = read_coil20(8)
    assert coil.labels == [2, 10] and coil.y.tolist() == [0, 0, 0, 1, 1, 1]
    assert coil.x[:, 0, 0, 0].tolist() == [4, 12, 72, 12, 20, 80] and coil.input_shape == (1, 8, 8)
    assert coil.viewpoints.familiar("azimuth").tolist() == [True, False, True] * 2
    shutil.copy(home / "coil20/obj10__2.png", home / "coil20/obj02")
    with pytest.raises(CapsnetError, match="views twice"):
        read_coil20(8)
