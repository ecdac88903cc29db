"""What each rank of test_processes.py does. One job holds every case, because starting is slow."""

import errno
import gc
import io
import json
import os
import signal
import sys
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import capsnet
from capsnet.cli import main
from capsnet.training import loop, precision, state
from capsnet.training.tasks import LabelledTask

SMALL = {
    "capsnet": {"channels": 8, "primary_types": 2},
    "compact-capsnet": {"width": 8},
    "transforming-autoencoder": {"capsules": 3, "levels": 2},
}
TRAIN = ["train", "bars.npz", "--epochs=3", "--device=cpu"]
COMPARE = ["compare", "bars.npz", "--models=cnn:width=4", "--epochs=1", "--device=cpu"]


def observed_run(model, out):
    """The first step's gradients, the samples that were validated, and the metrics."""
    gradients, validated, batch = [], [], LabelledTask.batch

    def keep(optimiser, *arguments):
        parameters = [each for group in optimiser.param_groups for each in group["params"]]
        gradients.append([each.grad.clone() for each in parameters if each.grad is not None])

    def note(task, indices, *arguments):
        validated.extend(indices.tolist())
        return batch(task, indices, *arguments)

    with (
        register_optimizer_step_pre_hook(keep),
        patch.object(LabelledTask, "batch", note),
        patch.object(precision, "has_bfloat16", lambda _: False),
    ):
        options = {"epochs": 1, "batch_size": 8, "device": "cpu", "model_options": SMALL[model]}
        run = capsnet.train("bars.npz", model=model, out=out, **options)
    return {"gradients": gradients[0], "validated": validated, "metrics": run.metrics}


def in_step(number, action):
    take_step = loop._take_step

    def intercepted(current, *arguments):
        if current.record.step == number:
            action()
        return take_step(current, *arguments)

    return patch.object(loop, "_take_step", intercepted)


def command(name, arguments, **by_rank):
    """Run a command with each rank's own patches, and record how it ended."""
    with ExitStack() as stack:
        out = stack.enter_context(redirect_stdout(io.StringIO()))
        err = stack.enter_context(redirect_stderr(io.StringIO()))
        for each in by_rank.get(f"rank{RANK}", []):
            stack.enter_context(each)
        needs_out = arguments[0] != "list" and not arguments[-1].startswith("--out")
        status = main([*arguments, *[f"--out={name}"] * needs_out])
    gc.collect()  # As the end of the process would, this closes its connections.
    ended = {"status": status, "out": out.getvalue(), "err": err.getvalue()}
    Path(f"{name}-{RANK}.json").write_text(json.dumps(ended))


if __name__ == "__main__":
    RANK = int(os.environ["RANK"])
    for model in SMALL:
        torch.save(observed_run(model, model), f"{model}-{RANK}.pt")

    elsewhere = chdir("elsewhere")  # Like a machine with the data, and no shared disk.
    ctrl_c = in_step(5, lambda: signal.raise_signal(signal.SIGINT))
    often = [
        patch.object(state, "MIN_CHECKPOINT_SECONDS", 0),
        patch.object(state, "CHECKPOINT_SHARE", 1e9),
    ]
    full = patch.object(state, "write_tensors", side_effect=OSError(errno.ENOSPC, "No space left"))
    broken = in_step(2, Path("absent.npy").read_bytes)
    command("whole", TRAIN, rank1=[elsewhere])
    command("stopped", TRAIN, rank1=[elsewhere, ctrl_c])
    command("resumed", [*TRAIN, "--out=stopped"], rank1=[elsewhere])
    command("full", TRAIN, rank0=[*often, full])
    command("broken", TRAIN, rank1=[broken])
    command("unequal", [*TRAIN, f"--seed={RANK}"])
    command("small", [*TRAIN, "--batch-size=3"])
    command("unshared", COMPARE, rank1=[elsewhere])
    command("compared", COMPARE)
    command("listed", ["list", "models"])
    # From here on, torchrun sees what happens.
    kill = in_step(7, lambda: signal.raise_signal(signal.SIGKILL))
    for each in [kill] if RANK else often:
        each.start()
    sys.exit(main([*TRAIN, "--out=killed"]))
