import re
import runpy
from pathlib import Path

PUBLISH = runpy.run_path(str(Path(__file__).parents[2] / "results" / "publish.py"))


def test_the_published_figures_are_those_of_the_stored_results():
    for file, text in PUBLISH["pages"]().items():
        assert file.read_text("utf-8") == text, "run python results/publish.py"
    assert PUBLISH["README_ROWS"].search(PUBLISH["README"].read_text("utf-8"))


def test_every_picture_on_the_page_exists():
    docs = PUBLISH["DOCS"]
    pictures = re.findall(r"^!\[.*\]\((.*)\)$", (docs / "results.md").read_text("utf-8"), re.M)
    assert pictures and all((docs / each).is_file() for each in pictures)
