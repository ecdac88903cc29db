"""Which parts voted for which class, and the tree of parts under a class."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capsnet.explorer.tracing import Trace

CANDIDATES = 3
"""How many of the strongest classes have their votes drawn."""
MOST_VOTES = 300
BRANCHES = (3, 2, 2)


def describe_votes(last: Trace, sample: dict[str, Any]) -> dict[str, Any]:
    """The last layer's routing in each round, for the rows of `sample`."""
    shown, winner = [row["index"] for row in sample["rows"]], sample["order"][0]
    boxes, places = last.boxes.unique(dim=0, return_inverse=True)
    places = places.repeat_interleave(len(last.activity) // len(places))
    support = last.support()[:, 0]
    rounds, parts, parents = support.shape
    by_place = support.new_zeros(rounds, len(boxes), parents).index_add(1, places, support).relu()
    activity = F.normalize(last.activity, p=1, dim=0)
    couplings = F.normalize(last.couplings[:, 0], p=1, dim=2)
    return {
        "boxes": boxes,
        "parts": parts,
        "parents": parents,
        "support": by_place[..., shown],
        "totals": by_place.sum(2),
        "shares": F.normalize(support.sum(1), p=1, dim=1)[:, shown],
        "sent": couplings[..., shown[winner]] @ activity,
        "moved": (couplings - 1 / parents).abs().sum(2) / 2 @ activity,
        "candidates": [
            {"row": row} | _flatten_votes(last, shown[row]) for row in sample["order"][:CANDIDATES]
        ],
    }


def _flatten_votes(last: Trace, parent: int) -> dict[str, Tensor]:
    """Votes in the plane of their final mean and of the direction in which they differ most.

    Votes that are averaged stay points. Votes that are summed are laid end to end, as a path.
    """
    votes, weights = last.votes[0, :, parent], last.weights()[:, 0, :, parent]
    means = F.normalize(weights, p=1, dim=1) @ votes
    along = F.normalize(means[-1], dim=0)
    across = torch.linalg.svd(votes - (votes @ along)[:, None] * along, full_matrices=False).Vh[0]
    axes = torch.stack([along, across], 1)
    if last.averages:
        voters = last.activity.argsort(descending=True)[:MOST_VOTES]
        return {"votes": votes[voters] @ axes, "weights": weights[:, voters], "means": means @ axes}
    path = F.pad((weights[..., None] * (votes @ axes)).cumsum(1), (0, 0, 1, 0))
    stops = torch.linspace(0, len(votes), min(len(votes), MOST_VOTES) + 1).round().long()
    return {"paths": path[:, stops]}


def describe_tree(traces: list[Trace], sample: dict[str, Any]) -> dict[str, Any]:
    """The winning capsule, the capsules that did most for it, and so on down."""
    supports = [F.normalize(each.support().relu(), p=1, dim=2) for each in traces]

    def branches(level: int, parent: int) -> list[dict[str, Any]]:
        layer, depth = traces[level], len(traces) - 1 - level
        position, kind = divmod(parent, layer.couplings.shape[3])
        shares, types = (
            supports[level][:, position, :, kind],
            len(layer.activity) // len(layer.boxes),
        )
        nodes = []
        for slot in shares[-1].argsort(descending=True)[: BRANCHES[depth]]:
            child = int(layer.sources[position, slot])
            deeper = level > 0 and depth + 1 < len(BRANCHES)
            nodes.append(
                {
                    "name": f"type {child % types + 1}",
                    "box": layer.boxes[child // types].tolist(),
                    "shares": shares[:, slot].tolist(),
                    "children": branches(level - 1, child) if deeper else [],
                }
            )
        return nodes

    winner = sample["rows"][sample["order"][0]]
    return {"name": winner["name"], "children": branches(len(traces) - 1, winner["index"])}
