"""Routing algorithms.

Axis letters: B batch, I children, J parents, K child dimensions, D parent dimensions,
T child types, P child positions, Q parent positions.
"""

import pkgutil
from importlib import import_module

from capsnet.routing.algorithm import Capsules, LayerShape, Routing, list_algorithms, register
from capsnet.routing.connectivity import AllToAll, Connectivity, Shared, Windows
from capsnet.routing.dynamic_routing import dynamic
from capsnet.routing.votes import compute_votes, sum_votes

# An algorithm registers itself when its file is imported.
for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = [
    "AllToAll",
    "Capsules",
    "Connectivity",
    "LayerShape",
    "Routing",
    "Shared",
    "Windows",
    "compute_votes",
    "dynamic",
    "list_algorithms",
    "register",
    "sum_votes",
]
