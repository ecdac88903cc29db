import base64
import io
import json
import math
import re

import numpy as np
import pytest
from PIL import Image

from capsnet import CapsnetError
from capsnet.report import FORMAT_VERSION, render_page, render_text, write_report
from capsnet.report.confusion import confusion_view
from capsnet.report.results import format_value

ACCURACY = {"title": "Accuracy", "higher_is_better": True, "percent": True, "decimals": 1}
NAME = "<script>$\\frac$ \x1b[31m猫"


def least(name="cnn", value=0.9):
    row = {"model": name, "condition": "test", "metric": "accuracy"}
    return {
        "format_version": FORMAT_VERSION,
        "title": "A study",
        "verdict": f"{name} wins.",
        "metrics": {"accuracy": ACCURACY},
        "models": [{"name": name}],
        "rows": [row | {"value": value, "low": value - 0.1, "high": value + 0.05}],
    }


def test_the_required_fields_make_a_page_and_a_table(tmp_path):
    page = render_page(least())
    assert "90.0%<small>80.0 to 95.0</small>" in page
    assert re.findall("<h2>(.*?)</h2>", page) == ["Scores"]
    assert "Accuracy  90.0% (80.0 to 95.0)" in render_text(least(), tmp_path)


def test_names_stay_text_and_the_page_needs_no_network(tmp_path):
    results = least(NAME) | {"title": NAME, "labels": [NAME, '"><img src=x>', "\udce9"]}
    results["models"][0]["confusion"] = [[0, 0, 5], [0, 1, 2]]
    line = {"value": [1, 2], "low": [1, 2], "high": [1, 2]}
    results["curves"] = [{"title": NAME, "percent": False, "models": {NAME: line}}]
    write_report(results, tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;$\\frac$ \\x1b[31m猫" in page
    assert "<script" not in page
    assert "<img src=x" not in page
    assert re.findall('(?:src|href)="(.{5})', page) == ["data:"]
    assert "\x1b" not in render_text(results, tmp_path)


def test_undefined_numbers_become_null(tmp_path):
    stored = write_report(least(value=math.nan), tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["rows"][0]["value"] is None
    assert "n/a (no interval)" in render_text(stored, tmp_path)


def test_a_newer_format_is_refused():
    with pytest.raises(CapsnetError, match="got 99"):
        render_page(least() | {"format_version": 99})


@pytest.mark.parametrize(
    ("number", "metric", "sign", "text"),
    [
        (-0.0001, ACCURACY, "+", "-0.0 points"),
        (3.2e-6, {"percent": False, "decimals": None}, "", "3.2e-06"),
        (-123456.7, {"percent": False, "decimals": None}, "+", "-123,457"),
    ],
)
def test_numbers_keep_their_meaning_in_any_unit(number, metric, sign, text):
    assert format_value(number, metric, sign) == text


def test_few_classes_make_a_table_with_the_truth_in_rows():
    table = confusion_view([[0, 0, 3], [0, 1, 1]], ["a", "b"])["table"]
    assert [[cell["count"] for cell in row] for row in table] == [[3, 1], [0, 0]]
    assert table[0][1]["share"] == 0.25


def test_many_classes_make_a_picture_that_shows_a_single_mistake():
    cells = [[index, index, 5000] for index in range(200)] + [[7, 150, 1], [9, 3, 40]]
    view = confusion_view(cells, [f"class {index}" for index in range(200)])
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(view["image"].split(",")[1]))))
    assert pixels[7, 150].min() < 240 < pixels[150, 7].min()
    assert [each["true"] for each in view["mistakes"]] == ["class 9", "class 7"]
