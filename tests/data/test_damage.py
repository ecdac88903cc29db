"""Every reader, on files that are damaged at random: it gives sound samples or names the file."""

import gzip
import io
import struct
import tracemalloc
import zipfile

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from capsnet import CapsnetError
from capsnet.data import Decoding, formats, limits, load_dataset, read_batches
from capsnet.text import spreadsheet_safe

TRIES = 80
PICTURE = Decoding(shape=(3, 6, 8), layout="HWC", resizes=True, bit_depth="uint8", white=1.0)
VOLUME = Decoding(shape=(1, 4, 5, 6), layout="WHD", resizes=True)
pytestmark = pytest.mark.filterwarnings("ignore")


def damaged(content, rng):
    """Cut short, or with a few bytes changed, dropped or added, mostly in the header."""
    for _ in range(TRIES):
        at = int(len(content) * rng.random() ** 3)
        noise = rng.choice([0, 1, 34, 44, 127, 255, *rng.integers(256, size=4)], rng.integers(5))
        rest = content[at + rng.choice([len(noise), len(noise), 0, 3, len(content)]) :]
        yield content[:at] + bytes(noise.tolist()) + rest


def assert_survives(path, read, rng):
    read(path)
    refused = 0
    for content in damaged(path.read_bytes(), rng):
        path.write_bytes(content)
        try:
            read(path)
        except CapsnetError as error:
            assert path.name in str(error)
            refused += 1
    assert 5 < refused < TRIES


def reader_of(decoding):
    def read(path):
        for _, x, _ in read_batches(decoding, path, 4):
            assert x.shape[1:] == decoding.shape and x.isfinite().all()

    return read


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "gif", "webp", "ppm", "tga", "jp2"])
def test_images(tmp_path, rng, save_images, monkeypatch, suffix):
    monkeypatch.setattr(limits, "MAX_PIXELS", 10**6)
    save_images([f"photo.{suffix}"], (6, 8, 3))
    assert_survives(tmp_path / f"photo.{suffix}", reader_of(PICTURE), rng)


@pytest.mark.parametrize("suffix", ["nii", "nii.gz"])
def test_volumes(tmp_path, rng, monkeypatch, suffix):
    monkeypatch.setattr(limits, "MAX_FILE_VALUES", 10**6)
    path = tmp_path / f"scan.{suffix}"
    nibabel.save(nibabel.Nifti1Image(rng.random((6, 5, 4), np.float32), np.eye(4)), path)
    assert_survives(path, reader_of(VOLUME), rng)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_arrays(tmp_path, rng, save):
    save(tmp_path / "samples", rng.random((3, 6, 5, 4), np.float32))
    assert_survives(next(tmp_path.glob("samples.*")), reader_of(VOLUME), rng)


def test_manifests(tmp_path, rng, save_images):
    save_images([f"{row}.png" for row in range(8)])
    rows = [f'{row}.png,"{"ab"[row % 2]}",p{row // 2}' for row in range(8)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,patient", *rows]))

    def read(path):
        dataset = load_dataset(path)
        assert len(dataset.x) == len(dataset.y) == len(dataset.ids) <= 8

    assert_survives(tmp_path / "list.csv", read, rng)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_files(tmp_path, rng, pack):
    images, labels = tmp_path / ("x" if pack is bytes else "x.gz"), tmp_path / "labels"
    images.write_bytes(pack(struct.pack(">4I", 0x803, 2, 28, 28) + bytes(2 * 784)))
    labels.write_bytes(struct.pack(">2I", 0x801, 2) + bytes([3, 4]))

    def read(path):
        assert formats.read_idx_pair(path, labels)[0].shape == (2, 28, 28)

    assert_survives(images, read, rng)


def archive_of(content, compression):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        archive.writestr("x.npy", content)
    return buffer.getvalue()


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_an_archive_that_unpacks_to_much_is_refused_in_little_memory(tmp_path, compression):
    size = 2**23
    endless_header = b"\x93NUMPY\x02\x00" + struct.pack("<I", size) + b" " * size
    (tmp_path / "set.npz").write_bytes(archive_of(endless_header, compression))
    tracemalloc.start()
    try:
        with pytest.raises(CapsnetError, match=r"set\.npz"):
            load_dataset(tmp_path / "set.npz")
        assert tracemalloc.get_traced_memory()[1] < size / 8
    finally:
        tracemalloc.stop()


def test_a_matlab_file_is_refused_from_its_header(tmp_path, monkeypatch):
    arrays = {"X": np.zeros((32, 32, 3, 2), np.uint8), "y": [1, 2]}
    savemat(tmp_path / "train.mat", arrays, do_compression=True)
    monkeypatch.setattr(limits, "MAX_FILE_VALUES", 6000)
    with pytest.raises(CapsnetError, match="too large"):
        formats.read_svhn(tmp_path / "train.mat")


def test_a_long_run_of_digits_is_text(tmp_path):
    """A pattern that can split the digits anywhere would take minutes on this."""
    label = "-" + "1" * 130_000 + "x"
    for row in range(2):
        Image.new("L", (4, 4), row).save(tmp_path / f"{row}.png")
    (tmp_path / "list.csv").write_text(f"path,label\n0.png,{label}\n1.png,b\n")
    assert load_dataset(tmp_path / "list.csv").labels == [label, "b"]
    assert spreadsheet_safe(label) == f"'{label}"
