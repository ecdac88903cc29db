import os
import random
import stat
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

import capsnet
from capsnet import CapsnetError
from capsnet.data import Decoding, Scaling
from capsnet.inference import Calibration, Predictor, tensor_file
from capsnet.inference.model_file import save
from capsnet.inference.tensor_file import read_tensors, write_tensors

TRIES = 60
X = np.random.default_rng(0).random((5, 2, 20, 18), np.float32)


def create_predictor(name="capsnet", **options):
    return Predictor(
        model=capsnet.create_model(name, X.shape[1:], 3, **options),
        labels=["007", "NA", "é"],
        decoding=Decoding(shape=X.shape[1:], layout="CHW"),
        scaling=Scaling((0.1, 0.2), (2.0, 3.0)),
        calibration=Calibration([2.0] * 3, [0.0, 0.0, -1.0], [1.0, 1.0, 4.0]),
    )


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "model.safetensors"
    save(create_predictor(channels=2, primary_types=1, decoder=False), path)
    return path


def rewrite(file, edit):
    """Edit the header, and give it a sound checksum again."""
    tensors, header = read_tensors(file, "model")
    content = {key: header[key] for key in header if key not in ("kind", "format", "checksum")}
    edit(content)
    write_tensors(file, "model", tensors, **content)


@pytest.mark.parametrize("name", capsnet.models.list_classifiers())
def test_every_model_comes_back_as_it_was(name, tmp_path):
    saved = create_predictor(name)
    save(saved, tmp_path / "model.safetensors")
    loaded = capsnet.load(tmp_path)
    for each in (saved, loaded):
        each.model.set_backend("reference")
    ours, theirs = saved.predict(X), loaded.predict(X)
    np.testing.assert_array_equal(ours.probabilities, theirs.probabilities)
    assert ours.labels == theirs.labels
    assert [p.stride() for p in loaded.model.parameters()] == [
        p.stride() for p in saved.model.parameters()
    ]


def test_the_file_is_ordinary_safetensors_with_ordinary_permissions(file):
    capsnet.load(file).model.load_state_dict(safetensors.torch.load_file(file))
    os.umask(umask := os.umask(0))
    assert stat.S_IMODE(file.stat().st_mode) == 0o666 & ~umask


def test_any_changed_byte_is_noticed(file):
    content = file.read_bytes()
    header = len(content[: 8 + int.from_bytes(content[:8], "little")])
    for position in [*range(0, header, 3), *range(header, len(content), 97), len(content) - 1]:
        changed = bytearray(content)
        changed[position] ^= 1
        file.write_bytes(changed)
        with pytest.raises(CapsnetError, match=r"damaged|format"):
            capsnet.load(file)


def test_other_files_are_refused(file, tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "pickle.pt")
    safetensors.torch.save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(file.read_bytes()[:-10])
    (tmp_path / "empty").touch()
    for name in ("pickle.pt", "foreign", "cut", "empty"):
        with pytest.raises(CapsnetError, match="not a capsnet model file"):
            capsnet.load(tmp_path / name)
    with pytest.raises(CapsnetError, match="there is no file"):
        capsnet.load(tmp_path / "missing")


def test_a_newer_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "FORMAT", 2)
        write_tensors(tmp_path / "new", "model", {"weight": torch.ones(1)})
    with pytest.raises(CapsnetError, match=r"format 2.*Upgrade"):
        capsnet.load(tmp_path / "new")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header: header["config"]["options"].update(channels=10**9), "settings need"),
        (lambda header: header["config"]["options"].update(iterations=10**9), "at most 1,000"),
        (lambda header: header["config"].update(name="other"), "Unknown model"),
        (lambda header: header["labels"].pop(), "do not match"),
        (lambda header: header["decoding"].update(shape=[2, 2000, 2000]), "do not match"),
        (lambda header: header["scaling"].update(offset=[0] * 3, scale=[1] * 3), "do not match"),
        (lambda header: header["calibration"].update(scale=["a"] * 3), "damaged"),
        (lambda header: header.pop("scaling"), "damaged"),
    ],
)
def test_settings_that_do_not_fit_are_refused_before_allocation(file, edit, message):
    rewrite(file, edit)
    with pytest.raises(CapsnetError, match=message):
        capsnet.load(file)


def test_shared_weights_do_not_let_a_file_ask_for_any_input(file):
    def enlarge(side, header):
        header["config"]["input_shape"] = header["decoding"]["shape"] = [2, side, side]

    save(create_predictor("matrix-capsnet"), file)
    rewrite(file, partial(enlarge, 1600))
    assert capsnet.load(file).decoding.shape == (2, 1600, 1600)
    rewrite(file, partial(enlarge, 2880))
    with pytest.raises(CapsnetError, match=r"would allocate .* over the limit"):
        capsnet.load(file)


def places_in(tree):
    """Each container in a header, with each of its keys."""
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places_in(tree[key])


@pytest.mark.parametrize(
    "name", ["capsnet", "compact-capsnet", "matrix-capsnet-small", "frame-capsnet", "cnn-small"]
)
def test_any_value_in_a_header_gives_answers_or_a_message(file, name):
    values = [None, True, -1, 0, 0.5, 10**12, 1e300, float("nan"), "", "x", [], [[1]], {}, {"a": 1}]
    small = {"channels": 2, "primary_types": 1, "decoder": False} if name == "capsnet" else {}
    save(create_predictor(name, **small), file)
    content, rng, refused = file.read_bytes(), random.Random(name), 0

    def spoil(header):
        tree, key = rng.choice(list(places_in(header)))
        tree[key] = rng.choice(values)

    for _ in range(TRIES):
        file.write_bytes(content)
        rewrite(file, spoil)
        try:
            answers = next(capsnet.load(file).stream(X[:1], one_off=True))
            assert np.isfinite(answers.probabilities).all() and len(list(answers.rows())) == 1
        except CapsnetError:
            refused += 1
    assert TRIES / 2 < refused < TRIES


def test_predictions_do_not_depend_on_batching(file):
    whole, singly = capsnet.predict(file, X), capsnet.predict(file, X, batch_size=1)
    assert len(whole) == len(singly) == 5
    np.testing.assert_allclose(whole.probabilities, singly.probabilities, atol=1e-4)
    np.testing.assert_allclose(whole.probabilities.sum(1), 1)
    np.testing.assert_array_equal(whole.confidence, whole.probabilities[range(5), whole.decisions])
    predictor = capsnet.load(file)
    raw = predictor.model(predictor.scaling(torch.from_numpy(X))).scores
    np.testing.assert_allclose(whole.scores, raw.detach(), atol=1e-6)


def test_only_a_few_samples_take_the_reference_backend(file):
    predictor = capsnet.load(file)
    batches = predictor.stream(np.tile(X, (8, 1, 1, 1)), 20, one_off=True)
    assert [predictor.model.conv.backend for _ in batches] == ["reference", "auto"]


def test_large_samples_never_take_the_backend_that_stores_all_votes(file):
    model = capsnet.create_model("matrix-capsnet", (2, 99, 99), 3, primary_types=1, conv_types=1)
    predictor = replace(capsnet.load(file), model=model)
    predictor.decoding = Decoding(shape=(2, 99, 99), layout="CHW")
    predictor.predict_batch = lambda x, names: SimpleNamespace(frames=None)
    next(predictor.stream(np.zeros((2, 2, 99, 99)), one_off=True))
    assert (model.conv.backend, model.parts.routing.backend) == ("reference", "auto")


def test_an_output_that_is_not_finite_is_no_answer(file):
    predictor = replace(capsnet.load(file), scaling=Scaling((0, 0), (1e-30, 1e-30)))
    with pytest.raises(CapsnetError, match="not finite"):
        predictor.predict(X * np.float32(1e30))
