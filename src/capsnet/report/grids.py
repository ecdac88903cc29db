"""The tables of some results as rows of text, with the headings first."""

from capsnet.report.results import (
    Results,
    Row,
    Table,
    find_row,
    format_estimate,
    format_value,
)

Grid = list[list[str]]
NOT_RUN = "not run"


def score_grid(results: Results, table: Table) -> Grid:
    grid = [[table.title, *(column.heading for column in table.columns)]]
    for name in (model["name"] for model in table.models):
        rows = (find_row(results, name, each.condition, each.metric) for each in table.columns)
        grid.append([name, *(format_estimate(results, row) for row in rows)])
    return grid


def claim_scores(results: Results, claim: Row) -> str:
    metric = results["metrics"][claim["metric"]]
    ours, theirs = (format_value(value, metric) for value in claim["scores"])
    return f"{metric['in_words']} {ours} against {theirs}"


def claim_grid(results: Results) -> Grid:
    return [
        ["The claim that", "Outcome", "Difference"],
        *(
            [claim["claim"], claim["outcome"], format_estimate(results, claim, "+")]
            for claim in results.get("claims", [])
        ),
    ]


def published_grid(results: Results) -> Grid:
    grid = [["Source", "Figure", "Ours", "From"]]
    for cited in results.get("published", []):
        model, condition, name = (cited[key] for key in ("model", "condition", "metric"))
        metric, row = results["metrics"][name], find_row(results, model, condition, name)
        value = f"{format_value(cited['value'], metric)} {metric['in_words']}"
        data = results.get("facts", {}).get("Data") if condition == "test" else condition
        where = f"{model} on {data}" if data else model
        grid.append([cited["what"], value, format_estimate(results, row) or NOT_RUN, where])
    return grid
