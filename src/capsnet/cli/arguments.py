"""Arguments that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

FLAT = Parameter(name="*")
"""Makes each field of an options dataclass a flag of its own."""

Data = Annotated[str, Parameter(help="A built-in name, a folder, a manifest or an array file.")]
SavedModel = Annotated[str, Parameter(help="A model file, a run's folder or frame-capsnet-mnist.")]
Inputs = Annotated[list[str], Parameter(help="Files, folders, manifests or array files.")]
Config = Annotated[
    Path | None, Parameter(help="A TOML file with options in a table named after the command.")
]

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def keywords(options: object) -> dict[str, Any]:
    """An options dataclass as the keywords of its command's function."""
    fields = {} if options is None else dict(vars(options))
    return {name: _typed(each) if isinstance(each, dict) else each for name, each in fields.items()}


def _typed(text: Any) -> Any:
    """Only the model knows its options' types, so their text is read as JSON where it can be."""
    if isinstance(text, dict):
        return {name.replace("-", "_"): _typed(value) for name, value in text.items()}
    try:
        return (
            _SWITCHES[word] if (word := str(text).lower()) in _SWITCHES else json.loads(str(text))
        )
    except ValueError:
        return text
