import pytest
import torch

from capsnet.kernels.tied_norm import reference, tied_batch_norm


def results(function, dtype, layout=torch.channels_last, order=1):
    draws = torch.Generator().manual_seed(0)
    x, mix = torch.randn(2, 5, 4 * 3, 7, 2, generator=draws).bfloat16().to(dtype)
    x = (x + torch.arange(12)[:, None, None]).bfloat16().to(dtype).contiguous(memory_format=layout)
    wide = torch.promote_types(dtype, torch.float32)
    weight, bias, mean, variance = (each.to(wide) for each in torch.randn(4, 3, generator=draws))
    inputs = [each.requires_grad_() for each in (x, weight, bias)]
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        out = function(x, mean, variance, weight, bias, 1e-3)
    grads = torch.autograd.grad(out, inputs, mix, create_graph=order > 1)
    if order > 1:
        grads = torch.autograd.grad(grads[0].square().sum(), inputs[:2])
    return [out, mean, variance, *grads]


@pytest.mark.parametrize(
    ("dtype", "options", "tolerance"),
    [
        (torch.float32, {}, 1e-5),
        (torch.float32, {"layout": torch.contiguous_format}, 1e-5),
        (torch.float32, {"order": 2}, 1e-4),
        (torch.bfloat16, {}, 1e-2),
    ],
)
def test_pooled_sums_match_the_folded_reference(dtype, options, tolerance):
    found = results(tied_batch_norm, dtype, **options)
    assert "Pooled" in found[0].grad_fn.name()
    for ours, right in zip(found, results(reference, torch.float64, **options), strict=True):
        assert (ours - right).abs().max() <= tolerance * right.abs().max()
