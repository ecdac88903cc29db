"""A pretrained timm model in place of the stem."""

import re
from difflib import get_close_matches
from types import ModuleType
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from capsnet.errors import CapsnetError

SMALLEST_SIDE = 96
"""Smaller images are enlarged, because a backbone shrinks its input about 32 times."""

# timm also takes "hf-hub:" and "local-dir:" names, which make it read a configuration from there.
# The name comes from a model file, and loading one must fetch nothing.
_PLAIN_NAME = re.compile(r"\w+(\.[\w-]+)?", re.ASCII)


class Backbone(nn.Module):
    """The last feature maps [B, channels, H, W] of the timm model `name`, with random weights."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        super().__init__()
        if len(shape) != 3:
            raise CapsnetError(
                f"A backbone takes images [C, H, W], got {'x'.join(map(str, shape))}. "
                "Leave out --backbone to use the built-in stem, which takes any shape."
            )
        self.name, self.colours = name, shape[0]
        settings = _find_settings(name)
        try:
            self.network = self._create(pretrained=False)
        except (RuntimeError, TypeError) as error:
            raise CapsnetError(
                f"timm cannot give the feature maps of {name!r}: {error} Choose another backbone."
            ) from error
        self.channels: int = self.network.feature_info.channels()[-1]
        self.channels_come_last = getattr(self.network, "output_fmt", None) == "NHWC"
        zoom = max(SMALLEST_SIDE / max(shape[1:]), 1)
        enlarged = tuple(max(round(side * zoom), SMALLEST_SIDE // 3) for side in shape[1:])
        self.size = tuple(settings.input_size[1:]) if settings.fixed_input_size else enlarged
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Batch normalisation keeps its pretrained statistics, which small batches would spoil."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def load_pretrained(self) -> None:
        try:
            pretrained = self._create(pretrained=True)
        except Exception as error:  # The hub's clients share no base class for their errors.
            raise CapsnetError(
                f"Could not get pretrained weights for {self.name!r}: {error}\nThe first use of a "
                "backbone needs the network. Connect, or leave out --backbone."
            ) from error
        self.network.load_state_dict(pretrained.state_dict())

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            x = F.interpolate(x, self.size, mode="bilinear")
        maps = self.network(x.contiguous(memory_format=torch.channels_last))[-1]
        return maps.movedim(-1, 1) if self.channels_come_last else maps

    def _create(self, pretrained: bool) -> Any:
        return _import_timm().create_model(
            self.name, pretrained, in_chans=self.colours, features_only=True, out_indices=(-1,)
        )


def _find_settings(name: str) -> Any:
    """What timm knows of the pretrained weights `name`, without fetching anything."""
    expected = "Expected the plain name of a pretrained timm model, such as resnet18.a1_in1k"
    if not _PLAIN_NAME.fullmatch(name):
        raise CapsnetError(f"{expected}, got {name!r}.")
    timm = _import_timm()
    known = timm.list_pretrained()
    if name not in known and name not in {each.partition(".")[0] for each in known}:
        close = get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "timm.list_pretrained() names them all."
        raise CapsnetError(f"{expected}, got {name!r}. {hint}")
    return timm.models.get_pretrained_cfg(name)


def _import_timm() -> ModuleType:
    try:
        import timm
    except ImportError as error:
        raise CapsnetError(
            f"A backbone needs timm ({error}). Install the backbones extra: in the project's "
            'folder, run pip install ".[backbones]"'
        ) from error
    return timm
