"""The recipe of the shipped model frame-capsnet-mnist. No digit is ever turned.

    python examples/train_frame_capsnet_mnist.py OUT

The same command resumes. It writes OUT/frame-capsnet-mnist.safetensors.
"""

import sys
from dataclasses import replace
from pathlib import Path

import capsnet
from capsnet.data import Dataset, load_dataset
from capsnet.data.subsets import on_canvas
from capsnet.inference.model_file import save

OPTIONS = {"width": 4, "parts": 32}
EPOCHS = 20


def main(out: Path, data: str | Dataset = "mnist", epochs: int = EPOCHS) -> None:
    # The layers take any size, so the model learns on a small canvas, which is faster.
    trained = capsnet.train(
        on_canvas(load_dataset(data), 32),
        model="frame-capsnet",
        model_options=OPTIONS,
        augmentation={"shift": 2, "zoom": 1.25, "clutter": 6},
        epochs=epochs,
        out=out / "run",
    ).predictor
    model = capsnet.create_model("frame-capsnet", (1, 40, 40), 10, **OPTIONS)
    model.load_state_dict(trained.model.state_dict())
    decoding = replace(trained.decoding, shape=(1, 40, 40))
    shipped = replace(trained, model=model, decoding=decoding, origin={"data": "mnist"})
    save(shipped, out / "frame-capsnet-mnist.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
