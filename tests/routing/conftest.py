import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves


@pytest.fixture
def gpu(monkeypatch):
    """The device for GPU kernels: a real one, or else the CPU under a watchful interpreter."""
    triton = pytest.importorskip("triton")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if triton.__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        pytest.skip("Triton 3.6's interpreter needs NumPy below 2.4")
    from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder

    touched = {"load": [], "store": []}
    run, dot = InterpretedFunction.run, InterpreterBuilder.create_dot

    def watch(kind, mask_index):
        access = getattr(InterpreterBuilder, f"create_masked_{kind}")

        def watched(builder, *arguments):
            touched[kind].append(arguments[0].data[arguments[mask_index].data.astype(bool)])
            return access(builder, *arguments)

        monkeypatch.setattr(InterpreterBuilder, f"create_masked_{kind}", watched)

    def checked_run(kernel, *arguments, **options):
        touched.update(load=[], store=[])
        run(kernel, *arguments, **options)
        tensors = [each for each in tree_leaves(arguments) if torch.is_tensor(each)]
        assert_no_race(tensors, *map(np.concatenate, touched.values()))

    def tensor_core_dot(builder, left, right, *others):
        left, right = left.clone(), right.clone()
        for operand in (left, right):  # The interpreter itself would keep all 24 bits.
            operand.data = (operand.data.view(np.int32) & -(1 << 13)).view(np.float32)
        return dot(builder, left, right, *others)

    watch("load", 1)
    watch("store", 2)
    monkeypatch.setattr(InterpretedFunction, "run", checked_run)
    monkeypatch.setattr(InterpreterBuilder, "create_dot", tensor_core_dot)
    return torch.device("cpu")


def assert_no_race(tensors, loads, stores):
    """The interpreter runs programs in turn, so a race would not show in the results."""
    loads_inside, stores_inside = np.zeros(len(loads), bool), np.zeros(len(stores), bool)
    for tensor in tensors:
        assert tensor.is_contiguous()
        start, end = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
        read, written = ((start <= each) & (each < end) for each in (loads, stores))
        if written.any():
            assert not read.any(), "reads what it writes"
            once = written.sum() == len(np.unique(stores[written])) == tensor.numel()
            assert once, "does not write each entry once"
        loads_inside, stores_inside = loads_inside | read, stores_inside | written
    assert loads_inside.all(), "reads out of bounds"
    assert stores_inside.all(), "writes out of bounds"
