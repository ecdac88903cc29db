import pytest
import torch

from capsnet.studies.conditions import UNCHANGED, image_sweeps, rotate, scale, shift


def brightest(x):
    return divmod(int(x.argmax()), x.shape[3])


@pytest.mark.parametrize(
    ("change", "amount", "row_and_column"),
    [(rotate, 90, (6, 15)), (rotate, -90, (14, 15)), (scale, 2, (10, 23)), (shift, 3, (10, 22))],
)
def test_a_spot_right_of_the_centre_of_a_wide_image_moves_as_seen(change, amount, row_and_column):
    x = torch.zeros(1, 1, 21, 31)
    x[0, 0, 10, 19] = 1
    assert brightest(change(amount, x)) == row_and_column


def test_every_sweep_passes_through_the_unchanged_image():
    x = torch.rand(2, 3, 9, 14) - 5
    for sweep in image_sweeps(14, black=-5):
        for name, change in sweep.conditions().items():
            assert torch.allclose(change(x), x, atol=1e-4) == (name == UNCHANGED)


def test_darkening_moves_towards_black():
    darken = image_sweeps(4, black=-1000)[-1].conditions()["brightness 0.5"]
    assert darken(torch.tensor([-1000.0, 1000])).tolist() == [-1000, 0]
