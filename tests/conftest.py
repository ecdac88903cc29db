import gc
import os

import pytest
import torch

# Triton reads this when it is imported. Without a GPU, its kernels then run in NumPy.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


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


@pytest.fixture(autouse=True)
def quick_collections():
    """Each run collects garbage before it measures memory. That need not visit every module."""
    gc.collect()
    gc.freeze()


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
    from capsnet.diagnosis.cases import Problem, kernel_error

    def check(function, *inputs, tolerance=1e-4):
        assert kernel_error(Problem(function, inputs), "cpu", torch.device("cpu")) <= tolerance

    return check
