"""One page about a trained model."""

import copy
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsnet.errors import CapsnetError
from capsnet.explorer.answers import describe_sample
from capsnet.explorer.autoencoder import describe_generator, describe_wholes
from capsnet.explorer.covering import describe_regions
from capsnet.explorer.decoders import describe_decoder
from capsnet.explorer.frames import describe_frames
from capsnet.explorer.motion import describe_motion, plan_motion
from capsnet.explorer.pictures import Painter
from capsnet.explorer.samples import Selection, select
from capsnet.explorer.tracing import trace
from capsnet.explorer.voting import describe_tree, describe_votes
from capsnet.files import write_file
from capsnet.inference import Predictor
from capsnet.inference.model_file import ModelSource, as_predictor
from capsnet.messages import say
from capsnet.models.frame_capsnet import FrameCapsNet
from capsnet.models.transforming_autoencoder import TransformingAutoencoder
from capsnet.nn import MaskedDecoder
from capsnet.report.explorer import is_explorer, render_explorer
from capsnet.text import printable


def explain(
    model: ModelSource,
    inputs: Any = None,
    *,
    data: Any = None,
    out: str | os.PathLike[str] = "explain.html",
    prior: str | None = None,
) -> Path:
    """Write one interactive page that shows what `model` makes of some inputs, and return its path.

    `inputs` are what `predict` takes, or one labelled set. Without any, the run's own test samples
    are shown. `data` is a labelled set in which to look for the worst mistakes. The page holds
    the samples that it shows. It replaces an earlier such page, and no other file.
    `prior` is as in `predict`.
    """
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise CapsnetError(f"Expected --out to name an .html file, got {path}.")
    if path.exists() and not is_explorer(path):
        raise CapsnetError(f"{path} exists, and explain did not write it. Choose another --out.")
    predictor = copy.deepcopy(as_predictor(model, "cpu").with_prior(prior))
    predictor.model.cpu().eval().set_backend("auto")
    with torch.no_grad():
        page = render_explorer(gather(predictor, select(model, predictor, inputs, data)))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, page)
    return path


def gather(predictor: Predictor, selection: Selection) -> dict[str, Any]:
    """All that the page shows. A panel appears if its data is here."""
    model, chosen = predictor.model, [*selection.examples, *selection.mistakes]
    say(f"Examples: {selection.title}. Samples that the page will hold: {len(chosen)}.")
    x = torch.stack([each.x for each in chosen])
    painter = Painter.fit(predictor.decoding, x)
    samples = [describe_sample(predictor, painter, each) for each in chosen]
    motion = plan_motion(predictor, painter, x)
    for sample, each in zip(samples, x, strict=True):
        kind, inside = _look_inside(predictor, each, sample)
        sample |= inside
        if motion:
            sample["motion"] = describe_motion(predictor, painter, each, sample, motion["states"])
    page = {
        "model": model.config.name,
        "task": model.config.task,
        "kind": kind,
        "upright": model.config.options.get("prior") == "upright",
        "parameters": sum(each.numel() for each in model.parameters()),
        "shape": list(painter.shape),
        "labels": [printable(str(label)) for label in predictor.labels[:1]],
        "classes": len(predictor.labels),
        "trained_on": printable(str(predictor.origin.get("data", ""))),
        "examples": len(selection.examples),
        "title": printable(selection.title),
        "warning": selection.warning,
        "search": selection.search,
        "picture": painter.describe(),
        "motion": motion,
        "samples": samples,
    }
    if isinstance(model, TransformingAutoencoder):
        page["generator"] = describe_generator(predictor, painter, model, x)
    for decoder in (each for each in model.modules() if isinstance(each, MaskedDecoder)):
        page["decoder"] = describe_decoder(predictor, painter, decoder, samples)
    return page


def _look_inside(
    predictor: Predictor, x: Tensor, sample: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The kind of model, for the page's words, and how it came to its answer for `x`."""
    model, scaled = predictor.model, predictor.scaling(x[None])[0]
    if isinstance(model, TransformingAutoencoder):
        return "autoencoder", {"tree": describe_wholes(model, scaled)} if model.wholes else {}
    if isinstance(model, FrameCapsNet) and not model.pooling:
        return "frames", describe_frames(predictor, x, sample)
    if not (traces := trace(model, scaled)):
        return "cnn", {"regions": describe_regions(predictor, x, sample)}
    inside = {"votes": describe_votes(traces[-1], sample)}
    if len(traces) > 1:
        inside["tree"] = describe_tree(traces, sample)
    return "matrix" if traces[-1].averages else "vector", inside
