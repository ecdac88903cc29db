"""A record: the 2017 CapsNet's error on MNIST, with shifts of 2 pixels only."""

from capsnet.report import Results
from capsnet.studies.lab import Lab
from capsnet.studies.records import Record

RECORD = Record(
    title="Record: CapsNet on MNIST",
    model="capsnet:shift=2:weight_decay=0.1",
    epochs=(5, 58, 670),
    target=0.0035,
    published={"Sabour et al. 2017": 0.0025, "The best open reproduction": 0.0027},
)


def run(lab: Lab) -> Results:
    return RECORD.attempt(lab, lab.digits())
