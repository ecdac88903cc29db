"""The GPU kernels: on a GPU if there is one, else under Triton's interpreter."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import capsnet
from capsnet import CapsnetError, nn
from capsnet.diagnosis.cases import Problem, kernel_error, layer_case, results
from capsnet.diagnosis.operations import OPERATIONS
from capsnet.kernels import backend
from capsnet.routing import Shared, dynamic
from capsnet.routing.dynamic_routing import fused as dynamic_operator
from capsnet.routing.em_routing import fused as em_operator
from capsnet.routing.em_routing import fused_m_step
from capsnet.training.graphs import HostWatch

triton = pytest.importorskip("triton")
tl = triton.language
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
dense, dense_em = nn.DenseCapsules, partial(nn.DenseCapsules, routing="em")
conv_em = nn.ConvMatrixCapsules

AWKWARD = {
    "two tiles of samples": layer_case(partial(dense, 11, 6, 2, 7, bias=True), 67, 11, 6),
    "sums in parts": layer_case(partial(dense, 19, 9, 2, 17, iterations=2, leaky=True), 3, 19, 9),
    "shared, in parts": layer_case(partial(dense, 3, 5, 2, 3, shared=True), 2, 5, 3, 5),
    "five rounds": layer_case(partial(dense, 5, 3, 3, 2, iterations=5), 2, 5, 3),
    "uniform": layer_case(partial(dense, 9, 8, 3, 16, routing="uniform", leaky=True), 1, 9, 8),
    "largest poses": layer_case(partial(dense, 2, 64, 2, 64, iterations=2), 33, 2, 64),
    "windows of rows": layer_case(
        partial(nn.ConvCapsules, 2, 6, 3, 10, 2, 2, 1, rows=2), 2, 3, 2, 2, 6
    ),
    "em, overlapping padded windows": layer_case(
        partial(conv_em, 2, 3, 2, 1, 1, rank=1), 5, 3, 2, 16
    ),
    "em, unseen children": layer_case(
        partial(conv_em, 1, 2, (2, 1), (3, 2), iterations=2), 2, 6, 3, 1, 16
    ),
    "em, volumes": layer_case(
        partial(conv_em, 1, 2, (1, 2, 1), rank=3, iterations=1), 1, 2, 3, 2, 1, 16
    ),
    "em, coordinates, in parts": layer_case(
        partial(nn.ClassMatrixCapsules, 3, 2, iterations=2), 3, 2, 3, 3, 16
    ),
    "em, many parents": layer_case(partial(dense_em, 9, 2, 19, 3, iterations=2), 15, 9, 2),
    "em, three rows": layer_case(partial(dense_em, 2, 6, 3, 21, rows=3, iterations=4), 2, 2, 6),
}
SMALL = {"dynamic": partial(dense, 3, 4, 2, 4), "em": partial(dense_em, 3, 4, 2, 4, iterations=2)}
either_algorithm = pytest.mark.parametrize("build", SMALL.values(), ids=SMALL)
FULL_SIZE = [case for operation in OPERATIONS for case in operation.gpu_cases]


@pytest.mark.parametrize("case", AWKWARD.values(), ids=AWKWARD)
def test_the_kernels_match_the_reference(gpu, case):
    assert kernel_error(case(), "gpu", gpu) < 2e-5


@triton.jit
def copy(target, source, read_step, write_step):
    tl.store(target + tl.program_id(0) * write_step, tl.load(source + tl.program_id(0) * read_step))


@pytest.mark.skipif(torch.cuda.is_available(), reason="only the interpreter is watched")
def test_the_interpreter_is_watched_for_races_and_stray_addresses(gpu):
    target, source = torch.zeros(9)[:2], torch.ones(9)[:2]
    copy[(2,)](target, source, 1, 1)
    for arguments, message in [
        ((target, source, 1, 0), "each entry once"),
        ((target, target, 1, 1), "reads what it writes"),
        ((target, source, 2, 1), "reads out of bounds"),
        ((target[:1], source, 1, 1), "writes out of bounds"),
    ]:
        with pytest.raises(AssertionError, match=message):
            copy[(2,)](*arguments)


@either_algorithm
def test_bfloat16_is_routed_in_float32(gpu, build):
    function, inputs = layer_case(build, 2, 3, 4)()
    rounded = Problem(function, [each.bfloat16() for each in inputs])
    narrow, wide = results(rounded, "gpu", gpu, torch.bfloat16), results(rounded, "reference", gpu)
    assert {each.dtype for each in narrow} == {torch.bfloat16}
    for actual, expected in zip(narrow, wide, strict=True):
        assert (actual - expected).abs().max() < 0.02 * expected.abs().max()

    layer, poses = build(backend="gpu").to(gpu), rounded.inputs[0].to(gpu)
    with torch.autocast(gpu.type, torch.bfloat16):
        parents = layer(poses).poses
    layer.routing.backend = "reference"
    torch.testing.assert_close(parents, layer(poses.float()).poses)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The interpreter's NumPy reports NaN.
@either_algorithm
def test_extremes_stay_finite_and_nan_stays_in_its_sample(gpu, build):
    scales = torch.tensor([0, 1e-20, 1e4, 1e4, 1], device=gpu)[:, None, None]
    poses, activations = scales * torch.randn(5, 3, 4, device=gpu), torch.ones(5, 3, device=gpu)
    poses[4, 1, 2], activations[3] = torch.nan, 0
    parents = build(backend="gpu").to(gpu)(nn.Capsules(poses.requires_grad_(), activations))
    total = parents.poses.sum() + parents.activations.sum()
    for each in (parents.poses, parents.activations, *torch.autograd.grad(total, poses)):
        assert each[:4].isfinite().all()
        assert each[4].isnan().any()


def test_the_operators_keep_pytorchs_rules(gpu):
    def tensors(*shapes):
        return [torch.rand(shape, device=gpu, requires_grad=True) for shape in shapes]

    em_tensors = tensors((2, 2, 1, 2), (2, 2), (1, 2, 2, 2), (2, 5, 2))
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    for operator, arguments in [
        (dynamic_operator.route, (*tensors((2, 3, 4), (3, 2, 3, 2), (2, 6)), 2, False, "gpu")),
        (em_operator.moments_of_votes, (*em_tensors, *Shared().tables(2, 1, gpu), 2, "gpu")),
        (
            fused_m_step.fit_gaussians,
            (*tensors((2, 5, 3), (2, 5, 3), (2, 3)), [0.1, 2, 0.5, 3], False),
        ),
    ]:
        torch.library.opcheck(operator, arguments, test_utils=checks)


@either_algorithm
def test_the_kernels_run_in_one_compiled_graph(gpu, build):
    layer, poses = build(backend="gpu").to(gpu), torch.randn(2, 3, 4, device=gpu)
    found = []
    for run in (layer, torch.compile(layer, fullgraph=True, backend="aot_eager")):
        activations = run(poses).activations
        found.append((activations, *torch.autograd.grad(activations.sum(), layer.weight)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("name", ["capsnet", "compact-capsnet", "matrix-capsnet-small"])
def test_a_whole_model_takes_the_kernels_and_needs_nothing_of_the_host(name, monkeypatch):
    """On the meta device, any tensor made on the host stands out."""
    meta, launches = torch.device("meta"), []
    watch = HostWatch(meta)

    def watched(body, *arguments):
        with watch:
            return body(*arguments)

    def launch(kernel, *arguments, **options):
        launches.append(kernel)

    monkeypatch.setattr(backend, "gpu_device_obstacle", lambda _: "")
    monkeypatch.setattr(triton.KernelInterface, "__getitem__", lambda k, _: partial(launch, k))
    for module in (dynamic_operator, em_operator, fused_m_step):
        for operator in vars(module).values():
            if isinstance(operator, torch.library.CustomOpDef):  # Run it, rather than its fake.
                monkeypatch.setattr(operator, "_abstract_fn", partial(watched, operator._init_fn))
    with meta:
        model, x = capsnet.create_model(name, (1, 28, 28), 3), torch.empty(2, 1, 28, 28)
    model.set_backend("gpu")
    with HostWatch(meta) as outside:
        model(x).scores.sum().backward()
    assert len(set(launches)) == 5
    assert watch.found == outside.found == []


@pytest.mark.parametrize(
    ("build", "size", "message"),
    [
        (partial(dense, 3, 65, 2, 4), 65, "at most 64 numbers, got 65"),
        (partial(dense_em, 3, 4, 2, 68, rows=4), 4, "at most 64 numbers, got 68"),
        (partial(dense_em, 3, 4, 2, 33), 4, "sides of at most 32, got 33x4"),
    ],
)
def test_poses_that_are_too_large_are_refused(gpu, build, size, message):
    with pytest.raises(CapsnetError, match=message):
        build(backend="gpu").to(gpu)(torch.randn(2, 3, size, device=gpu))


def test_without_the_interpreter_the_kernels_need_a_gpu(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(CapsnetError, match="on an NVIDIA GPU, got one on cpu"):
        dynamic(torch.randn(2, 3, 4), torch.randn(3, 2, 4, 4), backend="gpu")


def test_every_kernel_compiles_for_sm_80_and_sm_90_without_spills(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks/gpu_compile.py"
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, script, "capsnet", "parts"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    compiled = {tuple(line.split()[1:4]) for line in done.stdout.splitlines()[2:]}
    kernels = {
        "classes": "squash couple weighted_votes pose_gradients weight_gradients",
        "parts": "normalise sum_for_parents m_step child_gradients weight_gradients",
    }
    assert compiled == {
        (layer, target, kernel)
        for layer, names in kernels.items()
        for kernel in names.split()
        for target in ("sm_80", "sm_90")
    }


@needs_gpu
@pytest.mark.parametrize("case", FULL_SIZE)
def test_on_a_gpu_full_sizes_match_and_repeat_to_the_bit(gpu, case):
    problem = case()
    assert kernel_error(problem, "gpu", gpu) < 1e-4
    first, second = results(problem, "gpu", gpu), results(problem, "gpu", gpu)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@needs_gpu
@pytest.mark.parametrize("case", FULL_SIZE)
def test_on_a_gpu_a_cuda_graph_replays_the_kernels_on_new_input(gpu, case):
    function, inputs = case()
    leaves = [each.to(gpu).requires_grad_() for each in inputs]

    def step():
        return torch.autograd.grad(function(*leaves, backend="gpu").activations.sum(), leaves)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = step()
    leaves[0].detach().normal_()
    graph.replay()
    torch.testing.assert_close(replayed, step(), rtol=0, atol=0)
