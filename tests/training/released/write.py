"""Writes the run folders beside it. Run it with the source of release 0.1.0 on PYTHONPATH."""

import signal
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

import capsnet
from capsnet.training import loop

HERE = Path(__file__).parent
DATA = (np.arange(60 * 28 * 28) ** 2 % 251).astype(np.uint8).reshape(60, 28, 28), np.arange(60) % 3
COMMON = {"epochs": 2, "batch_size": 8, "device": "cpu", "quiet": True}
SIZES = {"channels": 2, "primary_types": 1, "primary_dim": 4, "class_dim": 4, "decoder": False}
RUNS = {"capsnet": SIZES, "compact-capsnet": {"width": 2, "primary_types": 1, "regions": 1}}


def train(model, out, **options):
    return capsnet.train(DATA, model=model, out=out, model_options=RUNS[model], **COMMON | options)


if __name__ == "__main__":
    take_step = loop._take_step

    def stop_in_step_8(state, *arguments):
        if state.record.step == 7:
            signal.raise_signal(signal.SIGINT)
        return take_step(state, *arguments)

    for name in RUNS:
        train(name, HERE / "finished" / name)
        with patch.object(loop, "_take_step", stop_in_step_8), suppress(KeyboardInterrupt):
            train(name, HERE / "stopped" / name)
    for name in capsnet.list_models():
        with patch.object(loop, "_start", side_effect=EOFError), suppress(EOFError):
            capsnet.train(DATA, model=name, out=HERE / "begun" / name, device="cpu")
    for lock in HERE.glob("*/*/.lock"):
        lock.unlink()
