"""A record: the lowest error on MNIST from a capsule model, as the mean of 3 seeds."""

from capsnet.report import Results
from capsnet.studies.lab import Lab
from capsnet.studies.records import Record

RECORD = Record(
    title="Record: MNIST",
    model="compact-capsnet:stages=3:late_pooling=true:rotate=15:zoom=1.15:erase=8:weight_decay=0.1",
    epochs=(8, 30, 300),
    seeds=3,
    target=0.0025,
    published={"Sabour et al. 2017": 0.0025, "Byerly et al., with strong augmentation": 0.0017},
)


def run(lab: Lab) -> Results:
    return RECORD.attempt(lab, lab.digits())
