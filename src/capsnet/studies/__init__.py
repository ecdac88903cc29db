"""Experiments that train or time several models."""

from capsnet.studies.comparison import Comparison, compare
from capsnet.studies.running import list_studies, study
from capsnet.studies.timing import bench

__all__ = ["Comparison", "bench", "compare", "list_studies", "study"]
