"""How EM routing's rounds sharpen its assignments and inflate its gradients.

python benchmarks/em_rounds.py [RUN...]

Measures untrained models, and then any given runs of matrix-capsnet-small on solids.
"""

import sys

import numpy as np
import torch

import capsnet
from capsnet.data import Scaling, load_dataset, make_split

BATCHES, BATCH_SIZE = 12, 16


def untrained(iterations, sharpness):
    torch.manual_seed(0)
    options = {"iterations": iterations, "routing_options": {"sharpness": sharpness}}
    return capsnet.create_model("matrix-capsnet-small", (2, 32, 32), 5, **options)


def measure(model, batches):
    loss = capsnet.create_loss(model)

    def gradient(x, y):
        return torch.autograd.grad(loss(model(x), x, y, progress=1.0), model.conv.weight)[
            0
        ].flatten()

    with torch.no_grad():
        children = model.wholes(model.parts(model.primary(model.conv(batches[0][0]))))
        largest_share = model.classes(children, return_couplings=True).couplings[-1].amax(-1).mean()
    exact = torch.stack([gradient(x, y) for x, y in batches])
    nudged = torch.stack([gradient(x + 0.05 * torch.randn_like(x), y) for x, y in batches])
    return (
        largest_share,
        exact.norm(dim=1).median(),
        torch.cosine_similarity(exact, nudged).median(),
    )


def main():
    solids = load_dataset("solids")
    train = np.random.default_rng(0).permutation(make_split(solids, seed=0).train)
    scaling = Scaling.fit(solids, train, "standard")
    parts = np.split(train[: BATCHES * BATCH_SIZE], BATCHES)
    batches = [(scaling(solids.batch(part)), torch.from_numpy(solids.y[part])) for part in parts]
    models = [untrained(rounds, sharpness) for sharpness in (1.0, 0.125) for rounds in (2, 3)]
    models = [("untrained", model) for model in models]
    models += [(run, capsnet.load(run).model) for run in sys.argv[1:]]
    print("sharpness  rounds  a child's largest share  gradient norm  its cosine under 5% noise")
    for name, model in models:
        em, (share, norm, cosine) = model.classes.routing, measure(model, batches)
        print(
            f"{em.sharpness:9} {em.iterations:7} {share:24.2f} {norm:14.2g} {cosine:26.2f}  {name}"
        )


if __name__ == "__main__":
    main()
