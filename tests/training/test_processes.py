"""Real torchrun jobs of two processes, on loopback."""

import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from capsnet.data import load_dataset, make_split
from capsnet.inference.devices import choose_device

SCRIPT = Path(__file__).with_name("two_processes.py")
CASES = runpy.run_path(str(SCRIPT))


def torchrun(folder, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    names = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [*launcher, *map(str, arguments)],
        cwd=folder,
        env=os.environ | names,
        capture_output=True,
        text=True,
        timeout=90,
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    x, y = np.random.default_rng(0).random((105, 1, 18, 18), np.float32) * 0.3, np.arange(105) % 3
    for image, label in zip(x, y, strict=True):
        [image[0, 7:11], image[0, :, 7:11], image[0, 5:13, 5:13]][label][:] += 0.7
    (folder / "elsewhere").mkdir()
    splits = {"train": slice(60), "val": slice(60, 81), "test": slice(81, None)}
    arrays = {
        f"{key}_{name}": each[rows]
        for name, rows in splits.items()
        for key, each in {"x": x, "y": y}.items()
    }
    for place in (folder, folder / "elsewhere"):
        np.savez(place / "bars.npz", **arrays)
    return folder


@pytest.fixture(scope="module")
def job(folder):
    job = torchrun(folder, SCRIPT)
    assert (folder / "listed-1.json").exists(), job.stderr
    return job


@pytest.fixture
def ended(job, folder):
    """The exit statuses of a case's processes, and all that they wrote to stdout and stderr."""

    def read(case):
        ranks = [json.loads((folder / f"{case}-{rank}.json").read_text()) for rank in (0, 1)]
        return [[each[key] for each in ranks] for key in ("status", "out", "err")]

    return read


def model_bytes(run):
    return (run / "model.safetensors").read_bytes()


@pytest.mark.parametrize("model", CASES["SMALL"])
def test_two_halves_of_a_batch_give_the_gradients_of_the_whole(job, folder, monkeypatch, model):
    monkeypatch.chdir(folder)
    alone = CASES["observed_run"](model, f"{model}-alone")
    ranks = [torch.load(f"{model}-{rank}.pt") for rank in (0, 1)]
    torch.testing.assert_close(ranks[0]["gradients"], ranks[1]["gradients"], rtol=0, atol=0)
    for ours, expected in zip(ranks[0]["gradients"], alone["gradients"], strict=True):
        assert (ours - expected).norm() <= 1e-4 * expected.norm() + 1e-7
    # Later batches have an odd size, and validation sees the running statistics.
    ours, expected = (each["metrics"]["history"][0] for each in (ranks[0], alone))
    for name in ("loss", "val_loss"):
        assert ours[name] == pytest.approx(expected[name], rel=2e-3)
    assert (ranks[0]["metrics"]["processes"], alone["metrics"]["processes"]) == (2, 1)


def test_each_validation_sample_is_scored_once(job, folder):
    val = make_split(load_dataset(folder / "bars.npz"), 0).val.tolist()
    first, second = (torch.load(folder / f"capsnet-{rank}.pt")["validated"] for rank in (0, 1))
    # The leader alone makes the last pass, for the calibration.
    assert first[-len(val) :] == val
    assert sorted(first[: -len(val)] + second) == val
    assert (len(val), len(second)) == (21, 7)


def test_the_default_model_learns_and_one_process_writes_and_speaks(ended, folder):
    statuses, out, err = ended("whole")
    metrics = json.loads((folder / "whole" / "metrics.json").read_text())
    assert statuses == [0, 0]
    assert (metrics["model"], metrics["samples"]["test"]) == ("compact-capsnet", 24)
    assert metrics["test"]["accuracy"] > 0.9
    assert "accuracy" in out[0]
    assert out[1] == err[1] == ""
    assert os.listdir(folder / "elsewhere") == ["bars.npz"]  # noqa: PTH208


def test_ctrl_c_in_one_process_saves_and_stops_both(ended, folder):
    statuses, _, err = ended("stopped")
    assert statuses == [130, 130]
    assert "".join(err).count("Interrupted. Saved in stopped") == 1
    assert "from step 6 of 12" in ended("resumed")[2][0]
    assert model_bytes(folder / "stopped") == model_bytes(folder / "whole")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("full", "No space left"),
        ("broken", "absent.npy"),
        ("unequal", "seed differs between processes 0 and 1"),
        ("small", "needs 2 of its samples in each process, but a batch has 3"),
        ("unshared", "process 1 does not see the folder"),
    ],
)
def test_an_error_in_any_process_ends_both_with_one_message(ended, case, message):
    statuses, out, err = ended(case)
    assert (statuses, out) == ([1, 1], ["", ""])
    assert "".join(err).count("Error:") == 1
    assert message in "".join(err)


def test_a_comparison_shares_its_runs(ended, folder):
    statuses, out, err = ended("compared")
    runs = [json.loads(path.read_text()) for path in folder.glob("compared/runs/*/*/metrics.json")]
    assert statuses == [0, 0]
    assert {run["processes"] for run in runs} == {1}
    started = [text.count(f" of {len(runs)}: compared") for text in err]
    assert sum(started) == len(runs)
    assert min(started) > 0
    assert json.loads((folder / "compared" / "results.json").read_text())["verdict"][:20] in out[0]
    assert out[1] == ""


def test_other_commands_run_once(ended):
    statuses, out, _ = ended("listed")
    assert (statuses, "compact-capsnet" in out[0], out[1]) == ([0, 0], True, "")


def test_a_killed_process_fails_the_job_and_the_same_command_resumes_it(job, folder):
    assert job.returncode != 0
    assert not (folder / "killed" / "model.safetensors").exists()
    again = torchrun(folder, "-m", "capsnet", *CASES["TRAIN"], "--out=killed")
    assert again.returncode == 0, again.stderr
    assert "from step 7 of 12" in again.stderr
    assert model_bytes(folder / "killed") == model_bytes(folder / "whole")


def test_the_processes_of_a_machine_take_its_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    for name, value in {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "8", "LOCAL_RANK": "3"}.items():
        monkeypatch.setenv(name, value)
    chosen = [str(choose_device(name)) for name in ("auto", "cuda", "cuda:0", "cpu")]
    assert chosen == ["cuda:1", "cuda:1", "cuda:0", "cpu"]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_two_gpus_train_over_nccl(folder):
    job = torchrun(folder, "-m", "capsnet", "train", "bars.npz", "--epochs=12", "--out=nccl")
    assert job.returncode == 0, job.stderr
    metrics = json.loads((folder / "nccl" / "metrics.json").read_text())
    assert (metrics["device"], metrics["processes"]) == ("cuda:0", 2)
    assert metrics["test"]["accuracy"] > 0.9
