"""The page of `capsnet explain`: one file that holds its data and its scripts."""

import base64
from pathlib import Path
from typing import Any

import numpy as np

from capsnet.report.page import create_environment
from capsnet.text import printable

MARK = '<meta name="generator" content="capsnet explain">'
LEVELS = 2**16 - 1


def render_explorer(page: dict[str, Any]) -> str:
    environment = create_environment()
    environment.policies["json.dumps_kwargs"] = {"default": _pack, "separators": (",", ":")}
    return printable(
        environment.get_template("explorer/page.html").render(page, page=page, mark=MARK)
    )


def is_explorer(path: Path) -> bool:
    with path.open("rb") as file:
        return MARK.encode() in file.read(1024)


def _pack(tensor: Any) -> dict[str, Any]:
    """An array as text: bytes as they are, and other numbers as 16-bit steps of their range."""
    values = np.asarray(tensor.detach() if hasattr(tensor, "detach") else tensor)
    packed: dict[str, Any] = {"packed": values.shape}
    if values.dtype != np.int8:
        values = np.nan_to_num(values.astype(float))
        packed |= {"low": values.min(), "step": np.ptp(values) / LEVELS}
        values = ((values - packed["low"]) / (packed["step"] or 1)).round().astype("<u2")
    return packed | {"bytes": base64.b64encode(values.tobytes()).decode()}
