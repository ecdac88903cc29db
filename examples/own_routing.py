"""A routing algorithm of your own, used by name in a stack of capsule layers."""

import torch

import capsnet
from capsnet import nn, routing


@routing.register("strongest")
class StrongestVote(routing.Routing):
    """Each child favours the parents for which its vote is longest."""

    def route(self, poses, activations, weight, connectivity, return_couplings):
        votes = routing.compute_votes(connectivity.gather(poses), weight)  # [N, I, J, D]
        couplings = nn.lengths(votes).softmax(2)
        parents = nn.squash((couplings.unsqueeze(3) * votes).sum(1))
        return routing.Capsules(parents, nn.lengths(parents), couplings[None])


stack = torch.nn.Sequential(
    nn.PrimaryCapsules(1, types=4, dim=8, kernel_size=5),
    nn.ConvCapsules(4, 8, 6, 8, kernel_size=3, stride=2, routing="strongest"),
    nn.DenseCapsules(6, 8, 10, 16, shared=True, routing="strongest"),
)
print(stack(torch.rand(2, 1, 28, 28)).poses.shape)

# The built-in models take it too, as does capsnet.train(DATA, routing="strongest").
model = capsnet.create_model("compact-capsnet", (1, 28, 28), 10, routing="strongest")
print(model(torch.rand(2, 1, 28, 28)).scores.shape)
