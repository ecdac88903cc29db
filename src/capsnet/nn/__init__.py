"""Capsule layers and losses, for any model and training loop."""

from capsnet.nn.convolution import FastConv2d
from capsnet.nn.decoder import MaskedDecoder
from capsnet.nn.dense import DenseCapsules
from capsnet.nn.equivariance import equivariance_error
from capsnet.nn.frames import Frames, PartCapsules, extent, local_contrast
from capsnet.nn.head import CapsuleHead
from capsnet.nn.losses import margin_loss, spread_loss, spread_margin
from capsnet.nn.matrix import ClassMatrixCapsules, ConvMatrixCapsules, PrimaryMatrixCapsules
from capsnet.nn.primary import PrimaryCapsules
from capsnet.nn.steerable import OrientationNorm, SteerableConv2d
from capsnet.nn.usual_frames import UsualFrames
from capsnet.nn.wholes import FrameCapsules
from capsnet.nn.windowed import ConvCapsules
from capsnet.routing.algorithm import Capsules
from capsnet.routing.squash import lengths, squash

__all__ = [
    "CapsuleHead",
    "Capsules",
    "ClassMatrixCapsules",
    "ConvCapsules",
    "ConvMatrixCapsules",
    "DenseCapsules",
    "FastConv2d",
    "FrameCapsules",
    "Frames",
    "MaskedDecoder",
    "OrientationNorm",
    "PartCapsules",
    "PrimaryCapsules",
    "PrimaryMatrixCapsules",
    "SteerableConv2d",
    "UsualFrames",
    "equivariance_error",
    "extent",
    "lengths",
    "local_contrast",
    "margin_loss",
    "spread_loss",
    "spread_margin",
    "squash",
]
