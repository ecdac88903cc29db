"""What a model says about some inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from capsnet.data.dataset import Label
from capsnet.errors import CapsnetError
from capsnet.options.data import TaskName

ARRAYS = ("scores", "probabilities", "decisions", "frames")
FRAME_COLUMNS = ("x", "y", "angle", "scale")


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """One row for each of N inputs, and one column for each of K classes or targets."""

    task: TaskName
    classes: Sequence[Label]
    """What the columns stand for."""
    inputs: Sequence[str]
    """What the rows stand for."""
    scores: np.ndarray
    """[N, K]: the model's raw output, such as capsule lengths. These are not probabilities."""
    probabilities: np.ndarray | None = None
    """[N, K], calibrated on the validation split. None for regression."""
    decisions: np.ndarray
    """Class indices [N]; multi-label: 0 or 1 [N, K]; regression: values [N, K] in their units."""
    frames: np.ndarray | None = None
    """[N, 4] from frame-capsnet, for the likeliest class: x and y in pixels of the input, the
    angle in degrees counter-clockwise, and the scale."""

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def labels(self) -> list[Any]:
        """Each input's label as it was given in training, list of labels, or value(s)."""
        if self.task == "single-label":
            return [self.classes[index] for index in self.decisions]
        if self.task == "multi-label":
            return [[self.classes[index] for index in row.nonzero()[0]] for row in self.decisions]
        return (self.decisions[:, 0] if len(self.classes) == 1 else self.decisions).tolist()

    @property
    def confidence(self) -> np.ndarray | None:
        """[N]: the probability of the label or, of several answers, of the least certain one."""
        if self.probabilities is None:
            return None
        if self.task == "single-label":
            return self.probabilities[np.arange(len(self)), self.decisions]
        return np.where(self.decisions > 0, self.probabilities, 1 - self.probabilities).min(1)

    def arrays(self) -> dict[str, Any]:
        """The fields that hold an array with a row for each input."""
        return {name: getattr(self, name) for name in ARRAYS if getattr(self, name) is not None}

    def columns(self) -> list[str]:
        """The header for `rows`."""
        if self.probabilities is None:
            return ["input", *map(str, self.classes)]
        per_class = [f"{kind}_{label}" for kind in ("p", "score") for label in self.classes]
        frame = () if self.frames is None else FRAME_COLUMNS
        return ["input", "label", "confidence", *frame, *per_class]

    def rows(self) -> Iterator[list[Any]]:
        """A table's row for each input. Several labels are joined by semicolons."""
        if self.probabilities is None:
            for name, values in zip(self.inputs, self.decisions.tolist(), strict=True):
                yield [name, *values]
            return
        frame = () if self.frames is None else (self.frames.astype(float).round(3),)
        numbers = np.c_[self.confidence, *frame, self.probabilities, self.scores].round(6).tolist()
        for name, label, row in zip(self.inputs, self.labels, numbers, strict=True):
            yield [name, ";".join(map(str, label)) if isinstance(label, list) else label, *row]

    @staticmethod
    def join(parts: Sequence["Predictions"]) -> "Predictions":
        """The rows of all `parts`, in order."""
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0].arrays()
        }
        return replace(parts[0], inputs=[name for part in parts for name in part.inputs], **joined)


class Encodings(Predictions):
    """A transforming autoencoder's answers. `classes` names the entries of a flattened pose."""

    @property
    def presence(self) -> np.ndarray:
        """[N, capsules], from 0 to 1."""
        return self.scores

    @property
    def poses(self) -> np.ndarray:
        """[N, capsules, ...]"""
        return self.decisions

    @property
    def labels(self) -> list[Any]:
        raise CapsnetError("A transforming autoencoder gives no labels. Read presence and poses.")

    def columns(self) -> list[str]:
        capsules = range(self.presence.shape[1])
        return ["input", *(f"{name}_{i}" for i in capsules for name in ("presence", *self.classes))]

    def rows(self) -> Iterator[list[Any]]:
        numbers = np.dstack([self.presence, self.poses.reshape(*self.presence.shape, -1)])
        for name, row in zip(self.inputs, numbers.astype(float).round(6), strict=True):
            yield [name, *row.ravel().tolist()]
