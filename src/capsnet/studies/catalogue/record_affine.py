"""A record: accuracy on affine MNIST from a capsule model that trains on shifts only."""

from functools import partial

from capsnet.report import Results
from capsnet.studies.affine_digits import GENERATED, affine_mnist, load_shifted
from capsnet.studies.evidence import ACCURACY
from capsnet.studies.lab import Lab
from capsnet.studies.records import Record

RECORD = Record(
    title="Record: affine MNIST",
    model="frame-capsnet:shift=8",
    epochs=(8, 11, 100),
    metric=ACCURACY,
    target=0.988,
    published={"Sabour et al. 2017, on affNIST": 0.79, "InvarLayer, on affNIST": 0.9845},
    notes=(GENERATED,),
)


def run(lab: Lab) -> Results:
    centred, data = load_shifted(lab)
    return RECORD.attempt(lab, data, partial(affine_mnist, centred))
