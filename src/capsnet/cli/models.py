"""The commands that make or use one model."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import capsnet
from capsnet.cli.arguments import FLAT, Config, Data, Inputs, SavedModel, keywords
from capsnet.launch import rank
from capsnet.options.redraw import RedrawOptions
from capsnet.options.training import EvalOptions, PredictOptions, TrainOptions
from capsnet.text import csv_line, printable


def train(
    data: Data,
    /,
    *,
    options: Annotated[TrainOptions | None, FLAT] = None,
    config: Config = None,
) -> None:
    run = capsnet.train(data, **keywords(options))
    if rank():
        return
    metrics = run.metrics
    title = f"{metrics['model']} on {metrics['samples']['test']:,} test samples"
    print(_table(title, metrics["test"]))
    print(printable(f"Saved {run.folder / 'model.safetensors'} and {run.folder / 'metrics.json'}"))


def evaluate(
    model: SavedModel,
    data: Data,
    /,
    *,
    options: Annotated[EvalOptions | None, FLAT] = None,
    as_json: Annotated[bool, Parameter(name="--json", negative=(), help="Print JSON.")] = False,
    config: Config = None,
) -> None:
    result = capsnet.evaluate(model, data, **keywords(options))
    if as_json:
        print(json.dumps(result, indent=2))
        return
    samples, split = result.pop("samples"), result.pop("split")
    title = f"All {samples:,} samples" if split == "all" else f"{samples:,} {split} samples"
    print(_table(title, result))


def predict(
    model: SavedModel,
    inputs: Inputs,
    /,
    *,
    options: Annotated[PredictOptions | None, FLAT] = None,
    config: Config = None,
) -> None:
    from capsnet.inference.predicting import stream

    batches = stream(model, inputs, options or PredictOptions(), one_off=True)
    for index, batch in enumerate(batches):
        header = [] if index else [batch.columns()]
        text = "".join(map(csv_line, (*header, *batch.rows())))
        sys.stdout.write(printable(text) if sys.stdout.isatty() else text)


def redraw(
    model: SavedModel,
    inputs: Inputs,
    /,
    *,
    out: Annotated[Path, Parameter(help="A folder, or a .png file for one image.")] = Path(),
    overwrite: Annotated[bool, Parameter(negative=(), help="Replace existing files.")] = False,
    options: Annotated[RedrawOptions | None, FLAT] = None,
    config: Config = None,
) -> None:
    from capsnet.inference.redrawing import redraw_named, save_pictures

    names, images = redraw_named(model, inputs, options or RedrawOptions())
    for path in save_pictures(names, images, out, overwrite):
        print(printable(str(path)))


def _table(title: str, metrics: dict[str, Any]) -> str:
    lines = [f"{title}:"]
    for name, value in metrics.items():
        shown = "not defined" if value is None else f"{value:#.4g}"
        lines.append(f"  {name.replace('_', ' '):<18} {shown}")
    return "\n".join(lines)
