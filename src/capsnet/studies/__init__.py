"""Experiments that train or time several models."""

from capsnet.studies.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
