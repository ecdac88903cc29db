"""The verdict, the table and the command, as plain text."""

import textwrap
from pathlib import Path

from capsnet.report.results import (
    Results,
    find_row,
    format_costs,
    format_range,
    format_value,
    models_under,
    table_conditions,
)
from capsnet.text import align, printable

WIDTH = 100


def render_text(results: Results, folder: Path) -> str:
    """Models run across the table, since there are fewer of them than metrics."""
    blocks = [textwrap.fill(results["verdict"], WIDTH, break_on_hyphens=False)]
    for condition, names in table_conditions(results).items():
        models = models_under(results, condition)
        table = [[condition, *(model["name"] for model in models)]]
        for name in names:
            metric = results["metrics"][name]
            rows = [find_row(results, model["name"], condition, name) for model in models]
            cells = [
                f"{format_value(row['value'], metric)} ({format_range(row, metric)})" if row else ""
                for row in rows
            ]
            table.append([metric["title"], *cells])
        costs = [format_costs(model) if "parameters" in model else {} for model in models]
        for heading in max(costs, key=len):
            table.append([heading, *(cost.get(heading, "") for cost in costs)])
        blocks.append(align(table))
    blocks += [textwrap.fill(f"Note: {text}", WIDTH) for text in results.get("warnings", [])]
    blocks.append(f"Report: {folder / 'report.html'}")
    if ship := results.get("ship"):
        reason = textwrap.fill(ship["reason"], WIDTH, break_on_hyphens=False)
        blocks.append(f"{reason}\n  {ship['command']}")
    return printable("\n\n".join(blocks))
