"""What results.json holds, and how its numbers are written for people.

Only `format_version`, `title`, `verdict`, `metrics`, `models` and `rows` are required. The report
leaves out any section whose data is missing. docs/compare.md lists every field.
"""

import base64
import io
from typing import Any, NamedTuple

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


class Column(NamedTuple):
    heading: str
    condition: str
    metric: str


class Table(NamedTuple):
    title: str
    columns: list[Column]
    models: list[dict[str, Any]]


def score_tables(results: Results) -> list[Table]:
    """The `tables` that the results ask for, or else one for each condition."""
    layout = results.get("tables") or {
        condition: [(condition, name) for name in names]
        for condition, names in table_conditions(results).items()
    }
    tables = []
    for title, cells in layout.items():
        by_metric = len({condition for condition, _ in cells}) == 1
        columns = [
            Column(results["metrics"][name]["title"], condition, name)
            if by_metric
            else Column(condition.removeprefix(f"{title}, "), condition, name)
            for condition, name in cells
        ]
        models = [
            model
            for model in results["models"]
            if any(find_row(results, model["name"], *cell) for cell in cells)
        ]
        tables.append(Table(title, columns, models))
    return tables


def format_number(number: float | None, metric: dict[str, Any], sign: str = "") -> str:
    """Without its unit. A `sign` of "+" marks gains."""
    if number is None or not np.isfinite(number):
        return MISSING
    if metric["decimals"] is not None:
        # The sign of a difference matters even where it rounds to zero.
        return f"{number * (100 if metric['percent'] else 1):{sign or 'z'}.{metric['decimals']}f}"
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


def format_estimate(results: Results, row: Row | None, sign: str = "") -> str:
    """A row's value with its interval, or nothing."""
    if row is None:
        return ""
    metric = results["metrics"][row["metric"]]
    return f"{format_value(row['value'], metric, sign)} ({format_range(row, metric, sign)})"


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
