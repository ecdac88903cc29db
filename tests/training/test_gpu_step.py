"""The GPU's way of taking steps: on stand-ins for one, and on a real one where there is any."""

import signal
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import capsnet
from capsnet import CapsnetError
from capsnet.data import load_dataset, make_split
from capsnet.models import build_model, learns_labels
from capsnet.options.data import DataOptions
from capsnet.options.training import TrainOptions
from capsnet.training import create_task, graphs, loop, step
from capsnet.training.graphs import HostWatch, Replayer
from capsnet.training.plan import Plan, make_plan
from capsnet.training.runs import _task_of
from capsnet.training.state import State

CPU, META = torch.device("cpu"), torch.device("meta")
EVERY_CHANGE = {"shift": 2, "mirror": True, "rotate": 20, "zoom": 1.2, "erase": 4}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class Tape(TorchDispatchMode):
    """Like a CUDA graph, this repeats operations on the same memory with the same numbers."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.undo = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        for argument, value in zip(func._schema.arguments, args, strict=False):
            if argument.is_write:
                self.undo += [(each, each.clone()) for each in tree_leaves(value)]
        result = func(*args, **(kwargs or {}))
        if func.namespace == "aten" and torch.Tag.inplace_view not in func.tags:
            self.calls.append((func, args, kwargs or {}, result))
        return result

    @contextmanager
    def capture(self, pool, stream):
        with torch.random.fork_rng(devices=[]), self:
            yield
        for tensor, before in reversed(self.undo):  # A capture runs nothing.
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        Tape.replays += 1
        for func, args, kwargs, result in self.calls:
            for old, new in zip(*map(tree_leaves, (result, func(*args, **kwargs))), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


@pytest.fixture
def reference(monkeypatch):
    """The CPU kernels work outside PyTorch, and the CPU's one_hot alone reads its labels."""

    def build(config):
        model = build_model(config)
        model.set_backend("reference")
        return model

    monkeypatch.setattr(loop, "build_model", build)
    monkeypatch.setattr(
        F, "one_hot", lambda y, n: (y[..., None] == torch.arange(n, device=y.device)).long()
    )
    monkeypatch.setattr(Plan, "autocast", lambda _: nullcontext())


@pytest.fixture
def queued(monkeypatch, reference):
    """Makes the loop treat the CPU as a GPU with so many bytes to spare."""
    stream = SimpleNamespace(wait_stream=lambda _: None)
    cuda = {"Stream": lambda: stream, "current_stream": lambda: stream, "stream": nullcontext}
    cuda |= {"CUDAGraph": Tape, "graph": Tape.capture, "graph_pool_handle": object}
    for name, stand_in in cuda.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(Tape, "replays", 0)

    def pretend(spare=2**30):
        monkeypatch.setattr(Plan, "queues_steps", True)
        monkeypatch.setattr(step, "spare_memory", lambda _: spare)

    return pretend


def model_bytes(run):
    return (run.folder / "model.safetensors").read_bytes()


def losses(run):
    return [row["loss"] for row in run.metrics["history"]]


def one_watched_step(name, device, folder):
    """What the second step of the model `name` needs of the host."""
    x = np.random.default_rng(0).integers(0, 255, (30, 28, 28), np.uint8)
    task = None if learns_labels(name) else "unlabelled"
    dataset = load_dataset((x, np.arange(30) % 3), DataOptions(task=task))
    changes = EVERY_CHANGE if learns_labels(name) else {}
    options = TrainOptions(model=name, batch_size=2, device="cpu", augmentation=changes)
    plan = replace(make_plan(dataset, make_split(dataset, 0), options), device=device)
    with device:
        state = State(loop.build_model(plan.config), plan.recipe, folder)
    if device == META:
        state.optimiser.step = lambda: None  # It has no fused kernel there.
    task = _task_of(plan)
    task.settle(device, room=2**30)
    objective = step.Objective(state.model, plan, task)
    stepper = step.QueueingStepper(objective, state, plan, task, capture=False)
    on_device, watch = stepper.replayer.function, HostWatch(device)

    def watched(*inputs):
        with watch:
            return on_device(*inputs)

    for stepper.replayer.function in (on_device, watched):
        stepper.take(stepper.prepare(np.arange(2), torch.Generator()), 1e-3, 0.5)
    assert state.optimiser.state or device == META
    return watch.found


@pytest.mark.parametrize("name", capsnet.list_models())
def test_no_models_step_needs_the_host(name, reference, tmp_path):
    """The meta device shows tensors left on the host. Only the CPU shows those made of lists."""
    assert one_watched_step(name, META, tmp_path) == []
    assert one_watched_step(name, CPU, tmp_path) == []


@pytest.mark.parametrize(
    ("device", "action", "found"),
    [
        (CPU, lambda x: x.sum().item(), "_local_scalar_dense"),
        (CPU, lambda x: x[x > 0], "index"),
        (CPU, lambda x: x.nonzero(), "nonzero"),
        (CPU, lambda x: x.new_tensor([1.0, 2.0]), "lift_fresh"),
        (CPU, lambda x: torch.linalg.inv(x), "_linalg_check_errors"),
        (META, lambda x: x[torch.arange(2)], "arange"),
        (META, lambda x: x * torch.rand(()), "rand"),
        (META, lambda x: torch.tensor(2.0).to(x), "_to_copy"),
        (META, lambda x: x[x.argmax(1)] * torch.tensor(2.0) + torch.rand_like(x), None),
    ],
)
def test_the_watch_sees_what_a_graph_cannot_hold(device, action, found):
    x = torch.eye(2, device=device)
    with HostWatch(device) as watch:
        action(x)
    assert [name.split(".")[1] for name in watch.found[:1]] == [found] * bool(found)


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("compact-capsnet", {"width": 4}),
        ("cnn-deep", {}),
        ("matrix-capsnet", {"channels": 4, "primary_types": 2, "conv_types": 2}),
    ],
)
def test_replayed_steps_follow_the_data_the_schedules_and_the_dropout(train, queued, model, sizes):
    options = {"model": model, "model_options": sizes, "augmentation": EVERY_CHANGE, "epochs": 3}
    plain = train("plain", **options)
    queued(spare=0)
    called = train("called", **options)
    assert Tape.replays == 0
    queued()
    replayed = train("replayed", **options)
    assert Tape.replays == 15 - 2 * graphs.REHEARSALS  # Batches come in two sizes.
    assert model_bytes(replayed) == model_bytes(called)
    assert losses(replayed) == pytest.approx(losses(plain), rel=2e-3)


def test_queued_steps_are_read_now_and_then_and_stop_there(train, queued, monkeypatch, tmp_path):
    queued(spare=0)
    options = {"model": "cnn", "batch_size": 3, "epochs": 1}
    reads, read_losses, take_step = [], loop._read_losses, loop._take_step
    monkeypatch.setattr(
        loop, "_read_losses", lambda *both: reads.append(len(both[2])) or read_losses(*both)
    )
    whole = train("whole", **options)
    assert reads == [16, 6]

    def meddle(action):
        def intercepted(state, *rest):
            if state.record.step == 2:
                action(state)
            return take_step(state, *rest)

        monkeypatch.setattr(loop, "_take_step", intercepted)

    meddle(lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(**options)
    assert [path.stem[-2:] for path in tmp_path.glob("run/checkpoint*")] == ["16"]
    assert model_bytes(train(**options)) == model_bytes(whole)
    meddle(lambda state: next(state.model.parameters()).data.fill_(torch.nan))
    with pytest.raises(CapsnetError, match="no longer finite"):
        train("diverged", **options)
    assert not list(tmp_path.glob("diverged/*.safetensors"))


def test_a_function_that_cannot_be_captured_is_called_as_it_is(queued, monkeypatch, capsys):
    numbers = [torch.tensor([float(number)]) for number in range(6)]
    reads = Replayer(lambda x: x + x.item(), CPU, capture=True)
    assert [reads([x]).item() for x in numbers] == [0, 2, 4, 6, 8, 10]
    assert "_local_scalar_dense.default needs the host" in capsys.readouterr().err

    def refuse(*arguments):
        raise RuntimeError("operation not permitted when stream is capturing\nmore")

    monkeypatch.setattr(torch.cuda, "graph", refuse)
    fails = Replayer(lambda x: 2 * x, CPU, capture=True)
    assert [fails([x]).item() for x in numbers] == [0, 2, 4, 6, 8, 10]
    assert capsys.readouterr().err.count("when stream is capturing.") == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float64])
def test_data_stays_on_the_device_only_if_it_fits_and_gives_the_same_batch(dtype):
    x = np.random.default_rng(0).integers(0, 255, (30, 12, 12)).astype(dtype)
    dataset = load_dataset((x, np.arange(30) % 3))
    recipe = capsnet.training.default_recipe(dataset, make_split(dataset, 0), TrainOptions())
    task, rows = create_task(dataset, np.arange(20), recipe), np.array([7, 3, 29])
    needed, batches = 30 * (144 * (1 if dtype == np.uint8 else 4) + 8), []
    for room in (needed - 1, needed):
        task.settle(CPU, room)
        assert sum(each.nbytes for each in task.resident) == needed * (room == needed)
        batches.append(task.batch(rows, CPU, torch.Generator().manual_seed(0)))
    torch.testing.assert_close(*batches, rtol=0, atol=0)


@needs_gpu
@pytest.mark.parametrize("model", capsnet.list_models())
def test_on_a_gpu_graphs_are_replayed_and_learn_as_ordinary_steps_do(
    model, tmp_path, monkeypatch, capsys
):
    replay, replays = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(1) or replay(g))
    options = {"model": model, "epochs": 2, "device": "cuda"}
    replayed = capsnet.train("mnist-5k", out=tmp_path / "replayed", **options)
    assert replays
    assert "without CUDA graphs" not in capsys.readouterr().err
    monkeypatch.setattr(Plan, "queues_steps", False)
    plain = capsnet.train("mnist-5k", out=tmp_path / "plain", **options)
    assert losses(replayed) == pytest.approx(losses(plain), rel=0.1)


@needs_gpu
@pytest.mark.parametrize("spare", [0, 2**30], ids=["called", "replayed"])
def test_on_a_gpu_no_step_waits_and_a_run_resumes(train, monkeypatch, spare):
    take_step = loop._take_step

    def strict(state, *rest):
        if state.record.step == 30:
            signal.raise_signal(signal.SIGINT)
        # Compiling and capturing may wait, and are over by then.
        torch.cuda.set_sync_debug_mode("error" if 20 <= state.record.step <= 30 else "default")
        try:
            return take_step(state, *rest)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(step, "spare_memory", lambda _: spare)
    monkeypatch.setattr(loop, "_take_step", strict)
    with pytest.raises(KeyboardInterrupt):
        train(device="cuda", epochs=12)
    assert train(device="cuda", epochs=12).metrics["test"]["accuracy"] > 0.9
