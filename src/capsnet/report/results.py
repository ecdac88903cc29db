"""What results.json holds, and how its numbers are written for people.

Only `format_version`, `title`, `verdict`, `metrics`, `models` and `rows` are required. The report
leaves out any section whose data is missing. docs/compare.md lists every field.
"""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

FORMAT_VERSION = 1
MISSING = "n/a"

Results = dict[str, Any]
Row = dict[str, Any]


def find_row(results: Results, model: str, condition: str, metric: str) -> Row | None:
    wanted = (model, condition, metric)
    rows = results["rows"]
    return next((r for r in rows if (r["model"], r["condition"], r["metric"]) == wanted), None)


def mirrored(difference: Row) -> Row:
    """The same difference, taken the other way round."""
    ends = {"value": -difference["value"], "low": -difference["high"], "high": -difference["low"]}
    return difference | ends | {"model": difference["baseline"], "baseline": difference["model"]}


def table_conditions(results: Results) -> dict[str, list[str]]:
    """The conditions that are shown as tables and not along a sweep, each with its metrics."""
    swept = {name for sweep in results.get("sweeps", []) for name in sweep["conditions"]}
    tables: dict[str, list[str]] = {}
    for row in results["rows"]:
        if row["condition"] not in swept:
            metrics = tables.setdefault(row["condition"], [])
            if row["metric"] not in metrics:
                metrics.append(row["metric"])
    return tables


def models_under(results: Results, condition: str) -> list[dict[str, Any]]:
    """The models that were measured under `condition`."""
    names = {row["model"] for row in results["rows"] if row["condition"] == condition}
    return [model for model in results["models"] if model["name"] in names]


def format_number(number: float | None, metric: dict[str, Any], sign: str = "") -> str:
    """Without its unit. A `sign` of "+" marks gains."""
    if number is None or not np.isfinite(number):
        return MISSING
    if metric["decimals"] is not None:
        return f"{number * (100 if metric['percent'] else 1):{sign}z.{metric['decimals']}f}"
    return f"{number:{sign},.0f}" if abs(number) >= 1000 else f"{number:{sign}.4g}"


def format_value(number: float | None, metric: dict[str, Any], sign: str = "") -> str:
    """With its unit. A signed difference between percentages is in points."""
    text = format_number(number, metric, sign)
    if text == MISSING or not metric["percent"]:
        return text
    return f"{text} points" if sign else f"{text}%"


def format_range(row: Row, metric: dict[str, Any], sign: str = "") -> str:
    low, high = (format_number(row[end], metric, sign) for end in ("low", "high"))
    return "no interval" if MISSING in (low, high) else f"{low} to {high}"


def format_duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def format_costs(model: dict[str, Any]) -> dict[str, str]:
    """What one run of a model cost, by heading."""
    memory = model["peak_memory_mb"]
    return {
        "Parameters": f"{model['parameters']:,}",
        "Training time": format_duration(model["train_seconds"]),
        "Peak memory": MISSING if memory is None else f"{memory:,.0f} MB",
    }


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def png_uri(pixels: np.ndarray) -> str:
    """Values in 0..1, [H, W] or [H, W, 3], as text that JSON and HTML can hold."""
    buffer = io.BytesIO()
    Image.fromarray((pixels.clip(0, 1) * 255).round().astype(np.uint8)).save(buffer, "PNG")
    return data_uri("image/png", buffer.getvalue())
