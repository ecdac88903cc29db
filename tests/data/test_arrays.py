import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch

from capsnet import CapsnetError
from capsnet.data import Decoding, Scaling, limits, load_dataset, read_batches
from capsnet.options.data import DataOptions

Y = np.arange(6) % 2


@pytest.mark.parametrize(
    ("raw", "layout", "shape"),
    [
        ((), "F", (1,)),
        ((30,), "F", (30,)),
        ((5, 40), "HW", (1, 5, 40)),
        ((5, 41), "CL", (5, 41)),
        ((1000, 12), "LC", (12, 1000)),
        ((200, 11, 11), "CHW", (200, 11, 11)),
        ((11, 11, 200), "HWC", (200, 11, 11)),
        ((200, 3, 3), "CHW", (200, 3, 3)),
        ((9, 7, 3), "HWC", (3, 9, 7)),
        ((1, 9, 7), "CHW", (1, 9, 7)),
        ((1, 5, 8, 8), "CDHW", (1, 5, 8, 8)),
        ((5, 8, 8, 2), "DHWC", (2, 5, 8, 8)),
    ],
)
def test_layouts_are_inferred_and_printed(rng, raw, layout, shape):
    x = rng.normal(size=(6, *raw))
    dataset = load_dataset((x, Y))
    assert dataset.input_shape == shape and f" as {layout}:" in dataset.describe()
    expected = np.moveaxis(x, -1, 1) if layout.endswith("C") else x
    assert np.array_equal(dataset.batch(range(6)), expected.reshape(6, *shape).astype("f"))
    decoding = Decoding.from_json(json.loads(json.dumps(dataset.decoding.to_json())))
    assert torch.equal(
        torch.cat([b for _, b, _ in read_batches(decoding, x, 4)]), dataset.batch(range(6))
    )
    assert torch.equal(next(read_batches(decoding, x[2], 4))[1], dataset.batch([2]))


@pytest.mark.parametrize("raw", [(3, 9, 3), (8, 8, 8), (9, 10, 11), (2, 8, 8, 3)])
def test_an_ambiguous_layout_is_refused(rng, raw):
    with pytest.raises(CapsnetError, match="--layout"):
        load_dataset((rng.random((6, *raw)), Y))


def test_layout_and_size_override(rng):
    x = rng.random((6, 4, 6, 8))
    assert load_dataset((x, Y), DataOptions(layout="ndhw")).input_shape == (1, 4, 6, 8)
    small = load_dataset((x, Y), DataOptions(layout="DHW", size=4))
    assert small.input_shape == (1, 2, 3, 4)
    assert torch.equal(next(read_batches(small.decoding, x, 6))[1], small.batch(range(6)))
    for layout in ("HW", "HHW", "XYZ"):
        with pytest.raises(CapsnetError, match="--layout"):
            load_dataset((x, Y), DataOptions(layout=layout))


@pytest.mark.parametrize(
    ("y", "task", "labels"),
    [
        ([7, 1, 2] * 4, "single-label", [1, 2, 7]),
        (pd.Series(["007", "NA", "7"] * 4), "single-label", ["007", "7", "NA"]),
        ([True, False] * 6, "single-label", [False, True]),
        ([[0], [1]] * 6, "single-label", [0, 1]),
        (np.arange(600) % 200, "single-label", list(range(200))),
        (np.eye(3)[[0, 1, 2] * 4], "single-label", [0, 1, 2]),
        ([[0, 1], [1, 1], [0, 0]] * 4, "multi-label", [0, 1]),
        (np.linspace(0.1, 9, 12), "regression", ["target"]),
        (np.linspace(0.1, 9, 24).reshape(12, 2), "regression", ["target_0", "target_1"]),
    ],
)
def test_the_labels_decide_the_task(rng, y, task, labels):
    dataset = load_dataset((rng.random((len(y), 3)), y))
    assert dataset.task == task and repr(dataset.labels) == repr(labels)


@pytest.mark.parametrize("y", [np.arange(120) % 40 + 20, [0, 0.5, 1, 2] * 9, [[1, 3], [2, 1]] * 4])
def test_an_ambiguous_task_is_refused_until_named(rng, y):
    x = rng.random((len(y), 3))
    with pytest.raises(CapsnetError, match="--task"):
        load_dataset((x, y))
    named = load_dataset((x, y), DataOptions(task="regression"))
    assert np.array_equal(named.y.ravel(), np.ravel(y))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((np.where(np.eye(6)[4], np.nan, 0), Y), r"x\[4\] holds NaN"),
        ((np.eye(6)[2] * 1e300, Y), r"x\[2\] holds a value that is infinite"),
        ((np.eye(6), [0, 1, np.nan, 0, 1, 0]), r"label for x\[2\]"),
        ((np.eye(6), pd.Series(["a", "b", "a", None, "a", "b"])), r"label for x\[3\]"),
        ((np.eye(6), Y[:5]), "Expected 6 labels"),
        ((np.eye(6), Y * 0), "only one class"),
        ((np.eye(6) * 1j, Y), "real numbers"),
        ((np.zeros((0, 3)), []), "real numbers"),
        (([[1, 2], [3]], [0, 1]), "one shape"),
        ({"train": (np.eye(6), Y), "test": (np.eye(6), Y + 1)}, r"'test\[1\]' has the label 2"),
        ({"train": (np.eye(6), Y), "test": (np.eye(6)[:, :5], Y)}, "test has samples of shape 5"),
        ({"trian": (np.eye(6), Y)}, "Did you mean 'train'"),
        (np.eye(6), "got ndarray"),
        ("mnsit", "Did you mean 'mnist'"),
    ],
)
def test_bad_input_is_named(source, message):
    with pytest.raises(CapsnetError, match=message):
        load_dataset(source)


def test_tensors_and_torch_datasets_match_arrays(rng):
    x = rng.random((6, 2, 5, 5), np.float32)
    tensors = torch.tensor(x, requires_grad=True), torch.tensor(Y)
    sources = (
        (x, Y),
        tensors,
        torch.utils.data.TensorDataset(*tensors),
        list(zip(x, Y, strict=True)),
    )
    assert len({load_dataset(source).fingerprint() for source in sources}) == 1
    assert load_dataset((x, 1 - Y)).fingerprint() != load_dataset((x, Y)).fingerprint()
    assert load_dataset((x[::-1], Y)).fingerprint() != load_dataset((x, Y)).fingerprint()


def test_changing_a_batch_leaves_the_data_alone():
    dataset = load_dataset((np.eye(6, dtype=np.float32), Y))
    dataset.batch(slice(None)).zero_()
    assert dataset.x.sum() == 6


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, "folder"])
@pytest.mark.parametrize("names", ["x_{} y_{}", "X_{} Y_{}", "{}_images {}_labels", "{}X {}Y"])
def test_array_files_with_splits(tmp_path, rng, names, save):
    x, arrays = rng.random((3, 6, 5, 7)), {}
    for split, samples in zip(("test", "train", "val"), x, strict=True):
        x_name, y_name = names.format(split, split).split()
        arrays |= {x_name: np.asfortranarray(samples) if split == "val" else samples, y_name: Y}
    if save == "folder":
        for name, array in arrays.items():
            np.save(tmp_path / name, array)
    else:
        save(tmp_path / "set.npz", **arrays)
    dataset = load_dataset(tmp_path if save == "folder" else tmp_path / "set.npz")
    assert np.array_equal(dataset.x, x[[1, 2, 0]].reshape(18, 1, 5, 7))
    assert dataset.given_split.tolist() == ["train"] * 6 + ["val"] * 6 + ["test"] * 6


def test_groups_splits_and_unused_arrays_in_an_archive(tmp_path):
    split, groups = ["train"] * 4 + ["Test"] * 2, list("aabbcc")
    np.savez(tmp_path / "s.npz", x=np.eye(6), y=Y, patient_ids=groups, split=split, x_mean=[0])
    dataset = load_dataset(tmp_path / "s.npz")
    assert dataset.groups.tolist() == [0, 0, 1, 1, 2, 2] and dataset.given_split[-1] == "test"
    assert "not used: 'x_mean'" in dataset.describe()


@pytest.mark.parametrize(("x", "y"), [("X", "y"), ("ecg_data", "ecg_labels"), ("ecg", "ecg_y")])
def test_an_npy_file_finds_its_labels(tmp_path, x, y):
    np.save(tmp_path / x, np.eye(6))
    np.save(tmp_path / "other_y", 1 - Y)
    with pytest.raises(CapsnetError, match=r"y\.npy beside it"):
        load_dataset(tmp_path / f"{x}.npy")
    np.save(tmp_path / y, Y)
    assert np.array_equal(load_dataset(tmp_path / f"{x}.npy").y, Y)


def test_pickles_false_headers_and_large_archives_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "set.npz"
    np.savez(path, x=np.eye(6), y=Y.astype(object))
    with pytest.raises(CapsnetError, match="Python objects"):
        load_dataset(path)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (6, 4000, 4000)}
    )
    np.savez(path, y=Y)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(CapsnetError, match="cut short"):
        load_dataset(path)
    monkeypatch.setattr(limits, "MAX_ARCHIVE_BYTES", 100)
    with pytest.raises(CapsnetError, match="over the limit of 100"):
        load_dataset(path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_refused_or_unchanged(tmp_path, rng, save):
    path = tmp_path / "set.npz"
    save(path, x=rng.random((6, 200)), y=Y)
    content, expected = path.read_bytes(), load_dataset(path).fingerprint()
    refused = 0
    for position in [*rng.integers(len(content), size=40), *range(0, 200, 3)]:
        damaged = bytearray(content)
        damaged[position] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            assert load_dataset(path).fingerprint() == expected
        except CapsnetError:
            refused += 1
    assert refused > 40


@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1000, -1024), (1, 1e5)])
def test_scaling_uses_the_training_samples_alone(rng, unit, offset):
    x = rng.normal(size=(6, 3, 50)) * unit * [[1], [9], [0]] + offset
    x[5] += 100 * unit
    dataset, train = load_dataset((x, Y)), np.arange(5)
    batch = dataset.batch(train)
    standard, ranged = (Scaling.fit(dataset, train, method) for method in ("standard", "range"))
    assert np.allclose(standard(batch).mean((0, 2)), 0, atol=1e-2)
    assert np.allclose(standard(batch).std((0, 2), correction=0), [1, 1, 0], atol=1e-3)
    assert np.allclose(ranged(batch).amax((0, 2)), [1, 1, 0]) and ranged(batch).min() == 0
    assert torch.allclose(standard.invert(standard(batch)), batch, atol=unit * 1e-4)
    assert Scaling.from_json(json.loads(json.dumps(standard.to_json()))) == standard


def test_invalid_saved_settings_are_refused():
    for fields in ({}, {"offset": [0], "scale": [0]}, {"offset": [0, 1], "scale": [1]}):
        with pytest.raises(CapsnetError, match="not valid"):
            Scaling.from_json(fields)
    for change in ({"shape": [3, 10**5, 10**5]}, {"layout": "Q"}, {"bit_depth": "O"}, {"new": 1}):
        with pytest.raises(CapsnetError, match="not valid"):
            Decoding.from_json({"shape": [1, 4, 4], "layout": "HW"} | change)


def test_a_table_of_labels_keeps_its_column_names():
    x, y = np.eye(3), pd.DataFrame({"dog": [1, 1, 0], "cat": [0, 1, 0]})
    assert load_dataset((x, y)).labels == ["dog", "cat"]
    assert load_dataset((x, pd.DataFrame(y.to_numpy()))).labels == [0, 1]
    with pytest.raises(CapsnetError, match="same columns of labels in every split"):
        load_dataset({"train": (x, y), "test": (x, y[["cat", "dog"]])})
