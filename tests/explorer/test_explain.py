"""Which samples a page shows, and that its figures are the model's."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import capsnet
from capsnet import CapsnetError
from capsnet.cli import main
from capsnet.explorer import motion, samples
from capsnet.explorer.tracing import trace
from capsnet.routing.squash import lengths

X = np.random.default_rng(0).random((2, 1, 22, 22), np.float32)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run on pictures of noise in `photos`, beside it, so that it makes mistakes."""
    home, rng = tmp_path_factory.mktemp("home"), np.random.default_rng(0)
    for index in range(60):
        path = home / "photos" / "ab"[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (8, 8), np.uint8)).save(path)
    options = {"model": "cnn", "epochs": 1, "model_options": {"width": 2}, "device": "cpu"}
    return capsnet.train(home / "photos", out=home / "run", **options)


def names(page):
    return [each["name"] for each in page["samples"]]


@pytest.mark.parametrize("named", [False, True])
def test_a_run_shows_its_test_samples_and_their_worst_mistakes(run, explained, named):
    page = explained(run.folder, [run.folder.parent / "photos"] if named else None)
    test = run.predictions
    assert set(names(page)) <= set(test.inputs)
    assert {each["truth"] for each in page["samples"][:3]} == {"a", "b"}
    wrong = np.flatnonzero(test.decisions != run.targets)
    worst = wrong[test.probabilities[wrong, run.targets[wrong]].argsort()][:2]
    assert names(page)[3:] == [test.inputs[row] for row in worst]
    assert (page["search"]["wrong"], page["search"]["samples"]) == (len(wrong), len(test))


def test_a_page_about_chosen_inputs_holds_no_other_data_unless_asked(run, explained):
    photos = run.folder.parent / "photos"
    chosen = [str(photos / "a/0.png"), str(photos / "b/1.png")]
    assert names(explained(run.folder, chosen)) == chosen
    assert len(names(explained(run.folder, chosen, data=photos))) == 4


def test_other_data_of_the_same_name_is_not_taken_for_the_runs(
    run, explained, tmp_path, monkeypatch
):
    shutil.copy(run.folder / "model.safetensors", tmp_path)
    shutil.copytree(run.folder.parent / "photos", tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    assert explained("model.safetensors")["title"] == "test samples of photos"
    (tmp_path / "photos/a/0.png").unlink()
    page = explained("model.safetensors")
    assert page["title"] == "random patterns" and "not found" in page["warning"]


def test_a_folder_without_labels_gives_its_first_inputs(run, explained, monkeypatch):
    monkeypatch.setattr(samples, "MOST_INPUTS", 2)
    page = explained(run.folder, run.folder.parent / "photos" / "a")
    assert len(names(page)) == 2 and "first" in page["warning"] and page["search"] is None


def test_the_shipped_model_gets_digits_with_no_download(explained, monkeypatch):
    monkeypatch.setattr("capsnet.data.download.Download.fetch", None)
    monkeypatch.setattr(samples, "SEARCHED_VALUES", 0)
    monkeypatch.setattr(samples, "EXAMPLES", 1)
    monkeypatch.setattr(samples, "MISTAKES", 0)
    page = explained("frame-capsnet-mnist")
    assert "mnist-5k" in page["title"] and page["search"]["wrong"] < page["search"]["samples"] / 10


def test_the_command_replaces_its_own_page_and_no_other_file(run, tmp_path, capsys):
    page, other = tmp_path / "new" / "page.html", tmp_path / "report.html"
    other.write_text("mine")
    statuses = [
        main(["explain", str(run.folder), "--out", str(out)]) for out in (page, page, other)
    ]
    assert statuses == [0, 0, 1] and other.read_text() == "mine"
    assert capsys.readouterr().out == f"{page}\n" * 2
    with pytest.raises(CapsnetError, match=r"\.html"):
        capsnet.explain(run.folder, out=run.folder / "model.safetensors")


@pytest.mark.parametrize("cheap", [True, False])
def test_moved_inputs_are_turned_counter_clockwise_and_shifted(
    untrained, explained, monkeypatch, cheap
):
    monkeypatch.setattr(motion, "MOST_OPERATIONS", 1e12 if cheap else 0)
    predictor, x = (
        untrained("capsnet", (1, 22, 22)),
        np.pad(X[:1, :, 5:-5, 5:-5], [(0, 0)] * 2 + [(5, 5)] * 2),
    )
    page = explained(predictor, x)
    sample, states = page["samples"][0], page["motion"]["states"]
    assert ([90, 2, -4] in states) == cheap
    for turn, right, down in [(90, 2, -4)] if cheap else [(90, 0, 0), (0, 2, 0), (0, 0, -4)]:
        moved = np.roll(np.rot90(x, turn // 90, (2, 3)), (down, right), (2, 3))
        expected = predictor.model(torch.tensor(moved)).poses[0, sample["order"][0]].detach()
        found = sample["motion"]["poses"][states.index([turn, right, down])]
        np.testing.assert_allclose(found, expected, atol=1e-3 * float(expected.abs().max()))


@torch.no_grad()
def test_the_support_for_a_class_adds_up_to_its_capsule(untrained):
    model, x = untrained("capsnet", (1, 22, 22)).model, torch.tensor(X)
    total = trace(model, x[0])[0].support()[-1, 0].sum(0)
    torch.testing.assert_close(
        total**2 / (1 + total**2), lengths(model(x[:1]).poses[0]), atol=0, rtol=1e-4
    )


@pytest.mark.parametrize(("name", "layer"), [("capsnet", "primary"), ("matrix-capsnet", "parts")])
def test_a_box_is_what_its_capsule_sees(untrained, name, layer):
    model = untrained(name, (1, 21, 26), routing="uniform", channels=16).model
    x, seen = torch.rand(1, 1, 21, 26, requires_grad=True), []
    getattr(model, layer).register_forward_hook(lambda *call: seen.append(call[2].poses))
    boxes = trace(model, x[0])[layer == "parts"].boxes
    (gradient,) = torch.autograd.grad(seen[0][0, 1, 2].sum(), x)
    rows, columns = gradient[0, 0].nonzero().T
    expected = [
        columns.min() / 26,
        rows.min() / 21,
        (columns.max() + 1) / 26,
        (rows.max() + 1) / 21,
    ]
    torch.testing.assert_close(boxes[seen[0].shape[2] + 2], torch.stack(expected))


def test_each_part_in_the_tree_lies_inside_its_whole(untrained, explained):
    tree = explained(untrained("matrix-capsnet", (1, 22, 22)), X[:1])["samples"][0]["tree"]
    pairs = [(whole, part) for whole in tree["children"] for part in whole["children"]]
    pairs += [(whole, part) for _, whole in pairs for part in whole["children"]]
    assert len(pairs) == 18
    for whole, part in pairs:
        assert (np.subtract(part["box"], whole["box"]) * [1, 1, -1, -1] >= 0).all()


def test_covering_finds_the_only_region_that_counts(untrained, explained):
    predictor = untrained("cnn-small", (1, 12, 12))
    linear = torch.nn.Linear(144, 3, bias=False).requires_grad_(False)
    linear.weight.zero_()[1, 2 * 12 + 9] = 5
    predictor.model.layers = torch.nn.Sequential(torch.nn.Flatten(), linear)
    x = np.zeros((1, 1, 12, 12), np.float32)
    x[0, 0, 2, 9] = 1
    regions = explained(predictor, x)["samples"][0]["regions"]
    np.testing.assert_allclose(
        regions["boxes"][regions["losses"] > 0.01] * 12, [[8, 2, 10, 4]], atol=0.01
    )
