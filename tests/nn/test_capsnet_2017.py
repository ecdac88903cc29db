import shutil

import pytest
import torch

import capsnet

SMALL = {"channels": 64, "primary_types": 8}


def gradients(model, run, x, y):
    loss = capsnet.create_loss(model)(run(x, y), x, y)
    return [loss, *torch.autograd.grad(loss, list(model.parameters()))]


def assert_all_close(actual, expected, tolerance):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


@pytest.fixture
def batch():
    return torch.rand(6, 3, 23, 30), torch.arange(6)


@pytest.fixture
def model():
    model = capsnet.create_model("capsnet", (3, 23, 30), 7, **SMALL)
    model.set_backend("cpu")
    return model


def test_it_is_the_papers_size():
    with torch.device("meta"):
        model = capsnet.create_model("capsnet", input_shape=(1, 28, 28), num_classes=10)
    assert sum(each.numel() for each in model.parameters()) == 8_215_568


def test_the_loss_is_margin_plus_reconstruction(model, batch):
    x, y = batch
    out = model(x, y)
    error = (out.reconstruction - x).square().sum() / 6
    expected = capsnet.nn.margin_loss(out.scores, y) + 0.0005 * error
    torch.testing.assert_close(capsnet.create_loss(model)(out, x, y), expected)


def test_labels_only_pick_what_is_drawn(model, batch):
    x, y = batch
    blind = model(x)
    assert torch.equal(model(x, y).scores, blind.scores)
    assert torch.equal(model(x, blind.scores.argmax(1)).reconstruction, blind.reconstruction)


def test_a_sample_scores_the_same_alone_or_in_a_batch():
    model, x = capsnet.create_model("capsnet", (1, 28, 28), 10), torch.rand(40, 1, 28, 28)
    with torch.no_grad():
        assert_all_close([model(x[3:4]).poses], [model(x).poses[3:4]], 1e-4)


def test_the_kernels_match_the_reference(model, batch):
    x, y = batch
    actual = gradients(model, model, x, y)
    model.double().set_backend("reference")
    assert_all_close(actual, gradients(model, model, x.double(), y), 1e-4)


def test_the_kernels_run_under_autocast(model, batch):
    with torch.autocast("cpu", torch.bfloat16):
        actual = gradients(model, model, *batch)
    assert_all_close(actual, gradients(model, model, *batch), 0.1)


@pytest.mark.parametrize("backend", ["cpu", "auto"])
def test_the_kernels_compile_into_one_graph(model, batch, backend):
    model.set_backend(backend)
    compiler = "inductor" if backend == "cpu" and shutil.which("g++") else "aot_eager"
    compiled = torch.compile(model, fullgraph=True, backend=compiler)
    x, y = batch
    for size in (6, 5) if backend == "auto" else (6,):
        expected = gradients(model, model, x[:size], y[:size])
        assert_all_close(gradients(model, compiled, x[:size], y[:size]), expected, 1e-4)


def test_export_takes_the_reference():
    model, x = capsnet.create_model("capsnet", (1, 28, 28), 10, **SMALL), torch.rand(64, 1, 28, 28)
    program = torch.export.export(model.eval(), (x,))
    assert "capsnet." not in " ".join(str(node.target) for node in program.graph.nodes)
    assert_all_close([program.module()(x).scores], [model(x).scores], 1e-4)
