"""`capsnet doctor`, and the passes that let `backend="auto"` take a GPU kernel."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import capsnet
from capsnet.cli import main
from capsnet.diagnosis import cases, checkup
from capsnet.diagnosis.cases import Problem
from capsnet.diagnosis.operations import OPERATIONS, Operation
from capsnet.kernels import approval, backend
from capsnet.routing import dynamic

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
FAULTS = {
    "output": lambda x: 2 * x + 1e-2,
    "gradient": lambda x: 2 * x + 1e-2 * (x - x.detach()),
    "nan": lambda x: 2 * x * math.nan,
    "shape": lambda x: (2 * x)[None],
    "crash": lambda x: x[9],
}


def doubling(kernel):
    def double(x, backend):
        return 2 * x if backend == "reference" else kernel(x)

    return [lambda: Problem(double, [torch.randn(5)])]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Makes PyTorch report one GPU, whose checks run on the CPU."""
    pytest.importorskip("triton")
    gpu = SimpleNamespace(name="Model 9", major=9, minor=0, total_memory=2**36)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    monkeypatch.setattr(approval, "folder", lambda: tmp_path / "passes")
    monkeypatch.setattr(checkup, "_all_devices", lambda: [CUDA])
    monkeypatch.setattr(checkup, "kernel_error", lambda *both: cases.kernel_error(*both[:2], CPU))

    def forget():
        approval.is_approved.cache_clear()
        backend._machine_obstacle.cache_clear()

    def examine(kernel=lambda x: x + x):
        operation = Operation("dynamic routing", [], doubling(kernel))
        monkeypatch.setattr(checkup, "OPERATIONS", [operation])
        return capsnet.doctor().findings[0]

    def choice(name="auto", operation="dynamic routing", dtype=torch.float32):
        with FakeTensorMode():
            poses = torch.empty(2, 3, 4, dtype=dtype, device=CUDA)
        return backend.choose_backend(name, operation, poses, pays=False)

    forget()
    yield SimpleNamespace(gpu=gpu, examine=examine, choice=choice, forget=forget)
    forget()


def test_the_real_kernels_pass_and_leave_the_random_state_alone(monkeypatch, capsys):
    # The other operations' own tests spend the time to compile them.
    monkeypatch.setattr(checkup, "OPERATIONS", OPERATIONS[1:2])
    state = torch.get_rng_state()
    assert main(["doctor", "--device", "cpu"]) == 0
    assert torch.equal(state, torch.get_rng_state())
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert f"PyTorch {torch.__version__}" in lines[0]
    assert any(line.startswith("EM routing cpu") and "passed cpu" in line for line in lines)
    assert "self routing cpu reference It has no kernel." in lines


@pytest.mark.parametrize("kernel", FAULTS.values(), ids=FAULTS)
def test_a_wrong_kernel_fails_the_command(kernel, monkeypatch, capsys):
    operations = [Operation("bad", doubling(kernel)), Operation("good", doubling(lambda x: x + x))]
    monkeypatch.setattr(checkup, "OPERATIONS", operations)
    assert main(["doctor", "--device", "cpu"]) == 1
    printed = capsys.readouterr()
    assert printed.out.count("FAILED") == printed.out.count("passed") == 1
    assert "these do not: bad on cpu." in printed.err


def test_auto_takes_a_gpu_kernel_only_while_it_passes(machine, caplog):
    assert [machine.choice(), machine.choice(), machine.choice("gpu")] == ["reference"] * 2 + [
        "gpu"
    ]
    assert caplog.text.count("Run 'capsnet doctor'") == 1
    assert machine.examine().backend == "gpu"
    machine.forget()  # As in a new process.
    assert machine.choice() == machine.choice(dtype=torch.bfloat16) == "gpu"
    assert machine.choice(dtype=torch.float64) == machine.choice("reference") == "reference"
    assert machine.choice(operation="EM routing") == "reference"
    finding = machine.examine(FAULTS["gradient"])
    assert finding.failed
    assert finding.backend == machine.choice() == "reference"


@pytest.mark.parametrize("change", ["gpu", "pytorch", "cuda", "triton", "source"])
def test_a_pass_holds_for_one_gpu_and_one_software(machine, monkeypatch, change):
    machine.examine()
    target, name, value = {
        "gpu": (machine.gpu, "name", "Model 10"),
        "pytorch": (torch, "__version__", "9.9"),
        "cuda": (torch.version, "cuda", "99.9"),
        "triton": (approval, "triton_version", lambda: "9.9"),
        "source": (approval.Path, "read_bytes", lambda _: b"edited"),
    }[change]
    assert approval.has_passed("dynamic routing", CUDA)
    monkeypatch.setattr(target, name, value)
    assert machine.choice() == "reference"


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("old", "compute capability 8.0 or later, got 7.0"),
        ("amd", "got an AMD one"),
        ("interpreter", "Unset TRITON_INTERPRET"),
        ("no folder", "could not be recorded"),
    ],
)
def test_the_reference_is_explained(machine, monkeypatch, trouble, reason):
    machine.gpu.major = 7 if trouble == "old" else 9
    monkeypatch.setattr(torch.version, "hip", "7.0" if trouble == "amd" else None)
    monkeypatch.setenv("TRITON_INTERPRET", str(int(trouble == "interpreter")))
    if trouble == "no folder":
        approval.folder().touch()
    finding = machine.examine()
    assert reason in finding.reason
    assert not finding.failed
    assert finding.backend == machine.choice() == "reference"


def test_the_choice_does_not_break_a_compiled_graph(machine):
    machine.examine()
    graphs = []

    def keep(graph, inputs):
        graphs.append(graph.code)
        return graph

    with FakeTensorMode():
        poses, weight = torch.empty(2, 3, 4, device=CUDA), torch.empty(3, 2, 4, 4, device=CUDA)
        torch.compile(dynamic, fullgraph=True, backend=keep)(poses, weight)
    assert "capsnet.dynamic_routing" in graphs[0]
    assert "'gpu'" in graphs[0]
