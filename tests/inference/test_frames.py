"""Frames as users get them, from the shipped model."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import capsnet
from capsnet import CapsnetError
from capsnet.cli import main
from capsnet.data import load_dataset, read_batches
from capsnet.data.subsets import on_canvas
from capsnet.studies.conditions import swap_quadrants

NAME = "frame-capsnet-mnist"


def gap(a, b):
    return np.abs((a - b + 180) % 360 - 180)


@pytest.fixture(scope="module")
def digits():
    """Ten of each, as uint8 [N, 40, 40], and their labels."""
    data = on_canvas(load_dataset("mnist-5k"), 40)
    rows = np.concatenate([np.flatnonzero(data.y == label)[:10] for label in range(10)])
    return data.x[rows, 0], data.y[rows]


@pytest.fixture(scope="module")
def predictor():
    return capsnet.load(NAME)


@pytest.fixture(scope="module")
def four(digits):
    return Image.fromarray(digits[0][40])


def test_the_shipped_model_reads_turned_digits_and_their_angle(predictor, digits):
    x, y = digits
    turns = np.arange(len(x)) * 137.5 % 360
    turned = [Image.fromarray(each).rotate(turn, 2) for each, turn in zip(x, turns, strict=True)]
    upright, answers = predictor.predict(x), predictor.predict(turned)
    assert np.mean(answers.labels == y) >= 0.93
    assert np.median(gap(answers.frames[:, 2], turns)) < 15
    assert np.median(gap(answers.frames[:, 2] - upright.frames[:, 2], turns)) < 4
    assert np.median(upright.frames[:, [0, 1, 3]], 0) == pytest.approx([19.5, 19.5, 1], rel=0.07)
    (file,) = Path(capsnet.__file__).parent.rglob(f"{NAME}.safetensors")
    assert file.stat().st_size <= 2_000_000


def test_the_prior_tells_a_nine_from_a_six_upside_down(predictor, digits):
    flipped = digits[0][60:70, ::-1, ::-1]
    assert predictor.predict(flipped, prior="upright").labels.count(9) >= 7
    assert predictor.predict(flipped).labels.count(6) >= 7
    with pytest.raises(CapsnetError, match="Did you mean 'upright'"):
        capsnet.predict(NAME, flipped, prior="uprite")


def test_frames_are_in_the_pixels_of_the_input(predictor, four, tmp_path):
    small = four.rotate(45, 2, translate=(5, -4))
    x, y, angle, scale = predictor.predict(small).frames[0]
    wide = small.resize((240, 120), Image.Resampling.NEAREST)
    wide.save(tmp_path / "wide.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    wide.rotate(90, expand=True).save(tmp_path / "camera.png", exif=exif)
    leaning = np.degrees(np.arctan2(2 * np.sin(np.radians(angle)), np.cos(np.radians(angle))))
    for given in (wide, tmp_path / "wide.png", tmp_path / "camera.png"):
        frame = predictor.predict(given).frames[0]
        assert frame[:3] == pytest.approx([6 * x + 2.5, 3 * y + 1, leaning], abs=2.5)
        assert frame[3] == pytest.approx(scale, rel=0.05)


def test_predict_adds_columns_and_writes_pictures(four, tmp_path, capsys):
    for folder, turn in (("a", 120), ("b", -70)):
        (tmp_path / "in" / folder).mkdir(parents=True)
        four.rotate(turn, 2).resize((80, 80)).save(tmp_path / "in" / folder / "four.png")
    command = ["predict", NAME, str(tmp_path / "in")]
    command += ["--draw", str(tmp_path / "drawn"), "--straighten", str(tmp_path / "upright")]
    assert main(command) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert list(rows[0])[:7] == ["input", "label", "confidence", "x", "y", "angle", "scale"]
    assert [row["label"] for row in rows] == ["4", "4"]
    assert gap(float(rows[0]["angle"]) - float(rows[1]["angle"]), 190) < 10
    again = capsnet.predict(NAME, tmp_path / "upright")
    assert again.labels == [4, 4] and gap(again.frames[:, 2], 0).max() < 10
    for path in (tmp_path / "drawn").iterdir():
        assert (np.asarray(Image.open(path)) == (255, 122, 0)).all(2).sum() > 500

    assert main(command) != 0 and "--overwrite" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    with pytest.raises(CapsnetError, match="would be read as inputs"):
        capsnet.predict(NAME, tmp_path / "in", draw=tmp_path / "in" / "drawn")


def test_top_down_and_bottom_up_agree(predictor, four):
    x = predictor.scaling(next(read_batches(predictor.decoding, four.rotate(100, 2), 1))[1])
    model = predictor.model
    frame, (level,) = model(x).frames[0, 4], model.parse(x)
    torch.testing.assert_close(level.guesses[0, -1, 4, [0, 1, 3]], frame[[0, 1, 3]])
    assert gap(level.guesses[0, -1, 4, 2].item(), frame[2].item()) < 10
    expected, importance = model.expected_parts(4, frame)
    assert importance.sum() == pytest.approx(1)
    misses = (level.parts[0, :, :2] - expected[level.types, :2]).norm(dim=1)
    assert (level.weights[0, -1, 4] * misses).sum() < 4
    moved = model.expected_parts(4, frame + torch.tensor([3.0, 0, 0, 0]))[0]
    assert (moved - expected)[:, 0].tolist() == pytest.approx([3] * len(moved), abs=1e-3)


def test_other_models_refuse_what_needs_frames(tmp_path):
    x, y = np.random.default_rng(0).random((40, 8, 8)), np.arange(40) % 2
    options = {"model_options": {"width": 2}, "epochs": 1, "quiet": True}
    run = capsnet.train((x, y), model="cnn", out=tmp_path / "run", **options)
    assert run.predictor.predict(x).frames is None
    with pytest.raises(CapsnetError, match="no frames to draw"):
        capsnet.predict(run.folder, x, draw=tmp_path / "drawn")
    with pytest.raises(CapsnetError, match="takes no prior"):
        capsnet.evaluate(run.folder, (x, y), prior="upright")


def test_controls_join_a_finished_comparison(digits, tmp_path):
    small = digits[0][:30, 8:32:2, 8:32:2], digits[1][:30]
    options = {"models": "cnn", "epochs": 1, "folds": 1, "seeds": 1, "quiet": True}
    assert "any angle" not in capsnet.compare(small, out=tmp_path, **options).verdict
    (first,) = tmp_path.glob("runs/*/*/model.safetensors")
    written = first.stat().st_mtime_ns
    both = capsnet.compare(small, out=tmp_path, controls=True, **options)
    names = ["cnn", "frame-capsnet", "frame-capsnet:pooling=true", "cnn:rotate=180"]
    assert [model["name"] for model in both.results["models"]] == names
    assert "turned by any angle" in both.verdict and first.stat().st_mtime_ns == written


def test_digits_with_their_quadrants_swapped_score_low(predictor, digits):
    whole = digits[0]
    swapped = swap_quadrants(28, torch.from_numpy(whole)[:, None])[:, 0].numpy()
    high, low = (predictor.predict(each).scores.max(1) for each in (whole, swapped))
    assert np.mean(high[:, None] > low) > 0.99


def test_ink_and_paper_do_not_matter_to_the_shipped_model(predictor, digits):
    x = digits[0][::5] // 2
    plain = predictor.predict(x)
    for other in (x + 60, 200 - x):
        assert predictor.predict(other).frames == pytest.approx(plain.frames, abs=0.01)


def test_training_images_at_all_angles_give_frames_that_follow_them(tmp_path):
    rng, canvas = np.random.default_rng(0), np.zeros((2, 24, 24), np.uint8)
    canvas[:, 6:18, 9:11] = canvas[0, 16:18, 9:17] = canvas[1, 6:8, 5:15] = 255
    y, turns = np.arange(200) % 2, rng.uniform(0, 360, 200)
    x = np.stack([Image.fromarray(canvas[i]).rotate(a, 2) for i, a in zip(y, turns, strict=True)])
    options = {"model": "frame-capsnet", "quiet": True, "out": tmp_path}
    found = capsnet.train((x, y), **options).predictor.predict(x).frames[:, 2]
    for label in (0, 1):
        offsets = np.exp(1j * np.radians(found - turns)[y == label])
        assert abs(offsets.mean()) > 0.9
