"""report.html: one file that needs no network."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from capsnet.errors import CapsnetError
from capsnet.files import write_file
from capsnet.report import results as fields
from capsnet.report.confusion import confusion_view
from capsnet.report.figures import Line, colour, line_chart, scatter_panels
from capsnet.report.grids import published_grid
from capsnet.report.results import FORMAT_VERSION, Results, find_row
from capsnet.text import printable

ENDS = ("value", "low", "high")


def write_report(results: Results, folder: Path) -> Results:
    """Write results.json, and report.html from it. Returns the results as they were stored."""
    # JSON has no NaN or infinity, so an undefined number becomes null.
    stored = json.loads(json.dumps(results), parse_constant=lambda _: None)
    write_file(folder / "results.json", json.dumps(stored, indent=1))
    write_file(folder / "report.html", printable(render_page(stored)))
    return stored


def create_environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("capsnet.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(results: Results) -> str:
    """The HTML page for the content of a results.json."""
    if (version := results.get("format_version")) != FORMAT_VERSION:
        raise CapsnetError(
            f"Expected results in format {FORMAT_VERSION}, got {version!r}. "
            "Draw them with the version of capsnet that wrote them."
        )
    colours = _colours(results)
    return (
        create_environment()
        .get_template("report.html")
        .render(
            results,
            colours=colours,
            conditions=fields.table_conditions(results),
            score_tables=fields.score_tables(results),
            published_grid=published_grid(results),
            forest=_forest(results),
            sweep_charts=[sweep_chart(results, each) for each in results.get("sweeps", [])],
            curve_charts=[_curve_chart(each, colours) for each in results.get("curves", [])],
            scatter_panels=scatter_panels,
            find_row=partial(find_row, results),
            confusion_view=confusion_view,
            format_value=fields.format_value,
            format_range=fields.format_range,
            format_costs=fields.format_costs,
        )
    )


def _forest(results: Results) -> list[dict[str, Any]]:
    """The differences on the deciding metric, placed along a bar with zero at 50%."""
    rows = [
        fields.mirrored(row) if row["value"] < 0 else row
        for row in results.get("differences", [])
        if row["metric"] == results.get("deciding_metric") and row["low"] is not None
    ]
    reach = max((abs(row[end]) for row in rows for end in ENDS), default=0) or 1
    return [row | {"at": {end: 50 + 47 * row[end] / reach for end in ENDS}} for row in rows]


def _colours(results: Results) -> dict[str, str]:
    return {model["name"]: colour(index) for index, model in enumerate(results["models"])}


def sweep_chart(results: Results, sweep: dict[str, Any], titled: bool = False) -> dict:
    lines = []
    for model, shade in _colours(results).items():
        rows = [find_row(results, model, name, sweep["metric"]) for name in sweep["conditions"]]
        ends = ([row[end] if row else None for row in rows] for end in ENDS)
        if any(rows):
            lines.append(Line(shade, sweep["x"], *ends, name=model))
    percent = results["metrics"][sweep["metric"]]["percent"]
    image = line_chart(
        lines,
        sweep["axis"],
        percent=percent,
        from_zero=sweep.get("from_zero", percent),
        log=sweep.get("log", False),
        title=sweep["title"] if titled else None,
    )
    return {"title": sweep["title"], "image": image, "models": [line.name for line in lines]}


def _curve_chart(curve: dict[str, Any], colours: dict[str, str]) -> dict:
    lines = [
        Line(colours[model], range(1, len(line["value"]) + 1), *(line[end] for end in ENDS))
        for model, line in curve["models"].items()
    ]
    image = line_chart(lines, "Epoch", percent=curve["percent"])
    return {"title": curve["title"], "image": image, "models": list(curve["models"])}
