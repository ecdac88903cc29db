import gzip
import io
import struct
import tarfile

import numpy as np
import pytest
import torch
from scipy.io import savemat

from capsnet import CapsnetError
from capsnet.data import list_datasets, load_dataset, make_split, read_batches

pytestmark = pytest.mark.usefixtures("mirror")


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def write_digits(folder, rng, compress=True):
    folder.mkdir(parents=True, exist_ok=True)
    x, y = rng.integers(0, 256, (30, 28, 28), np.uint8), np.arange(30, dtype=np.uint8) % 10
    for split, rows in (("train", slice(20)), ("t10k", slice(20, 30))):
        for content, array in (("images-idx3", x), ("labels-idx1", y)):
            file = folder / f"{split}-{content}-ubyte{'.gz' * compress}"
            file.write_bytes((gzip.compress if compress else bytes)(idx(array[rows])))
    return x, y


def test_the_sample_has_a_fixed_stratified_test_split():
    digits = load_dataset("mnist-5k")
    one, other = make_split(digits, 0), make_split(digits, 1)
    assert (len(one.train), len(one.val)) == (3600, 400)
    assert np.bincount(digits.y[one.test]).tolist() == [100] * 10
    assert np.array_equal(one.test, other.test) and not np.array_equal(one.val, other.val)
    assert digits.batch(one.val).max() == 1 and not digits.mirror_safe
    assert {"mnist-5k", "svhn", "solids", "smallnorb-elevation"} < set(list_datasets())


def test_raw_digits_decode_alike_in_any_usual_range():
    digits = load_dataset("mnist-5k")
    raw = digits.x[:4, 0]
    for inputs in (raw, raw / 255, raw.astype(float), raw[:, None], raw[..., None], list(raw)):
        assert torch.equal(
            next(read_batches(digits.decoding, inputs, 4))[1], digits.batch(range(4))
        )
    with pytest.raises(CapsnetError, match="raw pixels"):
        next(read_batches(digits.decoding, (raw - 33.0) / 78, 4))
    with pytest.raises(CapsnetError, match=r"1x28x28.*784"):
        next(read_batches(digits.decoding, raw.reshape(4, -1), 4))


def test_download_moves_on_to_the_next_mirror_and_happens_once(mirror, trust, rng):
    x, y = write_digits(mirror, rng)
    trust("fashion-mnist")
    first = load_dataset("fashion-mnist")
    assert np.array_equal(first.x[:, 0], x) and np.array_equal(first.y, y)
    assert first.labels[9] == "Ankle boot" and first.mirror_safe
    for file in mirror.iterdir():
        file.unlink()
    assert load_dataset("fashion-mnist").fingerprint() == first.fingerprint()


def test_a_download_with_the_wrong_checksum_is_not_kept(mirror, tmp_path, rng):
    write_digits(mirror, rng)
    with pytest.raises(CapsnetError, match="wrong checksum"):
        load_dataset("mnist")
    assert not list((tmp_path / "data" / "mnist").iterdir())


def test_without_a_download_the_message_says_what_to_put_where(tmp_path, rng):
    folder = tmp_path / "data" / "mnist"
    write_digits(folder, rng)
    for file in folder.glob("t10k*"):
        file.unlink()
    with pytest.raises(CapsnetError) as error:
        load_dataset("mnist")
    message = str(error.value)
    assert str(folder) in message and "train-images" not in message
    assert "t10k-images-idx3-ubyte.gz" in message and "t10k-labels-idx1-ubyte.gz" in message


@pytest.mark.parametrize("compress", [True, False])
def test_files_put_in_place_need_no_checksum(tmp_path, rng, compress):
    x, _ = write_digits(tmp_path / "data" / "mnist", rng, compress)
    assert np.array_equal(load_dataset("mnist").x[:, 0], x)


@pytest.mark.parametrize(
    "content",
    [
        b"<html>Not found</html>",
        idx(np.zeros(10, np.uint8))[:-1],
        idx(np.zeros(9, np.uint8)),
        idx(np.full(10, 10, np.uint8)),
        struct.pack(">II", 0x801, 2**32 - 1),
    ],
)
def test_a_malformed_file_is_named(tmp_path, rng, content):
    folder = tmp_path / "data" / "mnist"
    write_digits(folder, rng)
    (folder / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(content))
    with pytest.raises(CapsnetError, match="t10k-labels"):
        load_dataset("mnist")


def test_cifar_unpacks_only_its_batches(mirror, trust, tmp_path, rng):
    records = rng.integers(0, 256, (6, 10, 3073), np.uint8)
    records[..., 0] = np.arange(10)
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    members = {f"cifar-10-batches-bin/{n}.bin": r for n, r in zip(names, records, strict=True)}
    with tarfile.open(mirror / "cifar-10-binary.tar.gz", "w:gz") as tar:
        for name, batch in {"../escaped": records[0], **members}.items():
            info = tarfile.TarInfo(name)
            info.size = batch.nbytes
            tar.addfile(info, io.BytesIO(batch.tobytes()))
    trust("cifar10")
    photos = load_dataset("cifar10")
    assert np.array_equal(photos.x, records[..., 1:].reshape(60, 3, 32, 32))
    assert (photos.given_split == "test").sum() == 10 and photos.labels[3] == "cat"
    assert not list(tmp_path.rglob("escaped"))


def test_svhn_calls_zero_ten(mirror, trust, rng):
    x = rng.integers(0, 256, (32, 32, 3, 10), np.uint8)
    for split in ("train", "test"):
        savemat(mirror / f"{split}_32x32.mat", {"X": x, "y": np.arange(1, 11)[:, None]})
    trust("svhn")
    digits = load_dataset("svhn")
    assert digits.y[:10].tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0]
    assert np.array_equal(digits.x[4, 2], x[:, :, 2, 4])


def test_a_built_in_set_is_evaluated_in_the_units_of_the_model(tmp_path, rng):
    x, y = write_digits(tmp_path / "data" / "mnist", rng)
    for raw in (x, x / 255):
        own = load_dataset((raw, y))
        digits = load_dataset("mnist", decoding=own.decoding)
        assert torch.allclose(digits.batch(range(30)), own.batch(range(30)))
