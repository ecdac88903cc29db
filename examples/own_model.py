"""Capsule layers in your own model and training loop, on the digits that ship with the package."""

import torch

from capsnet import data, nn

model = torch.nn.Sequential(
    nn.FastConv2d(1, 64, 9, relu=True),
    nn.PrimaryCapsules(64, types=8, dim=8, kernel_size=9, stride=2),
    nn.DenseCapsules(6 * 6 * 8, 8, 10, 16, iterations=3),
)
digits = data.load_dataset("mnist-5k")
split = data.make_split(digits, seed=0)
optimiser = torch.optim.Adam(model.parameters(), lr=2e-3, fused=True)

for batch in torch.from_numpy(split.train)[torch.randperm(len(split.train))].split(32):
    x, y = digits.batch(batch.numpy()), torch.from_numpy(digits.y[batch.numpy()])
    loss = nn.margin_loss(model(x).activations, y)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

with torch.no_grad():
    predicted = model(digits.batch(split.val)).activations.argmax(1).numpy()
print(f"Validation accuracy after one epoch: {(predicted == digits.y[split.val]).mean():.3f}")
