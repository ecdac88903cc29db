import gzip
import struct

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import capsnet
from capsnet import CapsnetError
from capsnet.data import Decoding, load_dataset, make_split, read_batches
from capsnet.options.data import DataOptions
from capsnet.options.training import TrainOptions
from capsnet.training import create_task, default_recipe

pytestmark = pytest.mark.usefixtures("mirror")
TRAINING = "smallnorb-5x46789x9x18x6x2x96x96-training"
TESTING = "smallnorb-5x01235x9x18x6x2x96x96-testing"
VIEWS = [(0, 0), (2, 30), (3, 4), (8, 6)]  # steps of elevation, tens of degrees of azimuth


def matrix(array):
    magic = 0x1E3D4C55 if array.dtype == np.uint8 else 0x1E3D4C54
    sides = [*array.shape, 1, 1][: max(3, array.ndim)]
    return struct.pack(f"<{2 + len(sides)}i", magic, array.ndim, *sides) + array.tobytes()


def write(folder, compress=False):
    """60 training and 20 test pairs, in the published layout."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, pairs = np.random.default_rng(0), []
    for stem, instances in ((TRAINING, (4, 6, 7)), (TESTING, (0,))):
        rows = [(y, i, *view, 5) for i in instances for view in VIEWS for y in range(5)]
        table = np.array(rows, "<i4")
        pairs.append(rng.integers(0, 256, (len(rows), 2, 96, 96), np.uint8))
        for content, array in (("dat", pairs[-1]), ("cat", table[:, 0]), ("info", table[:, 1:])):
            file = folder / f"{stem}-{content}.mat{'.gz' * compress}"
            file.write_bytes((gzip.compress if compress else bytes)(matrix(array)))
    return np.concatenate(pairs)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data" / "smallnorb"


def test_a_download_is_checked_and_serves_every_split(mirror, trust):
    write(mirror, compress=True)
    with pytest.raises(CapsnetError, match="wrong checksum"):
        load_dataset("smallnorb")
    trust("smallnorb")
    data = load_dataset("smallnorb")
    for file in mirror.iterdir():
        file.unlink()
    assert data.labels == ["animal", "human", "plane", "truck", "car"]
    assert data.viewpoints.azimuth[:20:5].tolist() == [0, 300, 40, 60]
    assert data.viewpoints.elevation[:20:5].tolist() == [30, 40, 45, 70]
    assert data.groups[:5].tolist() == [4, 14, 24, 34, 44]
    for angle, trained, tested in (("azimuth", 45, 5), ("elevation", 30, 10)):
        novel = load_dataset(f"smallnorb-{angle}")
        split = make_split(novel, 0)
        assert (len(split.train) + len(split.val), len(split.test)) == (trained, tested)
        assert not set(novel.groups[split.train]) & set(novel.groups[split.val])


def test_images_are_resized_standardised_and_cropped(folder):
    raw = write(folder)
    data = load_dataset("smallnorb")
    x = F.interpolate(torch.from_numpy(raw).float(), 48, mode="bilinear", antialias=True)
    x = (x - x.mean((2, 3), keepdim=True)) / x.std((2, 3), keepdim=True)
    assert data.input_shape == (2, 32, 32)
    assert torch.allclose(data.batch(slice(None)), x[..., 8:40, 8:40], atol=0.03)
    assert load_dataset("smallnorb", DataOptions(size=16)).batch([0]).shape == (1, 2, 16, 16)
    blank = next(read_batches(data.decoding, np.full((2, 96, 96), 200, np.uint8), 1))[1]
    assert blank.abs().max() < 0.01


@pytest.mark.parametrize(("augment", "offsets"), [(True, set(range(17))), (False, {8})])
def test_training_crops_lie_anywhere_inside_the_image(folder, augment, offsets):
    write(folder)
    data = load_dataset("smallnorb")
    split = make_split(data, 0)
    recipe = default_recipe(data, split, TrainOptions(model="cnn", augment=augment))
    task = create_task(data, split.train, recipe)
    crops = task.batch(np.zeros(150, int), torch.device("cpu"), torch.Generator().manual_seed(0)).x
    windows = task.scaling(data.uncropped([0]))[0].unfold(1, 32, 1).unfold(2, 32, 1)
    found = torch.cat([(windows == crop[:, None, None]).all((0, 3, 4)).nonzero() for crop in crops])
    assert len(found) == 150
    assert set(found[:, 0].tolist()) == set(found[:, 1].tolist()) == offsets


def test_a_saved_model_treats_raw_pairs_as_it_did_its_test_split(folder, tmp_path):
    raw = write(folder)
    run = capsnet.train("smallnorb", model="cnn", epochs=1, out=tmp_path / "run")
    assert capsnet.evaluate(run.folder, "smallnorb")["log_loss"] == pytest.approx(
        run.metrics["test"]["log_loss"], rel=1e-5
    )
    predictions = capsnet.load(run.folder).predict(raw[60:])
    assert np.allclose(predictions.probabilities, run.predictions.probabilities, atol=1e-5)


@pytest.mark.parametrize(
    ("content", "change", "message"),
    [
        ("dat", lambda data: data[:-1], "shorter"),
        ("dat", lambda data: data + b"\0", "longer"),
        ("dat", lambda _: b"<html><body>Not found</body></html>", "Nx2x96x96 uint8"),
        ("dat", lambda _: matrix(np.zeros((3, 2, 96, 96), np.uint8)), "3 samples, not 20"),
        ("cat", lambda _: matrix(np.full(20, 5, "<i4")), "from 0 to 4"),
        ("cat", lambda data: data[:8] + b"\xff" * 4 + data[12:], "not 1 to 100,000"),
        ("info", lambda data: data[:-4] + b"\xff" * 4, "from 0 to 9, 8, 34, 5"),
    ],
)
def test_a_malformed_file_is_named_even_after_a_good_one_was_read(folder, content, change, message):
    write(folder)
    load_dataset("smallnorb")
    file = folder / f"{TESTING}-{content}.mat"
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(CapsnetError, match=f"testing-{content}.*{message}"):
        load_dataset("smallnorb")


@pytest.mark.parametrize("margin", [-1, 24, 1.5, "8"])
def test_a_saved_margin_must_leave_an_image(margin):
    with pytest.raises(CapsnetError, match="not valid"):
        Decoding.from_json({"shape": [2, 48, 48], "layout": "CHW", "margin": margin})
