"""Capsule layers and losses, for any model and training loop."""

from capsnet.nn.convolution import FastConv2d
from capsnet.nn.decoder import MaskedDecoder
from capsnet.nn.dense import DenseCapsules
from capsnet.nn.head import CapsuleHead
from capsnet.nn.losses import margin_loss, spread_loss, spread_margin
from capsnet.nn.primary import PrimaryCapsules
from capsnet.routing.algorithm import Capsules
from capsnet.routing.squash import lengths, squash

__all__ = [
    "CapsuleHead",
    "Capsules",
    "DenseCapsules",
    "FastConv2d",
    "MaskedDecoder",
    "PrimaryCapsules",
    "lengths",
    "margin_loss",
    "spread_loss",
    "spread_margin",
    "squash",
]
