"""The commands that turn a saved model into a file for others."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import capsnet
from capsnet.cli.arguments import Config, SavedModel
from capsnet.options.training import Prior
from capsnet.text import printable

Angles = Annotated[
    Prior | None, Parameter(help="The angles at which a frame-capsnet expects objects.")
]


def explain(
    model: SavedModel,
    inputs: Annotated[
        list[str] | None,
        Parameter(help="Files, or one labelled set. By default, the run's own test samples."),
    ] = None,
    /,
    *,
    data: Annotated[
        str | None, Parameter(help="A labelled set in which to look for the worst mistakes.")
    ] = None,
    out: Annotated[Path, Parameter(help="The page to write.")] = Path("explain.html"),
    prior: Angles = None,
    config: Config = None,
) -> None:
    print(printable(str(capsnet.explain(model, inputs, data=data, out=out, prior=prior))))


def export(
    model: SavedModel,
    out: Annotated[Path, Parameter(help="The .onnx file to write.")],
    /,
    *,
    overwrite: Annotated[bool, Parameter(negative=(), help="Replace an existing file.")] = False,
    prior: Angles = None,
    config: Config = None,
) -> None:
    print(printable(capsnet.export(model, out, overwrite=overwrite, prior=prior).text()))
