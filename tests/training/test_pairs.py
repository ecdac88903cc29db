import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image

import capsnet
from capsnet.cli import main
from capsnet.data import Scaling, Split, load_dataset, render_solids, viewpoint_pose
from capsnet.errors import CapsnetError
from capsnet.models.transformations import Ranges, transformation
from capsnet.nn.poses import PoseSpace
from capsnet.options.data import DataOptions
from capsnet.options.training import TrainOptions
from capsnet.training import fit, loop
from capsnet.training.pair_metrics import _read_back_errors
from capsnet.training.pairs import PairMaker

MODEL = "transforming-autoencoder"
UNLABELLED = DataOptions(task="unlabelled")
AS_IT_IS = Scaling((0.0,), (1.0,))


def blobs(count, side=16):
    """uint8 pictures of one soft spot each."""
    x, y, size = (
        np.random.default_rng(0).uniform((-2, -2, 2), (2, 2, 5), (count, 3)).T[..., None, None]
    )
    line = np.arange(side) - (side - 1) / 2
    return (255 * np.exp(-((line - x) ** 2 + (line[:, None] - y) ** 2) / size)).astype(np.uint8)


def centres(images):
    height, width = images.shape[-2:]
    ink = (
        images.reshape(-1, height, width) / images.reshape(-1, height * width).sum(1)[:, None, None]
    )
    x, y = (torch.arange(side) - (side - 1) / 2 for side in (width, height))
    return torch.stack([ink.sum(1) @ x, ink.sum(2) @ y], 1)


def train(data, out, **options):
    small = {"epochs": 2, "batch_size": 32, "model_options": {"capsules": 6}, "quiet": True}
    return capsnet.train(data, model=MODEL, out=out, device="cpu", **small | options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(blobs(400), tmp_path_factory.mktemp("run"), epochs=30)


def test_it_learns_to_predict_and_its_poses_follow_a_shift(run):
    assert run.metrics["test"]["relative_error"] < 0.25 and not run.metrics["warnings"]
    x = torch.from_numpy(blobs(400)[run.test_indices, None]) / 255
    (presence, before), (_, after) = map(run.predictor.model.encode, (x, x.roll((-1, 2), (2, 3))))
    found = (presence[..., None] * (after - before)).sum(1) / presence.sum(1, keepdim=True)
    assert (found - torch.tensor([2, -1])).norm(dim=1).mean() < 0.25


def test_the_saved_model_repeats_its_run_in_any_order_and_batch_size(run):
    again = capsnet.evaluate(run.folder, blobs(400)[::-1], batch_size=7)
    assert (again.pop("split"), again.pop("samples")) == ("test", 80)
    assert again == pytest.approx(run.metrics["test"], rel=1e-3)
    answers = capsnet.predict(run.folder, blobs(400)[run.test_indices])
    np.testing.assert_allclose(answers.poses, run.predictions.poses, atol=1e-4)
    with pytest.raises(CapsnetError, match="no labels"):
        _ = answers.labels


def test_labels_change_nothing_and_a_stopped_run_resumes_exactly(tmp_path, monkeypatch):
    whole = train((blobs(100), np.arange(100) % 3), tmp_path / "whole", levels=2)
    take_step = loop._take_step

    def stop(state, *arguments):
        if state.record.step == 4:
            state.save()
            raise KeyboardInterrupt
        return take_step(state, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_take_step", stop)
        train(blobs(100), tmp_path / "parts", levels=2)
    parts = train(blobs(100), tmp_path / "parts", levels=2)
    np.testing.assert_array_equal(parts.predictions.poses, whole.predictions.poses)


def test_x_points_right_y_down_and_turns_are_counter_clockwise():
    x, space = np.zeros((1, 1, 9, 15), np.float32), PoseSpace("affine")
    x[0, 0, 4, 10] = 1
    maker = PairMaker(load_dataset(x, UNLABELLED), space, AS_IT_IS)
    for amounts, expected in [
        ({"shift": (1, 2)}, (4, 2)),
        ({"rotate": 90}, (0, -3)),
        ({"scale": 2}, (6, 0)),
        ({"rotate": 90, "shift": (1, 0)}, (1, -3)),
    ]:
        image = maker.view(np.array([0]), transformation(space, **amounts))
        assert centres(image)[0].tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("share", [1, 0.4])
def test_a_random_pair_differs_by_its_change(share):
    space, widest = PoseSpace("affine"), Ranges(shift=3)
    maker = PairMaker(load_dataset(blobs(8, 28), UNLABELLED), space, AS_IT_IS)
    source, target, change = maker.random_pairs(np.arange(8), widest, widest.times(share), None)
    expected = (change[:, :2, :2] @ centres(source)[..., None])[..., 0] + change[:, :2, 2]
    torch.testing.assert_close(centres(target), expected, atol=0.05, rtol=0)
    moved = (centres(source) - centres(maker.view(np.arange(8)))).norm(dim=1) > 0.01
    assert moved.tolist() == [False] * 4 + [True] * 4


def test_changes_of_light_add_up():
    space, x = PoseSpace(lighting=True), np.random.default_rng(0).random((2, 1, 6, 6), np.float32)
    maker = PairMaker(load_dataset(x, UNLABELLED), space, AS_IT_IS)
    change = transformation(space, brightness=[0.1, -0.1], contrast=1.5)
    twice = maker.view(np.arange(2), space.compose(change, change)).flatten(1).numpy()
    np.testing.assert_allclose(twice.mean(1), x.mean((1, 2, 3)) + np.r_[0.2, -0.2], rtol=1e-4)
    np.testing.assert_allclose(twice.std(1), x.std((1, 2, 3)) * 2.25, rtol=1e-4)


def test_a_3d_target_is_the_same_object_from_the_new_viewpoint(tmp_path):
    solids, space = load_dataset("solids", UNLABELLED), PoseSpace("3d")
    maker, seen = PairMaker(solids, space, Scaling((0.0,) * 2, (1.0,) * 2)), solids.viewpoints[:2]
    wanted = viewpoint_pose([10, 200], [40, 60])
    source, target, _ = maker.pairs(np.arange(2), torch.tensor(wanted @ np.linalg.inv(seen.pose)))
    expected = render_solids(seen.instance, wanted, seen.lighting)
    assert (target - expected).abs().mean() < 1e-3 < (source - expected).abs().mean()
    few = Split(np.arange(4), np.arange(4, 6), np.arange(6, 8))
    run = fit(solids, few, TrainOptions(model=MODEL, transform="3d", epochs=1), tmp_path)
    assert capsnet.redraw(run.folder, solids.x[0], azimuth=20, shift=(0.1, 0)).shape == (
        1,
        2,
        32,
        32,
    )


def test_read_back_errors_are_in_degrees_and_fractions():
    flat, solid = PoseSpace("affine"), PoseSpace("3d")
    found = transformation(flat, rotate=14, scale=[[1.1, 1.0]], shift=(3, 4))
    errors = _read_back_errors(flat, found, transformation(flat, rotate=10))
    assert [each.item() for each in errors.values()] == pytest.approx([5, 4, 0.1], abs=1e-3)
    errors = _read_back_errors(solid, *(transformation(solid, azimuth=each) for each in (30, -5)))
    assert errors["rotation_error"].item() == pytest.approx(35, abs=1e-3)


def test_every_source_reads_without_labels(tmp_path):
    x = blobs(12)
    for index, image in enumerate(x):
        for folder in ("flat", f"split/{'test' if index >= 8 else 'train'}"):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(tmp_path / folder / f"{index}.png")
    (tmp_path / "list.csv").write_text("path\n" + "\n".join(f"flat/{i}.png" for i in range(12)))
    np.save(tmp_path / "pictures.npy", x)
    np.savez(tmp_path / "pictures.npz", x)
    paths = [tmp_path / name for name in ("flat", "list.csv", "pictures.npy", "pictures.npz")]
    tensors = torch.utils.data.TensorDataset(torch.tensor(x))
    for source in (*paths, x, (x, np.zeros(12)), {"train": x}, tensors, tmp_path / "split"):
        dataset = load_dataset(source, UNLABELLED)
        assert dataset.labels == [] and sorted(map(bytes, dataset.x.astype(np.uint8))) == sorted(
            map(bytes, x)
        )
    assert dataset.given_split.tolist() == ["test"] * 4 + ["train"] * 8


def test_predict_prints_presences_and_poses(run, tmp_path, capsys):
    np.save(tmp_path / "two.npy", blobs(2))
    assert main(["predict", str(run.folder), str(tmp_path / "two.npy")]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    answers = capsnet.predict(run.folder, blobs(2))
    assert len(rows) == 2 and len(rows[0]) == 1 + 6 * 3
    assert float(rows[1]["presence_4"]) == pytest.approx(answers.presence[1, 4], abs=1e-5)
    assert float(rows[1]["y_5"]) == pytest.approx(answers.poses[1, 5, 1], abs=1e-5)
    assert main(["eval", str(run.folder), str(tmp_path / "two.npy"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["samples"] == 2


def test_redraw_moves_a_picture_and_overwrites_nothing(run, tmp_path, capsys):
    picture, drawn = tmp_path / "spot.png", tmp_path / "spot-redrawn.png"
    Image.fromarray(blobs(1)[0]).save(picture)
    command = ["redraw", str(run.folder), str(picture), "--shift", "-2", "1", "--out"]
    assert main([*command, str(tmp_path)]) == 0
    assert capsys.readouterr().out.strip() == str(drawn)
    pixels, expected = np.array(Image.open(drawn), float), np.roll(blobs(1)[0], (1, -2), (0, 1))
    assert np.square(pixels - expected).sum() < 0.1 * np.square(pixels - blobs(1)[0]).sum()
    assert main([*command, str(picture)]) == 1 and "--overwrite" in capsys.readouterr().err
    np.testing.assert_array_equal(Image.open(picture), blobs(1)[0])
    assert main([*command, str(drawn), "--overwrite"]) == 0
    assert not capsys.readouterr().err
    assert capsnet.redraw(run.folder, [picture] * 2, shift=(9, 0)).shape == (2, 1, 16, 16)
    assert "learned shift from -2 to 2" in capsys.readouterr().err


def test_redraw_takes_no_other_file_for_a_folder(run, tmp_path, capsys):
    np.save(tmp_path / "spot.npy", blobs(1))
    command = ["redraw", str(run.folder), str(tmp_path / "spot.npy"), "--overwrite", "--out"]
    for name in ("turned.JPG", "spot.npy"):
        assert main([*command, str(tmp_path / name)]) == 1
        assert "a folder or a .png file" in capsys.readouterr().err
    assert [each.name for each in tmp_path.iterdir()] == ["spot.npy"]
    assert main([*command, str(tmp_path / "v1.5")]) == 0 and any((tmp_path / "v1.5").iterdir())


def test_dim_pictures_are_redrawn_in_their_own_colours(tmp_path):
    x = (blobs(200)[:, None] * np.array([0.2, 0.1, 0.05])[:, None, None] + 5).astype(np.uint8)
    drawn = capsnet.redraw(train(x, tmp_path, epochs=15).folder, x[:20])
    assert np.square(drawn - x[:20] / 255).sum() < 0.25 * np.square(x[:20] / 255).sum()


def test_what_cannot_apply_is_refused(run, tmp_path):
    x, y, out = blobs(30), np.arange(30) % 2, tmp_path / "out"
    classifier = capsnet.train((x, y), model="cnn", epochs=1, out=tmp_path / "cnn")
    affine = train(x, tmp_path / "affine", transform="affine", epochs=1)
    for attempt, message in [
        (lambda: capsnet.compare((x, y), models=f"cnn,{MODEL}", out=out), "nothing to compare"),
        (lambda: capsnet.compare((x, y), task="unlabelled", out=out), "learns labels"),
        (lambda: capsnet.train((x, y), model="cnn", transform="affine", out=out), "transform"),
        (lambda: capsnet.train(x, lighting=True, out=out), f"Add --model {MODEL}"),
        (lambda: train(x, out, transform="3d"), "solids"),
        (lambda: train((x, y), out, task="regression"), "reads no labels"),
        (lambda: train(x.reshape(30, -1), out), "takes images"),
        (lambda: capsnet.redraw(affine.folder, x, scale=3e38), "not finite"),
        (lambda: capsnet.redraw(run.predictor.model, x), "capsnet.load"),
        (lambda: capsnet.redraw(classifier.folder, x), "cannot redraw"),
        (lambda: capsnet.redraw(run.folder, x, rotate=10), "cannot apply rotate"),
    ]:
        with pytest.raises(CapsnetError, match=message):
            attempt()
    assert not out.exists()
