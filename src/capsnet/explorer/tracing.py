"""Recording what every routed layer of a model does with one sample."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from capsnet.models import Model
from capsnet.nn import ConvCapsules, FastConv2d
from capsnet.nn.routed import RoutedLayer
from capsnet.routing import Capsules, compute_votes
from capsnet.routing.squash import lengths


@dataclass(frozen=True)
class Trace:
    """One layer, whose Q parent positions each see I children and hold J parents."""

    boxes: Tensor
    """[P, 4]: the left, top, right and bottom of what each child position sees, from 0 to 1."""
    activity: Tensor
    """[P * T]: how strongly each child is present."""
    sources: Tensor
    """[Q, I]: which children those are."""
    couplings: Tensor
    """[rounds, Q, I, J]"""
    votes: Tensor
    """[Q, I, J, D]"""
    averages: bool
    """Whether a parent is a mean of votes, weighted by activity. If not, it is their sum."""

    def weights(self) -> Tensor:
        """[rounds, Q, I, J]: what each vote is multiplied by."""
        return self.couplings * (self.activity[self.sources][..., None] if self.averages else 1)

    def support(self) -> Tensor:
        """[rounds, Q, I, J]: how much each child does to make each parent present."""
        if self.averages:
            return self.weights()
        sums = torch.einsum("rqij,qijd->rqjd", self.couplings, self.votes)
        along = torch.einsum(
            "qijd,rqjd->rqij", self.votes, torch.nn.functional.normalize(sums, dim=3)
        )
        return self.couplings * along


def trace(model: Model, x: Tensor) -> list[Trace]:
    """The routed layers in order, for one scaled sample `x`."""
    layers = [each for each in model.modules() if isinstance(each, RoutedLayer)]
    calls: list[Any] = []
    hooks = [
        module.register_forward_pre_hook(lambda _, arguments: calls.append(arguments))
        for layer in layers
        for module in (layer, layer.routing)
    ]
    try:
        model(x[None])
    finally:
        for hook in hooks:
            hook.remove()
    traces = []
    for layer, (children, *_), arguments in zip(layers, calls[::2], calls[1::2], strict=True):
        poses, activations, weight, connectivity = arguments[:4]
        grid = (children.poses if isinstance(children, Capsules) else children).shape[1:-2]
        averages = layer.routing.uses_activations
        routed = layer.routing(poses, activations, weight, connectivity, return_couplings=True)
        traces.append(
            Trace(
                boxes=_boxes(model, layer, tuple(grid)),
                activity=(activations if averages else lengths(poses))[0],
                sources=connectivity.gather(torch.arange(poses.shape[1])[None]),
                couplings=routed.couplings,
                votes=compute_votes(connectivity.gather(poses), weight),
                averages=averages,
            )
        )
    return traces


def cells(grid: tuple[int, ...]) -> Tensor:
    """The boxes [P, 4] of a grid that tiles the input. A volume's depth is left out."""
    rows, columns = (1, 1, *grid)[-2:]
    corners = torch.cartesian_prod(torch.arange(rows) / rows, torch.arange(columns) / columns)
    boxes = torch.cat([corners.flip(1), corners.flip(1) + torch.tensor([1 / columns, 1 / rows])], 1)
    return boxes.repeat(math.prod(grid[:-2]), 1)


def _boxes(model: Model, layer: RoutedLayer, grid: tuple[int, ...]) -> Tensor:
    """The receptive fields of `layer`'s children, if plain windows lead to them, or else tiles."""
    field, stride = 1, 1
    for module in model.modules():
        if module is layer:
            break
        if isinstance(module, FastConv2d):
            field, stride = field + (module.weight.shape[1] - 1) * stride, stride * module.stride
        elif isinstance(module, ConvCapsules):
            field, stride = field + (module.kernel_size[0] - 1) * stride, stride * module.stride[0]
    sides = model.config.input_shape[1:]
    if len(grid) != 2 or grid != tuple((side - field) // stride + 1 for side in sides):
        return cells(grid)
    corners = stride * torch.cartesian_prod(*map(torch.arange, grid)).flip(1)
    return torch.cat([corners, corners + field], 1) / torch.tensor(sides[::-1]).repeat(2)
