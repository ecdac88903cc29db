"""Keep studies' results here, and write docs/results.md and the README's rows from them.

python results/publish.py [STUDY_FOLDER... --hardware "one core of a Zen 5"]

With no folder it only writes the pages again. A test fails if they differ from the results.
"""

import argparse
import base64
import io
import json
import re
from pathlib import Path

import jinja2
from PIL import Image

from capsnet.report import grids
from capsnet.report.page import sweep_chart
from capsnet.report.results import format_duration, format_estimate, score_tables
from capsnet.studies import list_studies

HERE = Path(__file__).parent
DOCS, README = HERE.parent / "docs", HERE.parent / "README.md"
BUDGETS = ("quick", "standard", "paper")
BULKY = ("curves", "galleries")
ORDER = ("mnist", "cifar10", "affine", "overlap", "viewpoint", "data-efficiency", "scrambled")
README_ROWS = re.compile(r"(?<=<!-- results/publish.py -->\n).*?(?=<!-- end -->)", re.DOTALL)
TILE, GAP = 80, 4


def keep(folder, hardware):
    """Store a study's results without their pictures, and its first gallery as one image."""
    results = json.loads((folder / "results.json").read_text("utf-8"))
    name, budget = results["settings"]["study"], results["settings"]["budget"]
    small = {key: value for key, value in results.items() if key not in BULKY}
    small["environment"] = f"{hardware}: {results['environment']}"
    for gallery in results.get("galleries", [])[:1]:
        small["picture"] = {
            "file": f"{name}-{budget}.png",
            "caption": f"{gallery['title']}. {gallery['caption']}",
            "rows": [strip["name"] for strip in gallery["strips"]],
        }
        sheet(gallery["strips"]).save(HERE / small["picture"]["file"], optimize=True)
    (HERE / f"{name}-{budget}.json").write_text(compact(small), "utf-8")


def compact(results):
    """JSON with a line for each row, so that a change is easy to review."""

    def lines(value):
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f' "{key}": {lines(x)}' for key, x in results.items()) + "\n}\n"


def sheet(strips):
    step = TILE + GAP
    size = (step * len(strips[0]["images"]) - GAP, step * len(strips) - GAP)
    image = Image.new("RGB", size, "white")
    for down, strip in enumerate(strips):
        for across, uri in enumerate(strip["images"]):
            tile = Image.open(io.BytesIO(content(uri))).resize((TILE, TILE), Image.NEAREST)
            image.paste(tile, (across * step, down * step))
    return image


def content(uri):
    return base64.b64decode(uri.partition(",")[2])


def best_results():
    """Each study's results under its largest budget, or None."""
    names = [name for name in list_studies() if name != "autoencoder"]
    best = dict.fromkeys(sorted(names, key=lambda name: (*ORDER, name).index(name)))
    for name in names:
        for file in filter(Path.exists, (HERE / f"{name}-{each}.json" for each in BUDGETS)):
            best[name] = json.loads(file.read_text("utf-8"))
    return best


def table(grid):
    heading, *rows = (" | ".join(cells) for cells in grid)
    return "\n".join([f"| {heading} |", "|---" * len(grid[0]) + "|", *(f"| {x} |" for x in rows)])


def command(results):
    settings = results["settings"]
    seeds = f" --seeds {len(results['seeds'])}" * (len(results["seeds"]) > 1)
    first = f" --seed {settings['seed']}" * bool(settings["seed"])
    return f"capsnet study {settings['study']} --budget {settings['budget']}{first}{seeds}"


def outcome(record):
    return re.search(r" is (met|missed):", record["verdict"])[1]


def chart_file(results, sweep):
    return "{study}-{budget}-".format(**results["settings"]) + f"{sweep['metric']}.svg"


def pages():
    """The text that each file should have."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    helpers = (table, command, outcome, chart_file, score_tables, format_duration, format_estimate)
    best = best_results()
    page = environment.get_template("results.md.jinja").make_module(
        {helper.__name__: helper for helper in helpers}
        | {"grids": grids}
        | {"studies": {name: x for name, x in best.items() if not name.startswith("record-")}}
        | {"records": {name: x for name, x in best.items() if name.startswith("record-")}}
    )
    readme = README_ROWS.sub(lambda _: page.headlines(), README.read_text("utf-8"))
    return {DOCS / "results.md": str(page), README: readme}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--hardware", help="what the studies ran on")
    arguments = parser.parse_args()
    if arguments.folders and not arguments.hardware:
        parser.error("say with --hardware what the studies ran on")
    for folder in arguments.folders:
        keep(folder, arguments.hardware)
    for stale in HERE.glob("*.svg"):
        stale.unlink()
    for results in filter(None, best_results().values()):
        for sweep in results.get("sweeps", []):
            image = sweep_chart(results, sweep, titled=True)["image"]
            (HERE / chart_file(results, sweep)).write_bytes(content(image))
    for file, text in pages().items():
        file.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
