import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test reads or fills the user's data and cache folders."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPSNET_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("CAPSNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def poisoned(monkeypatch):
    """Kernels get memory full of NaN, so that reading what nobody wrote shows."""
    from capsnet.kernels import memory

    aligned = memory._aligned

    def poison(block, shape):
        values = aligned(block, shape)
        values.fill(float("nan"))
        return values

    monkeypatch.setattr(memory, "_aligned", poison)


@pytest.fixture
def assert_matches_reference(poisoned):
    """Checks `function(*inputs, backend=...)` against its float64 reference, with all gradients."""

    def check(function, *inputs, tolerance=1e-4):
        results = {}
        for backend, dtype in [("reference", torch.float64), ("cpu", torch.float32)]:
            leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
            outputs = function(*leaves, backend=backend)
            outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
            draws = torch.Generator().manual_seed(1)
            seeds = [torch.randn(each.shape, generator=draws).to(dtype) for each in outputs]
            results[backend] = [*outputs, *torch.autograd.grad(outputs, leaves, seeds)]
        for index, (actual, expected) in enumerate(
            zip(results["cpu"], results["reference"], strict=True)
        ):
            assert actual.shape == expected.shape
            error = (actual - expected).abs().max() / expected.abs().max()
            assert error <= tolerance, f"result {index} is off by {error:.1e}"

    return check
