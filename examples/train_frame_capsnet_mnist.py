"""The recipe of the shipped model frame-capsnet-mnist. No digit is ever turned.

    python examples/train_frame_capsnet_mnist.py OUT

The same command resumes. The model is OUT/model.safetensors.
"""

import sys
from dataclasses import replace

import capsnet
from capsnet.data import Dataset, load_dataset
from capsnet.data.subsets import on_canvas

OPTIONS = {"width": 8, "parts": 48, "looks": 2, "size_prior": True, "trained_upright": True}


def main(out: str, digits: Dataset, epochs: int = 26) -> None:
    digits = on_canvas(digits, 40)
    # This changes nothing in MNIST, and makes other ink on other paper look like it.
    decoding = replace(digits.decoding, removes_background=True)
    capsnet.train(
        replace(digits, decoding=decoding),
        model="frame-capsnet",
        model_options=OPTIONS,
        augmentation={"shift": 5, "zoom": 1.2, "clutter": 6},
        epochs=epochs,
        out=out,
    )


if __name__ == "__main__":
    main(sys.argv[1], load_dataset("mnist"))
