import nibabel
import numpy as np
import pytest
import torch

from capsnet import CapsnetError
from capsnet.data import load_dataset, read_batches
from capsnet.options.data import DataOptions


def test_class_folders_with_stray_files(tmp_path, save_images, monkeypatch):
    names = ["007/1.png", "NA/1.PNG", "class2/sub/1.png", "class10/1.png", "train/1.png"]
    pixels = dict(zip(names, save_images(names), strict=True))
    save_images(["__MACOSX/007/1.png", "NA/.ipynb_checkpoints/1.png"])
    for stray in (".DS_Store", "007/._1.png", "007/Thumbs.db", "007/notes.txt"):
        (tmp_path / stray).write_text("stray")
    monkeypatch.chdir(tmp_path)
    dataset = load_dataset(".")
    assert dataset.labels == ["007", "NA", "class2", "class10", "train"] and dataset.ids == names
    assert np.array_equal(dataset.x[:, 0], list(pixels.values())) and dataset.given_split is None
    assert "notes.txt" in dataset.describe() and "Subfolders" in dataset.describe()


@pytest.mark.parametrize("folders", [("train", "val", "test"), ("Training", "valid", "seg_test")])
def test_split_folders(tmp_path, save_images, folders):
    save_images([f"{folder}/{label}/1.png" for folder in folders for label in "ab"])
    dataset = load_dataset(tmp_path)
    found = {
        name.split("/")[0]: s for name, s in zip(dataset.ids, dataset.given_split, strict=True)
    }
    assert [found[folder] for folder in folders] == ["train", "val", "test"]
    assert dataset.labels == ["a", "b"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "got none"),
        (["a/1.png", "a/2.png"], "only one class, 'a'"),
        (["a/1.png", "b/1.png", "loose.png"], r"loose\.png' has no label"),
        (["train/a/1.png", "train/b/1.png", "test/1.png"], r"1\.png' has no label"),
        (["train/a/1.png", "train/b/1.png", "extra/a/1.png"], "extra"),
        (["train/a/1.png", "train/b/1.png", "test/c/9.png"], r"'test/c/9.png' has the label 'c'"),
    ],
)
def test_folders_that_are_refused(tmp_path, save_images, names, message):
    save_images(names)
    with pytest.raises(CapsnetError, match=message):
        load_dataset(tmp_path)


def test_samples_that_cannot_be_read_are_not_dropped(tmp_path, save_images):
    save_images(["a/1.png", "b/1.png"])
    for name, target in (("gone.png", "nowhere"), ("loop", tmp_path), ("photo.HEIC", "1.png")):
        (tmp_path / "a" / name).symlink_to(target)
        with pytest.raises(CapsnetError, match=name):
            load_dataset(tmp_path)
        (tmp_path / "a" / name).unlink()


def test_evaluation_decodes_as_the_model_did(tmp_path, save_images):
    save_images(["own/a/1.png", "own/b/1.png"])
    save_images(["other/b/1.png"], (20, 20, 3))
    other = load_dataset(tmp_path / "other", decoding=load_dataset(tmp_path / "own").decoding)
    assert other.input_shape == (1, 6, 8) and other.labels == ["b"]


def test_one_array_file_a_sample(tmp_path, rng):
    x = rng.normal(size=(2, 100, 3))
    for label, sample in zip("ab", x, strict=True):
        (tmp_path / label).mkdir()
        np.save(tmp_path / label / "1.npy", sample)
    dataset = load_dataset(tmp_path)
    assert np.array_equal(dataset.x, x.transpose(0, 2, 1).astype("f"))
    assert torch.equal(next(read_batches(dataset.decoding, tmp_path, 2))[1], dataset.batch([0, 1]))
    np.save(tmp_path / "b" / "short.npy", x[0, :90])
    with pytest.raises(CapsnetError, match=r"short\.npy' has samples of shape 90x3"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, DataOptions(size=50)).input_shape == (3, 50)


def test_volumes_keep_their_units_in_one_orientation(tmp_path, rng):
    voxels = rng.integers(-1024, 3000, (8, 6, 4), np.int16)
    stored = {
        "a/plain.nii": (voxels, np.eye(4)),
        "a/flipped.NII.GZ": (voxels[::-1, ..., None], np.diag([-1, 1, 1, 1])),
        "b/turned.nii.gz": (voxels.transpose(2, 1, 0), np.eye(4)[:, [2, 1, 0, 3]]),
        "b/z_larger.nii": (np.full((9, 9, 9), -500, np.int16), np.eye(4)),
    }
    for name, (array, affine) in stored.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(array, affine), tmp_path / name)
    dataset = load_dataset(tmp_path)
    assert np.array_equal(dataset.x[:3, 0], [voxels.T] * 3) and np.allclose(dataset.x[3], -500)
    assert torch.equal(
        next(read_batches(dataset.decoding, tmp_path, 4))[1], dataset.batch(range(4))
    )
    assert torch.equal(next(read_batches(dataset.decoding, voxels, 1))[1], dataset.batch([0]))
    nibabel.save(nibabel.Nifti1Image(voxels * np.nan, np.eye(4)), tmp_path / "b" / "bad.nii")
    with pytest.raises(CapsnetError, match=r"bad\.nii' holds NaN"):
        load_dataset(tmp_path)
