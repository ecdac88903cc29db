"""benchmarks/gpu.py judges what the yardstick prints."""

import json
import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks/gpu.py"


def report(ms, peak_mb):
    stock = {"eager": {"ms": 90, "peak_mb": 9000}, "compiled": {"ms": 30, "peak_mb": 4000}}
    line = json.dumps(stock | {"project": {"ms": ms, "peak_mb": peak_mb}, "speedup": 30 / ms})
    return f"print('a table'); print({line!r})"


@pytest.mark.parametrize(
    ("yardstick", "minutes", "missed", "shown"),
    [
        (report(6, 1000), 9, 0, "5.00x (6.00 ms, stock 30.00)"),
        (report(6.1, 1000), 9, 2, "4.92x"),
        (report(6, 1100), 9, 2, "0.28 (1100 MB, stock 4000)"),
        ("raise SystemExit(3)", 9, 2, "exit status 3"),
        ("import time; time.sleep(600)", 0, 2, "out of time"),
    ],
    ids=["met", "slow", "large", "failing", "hanging"],
)
def test_figures_meet_or_miss(yardstick, minutes, missed, shown, tmp_path, monkeypatch, capsys):
    (path := tmp_path / "yardstick.py").write_text(yardstick)
    arguments = [str(path), "matrix-capsnet", "--rehearse", f"--minutes={minutes}"]
    monkeypatch.setattr(sys, "argv", ["gpu.py", *arguments])
    assert runpy.run_path(str(SCRIPT))["main"]() == bool(missed)
    printed = capsys.readouterr().out
    assert printed.count("MISSED") == missed
    assert shown in printed
