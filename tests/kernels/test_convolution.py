import random

import pytest
import torch
import torch.nn.functional as F

from capsnet import CapsnetError
from capsnet.kernels import convolution
from capsnet.kernels.convolution import conv2d
from capsnet.nn import FastConv2d


def operands(batch, channels, outputs, size, kernel):
    weight = torch.randn(outputs, channels, *kernel) / (channels * kernel[0] * kernel[1]) ** 0.5
    return torch.randn(batch, channels, *size).relu(), weight, torch.randn(outputs)


@pytest.mark.parametrize("seed", range(24))
def test_kernels_match_the_reference_on_random_shapes(assert_matches_reference, seed):
    draw = random.Random(seed)
    stride, padding = draw.choice([1, 2, 2, 3]), draw.choice([0, 0, 2])
    channels = draw.choice([1, 3, 37, 64, 70])
    shape = (draw.choice([2, 11]), channels, draw.choice([33, 67, 128]))
    inputs = operands(*shape, draw.sample(range(12, 31), 2), draw.sample(range(4, 10), 2))

    def convolve(*tensors, backend):
        return conv2d(*tensors, stride, padding, channels < 4 and seed % 2 == 0, backend)

    assert_matches_reference(convolve, *inputs)


@pytest.mark.parametrize("side", [9, 10, 19, 20, 21, 24, 28])
def test_the_primary_convolution_matches_at_every_tiling(assert_matches_reference, side):
    def convolve(*tensors, backend):
        return conv2d(*tensors, stride=2, backend=backend)

    assert_matches_reference(convolve, *operands(3, 128, 64, (side, 20), (9, 9)))


@pytest.mark.usefixtures("poisoned")
@pytest.mark.parametrize("size", [(20, 20), (13, 18)])
def test_one_image_without_gradients_takes_dot_products(size):
    x, weight, bias = operands(1, 100, 70, size, (9, 8))
    with torch.no_grad():
        assert convolution._choose_method(x, weight, 2, 0)[0] == "dot_products"
        actual = conv2d(x, weight, bias, stride=2, relu=True, backend="cpu")
    torch.testing.assert_close(actual, F.conv2d(x, weight, bias, 2).relu(), atol=2e-5, rtol=0)


@pytest.mark.parametrize("channels", [2, 64])
def test_views_and_broadcast_gradients_are_read_correctly(assert_matches_reference, channels):
    def convolve(x, weight, bias, backend):
        strided = x[:, :, ::2].transpose(2, 3)
        return conv2d(strided, weight.transpose(2, 3), bias[::1], 2, backend=backend).sum((2, 3))

    assert_matches_reference(convolve, *operands(3, channels, 64, (40, 17), (7, 9)))


@pytest.mark.parametrize("channels", [1, 64])
def test_nan_in_one_image_comes_out_and_stays_there(channels):
    x, weight, bias = operands(3, channels, 64, (20, 20), (9, 9))
    x[1, 0, 4, 4] = torch.nan
    maps = conv2d(x, weight, bias, 2, relu=True, backend="cpu")
    assert maps.isnan().flatten(1).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("channels", [1, 64])
def test_the_output_may_be_changed_in_place(channels):
    layer = FastConv2d(channels, 64, 5, backend="cpu")
    x = torch.randn(2, channels, 12, 12)
    (expected,) = torch.autograd.grad(layer(x).relu().sum(), layer.weight)
    (actual,) = torch.autograd.grad(layer(x).relu_().sum(), layer.weight)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("channels", [1, 64])
def test_gradients_can_be_differentiated_again(assert_matches_reference, channels):
    def penalty(x, weight, bias, backend):
        maps = conv2d(x, weight, bias, 2, backend=backend)
        return torch.autograd.grad(maps.square().sum(), x, create_graph=True)

    assert_matches_reference(penalty, *operands(2, channels, 64, (13, 15), (9, 9)))


@pytest.mark.parametrize(("method", "channels"), [("direct", 3), ("winograd", 64)])
def test_the_operator_keeps_pytorchs_rules(method, channels):
    shapes = [(2, 13, 16, channels), (64, 9, 9, channels), (64,)]
    tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    torch.library.opcheck(convolution._convolve, (*tensors, 2, method == "direct", method))


@pytest.mark.parametrize(
    ("batch", "channels", "outputs", "chosen"),
    [
        (128, 256, 256, ("winograd", True)),
        (512, 3, 256, ("direct", True)),
        (2, 16, 16, ("winograd", False)),
    ],
)
def test_auto_takes_a_kernel_only_where_it_pays(batch, channels, outputs, chosen):
    x = torch.empty(batch, channels, 20, 20, device="meta")
    weight = torch.empty(outputs, channels, 9, 9, device="meta")
    assert convolution._choose_method(x, weight, 2, 0) == chosen


def test_a_named_backend_refuses_what_it_cannot_run():
    x, weight, bias = operands(1, 64, 64, (20, 20), (9, 9))
    with pytest.raises(CapsnetError, match="needs float32"):
        conv2d(x.double(), weight.double(), bias.double(), backend="cpu")
    with pytest.raises(CapsnetError, match="cannot fit"):
        conv2d(x[..., :5], weight, bias, backend="cpu")
