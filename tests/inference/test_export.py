import itertools
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import capsnet
from capsnet import CapsnetError
from capsnet.cli import main
from capsnet.data import Decoding, Scaling
from capsnet.data.layout import disarrange
from capsnet.inference import Calibration, Predictor, exporting
from capsnet.inference.model_file import save
from capsnet.models import list_classifiers, model_options
from capsnet.routing import list_algorithms

LABELS = ["<é>", 7, "NA"]
TASKS = ("single-label", "multi-label", "regression")
SMALL = {"channels": 4, "primary_types": 2, "conv_types": 2, "width": 4}
PICTURES = [
    Decoding(shape=(3, 18, 17), layout="HWC", bit_depth="uint8", white=1.0),
    Decoding(shape=(1, 18, 17), layout="HW", bit_depth="uint16", white=1.0),
    Decoding(shape=(2, 21, 21), layout="CHW", bit_depth="uint8", standardises=True, margin=2),
]
OTHERS = [
    Decoding(shape=(2, 90), layout="LC"),
    Decoding(shape=(1, 5, 12, 9), layout="HWD"),
    Decoding(shape=(6,), layout="F"),
    Decoding(shape=(1, 70, 66), layout="HW"),
]


def create_predictor(name="cnn-small", task="single-label", decoding=PICTURES[0], **options):
    options |= {key: SMALL[key] for key in SMALL.keys() & model_options(name).keys()}
    model = capsnet.create_model(name, decoding.input_shape, 3, task=task, **options)
    with torch.no_grad():  # Gives batch normalisation statistics that are not the identity.
        model.set_backend("reference")
        model(torch.randn(4, *decoding.input_shape))
    channels, offset = np.arange(decoding.shape[0]), 1e9 if task == "regression" else 0.0
    return Predictor(
        model=model,
        labels=LABELS,
        decoding=decoding,
        scaling=Scaling(tuple(0.1 + channels / 9), tuple(0.2 + channels / 7)),
        calibration=Calibration([2.0, 3.0, 1.5], [offset, 0.1, -0.1], [1.0, 1.0, 1.2]),
    )


def assert_same_answers(predictor, path, names):
    decoding, session = predictor.decoding, onnxruntime.InferenceSession(path)
    raw = disarrange(np.random.default_rng(1).random((11, *decoding.shape)), decoding.layout)
    top = np.iinfo(decoding.bit_depth).max if decoding.bit_depth else 1
    raw = np.ascontiguousarray(raw * top, decoding.bit_depth or np.float32)
    expected = predictor.predict(raw)
    assert np.ptp(expected.scores, axis=0).max() > 0
    assert {each.name for each in session.get_outputs()} == set(names or expected.arrays())
    for each, found in zip(session.get_outputs(), session.run(None, {"input": raw}), strict=True):
        assert each.shape[0] == "batch"
        tolerance = 0.02 if each.name == "frames" else 5e-4  # In pixels and degrees.
        np.testing.assert_allclose(found, getattr(expected, each.name), rtol=0, atol=tolerance)


def cases():
    """Every classifier and every algorithm once, with the tasks and kinds of input in rotation."""
    tasks = itertools.cycle(TASKS)
    for name, decoding in zip(list_classifiers(), itertools.cycle(PICTURES)):
        # Rounds are slow to trace, and the two sizes of matrix capsules are one class.
        quick = {
            "frame-capsnet": {"iterations": 1, "orientations": 4},
            "matrix-capsnet": {"routing": "self"},
            "matrix-capsnet-small": {"iterations": 2},
        }
        if name == "frame-capsnet":  # It gives frames only for labels, and they undo the margin.
            yield pytest.param(name, TASKS[0], PICTURES[2], quick[name], id=name)
            continue
        yield pytest.param(name, next(tasks), decoding, quick.get(name, {}), id=name)
    others = [name for name in list_algorithms() if name != "dynamic"]
    for routing, decoding in zip(others, itertools.cycle(OTHERS)):
        yield pytest.param(
            "compact-capsnet", next(tasks), decoding, {"routing": routing}, id=routing
        )


@pytest.mark.parametrize(("name", "task", "decoding", "options"), list(cases()))
def test_onnx_runtime_answers_as_predict_does(name, task, decoding, options, tmp_path):
    predictor = create_predictor(name, task, decoding, **options)
    capsnet.export(predictor, tmp_path / "model.onnx")
    assert predictor.model.training, "the caller's model is left as it was"
    assert_same_answers(predictor, tmp_path / "model.onnx", None)


def test_the_command_writes_one_file_with_labels_and_no_local_path(tmp_path, capsys):
    save(create_predictor(), tmp_path / "model.safetensors")
    out = tmp_path / "new" / "model.onnx"
    out.parent.mkdir()
    out.write_text("older")
    assert main(["export", str(tmp_path), str(out), "--overwrite"]) == 0
    printed = capsys.readouterr()
    assert "uint8 [batch, 18, 17, 3]" in printed.out and not printed.err
    assert list(out.parent.iterdir()) == [out]
    facts = onnxruntime.InferenceSession(out).get_modelmeta().custom_metadata_map
    assert (json.loads(facts["labels"]), facts["layout"]) == (LABELS, "NHWC")
    for package in (capsnet, torch):
        assert str(Path(package.__file__).parent).encode() not in out.read_bytes()


def test_an_autoencoder_gives_presence_and_poses(tmp_path):
    model = capsnet.create_model("transforming-autoencoder", (1, 8, 8), capsules=3)
    decoding, empty = Decoding(shape=(1, 8, 8), layout="HW"), Calibration([], [], [])
    fields = {"decoding": decoding, "scaling": Scaling((0.0,), (1.0,)), "calibration": empty}
    save(Predictor(model=model, labels=[], **fields), tmp_path / "model.safetensors")
    capsnet.export(tmp_path, tmp_path / "model.onnx")
    assert_same_answers(capsnet.load(tmp_path), tmp_path / "model.onnx", ["presence", "poses"])


@pytest.mark.parametrize(
    ("field", "values", "output"),
    [("offset", [0.0, 0.1, 0.1], "probabilities"), ("weights", [1.0, 1e-6, 1.0], "decisions")],
)
def test_a_file_that_disagrees_replaces_nothing(field, values, output, tmp_path, monkeypatch):
    convert, out = exporting.to_onnx, tmp_path / "model.onnx"

    def convert_wrongly(predictor, example):
        right = predictor.calibration
        wrong = Calibration(**vars(right) | {field: values})
        return convert(Predictor(**vars(predictor) | {"calibration": wrong}), example)

    monkeypatch.setattr(exporting, "to_onnx", convert_wrongly)
    out.write_text("older")
    with pytest.raises(CapsnetError, match=f"{output} that PyTorch gives"):
        capsnet.export(create_predictor(), out, overwrite=True)
    assert out.read_text() == "older" and list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(
    ("name", "message"), [("old.onnx", "--overwrite"), ("model.safetensors", r"an \.onnx file")]
)
def test_other_files_are_kept(name, message, tmp_path):
    (tmp_path / name).write_text("older")
    with pytest.raises(CapsnetError, match=message):
        capsnet.export(create_predictor(), tmp_path / name, overwrite=name != "old.onnx")
    assert (tmp_path / name).read_text() == "older"


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(CapsnetError, match=r"\[onnx\]"):
        capsnet.export(create_predictor(), tmp_path / "model.onnx")
