"""A predictor as an ONNX graph, from raw samples to calibrated answers."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsnet.data.layout import axis_order
from capsnet.inference.predictor import Predictor

INPUT = "input"
OPSET = 20


class Pipeline(nn.Module):
    """What `Predictor.predict` does to a raw array, with outputs named like its answer's fields."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor, self.model = predictor, predictor.model

    def forward(self, raw: Tensor) -> dict[str, Tensor]:
        decoding, task = self.predictor.decoding, self.model.config.task
        stored = raw.float().permute(axis_order(decoding.layout)).reshape(-1, *decoding.shape)
        out = self.model(self.predictor.scaling(decoding.crop(decoding.normalise(stored))))
        if task == "unlabelled":
            return {"presence": out.scores, "poses": out.poses}
        # A target such as a date has more digits than float32 holds.
        logits = out.logits.double() if task == "regression" else out.logits
        probabilities, decisions = self.predictor.calibration.apply(task, logits)
        outputs = {"probabilities": probabilities, "decisions": decisions, "scores": out.scores}
        if out.frames is not None and probabilities is not None:
            likeliest = decisions if task == "single-label" else probabilities.argmax(1)
            frames = out.frames.gather(1, likeliest[:, None, None].expand(-1, 1, 4))[:, 0]
            outputs["frames"] = frames + frames.new_tensor([decoding.margin] * 2 + [0, 0])
        return {name: each for name, each in outputs.items() if each is not None}


def to_onnx(predictor: Predictor, example: np.ndarray) -> bytes:
    """The whole file, for any number of raw samples like those in `example`."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    pipeline, raw = Pipeline(predictor).eval(), torch.from_numpy(example)
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            pipeline,
            (raw,),
            input_names=[INPUT],
            output_names=list(pipeline(raw)),
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten._adaptive_avg_pool3d.default: _pool_volume},
            verbose=False,
        )
    assert program is not None
    model = program.model
    # The exporter notes each node's stack trace, with the paths of this machine.
    ClearMetadataAndDocStringPass()(model)
    model.producer_name, model.producer_version = "capsnet", version("capsnet")
    model.metadata_props.update(
        model=predictor.model.config.name,
        task=predictor.model.config.task,
        labels=json.dumps(list(predictor.labels)),
        layout=f"N{predictor.decoding.layout}",
    )
    return program.model_proto.SerializeToString()


def _pool_volume(x: Any, output_size: Sequence[int]) -> Any:
    """Adaptive 3-D pooling, which the exporter lacks, as one matrix product for each axis."""
    from onnx_ir import tensor
    from onnxscript import opset20 as op

    for old, new in zip(x.shape[2:], output_size, strict=True):
        means = F.adaptive_avg_pool1d(torch.eye(old), new).numpy()
        x = op.MatMul(op.Transpose(x, perm=[0, 1, 3, 4, 2]), op.Constant(value=tensor(means)))  # type: ignore[type-var, arg-type]
    return x


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's notes are about its own internals. The check afterwards is what counts."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
