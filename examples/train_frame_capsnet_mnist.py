"""The recipe of the shipped model frame-capsnet-mnist. No digit is ever turned.

    python examples/train_frame_capsnet_mnist.py OUT

The same command resumes. The model is OUT/model.safetensors.
"""

import sys

import capsnet
from capsnet.data import Dataset, load_dataset
from capsnet.data.subsets import on_canvas


def main(out: str, digits: Dataset, epochs: int = 26) -> None:
    capsnet.train(
        on_canvas(digits, 40),
        model="frame-capsnet",
        model_options={"width": 8, "parts": 48},
        augmentation={"shift": 5, "zoom": 1.2, "clutter": 6},
        epochs=epochs,
        out=out,
    )


if __name__ == "__main__":
    main(sys.argv[1], load_dataset("mnist"))
