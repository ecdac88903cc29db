"""Kernels as guests in someone's process: threads, forks, memory and the disk cache."""

import gc
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from capsnet.kernels import memory
from capsnet.routing import dynamic

PRELUDE = """
import torch
from capsnet.kernels import lanes
samples = torch.randn(50, 37)
def works():
    return torch.equal(lanes.from_lanes(lanes.to_lanes(samples), 50), samples)
"""


def run(script, **environment):
    command = [sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def route_and_differentiate(poses, weight):
    poses, weight = poses.clone().requires_grad_(), weight.clone().requires_grad_()
    parents = dynamic(poses, weight, backend="cpu")
    return parents, *torch.autograd.grad(parents.square().sum(), (poses, weight))


def test_results_do_not_depend_on_the_number_of_threads():
    inputs, threads = (
        (torch.randn(40, 200, 8), 0.1 * torch.randn(200, 3, 16, 8)),
        torch.get_num_threads(),
    )
    try:
        results = []
        for count in (1, 2):
            torch.set_num_threads(count)
            results.append(route_and_differentiate(*inputs))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_python_threads_may_call_at_once():
    weight = 0.1 * torch.randn(200, 3, 16, 8)
    batches = [torch.randn(40, 200, 8) for _ in range(12)]
    expected = [route_and_differentiate(poses, weight) for poses in batches]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda poses: route_and_differentiate(poses, weight), batches))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_the_users_thread_count_stands():
    script = "torch.set_num_threads(2); assert works(); print(torch.get_num_threads())"
    assert run(script, NUMBA_NUM_THREADS="3") == "2"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_run_kernels():
    script = """
import os
torch.set_num_threads(2)
assert works()
if os.fork() == 0:
    os._exit(0 if works() else 1)
print(os.wait()[1])
"""
    assert run(script) == "0"


def test_compiled_kernels_are_cached_on_disk(tmp_path):
    script = "assert works(); print(sum(lanes._regroup.stats.cache_hits.values()))"
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "1"}
    assert [run(script, **environment) for _ in range(2)] == ["0", "1"]
    assert list(tmp_path.rglob("*.nbi"))


def test_a_block_is_reused_only_after_its_last_view_is_gone():
    memory._spare.clear()
    tensor = memory.empty(2**21).fill_(7)
    address, view = tensor.data_ptr(), tensor[5:]
    del tensor
    other = memory.empty(2**21).fill_(0)
    assert view.min() == 7
    del view
    assert memory.empty(2**21).data_ptr() == address != other.data_ptr()


def test_a_step_leaves_no_array_behind():
    inputs = torch.randn(40, 200, 8), 0.1 * torch.randn(200, 3, 16, 8)
    route_and_differentiate(*inputs)
    gc.disable()  # A reference cycle would hold large arrays for many steps.
    tracemalloc.start()
    try:
        route_and_differentiate(*inputs)
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        assert not tracemalloc.take_snapshot().filter_traces([arrays]).traces
    finally:
        tracemalloc.stop()
        gc.enable()
