import csv
import io
import json
import random
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from capsnet.cli import main
from capsnet.cli.app import COMMANDS
from capsnet.text import csv_line, printable, spreadsheet_safe

LABELS = ["=1+1", "[red]-1, é"]
TINY = ["--model-options.width=8", "--batch-size", "8", "--device", "cpu"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Dark and light pictures in data/, listed in list.csv, and a run trained on that."""
    home, rng = tmp_path_factory.mktemp("home"), np.random.default_rng(0)
    rows = [("path", "shade", "owner")]
    for index in range(40):
        path = home / "data" / LABELS[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 100, (12, 12)) + 150 * (index % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(path)
        rows.append((path.relative_to(home), LABELS[index % 2], f"owner {index // 2}"))
    with (home / "list.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.setenv("CAPSNET_CACHE", str(home / "cache"))
        options = ["--target", "shade", "--group", "owner", "--epochs", "15", *TINY]
        assert main(["train", "list.csv", *options]) == 0
        yield home


@pytest.fixture
def model(home):
    return str(home / "runs" / "list-compact-capsnet")


@pytest.mark.parametrize("data", ["list.csv", "data"])
def test_eval_repeats_the_runs_test_score(home, model, capsys, data):
    assert main(["eval", model, data, "--json"]) == 0
    metrics = json.loads((home / model / "metrics.json").read_text())
    expected = {"split": "test", "samples": metrics["samples"]["test"], **metrics["test"]}
    assert json.loads(capsys.readouterr().out) == pytest.approx(expected, abs=1e-5)


def test_predict_writes_csv_that_runs_no_formula(model, capsys):
    files = [f"data/{LABELS[0]}/0.png", f"data/{LABELS[1]}/1.png"]
    assert main(["predict", model, *files, "--batch-size", "1"]) == 0
    header, *rows = csv.reader(capsys.readouterr().out.splitlines())
    assert header[:5] == ["input", "label", "confidence", *(f"p_{label}" for label in LABELS)]
    assert [row[:2] for row in rows] == [[files[0], "'=1+1"], [files[1], LABELS[1]]]
    assert float(rows[0][2]) == float(rows[0][3]) > 0.5


@pytest.mark.parametrize("terminal", [True, False])
def test_control_codes_in_names_are_spelled_out_only_on_a_terminal(
    model, tmp_path, capsys, monkeypatch, terminal
):
    file = tmp_path / "\u202ba\r=1\x1b[2J\x83.png"
    shutil.copy(f"data/{LABELS[0]}/0.png", file)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    assert main(["predict", model, str(file)]) == 0
    _, row = csv.reader(io.StringIO(capsys.readouterr().out, newline=""))
    assert row[0] == (printable(str(file)) if terminal else str(file))


def test_flags_win_over_the_config_file(home, tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text(
        '\ufeff[train]\nmodel = "capsnet"\nepochs = 9\nbatch-size = 5\nlearning_rate = 0.01\n'
        "[train.model_options]\nchannels = 2\ndecoder = false\n[eval]\nbatch-size = 3\n",
        "utf-8",
    )
    flags = ["--epochs", "1", "--size", "18", "--model-options.primary-types", "1"]
    assert main(["train", "data", "--config", str(config), "--out", "set", *flags]) == 0
    settings = json.loads((home / "set" / "run.json").read_text())["settings"]
    assert [settings[name] for name in ("epochs", "batch_size", "learning_rate")] == [1, 5, 0.01]
    chosen = {"channels": 2, "decoder": False, "primary_types": 1}
    assert chosen.items() <= settings["model_options"].items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian data", "train"),
        ("train", "DATA"),
        ("train data --epochs many", "many"),
        ("train data --epochs 0", "whole number"),
        ("train data --model capsnt", "Did you mean 'capsnet'"),
        ("train data --model-options.widht=3", "Did you mean 'width'"),
        ("train data --model-options.width=wide", "whole number, got 'wide'"),
        ("train data --out list.csv", "is a file"),
        ("train data --out list.csv/run", "Could not write"),
        ("train data --config list.csv", "TOML"),
        ("train data --config missing.toml", "missing.toml"),
        ("train no\x1b[2Jwhere", r"no\x1b[2Jwhere"),
        ("redraw list.csv data --draw pictures", "Unknown option"),
        ("eval data data", "there is no file"),
        ("predict list.csv data", "not a capsnet model"),
        ("predict runs/list-compact-capsnet missing.png", "missing.png"),
    ],
)
def test_a_mistake_gets_one_message(home, capsys, arguments, message):
    assert main(arguments.split()) != 0
    printed = capsys.readouterr()
    assert printed.out == ""
    assert message in printed.err
    assert printed.err.count("Error: ") == 1


@pytest.mark.parametrize("text", ["epochs = 1", "[trian]\nepochs = 1", "[train]\nepoch = 1"])
def test_nothing_in_a_config_file_is_ignored(home, tmp_path, capsys, text):
    (tmp_path / "settings.toml").write_text(text)
    assert main(["train", "data", "--config", str(tmp_path / "settings.toml")]) != 0
    assert "settings.toml" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["routing-options.sharpness=0.5", "channels=2"])
def test_nested_model_options_get_their_types(tmp_path, monkeypatch, flag):
    def record(data, model_options, **options):
        assert model_options["routing_options"] == {"sharpness": 0.5}
        raise KeyboardInterrupt

    monkeypatch.setattr("capsnet.training.train", record)
    config = tmp_path / "settings.toml"
    config.write_text("[train.model_options.routing_options]\nsharpness = 0.5")
    assert main(["train", "data", "--config", str(config), f"--model-options.{flag}"]) == 130


def test_ctrl_c_exits_without_a_traceback(monkeypatch, capsys):
    def interrupted(data, **options):
        raise KeyboardInterrupt("Saved.")

    monkeypatch.setattr("capsnet.training.train", interrupted)
    assert main(["train", "data"]) == 130
    assert capsys.readouterr().err == "Interrupted. Saved.\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_stdout_gets_one_message(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [sys.executable, "-m", "capsnet", "list", "routing"]
    with open("/dev/full", "w") as full:  # noqa: PTH123
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, ended.stderr) == (1, "Error: [Errno 28] No space left on device\n")


def test_list_names_models_data_and_routing(capsys):
    assert main(["list"]) == main(["--version"]) == 0
    words = capsys.readouterr().out.split()
    assert {"compact-capsnet", "mnist-5k", "dynamic"} <= set(words)
    assert words[-2] == "capsnet"


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "capsnet", *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert done.stdout
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_imports_nothing_heavy(command):
    assert not imported_by(*command.split(), "--help") & {"torch", "numpy"}


def test_predicting_one_image_imports_nothing_slow(model):
    modules = imported_by("predict", model, f"data/{LABELS[0]}/0.png")
    assert "torch" in modules
    assert not modules & {"numba", "torch._dynamo", "sympy", "pandas", "sklearn", "scipy"}


def test_checking_a_model_file_imports_nothing_slow_for_any_model():
    script = (
        "import sys, capsnet; from capsnet.models import outline, configure\n"
        "for name in capsnet.list_models():\n"
        "    outline(configure(name, (1, 32, 32), 3, 'single-label', {}))\n"
        "    assert 'sympy' not in sys.modules, name"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_any_names_come_back_from_csv_with_no_formula_among_them():
    rng = random.Random(0)
    for _ in range(500):
        cells = ["".join(rng.choices('=+-@1a ,;"\t\r\n\x1bé', k=rng.randrange(5))) for _ in "ab"]
        (row,) = csv.reader(io.StringIO(csv_line(cells), newline=""))
        assert [cell.removeprefix("'") for cell in row] == cells
        assert not any(re.match(r"\s*[=+@-].*[a=@]", cell) for cell in row)


def test_users_text_stays_text():
    assert printable("a\x1b[0m\r\x9b é\n") == "a\\x1b[0m\\r\\x9b é\n"
    for formula in ("=A1", " +cmd", "-2+3", "@SUM(1)", "\t=1"):
        assert spreadsheet_safe(formula) == f"'{formula}"
    for harmless in ("-1", "+2.5", -1e-7, "-", "007", "a=b", ""):
        assert spreadsheet_safe(harmless) == str(harmless)
