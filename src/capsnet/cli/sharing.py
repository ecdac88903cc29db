"""The commands that turn a saved model into a file for others."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import capsnet
from capsnet.cli.arguments import Config, SavedModel
from capsnet.text import printable


def export(
    model: SavedModel,
    out: Annotated[Path, Parameter(help="The .onnx file to write.")],
    /,
    *,
    overwrite: Annotated[bool, Parameter(negative=(), help="Replace an existing file.")] = False,
    config: Config = None,
) -> None:
    print(printable(capsnet.export(model, out, overwrite=overwrite).text()))
