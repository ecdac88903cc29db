"""Time a training step of the transforming autoencoder against a loop over per-capsule modules.

    python benchmarks/autoencoder_speed.py

Both start from the same weights and must give the same loss. A step is the forward pass, the
backward pass and Adam, on 128 pairs of 28x28 images that are made beforehand.
"""

import torch
import torch.nn.functional as F
from torch import nn

import capsnet
from capsnet.inference.devices import has_bfloat16
from capsnet.nn.transforming import INPUT_GAIN, Encoding, resample
from capsnet.studies.timing import median_seconds
from capsnet.text import align

BATCH, SHAPE, SECONDS = 128, (1, 28, 28), 0.6
SETTINGS = {
    "the paper's loss, 28x28 fields": {"consistency": 0.0, "field_size": 28},
    "the default model": {},
}


def linear(weight, bias=None):
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None)
    layer.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}))
    return layer


class LoopedRecognition(nn.Module):
    def __init__(self, batched):
        super().__init__()
        self.space, self.field, count = batched.space, batched.field, batched.capsules
        fields = zip(
            batched.fields.weight.chunk(count), batched.fields.bias.chunk(count), strict=True
        )
        heads = zip(batched.head.weight.mT, batched.head.bias[:, 0], strict=True)
        self.capsules = nn.ModuleList(
            nn.Sequential(linear(*field), nn.SiLU(), linear(*head))
            for field, head in zip(fields, heads, strict=True)
        )

    def forward(self, x):
        pixels = resample(x, self.field[1:]).flatten(1)
        pixels = (pixels - pixels.mean(1, keepdim=True)) * INPUT_GAIN
        out = torch.stack([capsule(pixels) for capsule in self.capsules], 1).float()
        return Encoding(out[..., 0].sigmoid(), self.space.from_offsets(out[..., 1:]))


class LoopedGeneration(nn.Module):
    def __init__(self, batched):
        super().__init__()
        self.space, self.field, (hidden,) = batched.space, batched.field, batched.hidden
        self.units = nn.ModuleList(map(linear, hidden.weight.mT, hidden.bias[:, 0]))
        self.fields = nn.ModuleList(map(linear, batched.fields.weight.chunk(batched.capsules, 1)))
        self.bias = nn.Parameter(batched.fields.bias.detach().clone())

    def forward(self, presence, poses):
        image, poses = self.bias, self.space.to_offsets(poses).unbind(1)
        for units, fields, present, pose in zip(
            self.units, self.fields, presence.T, poses, strict=True
        ):
            image = image + present[:, None] * fields(units(pose).sin())
        return resample(image.unflatten(1, self.field), SHAPE[1:]).float()


def create(options, looped):
    torch.manual_seed(0)
    model = capsnet.create_model("transforming-autoencoder", SHAPE, **options)
    if looped:
        model.recognition = LoopedRecognition(model.recognition)
        model.generation[0] = LoopedGeneration(model.generation[0])
    return model


def milliseconds(model, pairs, *, fused, bfloat16):
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=fused)

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = model.pair_loss(*pairs)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return 1000 * median_seconds(step, SECONDS)


def main():
    source = torch.rand(BATCH, *SHAPE)
    pairs = source, F.pad(source, (1, -1)), torch.tensor([1.0, 0.0]).expand(BATCH, 2)
    as_shipped = {"fused": True, "bfloat16": has_bfloat16(torch.device("cpu"))}
    ways = {
        "loop: float32, stock Adam; batched: as shipped": (
            {"fused": False, "bfloat16": False},
            as_shipped,
        ),
        "both float32, fused Adam": ({"fused": True, "bfloat16": False},) * 2,
        "both as shipped": (as_shipped,) * 2,
    }
    table = [["model", "arithmetic", "loop ms", "batched ms", "speed-up"]]
    for name, options in SETTINGS.items():
        models = create(options, looped=True), create(options, looped=False)
        torch.testing.assert_close(*(model.pair_loss(*pairs) for model in models))
        for way, both in ways.items():
            loop, ours = (
                milliseconds(m, pairs, **how) for m, how in zip(models, both, strict=True)
            )
            table.append([name, way, f"{loop:.1f}", f"{ours:.1f}", f"{loop / ours:.1f}x"])
    print(f"{torch.get_num_threads()} threads, bfloat16: {as_shipped['bfloat16']}\n{align(table)}")


if __name__ == "__main__":
    main()
