"""What a transforming autoencoder has learned, as galleries and scatter plots for the report."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.studies.galleries import spread_rows, strip
from capsnet.studies.pose_probes import FRAMES, SPEED, Probe

EXAMPLES = 10
POINTS = 60
FIELDS_ACROSS = 5
FILMS = {
    "truth": "Truth",
    "own_speed": "Each capsule keeps its own speed",
    "mean_speed": "All capsules keep their mean speed",
}


@torch.no_grad()
def predictions(probe: Probe, changes: Tensor) -> dict[str, Any]:
    stereo = probe.dataset.input_shape[0] == 2
    rows = spread_rows(len(probe.test), EXAMPLES // (1 + stereo))
    source, target, change = probe.maker.pairs(probe.test[rows], changes[rows]).to(probe.device)
    shown = {"Input": source, "Prediction": probe.model(source, change).reconstruction}
    return {
        "title": f"Predictions: {probe.name}",
        "caption": "The model gets the input and the transformation, and never the truth."
        + " Each picture holds the left and the right eye's view." * stereo,
        "columns": len(rows),
        "strips": [strip(name, images) for name, images in (shown | {"Truth": target}).items()],
    }


@torch.no_grad()
def generative_fields(probe: Probe) -> dict[str, Any]:
    fields = probe.model.generation[-1].generative_fields()[:, :, 0]
    fields = 0.5 + fields / (2 * fields.abs().amax((1, 2, 3), keepdim=True))
    tiles = F.pad(fields, (1, 1, 1, 1, 0, -fields.shape[1] % FIELDS_ACROSS), value=1)
    sheets = tiles.unflatten(1, (-1, FIELDS_ACROSS)).transpose(2, 3).flatten(3).flatten(1, 2)
    return {
        "title": f"Generative fields: {probe.name}",
        "caption": "One block for each capsule, and one tile for what each of its generation "
        "units adds to the image. Mid grey is zero, and each block has its own scale.",
        "columns": 5,
        "strips": [strip(f"Capsules 0 to {len(sheets) - 1}, row by row", sheets[:, None])],
    }


def moving_digit(probe: Probe) -> dict[str, Any]:
    films = probe.moving_digits()
    return {
        "title": f"A moving digit: {probe.name}",
        "caption": f"The first test digit moves {SPEED:g} pixels a frame. The model sees the first "
        "two frames, and draws the others from poses that go on in a straight line.",
        "columns": FRAMES,
        "strips": [strip(title, films[name][0]) for name, title in FILMS.items()],
    }


@torch.no_grad()
def poses_before_and_after(probe: Probe, pixels: float) -> dict[str, Any]:
    samples = probe.test[spread_rows(len(probe.test), POINTS)]

    def x_after(shift: float) -> np.ndarray:
        images = probe.maker.view(samples, torch.tensor([shift, 0.0]).expand(len(samples), 2))
        return probe.model.encode(images.to(probe.device)).poses[..., 0].T.cpu().double().numpy()

    before, offsets = x_after(0), [pixels, -pixels]
    after = np.stack([x_after(offset) for offset in offsets], 1)
    return {
        "title": f"Poses before and after a shift: {probe.name}",
        "caption": f"One panel for each capsule: its x output for {POINTS} test images, before "
        f"against after a shift of {pixels:g} pixels right (blue) and left (orange). A capsule "
        "that follows the image exactly lies on the lines.",
        "x_axis": "x before, in pixels",
        "y_axis": "x after, in pixels",
        "offsets": offsets,
        "panels": [
            {"x": x.round(2).tolist(), "y": y.round(2).tolist()}
            for x, y in zip(before, after, strict=True)
        ],
    }
