"""The verdict, the table and the command, as plain text."""

import textwrap
from pathlib import Path

from capsnet.report.grids import claim_grid, published_grid, score_grid
from capsnet.report.results import Results, format_costs, score_tables
from capsnet.text import align, printable

WIDTH = 100


def render_text(results: Results, folder: Path) -> str:
    blocks = [textwrap.fill(results["verdict"], WIDTH, break_on_hyphens=False)]
    for table in score_tables(results):
        grid = score_grid(results, table)
        if (
            "tables" not in results
        ):  # Models run across, since there are fewer of them than metrics.
            costs = [format_costs(model) if "parameters" in model else {} for model in table.models]
            grid = [list(column) for column in zip(*grid, strict=True)]
            grid += [[name, *(c.get(name, "") for c in costs)] for name in max(costs, key=len)]
        blocks.append(align(grid))
    blocks += [align(grid) for grid in (claim_grid(results), published_grid(results)) if grid[1:]]
    blocks += [textwrap.fill(f"Note: {text}", WIDTH) for text in results.get("warnings", [])]
    blocks.append(f"Report: {folder / 'report.html'}")
    if ship := results.get("ship"):
        reason = textwrap.fill(ship["reason"], WIDTH, break_on_hyphens=False)
        blocks.append(f"{reason}\n  {ship['command']}")
    return printable("\n\n".join(blocks))
