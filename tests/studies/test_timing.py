import pytest

import capsnet
from capsnet.cli import main


def test_bench_gives_a_row_for_each_model_and_task():
    timings = capsnet.bench(models="capsnet, cnn-small", shape=(1, 17, 18), batch_size=2, seconds=0)
    assert [(row["model"], row["task"], row["reference_ms"] is None) for row in timings.rows] == [
        ("capsnet", "train", False),
        ("capsnet", "predict", False),
        ("cnn-small", "train", True),
        ("cnn-small", "predict", True),
    ]
    for row in timings.rows:
        assert row["samples_per_second"] == pytest.approx(2000 / row["ms"])


def test_the_command_prints_a_table(capsys):
    assert main(["bench", "--models", "cnn-small", "--shape", "3x16x20", "--seconds", "0"]) == 0
    assert "at 3x16x20" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": "28,28"}, "such as 3x32x32"),
        ({"models": "cnn,capsent"}, "Did you mean 'capsnet'"),
        ({"models": "capsnet", "shape": "3x4000x4000"}, "GiB is available"),
    ],
)
def test_mistakes_are_refused_before_any_timing(options, message):
    with pytest.raises(capsnet.CapsnetError, match=message):
        capsnet.bench(**options)
